"""Noticing segmentation masks among a folder's images, which get a warning."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from acclimate._data.formats.samples import UnreadableImageError
from acclimate._data.pixels.scale import Scale
from acclimate._data.pixels.sources import FileSource
from acclimate._data.reading import ReadingRules
from acclimate._data.wording import spoken
from acclimate._errors import listing
from acclimate._progress import say

_MASK_WORD = re.compile(
    r"(?<![a-z])(?:mask|seg(?:m|mentation|map)?|gt|ground.?truth|label|annotation|trimap)s?(?![a-z])", re.IGNORECASE
)
_NAME_ENDING = re.compile(r"(?P<stem>.+)[-_. ](?P<ending>[^\W\d_]+)")
_GROUPS_TRIED = 3
_MASKS_TRIED = 6
_MASK_SIDE = 64
# A mask has a few grey levels, though JPEG adds some at its edges. Sketches and dark pictures have few too, so masks
# must also stand out from the other files.
_FEW_LEVELS = 8
_FLAT_SHARE = 0.85
_MARGIN = 0.05


def warn_of_masks(folder: Path, files: Sequence[Path], rules: ReadingRules) -> None:
    """Warn if some of a folder's images look like segmentation masks. This is our own heuristic.

    The names point to candidates, and the pixels of a few decide, since "with_mask" may be a class of photos.
    """
    for group in _candidates(folder, files):
        if _are_masks(group, files, rules):
            say(
                f"Warning: {len(group)} of the {len(files)} images in {spoken(folder)} look like masks, and are "
                f"read as images all the same: {listing((file.relative_to(folder) for file in group), 3)}. Move "
                "them out of the folder, or give a table of the other files."
            )
            return


def _are_masks(group: Sequence[Path], files: Sequence[Path], rules: ReadingRules) -> bool:
    """Whether the group's images are flat, and flatter than the other files."""
    least = 1.0
    for flatness in _flatness(group, rules):
        if flatness < _FLAT_SHARE:
            return False
        least = min(least, flatness)
    members = set(group)
    others = list(_flatness([file for file in files if file not in members], rules))
    return bool(others and np.median(others) < least - _MARGIN)


def _candidates(folder: Path, files: Sequence[Path]) -> list[list[Path]]:
    """Files that are named as masks, or as another file is but for one ending or the extension."""
    stems = Counter((file.parent, file.stem) for file in files)
    depth = len(folder.parts)
    groups = defaultdict(list)
    for file in files:
        if word := _MASK_WORD.search(file.stem) or _MASK_WORD.search("/".join(file.parts[depth:-1])):
            groups[word[0].lower()].append(file)
        elif (match := _NAME_ENDING.fullmatch(file.stem)) and (file.parent, match["stem"]) in stems:
            groups[match["ending"]].append(file)
        elif stems[file.parent, file.stem] > 1:
            groups[file.suffix].append(file)
    return sorted(groups.values(), key=len, reverse=True)[:_GROUPS_TRIED]


def _flatness(files: Sequence[Path], rules: ReadingRules) -> Iterator[float]:
    """For a few of the files, the share of the pixels that have one of the commonest grey levels."""
    for file in files[:: max(1, len(files) // _MASKS_TRIED)][:_MASKS_TRIED]:
        try:
            picture = FileSource([file], Scale(rules)).picture(0, _MASK_SIDE)
        except UnreadableImageError:
            yield 0.0
            continue
        counts = picture.resize((_MASK_SIDE, _MASK_SIDE), Image.Resampling.NEAREST).convert("L").histogram()
        yield sum(sorted(counts)[-_FEW_LEVELS:]) / _MASK_SIDE**2
