"""An image as the numbers that its file or array holds: choosing its page and bands, and drawing it in 8 bits."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from acclimate._data.limits import MAX_BANDS, MAX_IMAGE_BYTES, MAX_PAGES, MAX_PIXELS

# The sample types whose black and white are never in doubt.
PLAIN_RANGES = {"uint8": (0.0, 255.0), "bool": (0.0, 1.0)}
# The share of a band that must be fully clear or fully opaque for it to be taken as alpha.
_MASK_SHARE = 0.5
# The EXIF orientations that need the axes swapped, and those that then need the rows or the columns reversed.
SWAPPED = {5, 6, 7, 8}
_FLIPPED_DOWN = {3, 4, 7, 8}
_FLIPPED_ACROSS = {2, 3, 6, 7}
_SENSOR_WHITES = (1023, 4095, 16383)
# Under a lower limit, a pixel of more bytes than this counts for more than one.
_BYTES_OF_A_PIXEL = 8
_lower_limit: ContextVar[int | None] = ContextVar("lower_limit", default=None)


class UnreadableImageError(Exception):
    """One image cannot be used; the message says why."""


class TooLargeError(UnreadableImageError):
    """An image is past a limit."""


class Widening(NamedTuple):
    """How a file's values were spread over 16 bits: `offset` was added, and the sum multiplied by `factor`."""

    factor: float = 1
    offset: int = 0

    def undone(self, value: float) -> float:
        """A widened value as the file has it."""
        if self == NOT_WIDENED:
            return value
        # Widening has rounded it by up to a half.
        return (value + 0.51) // self.factor - self.offset


NOT_WIDENED = Widening()


@dataclass(frozen=True)
class Samples:
    """An image as the numbers that its file or array holds, before any range from black to white is applied.

    Attributes:
        values: H x W x bands.
        alpha: What the file says of its last band: True that it is alpha, False that it is not, and None "perhaps".
        ceiling: The value of white, where the file states how many bits it uses.
        no_data: The value that the file marks as no measurement.
        choice: Which page and bands these are, where that is not simply all of the first page. The hash covers it.
        doubt: A notice, if the file could have been read in another way.
        is_inverted: The least value is shown as white, once the range is applied.
        whole_type: For floats that a file holds as whole numbers, the type of those, whose stored range serves too.
        window: The black and white in which the file asks a viewer to show it.
        hashed_type: For a file's bytes in memory, the type that its hash knows the values by, if not their own.
        widening: How the values differ from the file's own, in which messages state a range.
    """

    values: np.ndarray
    alpha: bool | None = None
    ceiling: float = 0
    no_data: float | None = None
    choice: str = ""
    doubt: str = ""
    is_inverted: bool = False
    whole_type: str | None = None
    window: tuple[float, float] | None = None
    hashed_type: str | None = None
    widening: Widening = NOT_WIDENED

    @property
    def sample_type(self) -> str:
        """The name of the values' type, with "float" for floats of any width."""
        return "float" if self.values.dtype.kind == "f" else self.values.dtype.name

    @property
    def colours(self) -> np.ndarray:
        """The values without alpha."""
        return self.values[..., :-1] if self.alpha else self.values


def check_size(width: int, height: int, bands: int = 1, sample_bytes: int = 1, pages: int = 1) -> None:
    """Refuse an image that is past the limits. Call it before decoding."""
    lower = _lower_limit.get()
    most = lower or MAX_PIXELS
    if width * height > most:
        raise TooLargeError(f"{width} x {height} is past the limit of {most:,} pixels")
    for count, limit, what in ((bands, MAX_BANDS, "bands"), (pages, MAX_PAGES, "pages")):
        if count > limit:
            raise TooLargeError(f"{count:,} {what} are past the limit of {limit:,}")
    most_bytes = lower * _BYTES_OF_A_PIXEL if lower else MAX_IMAGE_BYTES
    if width * height * bands * sample_bytes > most_bytes:
        raise TooLargeError(f"its samples are past the limit of {most_bytes / 2**30:.2g} GiB")


@contextmanager
def pixel_limit(most: int) -> Iterator[None]:
    """Lower the limit on an image's pixels, for what this thread decodes in the block."""
    token = _lower_limit.set(most)
    try:
        yield
    finally:
        _lower_limit.reset(token)


def check_array_size(values: np.ndarray) -> None:
    """Refuse an array that is past the limits, by its shape alone, so that one on disk is never loaded."""
    if has_picture_shape(values.shape, any_bands=True):
        height, width, bands = of_array(values).values.shape
        check_size(width, height, bands, values.itemsize)


def upright(values: np.ndarray, orientation: Any) -> np.ndarray:
    """Turn an image as its EXIF orientation says."""
    if orientation in SWAPPED:
        values = values.swapaxes(0, 1)
    if orientation in _FLIPPED_DOWN:
        values = values[::-1]
    if orientation in _FLIPPED_ACROSS:
        values = values[:, ::-1]
    return values


def upright_corners(corners: Sequence[float], orientation: int, size: tuple[int, int]) -> tuple[float, ...]:
    """Turn a box with its image, as `upright` does. `size` is the width and the height of the upright image."""
    left, top, right, bottom = corners
    if orientation in SWAPPED:
        left, top, right, bottom = top, left, bottom, right
    if orientation in _FLIPPED_DOWN:
        top, bottom = size[1] - bottom, size[1] - top
    if orientation in _FLIPPED_ACROSS:
        left, right = size[0] - right, size[0] - left
    return left, top, right, bottom


def size_of(found: Image.Image | Samples) -> tuple[int, int]:
    """The width and the height of what was decoded."""
    if isinstance(found, Samples):
        return found.values.shape[1], found.values.shape[0]
    return found.size


