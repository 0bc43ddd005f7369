"""Labels from a table that names its images, or from parquet files that hold them."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path, PureWindowsPath
from typing import Any

from acclimate._data.labels.found import FoundLabels, numbers_of
from acclimate._data.labels.from_values import from_values, label_title
from acclimate._data.labels.not_classes import refuse_compounds, rows_with_labels
from acclimate._data.limits import check_class_count
from acclimate._data.names import clean_name, label_text
from acclimate._data.pixels.scale import Scale
from acclimate._data.pixels.sources import MixedSource, Source
from acclimate._data.splits import SPLIT_FOLDERS, default_rows_by_column, training_split
from acclimate._data.tables.listings import (
    Listing,
    Row,
    read_listing,
    refuse_look_alikes,
    refuse_two_labels,
    table_path,
)
from acclimate._data.tables.locating import table_source
from acclimate._data.tables.parquet import (
    column_of,
    parquet_source,
    plain_titles,
    split_column,
    split_rows,
    stored_classes,
)
from acclimate._errors import UsageError, listing
from acclimate._progress import say


def from_listing(given: Any, known: Collection[str], scale: Scale) -> FoundLabels:
    """Read the labels of a table or a list, in a file or a DataFrame. `known` are a model's classes."""
    path = table_path(given)
    table = read_listing(given, scale.rules.given).default_splits(path, scale.rules)
    rows = _labelled_rows(path, table, known)
    # Looking for so many files would take long, only to end in this refusal.
    check_class_count(len({row.label for row in rows}), str(path))
    source = table_source(path, table, scale, rows)
    if table.indexed:
        return _from_indices(source, rows)
    names = [row.label for row in rows]
    # acclimate's own tables hold class names, which --first-label must not shift.
    are_names = table.is_own and scale.rules.given.first_label
    numbers = None if are_names else numbers_of(names)
    return FoundLabels(source, names, numbers, contents=[row.content for row in rows])


def _from_indices(source: Source, rows: Sequence[Row]) -> FoundLabels:
    """The labels of a `path index` list. Where each index has a folder of its own, that folder names the class."""
    folders = [clean_name(PureWindowsPath(row.path).parent.name) for row in rows]
    pairs = set(zip(folders, (row.label for row in rows), strict=True))
    named = len(pairs) == len(set(folders)) == len({row.label for row in rows}) and all(folders)
    if named and (len(pairs) > 1 or folders[0].lower() not in {"images", *SPLIT_FOLDERS}):
        return FoundLabels(source, folders, {folder: int(index) for folder, index in pairs})
    return FoundLabels(source, [row.label for row in rows], {row.label: int(row.label) for row in rows})


def _labelled_rows(path: Path, table: Listing, known: Collection[str]) -> list[Row]:
    """The rows that have a label. A table whose labels are unusable or contradict each other is refused."""
    if table.problem:
        raise UsageError(table.problem)
    if table.guess and ("split" in table.matched or training_split(list({row.label for row in table.rows}))):
        raise UsageError(
            f"The column `{table.guess}` of {path} holds splits, not classes. Add a column `label`, or if these are "
            f"the classes, pass --label-column {table.guess}."
        )
    if table.guess:
        say(f"Taking the column `{table.guess}` of {path} as the labels.")
    rows = [replace(row, label=label_text(row.label)) for row in table.rows if row.label]
    if not rows:
        raise UsageError(f"{path} has no labels. Give a `path,label` table with the `label` column filled in.")
    if blank := [row.line for row in table.rows if not row.label]:
        say(f"Leaving out {len(blank)} rows of {path} that have no label (lines {listing(blank, 5)}).")
    rows = [rows[place] for place in rows_with_labels([row.label for row in rows], known, path)]
    refuse_two_labels(path, rows)
    refuse_look_alikes(path, rows)
    refuse_compounds(dict.fromkeys(row.label for row in rows), known, path)
    return rows


def from_parquet(shards: Sequence[Path], known: Collection[str], scale: Scale) -> FoundLabels:
    """Read the labels of parquet files that hold the pictures too."""
    source = parquet_source(shards, scale.rules.given.split, scale)
    first = shards[0]
    origin = first if len(shards) == 1 else first.parent
    asked = scale.rules.given.label_column
    classes = stored_classes(first)
    title = label_title(plain_titles(first), asked, list(classes), first)
    labels = column_of(shards, title)
    if rows := split_rows(shards, scale.rules.given.split):
        labels = [labels[row] for row in rows]
    elif not scale.rules.given.split and (splits := split_column(shards)):
        rows = default_rows_by_column(splits, origin, scale.rules)
        source = MixedSource([(source, row) for row in rows], scale)
        labels = [labels[row] for row in rows]
    scale.rules.matched.add("label_column")
    return from_values(source, labels, known, origin)
