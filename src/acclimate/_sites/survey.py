"""What the pixels of a batch show, with no network: its faulty frames, and how it looks beside a site."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from acclimate._analysis.appearance_shift import appearance_shift
from acclimate._analysis.camera_faults import FaultyFrames, Frames, faulty_frames
from acclimate._data.images import Images
from acclimate._frozen.frames import measured_frames
from acclimate._models.appearance import MOST_PICTURES, Appearance
from acclimate._models.sites import Site
from acclimate._result import AppearanceShift, CameraFault


@dataclass(frozen=True)
class Survey:
    """A sample of a batch's frames, and what is wrong with each. It is empty for inputs that are not pictures."""

    frames: Frames = field(default_factory=Frames)
    faulty: FaultyFrames = field(default_factory=FaultyFrames)

    @classmethod
    def of(cls, images: Images, sites: Iterable[Site], most: int = MOST_PICTURES) -> "Survey":
        """Measure at `most` so many of the images, which may be from any of these sites."""
        frames = measured_frames(images, most)
        usual = [site.appearance for site in sites if site.appearance or site.can_be_compared]
        faulty = faulty_frames(frames, usual)
        if images.are_boxes and faulty.camera_fault is not CameraFault.BLACK:
            # False detections are often blank, or the same in every frame, and must be learned from.
            faulty = FaultyFrames([None] * len(frames))
        return cls(frames, faulty)

    def shift_from(self, site: Site) -> AppearanceShift | None:
        """How the sound frames look beside the site's pictures, if enough is known of both."""
        return appearance_shift(site.name, site.appearance, self.frames.appearance.subset(self.faulty.sound_rows))

    def added_to(self, known: Appearance) -> Appearance:
        """A site's appearance, with the sound frames added.

        A site's first frames show how still its scene is, so there the repeats count too.
        """
        usual = (None,) if known else (None, CameraFault.FROZEN)
        rows = np.flatnonzero([kind in usual for kind in self.faulty.kinds])
        return known.merged(self.frames.subset(rows).to_remember())
