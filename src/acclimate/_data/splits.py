"""A data set's splits: which one --split means, and telling their names from those of classes."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from acclimate._data.names import label_text, likeness_key
from acclimate._data.reading import ReadingRules
from acclimate._errors import UsageError, listing
from acclimate._progress import say

SPLIT_FOLDERS = {"train", "training", "val", "valid", "validation", "test", "testing"}
_SPLIT_NAME = re.compile(
    r"(?<![a-z])(?:(?P<train>train(?:ing|val)?)|(?P<val>val(?:id(?:ation)?)?|dev|eval(?:uation)?)"
    r"|(?P<test>test(?:ing)?|hold.?out|held.?out)|(?P<pool>unlabell?ed))(?:set|data|images)?(?![a-z])",
    re.IGNORECASE,
)
_FOLD_NAME = re.compile(r"(?:k|cv)?[ _-]?(?:fold|split)[ _-]?\d+", re.IGNORECASE)


def is_split(name: object, asked: str) -> bool:
    """Whether `name` is a spelling of the split that was asked for."""
    return likeness_key(label_text(name)) == likeness_key(label_text(asked))


def chosen_splits(names: Iterable[str], asked: str, origin: object) -> list[str]:
    """Every spelling of the split among `names`. With none, the option is refused."""
    distinct = list(dict.fromkeys(filter(None, names)))
    if chosen := [name for name in distinct if is_split(name, asked)]:
        return chosen
    raise UsageError(f"{origin} has no split {asked!r}, only {listing(map(repr, distinct))}. Correct --split.")


def rows_of_split(cells: Sequence[str], asked: str, origin: object) -> list[int]:
    """The rows of the split that was asked for, where `cells` is a column that names each row's split."""
    spellings = chosen_splits(cells, asked, origin)
    return [row for row, cell in enumerate(cells) if cell in spellings]


def default_rows(splits: Sequence[Sequence[str]], origin: object, rules: ReadingRules) -> list[int]:
    """The rows to read where --split chose none: the held-out ones to measure with, the others to learn, or else all.

    `splits` has the names of the splits that each row is in.
    """
    rows = list(range(len(splits)))
    names = sorted({name for own in splits for name in own})
    if len(set(map(split_kind, names)) - {"pool"}) < 2:
        return rows
    if not rules.purpose:
        say(f"Reading all the splits of {origin}: {listing(names)}. To read only one, choose it with --split.")
        return rows

    held_out = [name for name in names if split_kind(name) in ("val", "test")]
    # A YOLO data set may give one folder for two splits. VOC's `trainval` has the validation images too.
    training = {name for name in names if split_kind(name) == "train" and "val" not in name.lower()}
    learned = [row for row in rows if training.intersection(splits[row]) or set(splits[row]).isdisjoint(held_out)]
    if rules.purpose == "measure":
        if not 0 < len(learned) < len(rows):
            return rows
        say(f"Measuring on the held-out splits of {origin}: {listing(held_out)}. Choose another with --split.")
        return sorted(set(rows).difference(learned))

    if not learned:
        raise UsageError(f"{origin} has no split to train on, only {listing(names)}. Choose one with --split.")
    if len(learned) < len(rows):
        say(f"Leaving out the held-out splits of {origin}, so that they are not trained on: {listing(held_out)}.")
    return learned


def default_rows_by_column(cells: Sequence[str], origin: object, rules: ReadingRules) -> list[int]:
    """The same, by a table's column of splits. One with such a title may hold something else, such as sites."""
    if not training_split(list(set(cells) - {""})):
        return list(range(len(cells)))
    return default_rows([[cell] if cell else [] for cell in cells], origin, rules)


def note_if_one_split(path: Path, rules: ReadingRules) -> None:
    """Count --split as matched if the path is named after it, as `train.csv` and `train-00000-of-00002.parquet` are."""
    asked = rules.given.split
    if asked and (is_split(path.stem, asked) or is_split(path.stem.split("-")[0], asked)):
        rules.matched.add("split")


def split_kind(name: str) -> str | None:
    """Whether a name such as `valid` or `val2017` is that of a "train", "val", "test" or "pool" split, if of any."""
    match = _SPLIT_NAME.search(name)
    return match.lastgroup if match else None


def training_split(names: Sequence[str], are_splits: bool = False) -> str | None:
    """The name to train on, if these are names of splits. `are_splits` says that other signs have shown so.

    "train" alone is a vehicle, but beside "test" it is a split.
    """
    kinds = {name: kind for name in names if (kind := split_kind(name))}
    look_like_splits = len(set(kinds.values())) > 1 and 2 * len(kinds) >= len(names)
    if kinds and (are_splits or look_like_splits):
        return min(kinds, key=lambda name: kinds[name] != "train")
    # "fold" alone is a defect of cloth.
    folds = [name for name in names if _FOLD_NAME.fullmatch(name)]
    return folds[0] if len(folds) > 1 and 2 * len(folds) > len(names) else None
