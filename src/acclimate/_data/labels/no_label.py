"""The words and numbers that stand for "no label"."""

import re
from collections import Counter
from collections.abc import Collection, Sequence

from acclimate._data.wording import counted
from acclimate._errors import UsageError, listing
from acclimate._progress import say

_WORDS = re.compile(
    r"[\W_]*(?:no[\W_]?labels?|(?:un|not[\W_]?)(?:labell?ed|annotated|tagged|sorted)|to[\W_]?(?:label|do|sort)|tbd)[\W_]*",
    re.IGNORECASE,
)
# What R, pandas, SQL, spreadsheets and people put in a cell for a missing value.
_CELL_MARKS = re.compile(
    r"na|n[/.]a\.?|<na>|nan|-?inf|null|\\n|#n/a|#\w+(?:/0)?[!?]|[-–—?.]+|-(?:100|9+)(?:\.0+)?", re.I
)
# These are as often the names of classes, such as "none" among kinds of defect.
_DOUBTFUL = re.compile(r"none|unknown|un(?:assigned|certain|classified|defined|sure)|skip(?:ped)?|ignored?", re.I)
_MINUS_ONE = re.compile(r"[-−]1(?:\.0+)?(?:[eE]\+00)?")
_FAR_NUMBERS = re.compile(r"255|99+")


def leaving_out(labels: Sequence[str], known: Collection[str], origin: object, are_folders: bool = False) -> list[int]:
    """The rows that have a label. A notice counts the others. `known` are a model's classes, which always count."""
    counts = Counter(labels)
    marks = [name for name in counts if name and name not in known and _is_mark(name, counts, known, are_folders)]
    others = counts.keys() - {"", *marks}
    # Beside "label" alone, "no_label" is a class of bottles, and beside "+" or "1", so are "-" and "-1".
    if len(others) == 1 and others.isdisjoint(known):
        marks = []
    if not known and others == {"0", "1"} and any(map(_MINUS_ONE.fullmatch, marks)):
        raise UsageError(
            f"{origin} has the labels -1, 0 and 1, so -1 could be a class or mean no label. Change it to `no_label` to "
            "leave those images out, or give the classes names."
        )
    rows = [row for row, label in enumerate(labels) if label and label not in marks]
    if labels and not rows:
        found = f", only {listing(map(repr, marks))}" if marks else ""
        raise UsageError(f"{origin} has no labels{found}. Give each image the name of its class.")
    if counts[""]:
        say(f"Leaving out {counted(counts[''], 'image')} of {origin} with no label.")
    for mark in marks:
        say(
            f"Leaving out {counted(counts[mark], 'image')} of {origin}, since {mark!r} means no label. If it is a "
            "class, rename it."
        )
    return rows


def doubtful_classes(names: Collection[str]) -> list[str]:
    """The classes that may mean no label, but are not sure to."""
    # Two classes are often "1" and "-1", or "defect" and "none".
    doubted = names if len(names) > 2 else [name for name in names if _is_mark(name, names, (), False)]
    return [name for name in doubted if _is_doubtful(name, names) and not _MINUS_ONE.fullmatch(name)]


def _is_mark(name: str, names: Collection[str], known: Collection[str], are_folders: bool) -> bool:
    """Whether `name`, among these `names`, means no label."""
    if _WORDS.fullmatch(name):
        return True
    # Among grades from -2, it is one of them.
    if _MINUS_ONE.fullmatch(name):
        return not any(re.match(r"[-−]2(?!\d)", other) for other in names)
    if not _CELL_MARKS.fullmatch(name):
        return False
    if name.isalpha() and all(other.lstrip("-").isdecimal() for other in names if other and other != name):
        return True
    # "NA" among regions and "?" among characters may be classes, unless a model says otherwise.
    is_like_the_rest = len(name) <= 2 and all(len(other) <= 2 for other in names)
    return bool(known) or not (are_folders or is_like_the_rest)


def _is_doubtful(name: str, names: Collection[str]) -> bool:
    if _FAR_NUMBERS.fullmatch(name):
        return all(other.isdecimal() and 2 * int(other) < int(name) for other in names if other != name)
    return any(pattern.fullmatch(name) for pattern in (_WORDS, _CELL_MARKS, _DOUBTFUL))
