"""The errors that a caller may catch, and a helper for wording them."""

from collections.abc import Iterable


class UsageError(ValueError):
    """The input cannot be used. The message names the cause and the remedy."""


class DivergedError(RuntimeError):
    """A loss or a weight stopped being finite."""


def listing(items: Iterable[object], limit: int = 10) -> str:
    """Join items for a message, cutting a long list short."""
    texts = [str(item) for item in items]
    rest = f" and {len(texts) - limit} more" if len(texts) > limit else ""
    return ", ".join(texts[:limit]) + rest


def first_line(error: BaseException) -> str:
    """The gist of another library's error."""
    return next(iter(str(error).strip().splitlines()), type(error).__name__)
