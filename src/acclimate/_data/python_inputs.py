"""Images that are passed in Python: arrays, lists, Datasets, and pandas' tables and columns."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from acclimate._data.formats.decode import is_encoded
from acclimate._data.pixels.crops import source_of_places
from acclimate._data.pixels.in_memory import PICTURE_KEYS, MemorySource
from acclimate._data.pixels.scale import Scale
from acclimate._data.pixels.sources import Source
from acclimate._data.places import Place
from acclimate._data.reading import ReadingRules
from acclimate._data.tables.boxes import BoxesError, box_columns
from acclimate._data.tables.columns import ID_TITLES, PATH_TITLES
from acclimate._data.tables.listings import read_listing
from acclimate._data.tables.locating import table_source
from acclimate._data.tables.records import FRAME_PATH, by_position, frame_columns, is_box_records, is_frame
from acclimate._data.tables.text import columns_titled
from acclimate._data.torch_types import is_tensor, is_torch_data
from acclimate._errors import UsageError, listing


def as_path(given: Any) -> Path | None:
    """The existing path that `given` names, or None if it is data in memory."""
    if not isinstance(given, str | os.PathLike):
        return None
    path = Path(given).expanduser()
    if not path.exists():
        raise UsageError(f"{path} does not exist. Check the path.")
    return path


def memory_source(given: Any, scale: Scale, first_number: int = 0) -> Source:
    """The source for anything but a path. Images with no file are named by their numbers, from `first_number`."""
    if is_listing(given):
        return table_source(FRAME_PATH, read_listing(given, scale.rules.given), scale)
    items = as_items(given)
    may_vary = not (isinstance(items, np.ndarray | list | tuple) or is_tensor(items))
    items = _pictures_of(items, scale.rules)
    if len(items) and _is_path(items[0]):
        return source_of_places([Place.of(str(path)) for path in _paths(items)], scale)
    names = [f"#{first_number + row}" for row in range(len(items))]
    return MemorySource(items, names, scale, may_vary=may_vary)


def _pictures_of(items: Any, rules: ReadingRules) -> Any:
    """Where the items are records or `(path, label)` pairs, only their pictures or paths."""
    if not len(items):
        return items
    first = items[0]
    if isinstance(first, dict) and not is_encoded(first):
        columns = box_columns(list(map(str, first)))
        if columns and columns.are_own and not rules.given._wants_whole_frames:
            raise BoxesError("The data has boxes, but not as a DataFrame or a list of dicts that names their frames")
        key = picture_key(first, rules.given.path_column)
        if rules.given.path_column in first:
            rules.matched.add("path_column")
        return _Field(items, key)
    if isinstance(first, tuple | list) and first and _is_path(first[0]):
        return _Field(items, 0)
    return items


def as_items(given: Any) -> Any:
    """Something that gives each image, or each image's record, by its position."""
    if isinstance(given, Image.Image) or is_encoded(given):
        return [given]
    if is_frame(given):
        columns = frame_columns(given)
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    if is_torch_data(given, "DataLoader"):
        raise UsageError("Pass the DataLoader's `.dataset`, since images are read by index.")
    if isinstance(given, Mapping) and given and 0 not in given:
        raise UsageError(
            f"This {type(given).__name__} has the keys {listing(map(repr, given), 5)}. Pass one split of it, such as "
            f"data[{next(iter(given))!r}], or `(images, labels)`."
        )
    if not (hasattr(given, "__len__") and hasattr(given, "__getitem__")):
        raise UsageError(f"Cannot read images from a {type(given).__name__}. Give a path, an array or a Dataset.")
    return by_position(given)


def is_listing(given: Any) -> bool:
    """Whether it is a DataFrame or a list of boxes that names the images' files, and does not hold the pictures."""
    if is_box_records(given):
        return not any(map(_is_picture, given[0].values()))
    if not is_frame(given):
        return False
    first_row = {title: column[0] for title, column in frame_columns(given.head(1)).items() if column}
    are_numbers = bool(first_row) and all(isinstance(value, int | float) for value in first_row.values())
    if are_numbers and not columns_titled(list(first_row), (*PATH_TITLES, *ID_TITLES)):
        raise UsageError(
            "This DataFrame holds only numbers. Give it a column `path` that names the images, or pass its pixels as "
            "an array, such as frame.to_numpy().reshape(-1, height, width)."
        )
    return not any(map(_is_picture, first_row.values()))


def picture_key(record: dict[Any, Any], asked: str | None) -> Any:
    """The key under which a record holds its picture or, failing that, its path. `asked` is from --path-column."""
    pictures = [key for key, value in record.items() if _is_picture(value)]
    keys = list(record)
    paths = [keys[place] for place in columns_titled(list(map(str, keys)), PATH_TITLES)]
    guesses = pictures if len(pictures) == 1 else paths
    for key in (asked, *PICTURE_KEYS, *guesses):
        if key in record:
            return key
    raise UsageError(
        f"The data's rows have no key `image`, only {listing(map(repr, record))}. Say which holds the images, with "
        "reading=Reading(path_column=...)."
    )


def _is_picture(value: Any) -> bool:
    is_array = (isinstance(value, np.ndarray) or is_tensor(value)) and value.ndim > 1
    return is_array or isinstance(value, Image.Image) or is_encoded(value)


def _is_path(value: Any) -> bool:
    return isinstance(value, str | os.PathLike)


def _paths(items: Sequence[Any]) -> list[Path]:
    values = [items[row] for row in range(len(items))]
    for row, value in enumerate(values):
        if not _is_path(value):
            raise UsageError(f"Item {row} of the paths, counting from 0, is {value!r:.40}. Leave that one out.")
    return [Path(os.path.expanduser(value)) for value in values]  # noqa: PTH111


class _Field:
    """One part of each item, read only when it is asked for."""

    def __init__(self, items: Any, key: Any) -> None:
        self._items = items
        self._key = key

    def __len__(self) -> int:
        return len(self._items)

    def __getitem__(self, row: int) -> Any:
        return self._items[row][self._key]
