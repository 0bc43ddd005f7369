"""Telling the names of a data set's splits from those of its classes."""

import re
from collections.abc import Sequence

SPLIT_FOLDERS = {"train", "training", "val", "valid", "validation", "test", "testing"}
_SPLIT_NAME = re.compile(
    r"(?<![a-z])(?:(?P<train>train(?:ing|val)?)|(?P<val>val(?:id(?:ation)?)?|dev|eval(?:uation)?)"
    r"|(?P<test>test(?:ing)?|hold.?out|held.?out)|(?P<pool>unlabell?ed))(?:set|data|images)?(?![a-z])",
    re.IGNORECASE,
)
_FOLD_NAME = re.compile(r"(?:k|cv)?[ _-]?(?:fold|split)[ _-]?\d+", re.IGNORECASE)


def training_split(names: Sequence[str], are_splits: bool = False) -> str | None:
    """The name to train on, if these are names of splits. `are_splits` says that other signs have shown so.

    "train" alone is a vehicle, but beside "test" it is a split.
    """
    kinds = {name: match.lastgroup for name in names if (match := _SPLIT_NAME.search(name))}
    look_like_splits = len(set(kinds.values())) > 1 and 2 * len(kinds) >= len(names)
    if kinds and (are_splits or look_like_splits):
        return min(kinds, key=lambda name: kinds[name] != "train")
    # "fold" alone is a defect of cloth.
    folds = [name for name in names if _FOLD_NAME.fullmatch(name)]
    return folds[0] if len(folds) > 1 and 2 * len(folds) > len(names) else None
