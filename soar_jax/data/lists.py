"""Text files with one video a line."""

from pathlib import Path

from soar_jax.errors import SoarError


def read_lines(path: Path) -> list[tuple[int, str]]:
    """The lines that are not blank, stripped, with their numbers."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise SoarError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    return [(number, line.strip()) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
