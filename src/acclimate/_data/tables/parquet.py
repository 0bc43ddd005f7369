"""Parquet files, which hold either the pictures themselves, as Hugging Face's data sets do, or their paths."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from acclimate._data.formats.decode import read_encoded
from acclimate._data.formats.samples import size_of
from acclimate._data.limits import MAX_ARRAY_BYTES, MAX_ROWS, MAX_TABLE_BYTES
from acclimate._data.names import natural_key
from acclimate._data.pixels.finding import scan
from acclimate._data.pixels.in_memory import MemorySource
from acclimate._data.pixels.scale import Scale
from acclimate._data.pixels.sources import MixedSource, Source
from acclimate._data.reading import ReadingRules
from acclimate._data.splits import chosen_splits, is_split, rows_of_split
from acclimate._data.tables.boxes import BoxesError, box_columns, has_several_boxes, noted_boxes, refuse_nested_shapes
from acclimate._data.tables.columns import PATH_TITLES, SPLIT_TITLES, TRUTH_TITLES, asked_columns
from acclimate._data.tables.records import column_cells
from acclimate._data.tables.text import Cells, columns_titled, plain_title
from acclimate._errors import UsageError, first_line, listing

_ROWS_AT_ONCE = 256
_SPLIT = re.compile(r"\w+(?=-\d{5}-of-\d{5})|(?:train|val|valid|validation|dev|test)(?![a-z])")


def is_parquet(path: Path) -> bool:
    return path.suffix.lower() == ".parquet"


def holds_pictures(path: Path) -> bool:
    """Whether it is a parquet file that holds the pictures themselves, and not their paths."""
    return is_parquet(path) and bool(_picture_titles(path))


def parquet_cells(path: Path) -> Cells:
    """The columns that hold no pictures, as rows of cells."""
    return column_cells(read_columns(path, plain_titles(path)))


def shards_in(folder: Path, split: str | None) -> list[Path]:
    """The files of one split of the data set in a folder, or none if it holds no such data set."""
    splits = defaultdict(list)
    for file in sorted(filter(holds_pictures, scan(folder).other_files), key=lambda file: natural_key(str(file))):
        splits[_split_of(file) or "default"].append(file)
    if not splits:
        return []
    if not split and len(splits) > 1:
        raise UsageError(f"{folder} holds parquet files of these splits: {listing(splits)}. Choose one with --split.")
    # Files that are named after no split may have a column of them.
    names = chosen_splits(splits, split, folder) if split and list(splits) != ["default"] else splits
    shards = [file for name in names for file in splits[name]]
    parents = dict.fromkeys(file.parent for file in shards)
    if len(parents) > 1:
        raise UsageError(f"{folder} holds parquet files in several folders: {listing(parents, 3)}. Give one of those.")
    return shards


def _split_of(file: Path) -> str:
    """The split that a file or its folder is named after, or ""."""
    named = _SPLIT.match(file.stem) or _SPLIT.fullmatch(file.parent.name)
    return named[0] if named else ""


def split_column(shards: Sequence[Path]) -> list[str]:
    """Each row's split, through all the shards. It is empty if they have no such column."""
    titles = plain_titles(shards[0])
    found = columns_titled(titles, SPLIT_TITLES)
    if not found:
        return []
    return ["" if cell is None else str(cell) for cell in column_of(shards, titles[found[0]])]


def split_rows(shards: Sequence[Path], split: str | None) -> list[int] | None:
    """The rows of a split, counted through all the shards. None where no column tells."""
    if not split:
        return None
    cells = split_column(shards)
    # A file that is named after the split may have a column of subsets of another kind.
    is_whole_split = is_split(_split_of(shards[0]), split) and not any(is_split(cell, split) for cell in set(cells))
    return rows_of_split(cells, split, shards[0]) if any(cells) and not is_whole_split else None


def column_of(shards: Sequence[Path], title: str) -> list[Any]:
    """One column, through all the shards."""
    if odd := [shard for shard in shards if title not in plain_titles(shard)]:
        raise UsageError(f"{odd[0]} has no column `{title}`, as {shards[0].name} has. Move it to another folder.")
    return [cell for shard in shards for cell in read_columns(shard, [title])[title]]


def parquet_source(shards: Sequence[Path], split: str | None, scale: Scale) -> Source:
    """The pictures of some shards.

    They are held in memory as they are encoded, since they are read in no useful order.
    """
    picks: list[tuple[Source, int]] = []
    titles = {file: [_picture_title(file, scale.rules)] for file in shards}
    for file, columns in zip(shards, _read(titles, MAX_ARRAY_BYTES), strict=True):
        (cells,) = columns.values()
        values = [cell or b"" for cell in cells]
        _refuse_boxes(file, values, scale)
        source = MemorySource(values, [f"{file}#{row}" for row in range(len(values))], scale, file.parent)
        picks += [(source, row) for row in range(len(values))]
    rows = split_rows(shards, split)
    if split and (rows or is_split(_split_of(shards[0]) or "default", split)):
        scale.rules.matched.add("split")
    return MixedSource([picks[row] for row in rows] if rows else picks, scale)


