"""Telling the frames of a broken camera: black, blank or frozen. The rules are our own heuristics.

A frame is faulty only if it passes two limits. One is fixed, and allows for a sensor's noise. The other comes from the
sites' own pictures, so that a site which was always dark, plain or still is not accused.
"""

import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch

from acclimate._analysis.diagnostics import evenly_spaced
from acclimate._models.appearance import MOST_PICTURES, Appearance, Measure
from acclimate._result import CameraFault

# The camera is at fault if so many of a batch's frames are, and at least half of them.
FEWEST_FRAMES = 10
# A frame is frozen from so many copies on. Fewer are ordinary repeats.
_FEWEST_COPIES = 5
# In grey levels of a thumbnail: what noise leaves in it, and the brightest that is called black.
_NOISE = 8.0
_BLACK = 20.0
# The thumbnail of a picture with a shorter side than this averages few pixels, and keeps up to twice the noise.
_SMALL_SIDE = 64
# A faulty frame lies under half of what this share of a site's pictures do.
_UNUSUAL_SHARE = 0.05


@dataclass(frozen=True, eq=False)
class Frames:
    """A batch of pictures: their appearance, and a flat thumbnail of each, which no model keeps."""

    appearance: Appearance = field(default_factory=Appearance)
    thumbnails: np.ndarray = field(default_factory=lambda: np.zeros((0, 1), dtype=np.float32))

    def __len__(self) -> int:
        return len(self.appearance)

    def subset(self, rows: np.ndarray) -> "Frames":
        return Frames(self.appearance.subset(rows), self.thumbnails[rows])

    @cached_property
    def _sampled(self) -> np.ndarray:
        return evenly_spaced(len(self), MOST_PICTURES)

    @cached_property
    def _differences(self) -> np.ndarray:
        """Between each two sampled frames, the largest difference in any part."""
        thumbnails = torch.from_numpy(self.thumbnails[self._sampled])
        return torch.cdist(thumbnails, thumbnails, p=torch.inf).numpy()

    def repeats(self, limits: np.ndarray) -> np.ndarray:
        """Which frames are the commonest one, in that no part of each differs from that by as much as its limit."""
        commonest = self._sampled[(self._differences < limits[self._sampled]).sum(1).argmax()]
        is_copy = np.abs(self.thumbnails - self.thumbnails[commonest]).max(1) < limits
        return is_copy & (is_copy.sum() >= _FEWEST_COPIES)

    def to_remember(self) -> Appearance:
        """The appearance of a sample of the frames, with the novelty of each."""
        sample = self.appearance.subset(self._sampled)
        if len(sample) >= _FEWEST_COPIES:
            sample.measures[:, Measure.NOVELTY] = np.sort(self._differences, axis=1)[:, _FEWEST_COPIES - 1]
        return sample


@dataclass(frozen=True)
class FaultyFrames:
    """What is wrong with each of a batch's frames. A sound one has None."""

    kinds: Sequence[CameraFault | None] = ()

    @property
    def sound_rows(self) -> np.ndarray:
        return np.flatnonzero([kind is None for kind in self.kinds])

    @property
    def count(self) -> int:
        return sum(kind is not None for kind in self.kinds)

    @property
    def share(self) -> float:
        return self.count / max(len(self.kinds), 1)

    @property
    def camera_fault(self) -> CameraFault | None:
        """The commonest fault, if there are enough faulty frames to blame the camera."""
        if self.count < FEWEST_FRAMES or self.share < 0.5:
            return None
        return statistics.mode(filter(None, self.kinds))

    @property
    def fault_of_all(self) -> CameraFault | None:
        """The commonest fault, if no frame is sound, however few they are."""
        return statistics.mode(self.kinds) if self.kinds and all(self.kinds) else None


def faulty_frames(frames: Frames, sites: Sequence[Appearance]) -> FaultyFrames:
    """Find the frames that would be faulty at every one of these sites.

    If it is not known how one of them looks, it may well be plain or still. Then blank and frozen frames count only
    where there is no other frame at all.
    """
    if not frames:
        return FaultyFrames()
    now = frames.appearance
    known = [site for site in sites if len(site) >= FEWEST_FRAMES]
    side = float(np.median(np.minimum(now[Measure.WIDTH], now[Measure.HEIGHT])))
    noise = _NOISE * min(max(_SMALL_SIDE / side, 1), 2)

    ranges = now[Measure.RANGE]
    is_black = (ranges < noise) & (now.brightness < min(_BLACK, _far_under(site.brightness for site in known)))
    # The sites' limits are ratios, so that less light makes no picture blank, and no two the same.
    least_range = _far_under(site[Measure.RANGE] / (site.brightness + 1) for site in known)
    is_blank = ranges < np.minimum(noise, least_range * (now.brightness + 1))
    least_novelty = _far_under(site[Measure.NOVELTY] / (site[Measure.RANGE] + 1) for site in known)
    is_frozen = frames.repeats(np.minimum(noise, least_novelty * (ranges + 1)))

    is_usual_known = bool(sites) and len(known) == len(sites)
    if not is_usual_known and not (is_black | is_frozen).all():
        is_blank = is_frozen = np.zeros(len(frames), dtype=bool)
    return FaultyFrames(list(map(_kind, is_black, is_blank, is_frozen)))


def _far_under(usual: Iterable[np.ndarray]) -> float:
    """A value that is far under each site's usual ones. With no site, there is no limit."""
    return min((float(np.quantile(values, _UNUSUAL_SHARE)) / 2 for values in usual), default=np.inf)


def _kind(is_black: bool, is_blank: bool, is_frozen: bool) -> CameraFault | None:
    if is_black:
        return CameraFault.BLACK
    if is_blank:
        return CameraFault.BLANK
    return CameraFault.FROZEN if is_frozen else None
