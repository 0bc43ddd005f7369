"""The source for images that are no files of their own: the rows of an array, a list, a Dataset or parquet."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from acclimate._data.formats.decode import is_encoded, read_encoded, read_opened
from acclimate._data.formats.samples import (
    PLAIN_RANGES,
    Samples,
    UnreadableImageError,
    check_array_size,
    has_picture_shape,
    of_array,
    to_rgb,
    with_bands,
)
from acclimate._data.pixels.scale import Scale
from acclimate._data.pixels.sources import covering_white, hash_of_values, plain_range, shrunk
from acclimate._data.pixels.versions import CHANGED, explaining_file_errors, naming_a_loss
from acclimate._data.torch_types import is_tensor
from acclimate._errors import UsageError

PICTURE_KEYS = ("image", "img", "pixel_values")
# A random flip passes so many trials once in 65,536 times.
_REPEAT_TRIALS = 16
# What was decoded, which is always a picture, or an array, which may be a ready input.
Item = Image.Image | Samples | np.ndarray


def _is_deep_colour(samples: Samples) -> bool:
    """Whether these are plain 16-bit colour samples.

    Where such a picture spans all 16 bits, its upper bytes are the picture, and stored hashes know it by those.
    """
    is_plain = not (samples.choice or samples.is_inverted) and samples.no_data is None
    return is_plain and samples.sample_type == "uint16" and samples.values.shape[-1] > 1


class MemorySource:
    """A `Source` over anything with a length and items. Of an `(image, label)` item, only the image is kept.

    Args:
        folder: Where the files are that records name in place of their bytes.
        may_vary: The items come from the user's own code, which may augment them at random.
    """

    def __init__(
        self, items: Any, names: Sequence[str], scale: Scale, folder: Path = Path(), may_vary: bool = False
    ) -> None:
        self.names = names
        self.scale = scale
        self._items = items
        self._folder = folder
        self._may_vary = may_vary
        self._hashes: dict[int, bytes] = {}
        # The type of each row that was decoded to more than 8 bits, and its number of bands.
        self._deep: dict[int, tuple[str, int]] = {}
        self._deep_colour: set[int] = set()
        self._vectors: set[int] = set()
        self._lowest = math.inf
        self._highest = -math.inf
        # The types of the samples, by the names that the hashes know them by.
        self._kinds: dict[str, str] = {}
        self._choices: set[str] = set()

    def _item(self, row: int) -> Item:
        """Read a row, as a copy that nothing else can change between hashing it and using it."""
        with explaining_file_errors():
            item = self._items[row]
            if isinstance(item, tuple | list):
                item = item[0]
            if isinstance(item, dict):
                item = next((item[key] for key in PICTURE_KEYS if key in item), item)
            if is_encoded(item):
                return read_encoded(item, self.scale.asked, self._folder)
            if isinstance(item, Image.Image):
                return read_opened(item, self.scale.asked)
        if is_tensor(item):
            if item.is_floating_point():
                item = item.float()
            item = item.numpy(force=True)
        if not isinstance(item, np.ndarray) or item.dtype.kind not in "buif" or item.ndim == 0 or item.size == 0:
            raise UsageError(f"{self.names[row]} is a {type(item).__name__}, not an image or an array of numbers.")
        check_array_size(item)
        return np.array(item)

    def _hash(self, item: Item) -> bytes:
        """Hash an 8-bit picture by its pixels, and anything else by its numbers."""
        marks = ""
        if isinstance(item, Image.Image):
            values = np.asarray(to_rgb(item))
        elif isinstance(item, np.ndarray):
            values = item
        elif item.sample_type in PLAIN_RANGES:
            values = np.asarray(self.scale.picture(item))
        else:
            values = item.values.astype(item.hashed_type or item.values.dtype, copy=False)
            if item.is_inverted:
                marks += " inverted"
            if item.no_data is not None:
                marks += f" no data {item.no_data}"
        return hash_of_values(values, marks)

    @cached_property
    def _varies(self) -> bool:
        """Whether reading an item twice gives two images, as it does with random augmentation."""
        if not self._may_vary:
            return False
        for row in islice(cycle(self._hashes), _REPEAT_TRIALS):
            with naming_a_loss(self.names[row], self.scale.rules.skip_bad):
                if self._hash(self._item(row)) != self._hash(self._item(row)):
                    return True
        return False

    def _checked_item(self, row: int) -> Item:
        """Read a row, and raise `LostImageError` if it is no longer what was hashed."""
        must_match = row in self._hashes and not self._varies
        with naming_a_loss(self.names[row], self.scale.rules.skip_bad):
            item = self._item(row)
            if must_match and self._hash(item) != self._hashes[row]:
                raise UnreadableImageError(CHANGED)
        return item

    def _has_picture_shape(self, item: np.ndarray) -> bool:
        return has_picture_shape(item.shape, any_bands=bool(self.scale.asked.bands) or item.dtype.kind != "f")

    def _samples(self, item: np.ndarray) -> Samples:
        return with_bands(of_array(item), self.scale.asked.bands)

    def check(self, row: int, hashed: bool = True) -> bytes:
        item = self._item(row)
        if isinstance(item, Image.Image):
            self.scale.note_size(*item.size)
        elif isinstance(item, Samples):
            self._note_decoded(row, item)
        else:
            self._note_array(row, item)
        if not hashed:
            return b""
        self._hashes[row] = self._hash(item)
        if isinstance(item, Samples) and _is_deep_colour(item):
            self._deep_colour.add(row)
            return self._hash(replace(item, values=(item.values >> 8).astype(np.uint8)))
        return self._hashes[row]

    def _note_decoded(self, row: int, samples: Samples) -> None:
        if samples.sample_type not in PLAIN_RANGES:
            bands = samples.values.shape[-1]
            self._deep[row] = samples.sample_type, bands
            # Stored hashes know deep grey pictures as they know arrays, by the range of them all.
            if bands == 1:
                self._note_ends(samples.values, is_picture=True)
                name = np.dtype(samples.hashed_type).name if samples.hashed_type else samples.sample_type
                self._kinds[name] = samples.sample_type
        self.scale.note(samples, is_file=True)

    def _note_array(self, row: int, item: np.ndarray) -> None:
        is_picture = self._has_picture_shape(item)
        if item.dtype.kind != "f" and not is_picture:
            raise UsageError(f"{self.names[row]} has shape {item.shape}. Give N x H x W or N x H x W x C pixels.")
        if item.dtype != np.uint8:
            self._note_ends(item, is_picture)
        if not is_picture:
            self._vectors.add(row)
            return
        samples = self._samples(item)
        self.scale.note(samples, is_file=False)
        self._kinds[samples.sample_type] = samples.sample_type
        self._choices.add(samples.choice)

    def _note_ends(self, values: np.ndarray, is_picture: bool) -> None:
        """Keep track of the least and the greatest value of all the rows."""
        lowest = float(values.min())
        highest = float(values.max())
        if math.isfinite(lowest + highest):
            self._lowest = min(self._lowest, lowest)
            self._highest = max(self._highest, highest)
        elif not (is_picture and np.isfinite(values).any()):
            raise UnreadableImageError("it holds NaN or infinite values")

    def reading(self, row: int) -> str:
        # What is cached for one random view of an image must never answer for a fixed image.
        ending = " varies" if self._varies else ""
        return self._range_reading(row) + ending

    def _range_reading(self, row: int) -> str:
        """The range, bands and page that a row is read in, as its hash covers them.

        Stored hashes depend on every word.
        """
        if row in self._deep:
            kind, bands = self._deep[row]
            ends = self.scale.range_of(kind)
            is_as_upper_bytes = row in self._deep_colour and ends == (0, 65535)
            if (bands > 1 and not is_as_upper_bytes) or self.scale.holds_inputs:
                return f"{self._hashes[row].hex()} {ends[0]:g} {ends[1]:g}"
        choices = "".join(sorted(self._choices))
        ranges = {name: self.scale.range_of(kind) for name, kind in self._kinds.items()}
        if self.scale.holds_inputs or (self._vectors and (self._lowest < 0 or 1 < self._highest < 32)):
            return choices + str((self._lowest, self._highest))
        if any(found != plain_range(kind, self._highest) for kind, found in ranges.items()):
            return choices + " ".join(f"{kind} {black:g} {white:g}" for kind, (black, white) in sorted(ranges.items()))
        if self._lowest > self._highest:
            return choices
        return choices + str(covering_white(self._highest))

    def is_picture(self, row: int) -> bool:
        return row not in self._vectors

    def picture(self, row: int, needed_side: int | None = None) -> Image.Image:
        return shrunk(self._whole_picture(row), needed_side)

    def _whole_picture(self, row: int) -> Image.Image:
        item = self._checked_item(row)
        if isinstance(item, Image.Image):
            return to_rgb(item)
        if isinstance(item, Samples):
            return self.scale.picture(item)
        if not self._has_picture_shape(item):
            raise UnreadableImageError(f"an array of shape {item.shape} is not a picture")
        return self.scale.picture(self._samples(item))

    def tensor(self, row: int, any_float: bool) -> np.ndarray | None:
        is_picture = self.is_picture(row)
        if is_picture and not ("float" in self._kinds and self.scale.passes_floats(any_float)):
            return None
        item = self._checked_item(row)
        if not isinstance(item, np.ndarray) or item.dtype.kind != "f":
            return None
        ready = np.nan_to_num(item.astype(np.float32, copy=False), copy=False, nan=0, posinf=0, neginf=0)
        channels_last = is_picture and item.ndim == 3 and item.shape[0] not in (1, 3, 4)
        return ready.transpose(2, 0, 1) if channels_last else ready
