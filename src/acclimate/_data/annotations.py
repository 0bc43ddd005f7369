"""Noticing annotations among a folder's images: boxes, which are refused, and masks, which get a warning.

Boxes are known in the layouts of YOLO, Pascal VOC, LabelMe and COCO.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image

from acclimate._data.formats.samples import UnreadableImageError
from acclimate._data.pixels.finding import FolderContents
from acclimate._data.pixels.scale import Scale
from acclimate._data.pixels.sources import FileSource
from acclimate._data.reading import ReadingRules
from acclimate._data.tables.boxes import BoxesError
from acclimate._data.tables.listings import read_listing
from acclimate._data.wording import spoken
from acclimate._errors import UsageError, listing
from acclimate._progress import say

# By the extension of an image's own file of annotations: the format, and what marks each box.
_BOX_MARKS = {
    ".txt": ("YOLO", re.compile(rb"^\d+(?:[ \t]+(?:[01](?:\.\d*)?|\.\d+|[\d.]+e-\d+)){4,}[ \t\r]*$", re.MULTILINE)),
    ".xml": ("Pascal VOC", re.compile(rb"<bndbox>")),
    ".json": ("LabelMe", re.compile(rb'"shape_type"')),
}
_TABLE_NAME = re.compile(r"(?:annot|instances|coco|box|label|metadata).*\.(?:jsonl?|xml|csv)$", re.IGNORECASE)
_COCO_NAME = re.compile(r"instances|coco", re.IGNORECASE)
_LAYOUT_NAME = re.compile(r"image|img|frame|mask|label|segmentation|train|val|test", re.IGNORECASE)
# Looking at files that nobody asked for must not take long.
_BOX_FILES_TRIED = 32
_BYTES_TRIED = 2**16
_TABLES_TRIED = 4
_MOST_TABLE_BYTES = 4 * 2**20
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


def refuse_box_folder(contents: FolderContents, wants_labels: bool) -> None:
    """Raise `BoxesError` if the folder's annotation files hold boxes.

    Class folders label whole images, so a box that is noted beside each does not count against them.
    """
    parents = {file.parent.name for file in contents.images}
    has_class_folders = sum(not _LAYOUT_NAME.search(name) for name in parents) > 1
    if not contents.images or (has_class_folders and wants_labels):
        return
    stems = {file.stem for file in contents.images}
    own_files = [file for file in contents.other_files if file.suffix.lower() in _BOX_MARKS and file.stem in stems]
    most_boxes = 1 if has_class_folders else 0
    for file in own_files[:: max(1, len(own_files) // _BOX_FILES_TRIED)]:
        name, mark = _BOX_MARKS[file.suffix.lower()]
        with suppress(OSError), file.open("rb") as opened:
            if len(mark.findall(opened.read(_BYTES_TRIED))) > most_boxes:
                raise BoxesError(f"{spoken(contents.folder)} is a {name} data set, with boxes in files such as {file}")
    _refuse_box_tables([file for file in contents.other_files if file.stem not in stems], contents.folder)


def _refuse_box_tables(files: Sequence[Path], folder: Path) -> None:
    """Read the few files that are named like tables of annotations, since `read_listing` refuses one of boxes."""
    tables = [file for file in files if _TABLE_NAME.search(file.relative_to(folder).as_posix())]
    for table in sorted(tables, key=lambda table: not _COCO_NAME.search(table.name))[:_TABLES_TRIED]:
        try:
            if _COCO_NAME.search(table.name) or table.stat().st_size <= _MOST_TABLE_BYTES:
                read_listing(table)
        except BoxesError:
            raise
        except (UsageError, OSError):
            continue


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
