"""The errors that a caller may catch, and helpers for wording messages."""

import re
from collections.abc import Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from acclimate._models.classifier import Classifier

# Control characters but the tab and the line break, and the marks that reorder a line.
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


class UsageError(ValueError):
    """The input cannot be used. The message names the cause and the remedy."""

    def __str__(self) -> str:
        return printable(super().__str__())


class DivergedError(RuntimeError):
    """A loss or a weight stopped being finite."""


class StoppedError(DivergedError):
    """Divergence, with the classifier as it was at the start of that epoch."""

    def __init__(self, message: str, last_good: "Classifier") -> None:
        super().__init__(message)
        self.last_good = last_good


def printable(text: str) -> str:
    """Spell out whatever a terminal would obey, such as an escape code in the name of a class or a file."""
    return _CONTROLS.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def listing(items: Iterable[object], limit: int = 10) -> str:
    """Join items for a message, cutting a long list short."""
    texts = [str(item) for item in items]
    rest = f" and {len(texts) - limit} more" if len(texts) > limit else ""
    return ", ".join(texts[:limit]) + rest


def first_line(error: BaseException) -> str:
    """The gist of another library's error."""
    lines = str(error).strip().splitlines()
    return lines[0] if lines else type(error).__name__
