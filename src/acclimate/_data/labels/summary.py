"""Saying what labels were read, and where they look wrong."""

import re
from collections import Counter
from collections.abc import Sequence
from statistics import median

from acclimate._data.images import Images
from acclimate._data.labels.not_classes import are_sites, compounds, doubtful_classes
from acclimate._data.names import likeness_key
from acclimate._data.wording import ONE_LABEL_ONLY, counted
from acclimate._errors import listing
from acclimate._progress import say

_MOST_LISTED = 40
_FEWEST_LIKE_IDS = 20
_LARGE_CLASS = 5
_MARKUP = re.compile(r"[\x00-\x1f]|</\w+>|\*\*")


def say_counts(counts: dict[str, int], origin: object) -> None:
    """Tell the user how many images each class has. `counts` has the classes that have any."""
    start = f"Read {counted(sum(counts.values()), 'image')} in {counted(len(counts), 'class')} from {origin}"
    if len(counts) <= _MOST_LISTED:
        say(f"{start}: {_with_counts(list(counts.items()))}.")
    else:
        ranked = Counter(counts).most_common()
        say(f"{start}. The largest are {_with_counts(ranked[:5])}, and the smallest {_with_counts(ranked[-5:])}.")


def _with_counts(classes: Sequence[tuple[str, int]]) -> str:
    return ", ".join(f"{name} ({count:,})" for name, count in classes)


def warn_of_odd_classes(counts: dict[str, int], origin: object) -> None:
    """Warn of classes that look like mistakes. It is for data whose classes no model vouches for."""
    if doubtful := doubtful_classes(counts):
        say(
            f"Warning: {origin} has classes that may mean no label: {listing(map(repr, doubtful))}. They are kept as "
            "classes. If they are not classes, move those images away, or empty their cells."
        )
    if strays := [name for name in _strays(counts) if name not in doubtful]:
        say(
            f"Warning: these classes of {origin} have one image each, and may be misspelt: "
            f"{listing(map(repr, strays))}. If so, correct those labels."
        )
    spellings = Counter(map(likeness_key, counts))
    if alike := [name for name in counts if spellings[likeness_key(name)] > 1]:
        say(
            f"Warning: these classes of {origin} differ only in how they are written: {listing(map(repr, alike))}. "
            "Each is kept as a class of its own. If they are one class, give them one name."
        )
    if len(counts) > 1 and are_sites(counts):
        say(
            f"Warning: the classes of {origin} look like sites or dates. If they are, give a folder for each class, or "
            "a table with the classes under `label`."
        )
    if several := compounds(counts):
        say(
            f"Warning: {origin} has classes that look like several labels in one: {listing(map(repr, several), 5)}. "
            f"Each is kept as a class of its own, since {ONE_LABEL_ONLY}."
        )
    if len(counts) >= _FEWEST_LIKE_IDS and 2 * len(counts) > sum(counts.values()):
        say(
            f"Warning: most classes of {origin} have one image, so its labels look like names or measurements. Check "
            "the folders, or choose another column with --label-column."
        )


def _strays(counts: dict[str, int]) -> list[str]:
    """Classes of one image that are unlike the rest: in size, as a word among numbers, or with markup in the name."""
    are_large = median(counts.values()) >= _LARGE_CLASS
    are_numbers = 2 * sum(name.isdecimal() for name in counts) > len(counts)
    return [
        name
        for name, count in counts.items()
        if count == 1 and (are_large or (are_numbers and not name.isdecimal()) or _MARKUP.search(name))
    ]


def warn_of_contradictions(images: Images, labels: Sequence[str], origin: object) -> None:
    """Warn if copies of one picture have different labels."""
    hashes = images.hashes
    # Copies of a picture lie side by side, since images are in the order of their hashes.
    rows = [row for row in range(1, len(hashes)) if hashes[row] == hashes[row - 1] and labels[row] != labels[row - 1]]
    if rows:
        count = len({hashes[row] for row in rows})
        names = images.names
        row = rows[0]
        say(
            f"Warning: {origin} gives two labels to {counted(count, 'picture')}. For example, {names[row - 1]} "
            f"is {labels[row - 1]!r}, and its copy {names[row]} is {labels[row]!r}. All are read, but "
            f"{ONE_LABEL_ONLY}, so keep one copy of each."
        )
