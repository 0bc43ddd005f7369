"""Parquet files, which hold either the pictures themselves, as Hugging Face's data sets do, or their paths."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from acclimate._data.limits import MAX_ARRAY_BYTES, MAX_ROWS, MAX_TABLE_BYTES
from acclimate._data.pixels.finding import natural_key
from acclimate._data.pixels.in_memory import MemorySource
from acclimate._data.pixels.scale import Scale
from acclimate._data.pixels.sources import MixedSource, Source
from acclimate._data.tables.columns import PATH_TITLES, asked_columns
from acclimate._data.tables.text import columns_titled
from acclimate._errors import UsageError, first_line, listing

_ROWS_AT_ONCE = 256
_SPLIT = re.compile(r"\w+(?=-\d{5}-of-\d{5})|(?:train|val|valid|validation|dev|test)(?![a-z])")


def is_parquet(path: Path) -> bool:
    return path.suffix.lower() == ".parquet"


def holds_pictures(path: Path) -> bool:
    return is_parquet(path) and bool(_picture_titles(path))


def shards_in(folder: Path, split: str | None) -> list[Path]:
    """The files of one split of the data set in a folder, or none if it holds no such data set."""
    files = [
        file for file in folder.rglob("*.parquet") if not re.search(r"(^|/)\.", file.relative_to(folder).as_posix())
    ]
    splits = defaultdict(list)
    for file in sorted(filter(holds_pictures, files), key=lambda file: natural_key(str(file))):
        named = _SPLIT.match(file.stem) or _SPLIT.fullmatch(file.parent.name)
        splits[named[0] if named else "default"].append(file)
    if not splits:
        return []
    if split not in splits and (split or len(splits) > 1):
        raise UsageError(f"{folder} holds parquet files of these splits: {listing(splits)}. Choose one with --split.")
    shards = splits[split or next(iter(splits))]
    if len(parents := dict.fromkeys(file.parent for file in shards)) > 1:
        raise UsageError(f"{folder} holds parquet files in several folders: {listing(parents, 3)}. Give one of those.")
    return shards


def parquet_source(shards: Sequence[Path], scale: Scale) -> Source:
    """The pictures are held in memory as they are encoded, since they are read in no useful order."""
    sources = []
    titles = {file: [_picture_title(file, scale.rules.given.path_column)] for file in shards}
    for file, columns in zip(shards, _read(titles, MAX_ARRAY_BYTES), strict=True):
        (values,) = columns.values()
        names = [f"{file}#{row}" for row in range(len(values))]
        sources.append(MemorySource([value or b"" for value in values], names, scale, file.parent))
    return MixedSource([(source, row) for source in sources for row in range(len(source.names))], scale)


def plain_titles(path: Path) -> list[str]:
    """Those of the columns that hold no pictures, without the index that pandas adds."""
    pictures = _picture_titles(path)
    return [title for title in _schema(path).names if title not in pictures and not title.startswith("__index_level_")]


def read_columns(path: Path, titles: list[str]) -> dict[str, list[Any]]:
    """Numbers come as the classes' names, where Hugging Face has stored those. Its -1 is no label."""
    (columns,) = _read({path: titles}, MAX_TABLE_BYTES)
    for title, names in stored_classes(path).items():
        if title in columns:
            if beyond := [number for number in columns[title] if number is not None and number >= len(names)]:
                raise UsageError(f"{path} has the label {beyond[0]}, but only {len(names)} class names. Save it again.")
            columns[title] = [None if number is None or number < 0 else names[number] for number in columns[title]]
    return columns


def stored_classes(path: Path) -> dict[str, list[str]]:
    """The class names that Hugging Face has stored, for each column that has them."""
    stored = json.loads((_schema(path).metadata or {}).get(b"huggingface", "{}"))
    features = stored.get("info", {}).get("features") or {}
    return {title: each["names"] for title, each in features.items() if isinstance(each, dict) and each.get("names")}


def _picture_titles(path: Path) -> list[str]:
    schema = _schema(path)
    from pyarrow import types

    def is_bytes(kind: Any) -> bool:
        return bool(types.is_binary(kind) or types.is_large_binary(kind) or types.is_binary_view(kind))

    def is_record(kind: Any) -> bool:
        return types.is_struct(kind) and kind.get_field_index("bytes") >= 0

    return [field.name for field in schema if is_bytes(field.type) or is_record(field.type)]


def _picture_title(path: Path, asked: str | None) -> str:
    titles = _picture_titles(path)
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
    """Some columns of each file. Repeated values are stored once, so the size is counted again as they are read."""
    rows = stated = size = 0
    for path, wanted in titles.items():
        with _opened(path) as file:
            groups = [file.metadata.row_group(number) for number in range(file.metadata.num_row_groups)]
            chunks = [group.column(number) for group in groups for number in range(group.num_columns)]
            stated += sum(
                each.total_uncompressed_size for each in chunks if each.path_in_schema.split(".")[0] in wanted
            )
            rows += file.metadata.num_rows
        _check_size(path, rows, stated, limit)
    read = []
    for path, wanted in titles.items():
        read.append(columns := {title: list[Any]() for title in wanted})
        with _opened(path) as file:
            for batch in file.iter_batches(_ROWS_AT_ONCE, columns=wanted):
                _check_size(path, rows, size := size + batch.nbytes, limit)
                for title, values in batch.to_pydict().items():
                    columns[title] += values
    return read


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
