"""One rule for a whole set, by which its samples become 8-bit pictures."""

import threading
from collections import Counter

import numpy as np
from PIL import Image

from acclimate._data.extent import Extent, extent_of
from acclimate._data.reading import Pixels, Rules
from acclimate._data.samples import Samples, opaque_value
from acclimate._progress import say

_PLAIN_TYPES = {"uint8": (0.0, 255.0), "bool": (0.0, 1.0)}
_SENSOR_WHITES = (1023, 4095, 16383)


class Scale:
    """Every image is noted before any is drawn. A range is settled on first use, and never changes afterwards."""

    def __init__(self, rules: Rules) -> None:
        self.rules, self.asked = rules, rules.pixels
        self.warnings: list[str] = []
        self._extents: dict[str, Extent] = {}
        self._ranges: dict[str, tuple[float, float]] = {}
        self._doubts: Counter[str] = Counter()
        self._of_files: set[str] = set()
        self._holds_inputs: bool | None = None
        self._said: set[str] = set()
        self._lock = threading.Lock()

    def note(self, samples: Samples, is_file: bool) -> None:
        kind = samples.sample_type
        extent = None if kind in _PLAIN_TYPES else extent_of(samples)
        with self._lock:
            self._doubts.update(filter(None, [samples.doubt]))
            if extent:
                self._extents[kind] = self._extents.get(kind, Extent()) | extent
                self._of_files.update([kind] if is_file else [])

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
        asked, extent = self.asked.pixel_range, self._extents[kind]
        if asked and self.asked.sample_type == kind == "float" and not (extent.is_whole and extent.high <= 1):
            # Floats in 0..1 and in 0..255 cannot be taken for each other.
            return None if {asked, extent.implied_range(kind)} == {(0, 1), (0, 255)} else asked
        return asked if self.asked.sample_type in (None, kind) else None

    def _is_input(self, kind: str) -> bool:
        return kind == "float" and kind not in self._of_files and self.passes_floats(self.rules.floats_are_inputs)

    def range_of(self, kind: str) -> tuple[float, float]:
        if kind in _PLAIN_TYPES:
            return _PLAIN_TYPES[kind]
        if kind not in self._ranges:
            asked = None if self._is_input(kind) else self._asked_range(kind)
            self._ranges[kind] = asked or self._extents[kind].implied_range(kind)
        return self._ranges[kind]

    @property
    def pixels(self) -> Pixels:
        """What a model stores of this set."""
        kinds = [kind for kind in self._extents if not self._is_input(kind)]
        if not kinds or (self.asked.pixel_range and self.asked.sample_type is None):
            return self.asked
        commonest = max(kinds, key=lambda kind: self._extents[kind].images)
        return self.asked.model_copy(update={"pixel_range": self.range_of(commonest), "sample_type": commonest})

    def announce(self) -> None:
        """Say how the samples are read, once."""
        for doubt in self._doubts.keys() - self._said:
            self._said.add(doubt)
            self._warn(f"{self._doubts[doubt]} of the images {doubt}")
        for kind in self._extents:
            if not self._is_input(kind):
                self._announce_range(kind)

    def _announce_range(self, kind: str) -> None:
        extent, (black, white) = self._extents[kind], self.range_of(kind)
        is_asked = self._asked_range(kind) == (black, white)
        misfit = extent.misfit(black, white) if extent.low <= extent.high else None
        # The later images of a stream may not fit the range that its first ones implied.
        misfit = misfit if is_asked or misfit == "clipped" else None
        if f"{kind} {misfit}" in self._said:
            return
        self._said |= {f"{kind} {misfit}", f"{kind} None"}
        origin = "as given" if self.rules.given.pixel_range else "as the model stores it"
        read = f"Reading {kind} samples from {black:g} as black to {white:g} as white, "
        read += origin if is_asked else "judging by the images alone"
        if misfit:
            low, high = extent.implied_range(kind)
            self._warn(
                f"{read}. These run from {extent.low:g} to {extent.high:g}, so they come out {misfit}. If they have "
                f"another range, pass it, such as --pixel-range={low:g},{high:g}."
            )
        else:
            say(f"{read}." if is_asked else f"{read}. --pixel-range sets it.")

    def _warn(self, warning: str) -> None:
        self.warnings.append(warning)
        say(f"Warning: {warning}")

    def picture(self, samples: Samples) -> Image.Image:
        colours = _in_8_bits(samples.colours, *self.range_of(samples.sample_type))
        if samples.no_data is not None and samples.sample_type not in _PLAIN_TYPES:
            colours[samples.colours == samples.no_data] = 0
        if samples.alpha:
            band = samples.values[..., -1:]
            colours = np.concatenate([colours, _in_8_bits(band, 0, opaque_value(band))], axis=2)
        return to_rgb(Image.fromarray(colours[..., 0] if colours.shape[-1] == 1 else colours))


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
    if image.has_transparency_data:
        return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA")).convert("RGB")
    return image.convert("RGB")
