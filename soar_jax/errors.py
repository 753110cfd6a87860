"""The one exception that commands report without a traceback."""

from collections.abc import Sequence


class SoarError(Exception):
    """A fault that the user can mend. The message names the file, line or key, and the remedy."""


def some_of(items: Sequence[str], separator: str = ", ", limit: int = 5) -> str:
    """Joins the first few items for a message, and counts the rest."""
    rest = [f"and {len(items) - limit} more"] if len(items) > limit else []
    return separator.join([*items[:limit], *rest])
