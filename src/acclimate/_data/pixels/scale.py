"""One rule for a whole set, by which its samples become 8-bit pictures, and the notices that state it.

The range from black to white follows from how far the set's samples reach. The rules for that are our own:

- Samples that start near 0 run to the file's stated white, or to the first usual white that covers them.
- Those in a narrow band far from 0, as a thermal camera's are, run from their least to their greatest.
- Any others, such as CT's, run from their least, or from 0 if that is less, to their greatest.
- Arrays of floats within `_LARGEST_INPUT` that fit no usual range are a model's inputs already, and get none.
"""

import math
import threading
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
from PIL import Image

from acclimate._data.formats.samples import (
    NOT_WIDENED,
    PLAIN_RANGES,
    Samples,
    Widening,
    drawn,
    size_of,
)
from acclimate._data.formats.video import Clip
from acclimate._data.reading import Pixels, ReadingRules
from acclimate._progress import say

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


class Scale:
    """The range from black to white for one set of images, so that a value is equally bright in all of them.

    Every image is noted before any is drawn. Each sample type (`kind`) gets a range: the user's, else the model's, else
    the one that the images imply. It is settled on first use, and never changes afterwards. Since every source has one,
    it also carries the command's `rules`.
    """

    def __init__(self, rules: ReadingRules) -> None:
        self.rules = rules
        self.asked = rules.pixels
        self.notices = ScaleNotices(is_range_given=bool(rules.given.pixel_range))
        self._extents: dict[str, Extent] = {}
        self._widenings: dict[str, Widening] = {}
        self._ranges: dict[str, tuple[float, float]] = {}
        self._doubts: Counter[str] = Counter()
        self._windows: Counter[tuple[float, float]] = Counter()
        self._of_files: set[str] = set()
        self._whole_types: set[str] = set()
        # How many pictures have each ratio of width to height.
        self.aspects: Counter[float] = Counter()
        self._holds_inputs: bool | None = None
        self._clips: dict[str, Clip] = {}
        self._lock = threading.Lock()

    def note_size(self, width: int, height: int) -> None:
        """Take account of a picture's shape, of which a model's crop may lose much."""
        with self._lock:
            self.aspects[float(f"{width / height:.3g}")] += 1

    def note(self, samples: Samples, is_file: bool) -> None:
        """Take account of one image's samples. Threads may call this at once."""
        self.note_size(*size_of(samples))
        self.note_values(samples, is_file)

    def note_values(self, samples: Samples, is_file: bool) -> None:
        """The same for a frame, whose values count towards the range although only its boxes are pictures."""
        kind = samples.sample_type
        extent = None if kind in PLAIN_RANGES else extent_of(samples)
        with self._lock:
            self.rules.matched.update(self._options_for(samples))
            if samples.doubt:
                self._doubts[samples.doubt] += 1
            if samples.whole_type:
                self._whole_types.add(samples.whole_type)
            if extent:
                self._extents[kind] = self._extents.get(kind, Extent()) | extent
                if self._widenings.setdefault(kind, samples.widening) != samples.widening:
                    # Files of several depths share only the widened values.
                    self._widenings[kind] = NOT_WIDENED
                if is_file:
                    self._of_files.add(kind)
                if samples.window:
                    self._windows[samples.window] += 1

    def _options_for(self, samples: Samples) -> Iterator[str]:
        """The reading options that apply to this image."""
        if samples.sample_type not in PLAIN_RANGES:
            yield "pixel_range"
        if "bands" in samples.choice or self.asked.bands == (1,):
            yield "bands"
        if "page" in samples.choice:
            yield "page"

    def note_boxes(self) -> None:
        """Take account of the set's being cut from frames, which settles the margin that a model stores."""
        self.rules.matched.add("margin")
        self.asked = self.asked.model_copy(update={"margin": self.asked.margin or 0.0})

    def clip(self, file: str) -> Clip:
        """Take account of one of the set's videos, and give it with all that is known of it so far."""
        self.rules.matched.add("fps")
        return self._clips.setdefault(file, Clip(Path(file)))

    @property
    def has_video(self) -> bool:
        return bool(self._clips)

    @property
    def holds_inputs(self) -> bool:
        """Whether floats in arrays are standardised already, and go to the model as they are."""
        if self._holds_inputs is None and "float" in self._extents:
            self._holds_inputs = self._look_like_inputs()
        return bool(self._holds_inputs)

    def _look_like_inputs(self) -> bool:
        if self._are_pixels or not self._extents["float"].looks_standardised:
            return False
        # A model that was trained on pixels of such a range takes them as pixels.
        stored = self._asked_range("float")
        return stored is None or not Extent(*stored, is_whole=False).looks_standardised

    @property
    def _are_pixels(self) -> bool:
        return bool(self.rules.given.pixel_range or self.asked.bands)

    def passes_floats(self, is_unstated: bool = False) -> bool:
        """Whether arrays of floats reach the model unchanged. `is_unstated` says that it has no preprocessing."""
        return self.holds_inputs or (is_unstated and not self._are_pixels)

    def _asked_range(self, kind: str) -> tuple[float, float] | None:
        """The user's or the model's range, if it holds for this sample type."""
        asked = self.asked.pixel_range
        extent = self._extents[kind]
        if asked and self.asked.sample_type == kind == "float" and not (extent.is_whole and extent.high <= 1):
            # Floats in 0..1 and in 0..255 cannot be taken for each other.
            return None if {asked, extent.implied_range(kind)} == {(0, 1), (0, 255)} else asked
        same_units = self._whole_types if kind == "float" else ()
        return asked if self.asked.sample_type in (None, kind, *same_units) else None

    def _is_input(self, kind: str) -> bool:
        """Whether samples of this type go to the model as they are."""
        return kind == "float" and kind not in self._of_files and self.passes_floats(self.rules.floats_are_inputs)

    def range_of(self, kind: str) -> tuple[float, float]:
        """The black and the white of a sample type."""
        if kind in PLAIN_RANGES:
            return PLAIN_RANGES[kind]
        if kind not in self._ranges:
            asked = None if self._is_input(kind) else self._asked_range(kind)
            self._ranges[kind] = asked or self._extents[kind].implied_range(kind)
        return self._ranges[kind]

    @property
    def pixels(self) -> Pixels:
        """How this set is read, for a model to store."""
        kinds = [kind for kind in self._extents if not self._is_input(kind)]
        if not kinds or (self.asked.pixel_range and self.asked.sample_type is None):
            return self.asked
        commonest = max(kinds, key=lambda kind: self._extents[kind].images)
        return self.asked.model_copy(update={"pixel_range": self.range_of(commonest), "sample_type": commonest})

    def announce(self) -> None:
        """Tell the user how the images are read, and of any doubts."""
        self.notices.say_doubts(self._doubts)
        for kind, extent in self._extents.items():
            if not self._is_input(kind):
                ends = self.range_of(kind)
                self.notices.say_range(kind, extent, ends, self._asked_range(kind) == ends, self._widenings[kind])
        if self._windows and not any(map(self._asked_range, self._extents)):
            self.notices.say_window(self._windows)

    def picture(self, samples: Samples) -> Image.Image:
        """Draw samples as an 8-bit RGB picture."""
        return drawn(samples, *self.range_of(samples.sample_type))


