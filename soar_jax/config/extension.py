"""A researcher's own methods, scores and studies, from the file that config.extension names."""

import functools
import runpy
from pathlib import Path
from typing import Any, Literal

from soar_jax.runtime.errors import SoarError


def extended(built_in: dict[str, Any], kind: Literal["METHODS", "SCORES", "STUDIES"], file: str) -> dict[str, Any]:
    """Adds the entries of the dict called `kind` in the extension `file`, if one is named, to those `built_in`."""
    if not file:
        return built_in
    path = Path(file).expanduser().absolute()
    if not path.is_file():
        raise SoarError(f"config.extension names {path}, which is not a file.")
    added = _run(path, path.stat().st_mtime_ns).get(kind, {})
    if taken := sorted(set(added) & set(built_in)):
        raise SoarError(f"{kind} in {path} uses the built-in name {taken[0]!r}. Choose another.")
    return built_in | added


@functools.cache
def _run(path: Path, _version: int) -> dict[str, Any]:
    try:
        return runpy.run_path(str(path))
    except Exception as error:  # the file is the user's own code
        raise SoarError(f"The extension {path} failed to load: {type(error).__name__}: {error}") from error
