"""Labels that name no one class: those that mean "no label", several labels in one, and the names of sites.

The rules are our own heuristics.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence

from acclimate._data.names import half_width
from acclimate._data.wording import ONE_LABEL_ONLY, counted
from acclimate._errors import UsageError, listing
from acclimate._progress import say

_NO_LABEL_WORDS = re.compile(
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
_SEPARATORS = (r"\s*[|;\n]\s*", r"\s*[,/+&]\s*|\s+and\s+", r"\s+")
# Among many names, one such as "house plant" may be made of two others by chance.
_CHANCE_SHARE = 0.1
# A word with a short code, a name that only a place has, a date, or a folder of a camera's card.
_SITE_NAME = re.compile(
    r"(?i:batch|cam|camera|cent(?:er|re)|day|device|domain|factory|lab|line|location|lot|patient|plant|run|scanner"
    r"|session|site|station|subject|week)(?:[ _-]?\d+|[ _-]\w{1,2}|[A-Z])"
    r"|(?i:(?:clinic|hospital|site)[ _-].+|.+[ _-](?:clinic|hospital))"
    r"|(?:19|20)\d\d[-_.]?[01]\d(?:[-_.]?[0-3]\d)?|[1-9]\d\d[A-Z_]{5}"
)


def rows_with_labels(
    labels: Sequence[str], known: Collection[str], origin: object, are_folders: bool = False
) -> list[int]:
    """The rows that have a label. A notice counts the others. `known` are a model's classes, which always count."""
    counts = Counter(labels)
    marks = [name for name in counts if name and name not in known and _is_mark(name, counts, known, are_folders)]
    others = counts.keys() - {"", *marks}
    # Beside "label" alone, "no_label" is a class of bottles, and beside "+" or "1", so are "-" and "-1".
    if len(others) == 1 and others.isdisjoint(known):
        marks = []
    if not known and set(map(half_width, others)) == {"0", "1"} and any(map(_is_minus_one, marks)):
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
    return [name for name in doubted if _is_doubtful(name, names) and not _is_minus_one(name)]


def _is_minus_one(name: str) -> bool:
    return _MINUS_ONE.fullmatch(half_width(name)) is not None


def _is_mark(name: str, names: Collection[str], known: Collection[str], are_folders: bool) -> bool:
    """Whether `name`, among these `names`, means no label."""
    if _NO_LABEL_WORDS.fullmatch(name):
        return True
    # Among grades from -2, it is one of them.
    if _is_minus_one(name):
        return not any(re.match(r"[-−]2(?!\d)", half_width(other)) for other in names)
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
    return any(pattern.fullmatch(name) for pattern in (_NO_LABEL_WORDS, _CELL_MARKS, _DOUBTFUL))


def compounds(names: Collection[str], known: Collection[str] = ()) -> dict[str, list[str]]:
    """The names that are made of other classes' names, with their parts. A model's own classes are never taken so."""
    classes = {*names, *known}
    found: dict[str, list[str]] = {}
    for name in names:
        if name in known:
            continue
        for separator in _SEPARATORS:
            parts = [part for part in dict.fromkeys(re.split(separator, name.strip("[]{}()"))) if part]
            # No ordinary name holds a bar or a semicolon, so with those, one part that is a class will do.
            is_enough = any if separator is _SEPARATORS[0] else all
            if len(parts) > 1 and is_enough(part in classes for part in parts):
                found.setdefault(name, parts)
    return found


def refuse_compounds(names: Collection[str], known: Collection[str], origin: object) -> None:
    """Refuse labels that are several labels in one, unless so few are that it may be chance."""
    found = compounds(names, known)
    if found and (known or len(found) >= _CHANCE_SHARE * len(names)):
        name, parts = next(iter(found.items()))
        raise UsageError(
            f"{origin} has several labels in one cell, such as {name!r}, which names {' and '.join(parts)}. "
            f"{ONE_LABEL_ONLY}, so keep one of them. If it is a class of its own, spell it {'_'.join(parts)!r}."
        )


def are_sites(names: Iterable[str]) -> bool:
    """Whether all these names are those of places, cameras or dates."""
    return all(map(_SITE_NAME.fullmatch, names))
