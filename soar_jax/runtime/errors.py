"""The exceptions that commands report without a traceback."""

from collections.abc import Sequence


class SoarError(Exception):
    """A fault that the user can mend. The message names the file, line or key, and the remedy."""


def some_of(items: Sequence[str], separator: str = ", ", limit: int = 5, count: int | None = None) -> str:
    """Joins the first few items for a message, and counts the rest. `count` is the total, if `items` are not all."""
    shown = list(items[:limit])
    rest = (len(items) if count is None else count) - len(shown)
    return separator.join([*shown, f"and {rest} more"] if rest > 0 else shown)


class UnreadableVideoError(SoarError):
    """One video cannot be read. Work on many goes on without it."""

    def __init__(self, path: str, reason: str) -> None:
        super().__init__(f"{path}: {reason}")
        self.reason = reason
