"""How far a set's samples reach, and the range from black to white that this implies. The rules are our own."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from acclimate._data.formats.samples import Samples

# White in 0..1, and in 8, 10, 12, 14 and 16 bits.
_WHITES = (1, 255, 1023, 4095, 16383, 65535)
# Resampling rings this far past black and white, as a share of the range.
_UNDERSHOOT = 0.2
_OVERSHOOT = 0.25
# Hot and dead pixels: at least so many in an image, or this share of it.
_ODD_PIXELS = 4
_ODD_SHARE = 2e-4
_NO_DATA = (-99999, -32768, -32767, -9999)
_HUGE = np.float64(1e15)
# These mark no data only where they lie far from all the rest. In a black-and-white image, 65535 is white.
_NINES = [10**digits - 1 for digits in range(3, 8)]
_MARKERS = {2**15 - 1, 2**16 - 1, 2**31 - 1, 2**32 - 1, -(2**31), -99, *_NINES, *(-nines for nines in _NINES)}
_LEAST_8_BIT_PEAK = 32
_LEAST_UNIT_PEAK = 1 / 16
_ENOUGH_IMAGES = 8
# Samples that lie far from a range's black, and span this share of it, are too flat to be read by it, or are doubted.
# A few images may just be plain ones, so they must be flatter still.
_FLAT = 1 / 8
_DOUBTFULLY_FLAT = 1 / 4
_FLAT_IF_FEW = 1 / 32
# Subtracting a mean from 8-bit pixels goes no further.
_LARGEST_INPUT = 300

Misfit = Literal["clipped", "flat", "very dark"]


@dataclass(frozen=True)
class Extent:
    """The values that some images' samples span. `a | b` is the extent of both.

    Attributes:
        low: The least value, leaving out hot and dead pixels and no-data values. `high` is the greatest.
        ceiling: A white that the samples state, or 0.
        is_whole: The values are whole numbers, whatever their type.
        images: How many were measured.
    """

    low: float = math.inf
    high: float = -math.inf
    ceiling: float = 0
    is_whole: bool = True
    images: int = 0

    def __or__(self, other: "Extent") -> "Extent":
        return Extent(
            low=min(self.low, other.low),
            high=max(self.high, other.high),
            ceiling=max(self.ceiling, other.ceiling),
            is_whole=self.is_whole and other.is_whole,
            images=self.images + other.images,
        )

    def white(self, sample_type: str) -> float | None:
        """The usual white of samples that start at 0, or None if these fit no usual range."""
        is_unsigned = sample_type.startswith("uint")
        high = max(self.high, self.ceiling)
        whites = _WHITES[1:] if is_unsigned else _WHITES
        headroom = 1 if is_unsigned else 1 + _OVERSHOOT
        white = next((white for white in whites if high <= white * headroom), None)
        if white is None or self.low < -_UNDERSHOOT * white:
            return None
        if self.is_whole and self.low >= 0:
            return white
        # Fractions that stay far under the white are in units of their own.
        if white == 1 and high < _LEAST_UNIT_PEAK and self.images >= _ENOUGH_IMAGES:
            return None
        if white > 1 and high < _LEAST_8_BIT_PEAK:
            return None
        return white

    def implied_range(self, sample_type: str) -> tuple[float, float]:
        """The black and the white to read these samples by, where nobody states them."""
        if white := self.white(sample_type):
            black: float = 0
        else:
            black = min(self.low, 0)
            white = self.high if self.high > black else black + 1
        # A thermal camera's samples are temperatures, whose zero is nowhere near the scene.
        if not self.ceiling and self._is_flat(black, white, _FLAT):
            return self.low, self.high
        return black, white

    def _is_flat(self, black: float, white: float, share: float) -> bool:
        is_few = self.images < _ENOUGH_IMAGES
        span = self.high - self.low
        may_be_8_bit = white == 1 or (self.high <= 255 and (self.is_whole or is_few))
        is_narrow = 0 < span <= (white - black) * (_FLAT_IF_FEW if is_few else share)
        return is_narrow and self.low - black > span and not may_be_8_bit

    @property
    def looks_standardised(self) -> bool:
        """Whether floats are a model's inputs already, rather than pixels."""
        is_outside = self.low < 0 or self.high > 1
        return is_outside and self.white("float") is None and max(-self.low, self.high) <= _LARGEST_INPUT

    def misfit(self, black: float, white: float) -> Misfit | None:
        """What is wrong with the pictures if they are read in this range."""
        span = white - black
        if self.high > white + _OVERSHOOT * span or self.low < black - _OVERSHOOT * span:
            return "clipped"
        if self._is_flat(black, white, _DOUBTFULLY_FLAT):
            return "flat"
        return "very dark" if max(self.high, self.ceiling) - black <= span / 4 else None


def extent_of(samples: Samples) -> Extent:
    """Measure one image."""
    pixels = samples.colours.reshape(-1, samples.colours.shape[-1])
    # Unlike a reduction over the short last axis, this is fast.
    bands = np.ascontiguousarray(pixels.T)
    darkest = np.minimum.reduce(bands)
    brightest = np.maximum.reduce(bands)
    is_measured = (darkest > -_HUGE) & (brightest < _HUGE)
    is_measured &= ~np.isin(darkest, _NO_DATA if samples.no_data is None else [*_NO_DATA, samples.no_data])
    if not is_measured.any():
        return Extent(images=1)
    darkest = darkest[is_measured]
    brightest = brightest[is_measured]
    low, high = _past_markers(darkest, brightest)
    if low == high and low in _MARKERS:
        return Extent(images=1)
    usual = brightest[brightest <= high]
    is_whole = pixels.dtype.kind != "f" or np.count_nonzero(usual != np.floor(usual)) <= _odd_count(len(brightest))
    # An 8-bit picture that was widened to 16 bits shows it, however dark it is.
    is_widened = samples.sample_type == "uint16" and high >= 257 and not (usual[usual >= low] % 257).any()
    return Extent(low, high, 65535 if is_widened else samples.ceiling, bool(is_whole), 1)


def _past_markers(darkest: np.ndarray, brightest: np.ndarray) -> tuple[float, float]:
    """The least and the greatest value, leaving out one such as 9999 that lies far from all the rest."""
    low, high = _past_odd_pixels(darkest, brightest)
    may_mark_low = low < 0 and low in _MARKERS
    may_mark_high = high > 0 and high in _MARKERS
    if not (may_mark_low or may_mark_high):
        return low, high
    rest = ~((may_mark_low & (darkest <= low)) | (may_mark_high & (brightest >= high)))
    if not rest.any():
        return low, high
    rest_low, rest_high = _past_odd_pixels(darkest[rest], brightest[rest])
    if rest_low == rest_high:
        return low, high
    if may_mark_low and rest_low >= low / 4:
        low = rest_low
    if may_mark_high and rest_high <= high / 4:
        high = rest_high
    return low, high


def _odd_count(pixels: int) -> int:
    return min(max(_ODD_PIXELS, int(_ODD_SHARE * pixels)), math.ceil((pixels - 1) / 16))


def _past_odd_pixels(darkest: np.ndarray, brightest: np.ndarray) -> tuple[float, float]:
    """The least and the greatest value, leaving out a few hot and dead pixels."""
    odd = _odd_count(len(darkest))
    return float(np.partition(darkest, odd)[odd]), float(np.partition(brightest, -odd - 1)[-odd - 1])
