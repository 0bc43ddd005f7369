"""The class names of a user's Dataset, through whatever wraps it."""

from bisect import bisect_right
from collections.abc import Callable, Mapping
from typing import Any

from torch.utils.data import ConcatDataset, Dataset, Subset

from acclimate._data.tables.text import clean_name
from acclimate._errors import UsageError

_DEEPEST_WRAPPING = 20
Names = Mapping[int, Any] | None


def class_names(dataset: Any, labels: Mapping[int, int], first: int, key: str | None) -> dict[int, str] | None:
    """Each row's class name, or None if the dataset names none. Joined datasets may number their classes differently.

    `labels` has each row's number, and `first` is the number of the first class. `key` is the column of labels.
    """
    own: dict[int, Names] = {}

    def names_of(part: Any) -> Names:
        if id(part) not in own:
            own[id(part)] = _own_names(part, first, key or "label")
        return own[id(part)]

    tables = [_names_at(dataset, row, names_of) for row in labels]
    if not any(tables):
        return None
    names = {}
    for table, (row, label) in zip(tables, labels.items(), strict=True):
        if table is None:
            raise UsageError("Only some parts of the Dataset name their classes. Give each a list `classes`.")
        if label not in table:
            raise UsageError(
                f"The Dataset has the label {label}, but {len(table)} class names that count from {min(table)}. If "
                "its labels count from 1, pass reading=Reading(first_label=1)."
            )
        names[row] = clean_name(table[label])
    return names


def named_columns(dataset: Any) -> list[str]:
    """The columns of a Hugging Face data set for which it has the classes' names."""
    features = getattr(dataset, "features", None)
    return [key for key in features if hasattr(features[key], "names")] if isinstance(features, Mapping) else []


def _names_at(dataset: Any, row: int, names_of: Callable[[Any], Names]) -> Names:
    """The class names that hold for one row: those of the outermost dataset around it that has any."""
    for _ in range(_DEEPEST_WRAPPING):
        if names := names_of(dataset):
            return names
        if isinstance(dataset, Subset):
            row = int(dataset.indices[row])
            dataset = dataset.dataset
        elif isinstance(dataset, ConcatDataset):
            row %= len(dataset)
            part = bisect_right(dataset.cumulative_sizes, row)
            row -= [0, *dataset.cumulative_sizes][part]
            dataset = dataset.datasets[part]
        else:
            inner = [value for value in getattr(dataset, "__dict__", {}).values() if isinstance(value, Dataset)]
            if len(inner) != 1:
                return None
            dataset = inner[0]
    return None


def _own_names(dataset: Any, first: int, key: str) -> Names:
    """A dataset's own class names, by number, as torchvision, Hugging Face's datasets and MedMNIST give them."""
    features = getattr(dataset, "features", None)
    info = getattr(dataset, "info", None)
    names = getattr(dataset, "classes", None)
    if names is None and isinstance(features, Mapping):
        names = getattr(features.get(key), "names", None)
    if names is not None:
        return dict(enumerate(names, first))
    numbers = getattr(dataset, "class_to_idx", None)
    if isinstance(numbers, Mapping):
        return {number: name for name, number in numbers.items()}
    if isinstance(info, Mapping) and isinstance(info.get("label"), Mapping):
        return {int(number): name for number, name in info["label"].items()}
    return None