def _refuse_boxes(path: Path, pictures: list[Any], scale: Scale) -> None:
    titles = plain_titles(path)
    if "objects" in titles and not columns_titled(titles, TRUTH_TITLES):
        refuse_nested_shapes(path, read_columns(path, ["objects"]))
    columns = box_columns(titles)
    boxes = noted_boxes(read_columns(path, columns.titles)) if columns else None
    if boxes is None or scale.rules.given._wants_whole_frames:
        return
    contents = [tuple(picture.values()) if isinstance(picture, dict) else picture for picture in pictures]

    def size_of_image(row: int) -> tuple[int, int]:
        return size_of(read_encoded(pictures[row], scale.asked, path.parent))

    if has_several_boxes(contents, boxes.numbers) or boxes.are_in_frames(size_of_image):
        raise BoxesError(f"{path} is a table of boxes that holds their frames too ({listing(boxes.columns.titles)})")


def plain_titles(path: Path) -> list[str]:
    """The titles of the columns that hold no pictures, without the index that pandas adds."""
    pictures = _picture_titles(path)
    return [title for title in _schema(path).names if title not in pictures and not title.startswith("__index_level_")]


def read_columns(path: Path, titles: list[str]) -> dict[str, list[Any]]:
    """Read some columns.

    Numbers come as the classes' names, where Hugging Face has stored those. Its -1 is no label.
    """
    (columns,) = _read({path: titles}, MAX_TABLE_BYTES)
    for title, names in stored_classes(path).items():
        if title in columns:
            columns[title] = [_class_name(number, names, path) for number in columns[title]]
    return columns


def _class_name(number: int | None, names: list[str], path: Path) -> str | None:
    if number is None or number < 0:
        return None
    if number >= len(names):
        raise UsageError(f"{path} has the label {number}, but only {len(names)} class names. Save it again.")
    return names[number]


def stored_classes(path: Path) -> dict[str, list[str]]:
    """The class names that Hugging Face has stored, for each column that has them."""
    stored = json.loads((_schema(path).metadata or {}).get(b"huggingface", "{}"))
    features = stored.get("info", {}).get("features") or {}
    return {
        title: feature["names"]
        for title, feature in features.items()
        if isinstance(feature, dict) and feature.get("names")
    }


def _picture_titles(path: Path) -> list[str]:
    schema = _schema(path)
    from pyarrow import types

    def is_bytes(kind: Any) -> bool:
        return bool(types.is_binary(kind) or types.is_large_binary(kind) or types.is_binary_view(kind))

    def is_record(kind: Any) -> bool:
        return types.is_struct(kind) and kind.get_field_index("bytes") >= 0

    return [field.name for field in schema if is_bytes(field.type) or is_record(field.type)]


def _picture_title(path: Path, rules: ReadingRules) -> str:
    """The title of the column of pictures to read."""
    titles = _picture_titles(path)
    asked = rules.given.path_column
    if asked and columns_titled(titles, [plain_title(asked)]):
        rules.matched.add("path_column")
    if len(titles) == 1:
        return titles[0]
    found = asked_columns(path, titles, asked, "--path-column") or columns_titled(titles, (*PATH_TITLES, "img"))
    if not found:
        raise UsageError(f"{path} has no column `image`. Choose one with --path-column: {listing(titles)}.")
    return titles[found[0]]


def _schema(path: Path) -> Any:
    with _opened(path) as file:
        return file.schema_arrow


def _read(titles: dict[Path, list[str]], limit: int) -> list[dict[str, list[Any]]]:
    """Some columns of each file, within `limit` bytes in all."""
    rows = _checked_row_count(titles, limit)
    # Repeated values are stored once, so the size is counted again as they are read.
    size = 0
    read = []
    for path, wanted in titles.items():
        columns: dict[str, list[Any]] = {title: [] for title in wanted}
        with _opened(path) as file:
            for batch in file.iter_batches(_ROWS_AT_ONCE, columns=wanted):
                size += batch.nbytes
                _check_size(path, rows, size, limit)
                for title, values in batch.to_pydict().items():
                    columns[title] += values
        read.append(columns)
    return read


def _checked_row_count(titles: dict[Path, list[str]], limit: int) -> int:
    """Count the files' rows, and refuse them if the sizes that they state are past the limits."""
    rows = 0
    size = 0
    for path, wanted in titles.items():
        with _opened(path) as file:
            groups = [file.metadata.row_group(number) for number in range(file.metadata.num_row_groups)]
            chunks = [group.column(number) for group in groups for number in range(group.num_columns)]
            wanted_chunks = [chunk for chunk in chunks if chunk.path_in_schema.split(".")[0] in wanted]
            size += sum(chunk.total_uncompressed_size for chunk in wanted_chunks)
            rows += file.metadata.num_rows
        _check_size(path, rows, size, limit)
    return rows


def _check_size(path: Path, rows: int, size: int, limit: int) -> None:
    if rows > MAX_ROWS or size > limit:
        raise UsageError(
            f"With {path}, the data is past the limit for parquet, of {MAX_ROWS:,} rows and {limit // 2**30} GiB. Give "
            "fewer files, or save the images as files in a folder."
        )


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        import pyarrow.parquet
    except ImportError:
        raise UsageError(f"{path} is a parquet file, which needs the `parquet` extra (pip install pyarrow).") from None
    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            yield file
    except (pyarrow.ArrowException, OSError) as error:
        raise UsageError(
            f"Cannot read {path} as parquet: {first_line(error).rstrip('.')}. Copy or download it again; in a Git "
            "clone, run `git lfs pull`."
        ) from None
