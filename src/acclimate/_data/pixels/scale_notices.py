"""Telling the user how a set's samples are read, and each thing only once."""

from collections import Counter

from acclimate._data.pixels.extent import Extent
from acclimate._progress import say


class ScaleNotices:
    """Tells the user how a set's samples are read, and each thing only once. `warnings` are kept for the report."""

    def __init__(self, is_range_given: bool) -> None:
        self.warnings: list[str] = []
        self._origin = "as given" if is_range_given else "as the model stores it"
        self._said: set[str] = set()

    def say_doubts(self, doubts: Counter[str]) -> None:
        for doubt, count in doubts.items():
            self.warn_once(doubt, f"{count} of the images {doubt}")

    def say_window(self, windows: Counter[tuple[float, float]]) -> None:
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
