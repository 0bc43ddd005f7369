"""Noticing a folder that is a data set of boxes, as YOLO, Pascal VOC, LabelMe and COCO lay it out."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from acclimate._data.pixels.finding import Contents
from acclimate._data.tables.boxes import BoxesError
from acclimate._data.tables.listings import read_listing
from acclimate._data.wording import spoken
from acclimate._errors import UsageError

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
_FILES_TRIED = 32
_BYTES_TRIED = 2**16
_TABLES_TRIED = 4
_MOST_TABLE_BYTES = 4 * 2**20


def refuse_box_folder(contents: Contents, wants_labels: bool) -> None:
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
    for file in own_files[:: max(1, len(own_files) // _FILES_TRIED)]:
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
