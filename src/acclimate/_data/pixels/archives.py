"""Images and labels in NumPy's .npz and .npy files."""

import math
import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any

import numpy as np

from acclimate._data.formats.samples import UnreadableImageError, check_array_size
from acclimate._data.limits import MAX_ARRAY_BYTES
from acclimate._data.pixels.in_memory import MemorySource
from acclimate._data.pixels.scale import Scale
from acclimate._data.pixels.versions import CHANGED, stamp_of
from acclimate._data.splits import chosen_splits
from acclimate._data.torch_types import is_tensor
from acclimate._errors import UsageError, first_line, listing

# Plain, as MedMNIST names them, and as Keras does.
_IMAGE_KEY = re.compile(r"(?:(?P<before>\w+)_)?images|[xX](?:_(?P<after>\w+))?")


@dataclass(frozen=True)
class Archive:
    """One set of images in a NumPy file, with the labels and class names beside it.

    Attributes:
        key: The name of the images' array. None for an .npy file, which has only one.
        split: The set's name, where the file holds several.
        is_chosen: --split named it.
    """

    path: Path
    key: str | None
    split: str = ""
    is_chosen: bool = False

    def source(self, scale: Scale) -> MemorySource:
        """The set's images, each named by the file and its row."""
        with _explained(self.path, "the array"):
            images = np.load(self.path, mmap_mode="r") if self.key is None else self._array(self.key)
        if not isinstance(images, np.ndarray) or images.ndim < 2:
            raise UsageError(f"{self.path} needs an array of images, N x H x W or N x H x W x C.")
        if self.is_chosen:
            scale.rules.matched.add("split")
        images = images[None] if is_one_image(images) else images
        prefix = f"{self.path}#{self.split}/" if self.split else f"{self.path}#"
        return MemorySource(_off_the_map(images, self.path), [f"{prefix}{row}" for row in range(len(images))], scale)

    @property
    def label_key(self) -> str:
        """The name of the labels' array: `train_labels` beside `train_images`, and `y_test` beside `x_test`."""
        key = re.sub("images$", "labels", self.key or "images")
        return re.sub(r"^[xX](?=_|$)", "y", key)

    def labels(self) -> np.ndarray | None:
        return self._array(self.label_key)

    def classes(self) -> np.ndarray | None:
        return self._array("classes")

    def _array(self, name: str) -> np.ndarray | None:
        if self.key is None or name not in _keys(self.path):
            return None
        with _explained(self.path, f"`{name}`"), zipfile.ZipFile(self.path) as file, file.open(f"{name}.npy") as member:
            _check_size(member, holds_images=name == self.key)
            return np.lib.format.read_array(member, allow_pickle=False)


def _off_the_map(images: np.ndarray, path: Path) -> Any:
    """The images, no longer read through a memory map.

    Touching a mapped file that is being saved again ends the process, so its rows are read as any file's are.
    """
    if not isinstance(images, np.memmap):
        return images
    if images.flags.c_contiguous:
        return _FileRows(images, path)
    return np.array(images) if images.nbytes <= MAX_ARRAY_BYTES else images


class _FileRows:
    """The rows of an .npy file, each read when it is asked for. Of `mapped`, only the layout is used."""

    def __init__(self, mapped: np.memmap, path: Path) -> None:
        self._mapped = mapped
        self._path = path
        with path.open("rb") as file:
            self._stamp = stamp_of(file)

    def __len__(self) -> int:
        return len(self._mapped)

    def __getitem__(self, row: int) -> np.ndarray:
        outline = self._mapped[row]
        check_array_size(outline)
        with self._path.open("rb") as file:
            values = np.fromfile(file, outline.dtype, outline.size, offset=self._mapped.offset + row * outline.nbytes)
            if stamp_of(file) != self._stamp:
                raise UnreadableImageError(CHANGED)
        return values.reshape(outline.shape)


def is_archive(path: Path) -> bool:
    """Whether it is a NumPy file. Zip and tar files are not read."""
    return path.suffix.lower() in (".npz", ".npy")


def open_archive(path: Path, split: str | None) -> Archive:
    """Choose the file's one set of images, or that of `split`. No array is read yet."""
    if path.suffix.lower() == ".npy":
        return Archive(path, None)
    keys = _keys(path)
    sets = {}
    for key in keys:
        if match := _IMAGE_KEY.fullmatch(key):
            sets[match["before"] or match["after"] or ""] = key
    if split and any(sets):
        name = chosen_splits(sets, split, path)[0]
        return Archive(path, sets[name], name if len(sets) > 1 else "", is_chosen=True)
    if "images" in keys:
        return Archive(path, "images")
    if len(sets) == 1:
        return Archive(path, next(iter(sets.values())))
    if not sets:
        raise UsageError(
            f"{path} needs an array named `images`, as np.savez(path, images=...) writes it. It has: {listing(keys)}."
        )
    raise UsageError(f"{path} holds several sets: {listing(sets)}. Choose one with --split.")


def is_one_image(given: Any) -> bool:
    """Whether an array is one image and not a set: H x W x C, or H x W in whole numbers.

    No set of grey images is so narrow, and no feature vector is whole.
    """
    if not (isinstance(given, np.ndarray) or is_tensor(given)):
        return False
    if given.ndim == 2:
        if is_tensor(given):
            return not given.is_floating_point()
        return given.dtype.kind in "bui"
    if given.ndim != 3:
        return False
    _, width, bands = given.shape
    return bands == 3 or (bands in (1, 4) and width > 4)


def _keys(path: Path) -> list[str]:
    with _explained(path, "the arrays"), zipfile.ZipFile(path) as file:
        return [name.removesuffix(".npy") for name in file.namelist()]


def _check_size(member: IO[bytes], holds_images: bool) -> None:
    """Refuse an array that is past the limits, from its header alone."""
    if np.lib.format.read_magic(member) == (1, 0):
        shape, _, dtype = np.lib.format.read_array_header_1_0(member)
    else:
        shape, _, dtype = np.lib.format.read_array_header_2_0(member)
    size = math.prod(shape) * dtype.itemsize
    if size > MAX_ARRAY_BYTES:
        raise ValueError(
            f"it takes {size / 2**30:.1f} GiB, and the limit is {MAX_ARRAY_BYTES // 2**30} GiB. "
            "Save the images as an .npy file, or as files in a folder"
        )
    if holds_images and size and len(shape) > 1:
        # This has the array's shape, and takes no memory.
        outline = np.broadcast_to(np.zeros((), dtype), shape)
        check_array_size(outline if is_one_image(outline) else outline[0])
    member.seek(0)


@contextmanager
def _explained(path: Path, what: str) -> Iterator[None]:
    try:
        yield
    except (UsageError, MemoryError):
        raise
    except TokenError:
        raise UsageError(f"Cannot read {what} from {path}: the header is damaged.") from None
    except Exception as error:
        # The readers of the zip file, of its compression and of the array each have errors of their own.
        raise UsageError(f"Cannot read {what} from {path}: {first_line(error)}.") from None
