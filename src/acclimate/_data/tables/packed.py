"""Files that hold many images, each of which is named by its row: NumPy's and parquet."""

from pathlib import Path

from acclimate._data.pixels.archives import is_archive, open_archive
from acclimate._data.pixels.scale import Scale
from acclimate._data.pixels.sources import Source
from acclimate._data.tables.parquet import holds_pictures, is_parquet, parquet_source


def is_packed(path: Path) -> bool:
    return is_archive(path) or holds_pictures(path)


def packed_source(path: Path, split: str | None, scale: Scale) -> Source:
    return parquet_source([path], split, scale) if is_parquet(path) else open_archive(path, split).source(scale)
