"""Telling segmentation masks from the images that they lie among."""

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
from acclimate._data.wording import counted, spoken
from acclimate._errors import listing
from acclimate._progress import say

_WORDS = r"(?:mask|seg(?:m|mentation|map)?|gt|ground.?truth|label|annotation|trimap)s?"
_MASK_WORD = re.compile(rf"(?<![a-z]){_WORDS}(?![a-z])", re.IGNORECASE)
# An image with several regions has `1_mask.png`, `1_mask_1.png` and so on.
_MASK_ENDING = re.compile(rf"(?P<stem>.+)[-_. ]{_WORDS}(?:[-_ ]?\d+)?", re.IGNORECASE)
_IMAGE_FOLDER = re.compile(r"(?:image|img|frame)s?", re.IGNORECASE)
_NAME_ENDING = re.compile(r"(?P<stem>.+)[-_. ](?P<ending>[^\W\d_]+)")
_GROUPS_TRIED = 3
_MASKS_TRIED = 6
_MASK_SIDE = 64
# A mask has a few grey levels, though JPEG adds some at its edges. Sketches and dark pictures have few too, so masks
# must also stand out from the other files.
_FEW_LEVELS = 8
_FLAT_SHARE = 0.85
_MARGIN = 0.05


def masks_among(folder: Path, files: Sequence[Path], rules: ReadingRules) -> set[Path]:
    """Those of a folder's images that are the masks of others, and so are left out. This is our own heuristic.

    The names point to candidates, and the pixels of a few decide, since "with_mask" may be a class of photos. Flat
    pictures that are not named as another's mask may be a class too, so they stay, with a warning.
    """

    def named(group: Sequence[Path]) -> str:
        return listing((file.relative_to(folder) for file in group), 3)

    masks = _named_as_masks_of_others(folder, files)
    if masks and _are_masks(masks, files, rules):
        say(f"Leaving out {counted(len(masks), 'segmentation mask')} in {spoken(folder)}: {named(masks)}.")
        return set(masks)
    for group in _candidates(folder, files):
        if _are_masks(group, files, rules):
            say(
                f"Warning: {len(group)} of the {len(files)} images in {spoken(folder)} look like masks, but are not "
                f"named as those of other images: {named(group)}. If they are masks, move them out of the folder."
            )
            break
    return set()


def _named_as_masks_of_others(folder: Path, files: Sequence[Path]) -> list[Path]:
    """Such as `1_mask.png` where there is a `1.png`, and `masks/1.png` where there is an `images/1.png`."""
    depth = len(folder.parts)

    def twins(file: Path, name: re.Pattern[str]) -> set[tuple[str, ...]]:
        """The file's place, without one folder of that name."""
        parts = (*file.parts[depth:-1], file.stem)
        return {(*parts[:at], *parts[at + 1 :]) for at, part in enumerate(parts[:-1]) if name.fullmatch(part)}

    named = [file for file in files if _MASK_WORD.search("/".join(file.parts[depth:]))]
    if not named:
        return []
    stems = {file.stem for file in files}
    in_image_folders = {place for file in files for place in twins(file, _IMAGE_FOLDER)}
    return [
        file
        for file in named
        if ((match := _MASK_ENDING.fullmatch(file.stem)) and match["stem"] in stems)
        or twins(file, _MASK_WORD) & in_image_folders
    ]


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
