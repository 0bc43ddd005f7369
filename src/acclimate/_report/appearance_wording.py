"""What has changed in how images look, and what is wrong with a camera, in plain words."""

from acclimate._analysis.camera_faults import FaultyFrames
from acclimate._result import AppearanceShift, Aspect, CameraFault, Change

_FAULTS = {
    CameraFault.BLACK: "black",
    CameraFault.BLANK: "blank",
    CameraFault.FROZEN: "frozen (the same frame over and over)",
}


def what_changed(shift: AppearanceShift) -> str:
    """One sentence on how the images differ from the site's."""
    opening = f"Compared with the images of “{shift.site}”, these"
    if not shift.changes:
        return f"{opening} show no clear change in brightness, contrast, sharpness, colour or size."
    *others, last = map(_with_figure, shift.changes)
    changes = f"{', '.join(others)} and {last}" if others else last
    return f"{opening} are {changes}."


def _with_figure(change: Change) -> str:
    if change.aspect is Aspect.COLOUR:
        return change.direction
    return f"{change.direction} (by {abs(change.ratio - 1):.0%})"


def faulty_count(faulty: FaultyFrames) -> str:
    """How many frames are faulty, and how, as a clause."""
    kinds = " or ".join(words for kind, words in _FAULTS.items() if kind in faulty.kinds)
    verb = "is" if faulty.count == 1 else "are"
    return (
        f"{faulty.count:,} of the {len(faulty.kinds):,} images checked ({max(faulty.share, 0.01):.0%}) {verb} {kinds}"
    )


def camera_fault(faulty: FaultyFrames) -> str:
    """The verdict where most frames are faulty."""
    return f"Camera fault: {faulty_count(faulty)}. This is not a new site. Check the camera, and do not adapt to them."