class ScaleNotices:
    """Tells the user how a set's samples are read, and each thing only once. `warnings` are kept for the report."""

    def __init__(self, is_range_given: bool) -> None:
        self.warnings: list[str] = []
        self._origin = "as given" if is_range_given else "as the model stores it"
        self._said: set[str] = set()

    def say_doubts(self, doubts: Counter[str]) -> None:
        """Warn of each way in which some images could have been read otherwise."""
        for doubt, count in doubts.items():
            self.warn_once(doubt, f"{count} of the images {doubt}")

    def say_window(self, windows: Counter[tuple[float, float]]) -> None:
        """Say that the DICOM files' windows are not applied, and how to apply the commonest."""
        if "window" not in self._said:
            self._said.add("window")
            (black, white), _ = windows.most_common(1)[0]
            say(
                "The DICOM files' own windows are not applied, so that a value is equally bright in every image. To "
                f"apply the commonest one to every image, pass --pixel-range={black:g},{white:g}."
            )

    def warn_once(self, topic: str, warning: str, is_printed: bool = True) -> None:
        """Keep the first warning on a topic for the report, and print it unless another set's has been printed."""
        if topic not in self._said:
            self._said.add(topic)
            self.warnings.append(warning)
            if is_printed:
                say(f"Warning: {warning}")

    def say_range(
        self, kind: str, extent: Extent, ends: tuple[float, float], is_asked: bool, widening: Widening
    ) -> None:
        """Say which range a sample type is read in, as a warning if the images do not fit it.

        Every value is stated as the files have it, which is how --pixel-range takes it.
        """
        misfit = extent.misfit(*ends) if extent.low <= extent.high else None
        # The later images of a stream may not fit the range that its first ones implied.
        if misfit == "very dark" and not is_asked:
            misfit = None
        topic = f"{kind} {misfit}"
        if topic in self._said:
            return
        self._said.add(f"{kind} None")
        black, white = map(widening.undone, ends)
        read = f"Reading {kind} samples from {black:g} as black to {white:g} as white, "
        read += self._origin if is_asked else "judging by the images alone"
        if not misfit:
            say(f"{read}." if is_asked else f"{read}. --pixel-range sets it.")
            return
        low, high = map(widening.undone, (extent.low, extent.high))
        black, white = (low, high) if misfit == "flat" else map(widening.undone, extent.implied_range(kind))
        self.warn_once(
            topic,
            f"{read}. These run from {low:g} to {high:g}, so they come out {misfit}. If they have another range, pass "
            f"it, such as --pixel-range={black:g},{white:g}.",
        )
