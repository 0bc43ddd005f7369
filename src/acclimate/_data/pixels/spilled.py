"""Pictures that are costly to decode and are needed again in any order, kept in a temporary file."""

import threading
import weakref
from collections.abc import Sequence
from dataclasses import replace
from tempfile import SpooledTemporaryFile, gettempdir
from typing import NamedTuple

import numpy as np
from PIL import Image

from acclimate._data.formats.samples import Samples, UnreadableImageError, to_rgb
from acclimate._data.pixels.scale import Scale
from acclimate._data.pixels.sources import Source, ThreadSafeSource, hash_of_values, origin_of, shrunk
from acclimate._groups import ALONE

# A few pictures never reach the disk.
_BYTES_IN_MEMORY = 16 * 2**20
_NO_VALUES = np.empty(0)


class Spilled(NamedTuple):
    """Where a picture is in a `PictureStore`. `samples` has all but the values, unless it is 8-bit RGB."""

    offset: int
    length: int
    shape: tuple[int, ...]
    dtype: np.dtype
    samples: Samples | None


class PictureStore:
    """A temporary file of uncompressed pictures, which goes when the store does. Threads may share it.

    Deep pictures are kept as their samples, since their range is known only once the whole set has been seen.

    Args:
        in_memory: It stays in memory, however large it grows.
    """

    def __init__(self, in_memory: bool = False) -> None:
        self._file = SpooledTemporaryFile(0 if in_memory else _BYTES_IN_MEMORY)  # noqa: SIM115
        self._length = 0
        self._lock = threading.Lock()
        weakref.finalize(self, self._file.close)

    def add(self, picture: Image.Image | Samples) -> Spilled:
        if isinstance(picture, Samples):
            values = picture.values
            samples = replace(picture, values=_NO_VALUES)
        else:
            values = np.asarray(to_rgb(picture))
            samples = None
        content = values.tobytes()
        with self._lock:
            spilled = Spilled(self._length, len(content), values.shape, values.dtype, samples)
            try:
                self._file.seek(self._length)
                self._file.write(content)
            except OSError as error:
                raise OSError(
                    f"Cannot keep the decoded pictures in {gettempdir()}: {error.strerror}. Free some space there, or "
                    "set TMPDIR to a folder on a larger disk."
                ) from None
            self._length += len(content)
        return spilled

    def get(self, spilled: Spilled) -> Image.Image | Samples:
        with self._lock:
            self._file.seek(spilled.offset)
            content = self._file.read(spilled.length)
        values = np.frombuffer(content, spilled.dtype).reshape(spilled.shape)
        return replace(spilled.samples, values=values.copy()) if spilled.samples else Image.fromarray(values)


class SpilledRow(NamedTuple):
    """A row's name, its picture in a store or why it has none, and the key of its frame or clip."""

    name: str
    picture: Spilled | str
    group: int = ALONE


class SpilledSource(ThreadSafeSource):
    """A `Source` whose pictures are all in a store, and have been shown to the scale. A row's hash is its pixels'."""

    def __init__(self, rows: Sequence[SpilledRow], store: PictureStore, scale: Scale) -> None:
        self.names: Sequence[str] = [row.name for row in rows]
        self.scale = scale
        self.rows = rows
        self._store = store

    def _spilled(self, row: int) -> Spilled:
        spilled = self.rows[row].picture
        if isinstance(spilled, str):
            raise UnreadableImageError(spilled)
        return spilled

    def check(self, row: int, hashed: bool = True) -> bytes:
        self._spilled(row)
        return hash_of_values(np.asarray(self.picture(row))) if hashed else b""

    def reading(self, row: int) -> str:
        return ""

    def is_picture(self, row: int) -> bool:
        return True

    def picture(self, row: int, needed_side: int | None = None) -> Image.Image:
        found = self._store.get(self._spilled(row))
        return shrunk(self.scale.picture(found) if isinstance(found, Samples) else found, needed_side)

    def tensor(self, row: int, any_float: bool) -> None:
        return None


def group_key(source: Source, row: int) -> int:
    """The key of the frame or the clip that a row is from. Only boxes and video have one, and both are spilled."""
    source, row = origin_of(source, row)
    return source.rows[row].group if isinstance(source, SpilledSource) else ALONE
