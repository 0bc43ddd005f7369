"""What many messages about data share."""

from pathlib import Path

ONE_LABEL_ONLY = "acclimate takes one label for each image, and not multi-label data"


def spoken(place: object) -> object:
    """A place as a message names it. A path such as "." is spelt out, since it would be lost in a sentence."""
    if isinstance(place, Path) and place.name in ("", ".."):
        return place.resolve()
    return place


def counted(count: int, noun: str) -> str:
    """A count with its noun, such as "1 image" or "1,200 classes"."""
    if count == 1:
        return f"1 {noun}"
    ending = "es" if noun.endswith(("s", "x")) else "s"
    return f"{count:,} {noun}{ending}"
