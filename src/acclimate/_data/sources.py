"""Where pictures are read from: files, an array, or a user's Dataset."""

import hashlib
import math
import re
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import numpy as np
import torch
from PIL import Image, ImageOps

from acclimate._data import decode
from acclimate._data.limits import MAX_ARRAY_BYTES
from acclimate._errors import UsageError, first_line

ARCHIVE_ROW = re.compile(r"(.+\.npz)#(\d+)", re.IGNORECASE)


def files_named(names: Iterable[str]) -> Iterator[Path]:
    """The files that these images were read from."""
    return map(Path, {match[1] if (match := ARCHIVE_ROW.fullmatch(name)) else name for name in names})


@runtime_checkable
class Source(Protocol):
    names: Sequence[str]

    def check(self, row: int, hashed: bool = True) -> bytes:
        """Return the content hash if it is wanted, or raise UnreadableImageError."""

    def picture(self, row: int, needed_side: int | None = None) -> Image.Image: ...

    def tensor(self, row: int, any_float: bool) -> torch.Tensor | None:
        """The item as a ready model input, or None where it is a picture to preprocess."""


class FileSource:
    def __init__(self, paths: Sequence[Path]) -> None:
        self.names: Sequence[str] = [str(path) for path in paths]

    def check(self, row: int, hashed: bool = True) -> bytes:
        return decode.check_file(Path(self.names[row]), hashed)

    def picture(self, row: int, needed_side: int | None = None) -> Image.Image:
        return decode.read_file(Path(self.names[row]), needed_side)

    def tensor(self, row: int, any_float: bool) -> None:
        return None


class MemorySource:
    """An array, or anything else with a length and items. Of an `(image, label)` item, only the image is kept.

    Whether numbers are pixels or ready model inputs depends on the range of the whole set, which `check` gathers.
    """

    def __init__(self, items: Any, names: Sequence[str]) -> None:
        self.names = names
        self._items = items
        self._lowest, self._highest = math.inf, -math.inf
        self._all_whole = True

    def _item(self, row: int) -> Image.Image | np.ndarray:
        item = self._items[row]
        if isinstance(item, tuple | list):
            item = item[0]
        if isinstance(item, dict):
            item = next((item[key] for key in ("image", "img", "pixel_values") if key in item), item)
        if isinstance(item, torch.Tensor):
            item = (item.float() if item.is_floating_point() else item).numpy(force=True)
        if isinstance(item, Image.Image):
            return decode.to_rgb(ImageOps.exif_transpose(item))
        if not isinstance(item, np.ndarray) or item.dtype.kind not in "buif" or item.ndim == 0 or item.size == 0:
            raise UsageError(f"{self.names[row]} is a {type(item).__name__}, not an image or an array of numbers.")
        return item

    def check(self, row: int, hashed: bool = True) -> bytes:
        item = np.asarray(self._item(row))
        if item.dtype.kind != "f" and not decode.has_picture_shape(item.shape):
            raise UsageError(f"{self.names[row]} has shape {item.shape}. Give N x H x W or N x H x W x C pixels.")
        if item.dtype != np.uint8:
            lowest, highest = float(item.min()), float(item.max())
            if not math.isfinite(lowest + highest):
                raise decode.UnreadableImageError("it holds NaN or infinite values")
            self._lowest, self._highest = min(self._lowest, lowest), max(self._highest, highest)
            self._all_whole = self._all_whole and bool((item == np.floor(item)).all())
        return hashlib.sha256(f"{item.shape}{item.dtype}".encode() + item.tobytes()).digest() if hashed else b""

    @property
    def reading(self) -> str:
        """How the numbers are read. The same bytes can be different pictures, so this is part of an item's hash."""
        if self._highest < self._lowest:
            return ""
        return str((self._lowest, self._highest) if self._is_normalised else decode.white_level(self._highest))

    @property
    def _is_normalised(self) -> bool:
        return self._lowest < 0 or (1 < self._highest < 32 and not self._all_whole)

    def picture(self, row: int, needed_side: int | None = None) -> Image.Image:
        item = self._item(row)
        if isinstance(item, Image.Image):
            return item
        if not decode.has_picture_shape(item.shape):
            raise decode.UnreadableImageError(f"an array of shape {item.shape} is not a picture")
        if self._is_normalised:
            return decode.from_array(item, white=self._highest, black=self._lowest)
        if item.dtype.kind == "u" and item.itemsize <= 2:
            return decode.from_array(item, white=np.iinfo(item.dtype).max)
        return decode.from_array(item, white=decode.white_level(self._highest))

    def tensor(self, row: int, any_float: bool) -> torch.Tensor | None:
        if self._highest < self._lowest:
            return None
        item = self._item(row)
        if isinstance(item, Image.Image) or item.dtype.kind != "f":
            return None
        is_picture = decode.has_picture_shape(item.shape)
        if is_picture and not (any_float or self._is_normalised):
            return None
        ready = torch.from_numpy(item.astype(np.float32))
        channels_last = is_picture and item.ndim == 3 and item.shape[0] not in (1, 3, 4)
        return ready.permute(2, 0, 1) if channels_last else ready


class MixedSource:
    """Rows picked from several sources, as a table may name both files and rows of an archive."""

    def __init__(self, picks: Sequence[tuple[Source, int]]) -> None:
        self.names: Sequence[str] = [source.names[row] for source, row in picks]
        self._picks = picks

    def check(self, row: int, hashed: bool = True) -> bytes:
        source, inner = self._picks[row]
        return source.check(inner, hashed)

    def picture(self, row: int, needed_side: int | None = None) -> Image.Image:
        source, inner = self._picks[row]
        return source.picture(inner, needed_side)

    def tensor(self, row: int, any_float: bool) -> torch.Tensor | None:
        source, inner = self._picks[row]
        return source.tensor(inner, any_float)


def archive_source(path: Path) -> MemorySource:
    images = read_array(path, "images")
    if images is None or images.ndim < 2:
        raise UsageError(f"{path} needs an array named `images`, as np.savez(path, images=...) writes it.")
    return MemorySource(images, [f"{path}#{row}" for row in range(len(images))])


def read_array(path: Path, name: str) -> np.ndarray | None:
    """One array of an .npz file, or None if it has none of that name. Its size is checked from the header."""
    try:
        with zipfile.ZipFile(path) as archive:
            if f"{name}.npy" not in archive.namelist():
                return None
            with archive.open(f"{name}.npy") as member:
                old = np.lib.format.read_magic(member) == (1, 0)
                read_header = np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0
                shape, _, dtype = read_header(member)
                size = math.prod(shape) * dtype.itemsize
                if size > MAX_ARRAY_BYTES:
                    raise ValueError(
                        f"it takes {size / 2**30:.1f} GiB, and the limit is {MAX_ARRAY_BYTES // 2**30} GiB. "
                        "Save the images as files in a folder"
                    )
                member.seek(0)
                return np.lib.format.read_array(member, allow_pickle=False)
    except (zipfile.BadZipFile, zlib.error, ValueError, EOFError) as error:
        raise UsageError(f"Cannot read `{name}` from {path}: {first_line(error)}.") from None