def with_hash_tag(samples: Samples) -> Samples:
    """Tag the image's hash, for the kinds of file that a cache may hold with other pixels under the plain hash.

    Stored hashes depend on which files get the tag. A new format needs none.
    """
    return replace(samples, choice=f"{samples.choice} corrected")


def has_picture_shape(shape: tuple[int, ...], any_bands: bool = False) -> bool:
    """Whether a shape is H x W, H x W x C or C x H x W. C is 1, 3 or 4, unless `any_bands`."""
    counts = range(1, MAX_BANDS + 1) if any_bands else (1, 3, 4)
    return len(shape) == 2 or (len(shape) == 3 and (shape[-1] in counts or shape[0] in counts))


def of_array(values: np.ndarray) -> Samples:
    """The samples of an H x W, H x W x C or C x H x W array."""
    if values.ndim == 2:
        return Samples(values[..., None])
    first = values.shape[0]
    last = values.shape[-1]
    is_first = last not in (1, 3, 4) and (first in (1, 3, 4) or first < last)
    return Samples(values.transpose(1, 2, 0) if is_first else values)


def with_bands(samples: Samples, bands: tuple[int, ...] | None) -> Samples:
    """Reduce the samples to grey or colour, and perhaps alpha, by the asked `bands` if there are several."""
    values = samples.values
    count = values.shape[-1]
    if bands and count > 1:
        if max(bands) > count:
            raise UnreadableImageError(f"it has {count} bands, so no band {max(bands)}; pass other --bands")
        chosen = values[..., [band - 1 for band in bands]]
        return replace(samples, values=chosen, alpha=len(bands) == 4, choice=f"{samples.choice} bands {bands}")
    if count in (1, 3):
        return replace(samples, alpha=False)
    if count in (2, 4) and (samples.alpha or (samples.alpha is None and _is_mask(values[..., -1]))):
        return replace(samples, alpha=True)
    if count == 2:
        kept = 1
        said = "the first as grey"
    else:
        kept = 3
        said = "the first three as red, green and blue"
    doubt = f"have {count} bands. Reading {said}; to choose, pass --bands, such as --bands {count},2,1."
    return replace(samples, values=values[..., :kept], alpha=False, choice=f"{samples.choice} first bands", doubt=doubt)


def _opaque_value(band: np.ndarray) -> float:
    """The value that means fully opaque in an alpha band."""
    if band.dtype.name in ("uint8", "uint16"):
        return np.iinfo(band.dtype).max
    return 255 if (band > 2).mean() > 0.01 else 1


def _is_mask(band: np.ndarray) -> bool:
    """Whether a band looks like alpha.

    Writers tag a fourth band as alpha by default, but a measured one is seldom at the ends of its range.
    """
    at_an_end = (band == 0) | (band == _opaque_value(band))
    is_even = (band == band.flat[0]).all()
    return bool(is_even or (at_an_end.mean() >= _MASK_SHARE and (band == _opaque_value(band)).any()))


def of_pages(
    read: Callable[[int], np.ndarray], count: int, page: int | str | None, brighter: np.ufunc = np.fmax
) -> Samples:
    """Choose among the `count` pages of a stack.

    `read` gives a page as H x W x bands. `page` counts from 1, or is "max" for a maximum intensity projection.
    """
    if count == 1 or page == 1:
        return Samples(read(0))
    if page is None:
        doubt = "are stacks. Reading the first page; to choose, pass --page N, or --page max to project them."
        return Samples(read(0), doubt=doubt)
    if isinstance(page, str):
        return Samples(reduce(brighter, map(read, range(count))), choice="every page")
    if page > count:
        raise UnreadableImageError(f"it has {count} pages, so no page {page}; pass another --page")
    return Samples(read(page - 1), choice=f"page {page}")


def drawn(samples: Samples, black: float, white: float) -> Image.Image:
    """Map the samples to an 8-bit RGB picture, with `black` at 0 and `white` at 255."""
    colours = _in_8_bits(samples.colours, black, white)
    if samples.is_inverted:
        colours = np.where(np.isnan(samples.colours), 0, 255 - colours)
    if samples.no_data is not None and samples.sample_type not in PLAIN_RANGES:
        colours[samples.colours == samples.no_data] = 0
    if samples.alpha:
        band = samples.values[..., -1:]
        colours = np.concatenate([colours, _in_8_bits(band, 0, _opaque_value(band))], axis=2)
    if colours.shape[-1] == 1:
        colours = colours[..., 0]
    return to_rgb(Image.fromarray(colours))


def _in_8_bits(values: np.ndarray, black: float, white: float) -> np.ndarray:
    if values.dtype == np.uint8 and (black, white) == (0, 255):
        return values
    with np.errstate(over="ignore"):
        if black == 0 and white in _SENSOR_WHITES:
            # The upper eight bits, as a camera's own 8-bit mode gives.
            scaled = np.floor(values.astype(np.float32) * (256 / (white + 1)))
        else:
            scaled = (values.astype(np.float32) - black) * (255 / (white - black))
    return np.nan_to_num(scaled, copy=False).round().clip(0, 255).astype(np.uint8)


def to_rgb(image: Image.Image) -> Image.Image:
    """The picture in RGB, on white where it is transparent. White ink, which would vanish there, goes on black."""
    if not image.has_transparency_data:
        return image.convert("RGB")
    clear = image.convert("RGBA")
    on_white = Image.alpha_composite(Image.new("RGBA", image.size, "white"), clear).convert("RGB")
    alpha = clear.getchannel("A")
    if np.asarray(on_white).min() == 255 and np.ptp(np.asarray(alpha)) > 0:
        return alpha.convert("RGB")
    return on_white
