"""Which reader finds the labels of what the user gave."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from acclimate._data.boxes.sets import BoxSet, find_boxes
from acclimate._data.labels.found import FoundLabels
from acclimate._data.labels.from_folders import export_in, from_folder, tables_in
from acclimate._data.labels.from_tables import from_listing, from_parquet
from acclimate._data.labels.from_values import from_archive, from_memory, from_values
from acclimate._data.names import clean_name, label_text
from acclimate._data.pixels.archives import is_archive, open_archive
from acclimate._data.pixels.finding import is_media_file, scan
from acclimate._data.pixels.scale import Scale
from acclimate._data.python_inputs import as_items, as_path, is_listing
from acclimate._data.reading import Reading, ReadingRules
from acclimate._data.splits import note_if_one_split
from acclimate._data.tables.listings import Listing, read_listing
from acclimate._data.tables.parquet import holds_pictures, plain_titles, shards_in, stored_classes
from acclimate._data.wording import spoken
from acclimate._errors import UsageError
from acclimate._progress import muted


def find_labels(given: Any, classes: Sequence[str], scale: Scale) -> FoundLabels:
    """Read the labels of whatever the user gave, with the reader for its kind. `classes` are a model's, if any."""
    known = set(map(clean_name, classes))
    if boxes := find_boxes(given, scale.rules, wants_labels=True):
        return _from_boxes(boxes, known, scale)
    path = as_path(given)
    if is_listing(given):
        return from_listing(given, known, scale)
    if path is None:
        return from_memory(given, known, scale)
    note_if_one_split(path, scale.rules)
    if path.is_dir():
        return from_folder(path, known, scale)
    if is_archive(path):
        return from_archive(path, known, scale)
    if holds_pictures(path):
        return from_parquet([path], known, scale)
    return from_listing(path, known, scale)


def _from_boxes(boxes: BoxSet, known: set[str], scale: Scale) -> FoundLabels:
    """The boxes' classes. One that cannot be read has none, but must stay to be named."""
    labels = boxes.labels
    origin = spoken(boxes.origin)
    if labels and not any(labels):
        raise UsageError(f"The boxes of {origin} have no classes. In a table, they go in a column `label`.")
    stand_in = next(filter(None, labels), "")
    labels = [label if cut.box else stand_in for label, cut in zip(labels, boxes.cuts, strict=True)]
    return from_values(boxes.source(scale), labels, known, origin)


def has_labels(given: Any, classes: Sequence[str], reading: Reading) -> bool:
    """Whether images come with classes. Folders and boxes do only if one of those is a class of the model."""
    with muted():
        boxes = find_boxes(given, ReadingRules(reading), wants_labels=True)
    if boxes:
        return any(label in classes or label.isdecimal() for label in boxes.labels)
    path = as_path(given)
    if is_listing(given):
        return _lists_labels(read_listing(given, reading), classes)
    if path is None:
        return _holds_labels(given, reading)
    if path.is_dir():
        return _folder_has_labels(path, classes, reading)
    if is_archive(path):
        return open_archive(path, reading.split).labels() is not None
    if holds_pictures(path):
        return bool(stored_classes(path)) or _has_label_key(plain_titles(path), reading)
    return not is_media_file(path) and _lists_labels(read_listing(path, reading), classes)


def _lists_labels(table: Listing, classes: Sequence[str]) -> bool:
    if table.guess:
        return any(clean_name(row.label) in classes for row in table.rows)
    return any(row.label for row in table.rows)


def _holds_labels(given: Any, reading: Reading) -> bool:
    if isinstance(given, tuple):
        return len(given) == 2 and np.ndim(given[1]) in (1, 2) and len(given[1]) == len(given[0])
    items = as_items(given)
    item = items[0] if len(items) else None
    if isinstance(item, dict):
        return _has_label_key(item, reading)
    return isinstance(item, tuple) and len(item) > 1


def _has_label_key(keys: Any, reading: Reading) -> bool:
    return any(key in keys for key in ("label", "labels", reading.label_column))


def _folder_has_labels(folder: Path, classes: Sequence[str], reading: Reading) -> bool:
    contents = scan(folder)
    if not contents.images and (shards := shards_in(folder, reading.split)):
        return has_labels(shards[0], classes, reading)
    files = contents.files_to_read(reading)
    if not files:
        return False
    names = {clean_name(part) for file in files for part in file.relative_to(folder).parts[:-1]}
    if not names.isdisjoint(classes):
        return True
    export = export_in(folder)
    labels = (
        label_text(row.label) for file, table in tables_in([folder], reading) if file == export for row in table.rows
    )
    return any(label in classes or label.isdecimal() for label in labels)
