"""One rule for a whole set, by which its samples become 8-bit pictures, and the notices that state it."""

import threading
from collections import Counter
from collections.abc import Iterator

from PIL import Image

from acclimate._data.formats.samples import PLAIN_RANGES, Samples, drawn, vanishes_on_white
from acclimate._data.pixels.extent import Extent, extent_of
from acclimate._data.reading import Pixels, ReadingRules
from acclimate._progress import say

_VANISHING = (
    "are white on a transparent ground. Transparency is read as white, so they come out blank. Save them on the "
    "background that the model was trained with."
)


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
        self._ranges: dict[str, tuple[float, float]] = {}
        self._doubts: Counter[str] = Counter()
        self._windows: Counter[tuple[float, float]] = Counter()
        self._of_files: set[str] = set()
        self._whole_types: set[str] = set()
        # How many pictures have each ratio of width to height.
        self.aspects: Counter[float] = Counter()
        self._holds_inputs: bool | None = None
        self._lock = threading.Lock()

    def _note_size(self, width: int, height: int) -> None:
        with self._lock:
            self.aspects[float(f"{width / height:.3g}")] += 1

    def note(self, samples: Samples, is_file: bool) -> None:
        """Take account of one image's samples. Threads may call this at once."""
        self._note_size(*samples.values.shape[1::-1])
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

    def note_picture(self, picture: Image.Image) -> None:
        """Take account of an 8-bit picture, which needs no range."""
        self._note_size(*picture.size)
        if vanishes_on_white(picture):
            with self._lock:
                self._doubts[_VANISHING] += 1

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
                self.notices.say_range(kind, extent, *ends, is_asked=self._asked_range(kind) == ends)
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

    def warn_once(self, topic: str, warning: str) -> None:
        if topic not in self._said:
            self._said.add(topic)
            self._warn(warning)

    def say_range(self, kind: str, extent: Extent, black: float, white: float, is_asked: bool) -> None:
        """Say which range a sample type is read in, as a warning if the images do not fit it."""
        misfit = extent.misfit(black, white) if extent.low <= extent.high else None
        # The later images of a stream may not fit the range that its first ones implied.
        if misfit == "very dark" and not is_asked:
            misfit = None
        if f"{kind} {misfit}" in self._said:
            return
        self._said |= {f"{kind} {misfit}", f"{kind} None"}
        read = f"Reading {kind} samples from {black:g} as black to {white:g} as white, "
        read += self._origin if is_asked else "judging by the images alone"
        if misfit:
            low, high = (extent.low, extent.high) if misfit == "flat" else extent.implied_range(kind)
            self._warn(
                f"{read}. These run from {extent.low:g} to {extent.high:g}, so they come out {misfit}. If they have "
                f"another range, pass it, such as --pixel-range={low:g},{high:g}."
            )
        else:
            say(f"{read}." if is_asked else f"{read}. --pixel-range sets it.")

    def _warn(self, warning: str) -> None:
        self.warnings.append(warning)
        say(f"Warning: {warning}")
