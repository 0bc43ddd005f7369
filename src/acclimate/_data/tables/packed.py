"""Files that hold many images, each of which is named by its row: NumPy's and parquet."""

from pathlib import Path

from acclimate._data.pixels.archives import is_archive, open_archive
from acclimate._data.pixels.scale import Scale
from acclimate._data.pixels.sources import Source
from acclimate._data.tables.parquet import holds_pictures, is_parquet, parquet_source


def is_packed(path: Path) -> bool:
    """Whether a file holds many images, each of which is named by its row, as NumPy's and parquet files do."""
    return is_archive(path) or holds_pictures(path)


def packed_source(path: Path, split: str | None, scale: Scale) -> Source:
    """The images of a NumPy or parquet file, or of one split of it."""
    if is_parquet(path):
        return parquet_source([path], split, scale)
    return open_archive(path, split).source(scale)
