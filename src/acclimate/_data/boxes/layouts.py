"""Recognising box files: one that was given, or those of a data set in one of the usual layouts."""

import heapq
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from acclimate._data.boxes.frames import folders_above, frames_among, frames_near, splits_named_by
from acclimate._data.boxes.json_files import read_json_boxes
from acclimate._data.boxes.marks import BoxFile, Frame
from acclimate._data.boxes.table import TableFile
from acclimate._data.boxes.voc import VocFile, image_sets
from acclimate._data.boxes.yolo import NAMES_FILE, YAML_SUFFIXES, YoloFile, YoloNames, is_data_yaml, label_file_of
from acclimate._data.formats.decode import size_of_file
from acclimate._data.formats.samples import UnreadableImageError
from acclimate._data.limits import MAX_BOXES, MAX_TABLE_BYTES, check_box_count
from acclimate._data.pixels.finding import FolderContents, is_media_file, scan
from acclimate._data.places import Place
from acclimate._data.reading import ReadingRules
from acclimate._data.splits import split_kind
from acclimate._data.tables.boxes import BoxesError, box_columns, noted_boxes
from acclimate._data.tables.exports import export_in
from acclimate._data.tables.listings import Listing, lists_several_boxes, read_listing, table_path
from acclimate._data.tables.locating import is_packed
from acclimate._data.tables.text import DELIMITERS, read_text
from acclimate._data.wording import spoken
from acclimate._errors import UsageError, listing
from acclimate._files import normalised
from acclimate._progress import muted, say

_SHARE = rb"[ \t]+(?:-?[01](?:[.,]\d*)?|-?\.\d+|-?[\d.]+e[-+]\d+)"
# By the extension of a frame's own file of annotations: what marks each box.
_BOX_MARKS = {
    ".xml": re.compile(rb"<bndbox>"),
    ".txt": re.compile(rb"^(?:\xef\xbb\xbf)?[ \t]*\d+(?:\.0+)?(?:%b){4}(?:[ \t]+[-+\d.,e]+)*[ \t\r]*$" % _SHARE, re.M),
    ".json": re.compile(rb'"shape_type"'),
}
_VOC_ROOT = re.compile(rb"<annotation[\s>]")
_TABLE_NAME = re.compile(r"(?:annot|instances|coco|box|label|metadata).*\.(?:jsonl?|xml|csv)$", re.IGNORECASE)
_TABLE_SUFFIXES = (".json", ".jsonl", ".csv", ".tsv")
_COCO_NAME = re.compile(r"instances|coco", re.IGNORECASE)
# COCO's other files repeat some of the boxes of its `instances`, or have none.
_OTHER_COCO_NAME = re.compile(r"person_keypoints|captions|panoptic|stuff|image_info", re.IGNORECASE)
_LAYOUT_NAME = re.compile(r"image|img|frame|mask|label|segmentation", re.IGNORECASE)
# Looking at files that nobody asked for must not take long.
_BOX_FILES_TRIED = 32
_BYTES_TRIED = 2**16
_TABLES_TRIED = 8
_MOST_TABLE_BYTES = 4 * 2**20


@dataclass(frozen=True)
class BoxRequest:
    """How boxes are looked for.

    Attributes:
        is_sure: The input was given as boxes, so nothing in it is taken for a mere note beside a whole image.
        wants_labels: Class folders, or a table of whole images' labels, then come before any boxes beside them.
        is_detections: The input stands for a model.
        images: Lists the frames to choose among, where they were given apart. `image_folder` is theirs, if any.
        of_frames: Reads the box files that came with those.
    """

    rules: ReadingRules
    is_sure: bool = False
    wants_labels: bool = False
    is_detections: bool = False
    images: Callable[[], Sequence[Path]] | None = None
    image_folder: Path | None = None
    of_frames: Callable[[], Sequence[BoxFile]] = tuple


@dataclass(frozen=True)
class Layout:
    """Where an input's box files are. They are read only once a split has been chosen.

    Attributes:
        root: The folder whose arrangement of them is kept when they are written back.
        splits: Each file, with the splits that it is in.
        images: Those that lie among the files.
        names: The file of the classes' names, if they are not in the box files.
    """

    root: Path
    splits: Mapping[Path, Sequence[str]]
    read: Callable[[Path], BoxFile]
    images: Sequence[Path] = field(default_factory=list)
    names: BoxFile | None = None


def layout_of(given: Any, request: BoxRequest) -> Layout | None:
    """The layout of a folder, a file or a table in memory, or None if it is not one of boxes."""
    if isinstance(given, Path) and given.is_dir():
        return _of_folder(scan(given), request)
    path = table_path(given)
    suffix = path.suffix.lower()
    if suffix in YAML_SUFFIXES:
        names = YoloNames.read(path)
        return _of_yaml(names, None) or _of_yolo_files(scan(path.parent), names)
    if suffix == ".xml" and _VOC_ROOT.search(_start_of(path)):
        return Layout(path.parent, {path: ()}, VocFile)
    if suffix == ".txt" and (_BOX_MARKS[suffix].search(_start_of(path)) or (request.is_sure and not _start_of(path))):
        return _of_yolo_files(FolderContents(path.parent, other_files=[path]))
    file = _read_whole_set(given, request)
    return Layout(path.parent, {path: ()}, lambda _: file) if file else None


def holds_boxes(path: Path) -> bool:
    """Whether a folder, a YAML or an XML file is one of boxes, although its frames may be elsewhere."""
    if not path.is_dir():
        return is_data_yaml(path) or (path.suffix.lower() == ".xml" and _VOC_ROOT.search(_start_of(path)) is not None)
    with muted():
        return layout_of(path, BoxRequest(ReadingRules())) is not None


def _start_of(file: Path) -> bytes:
    with suppress(OSError), file.open("rb") as opened:
        return opened.read(_BYTES_TRIED)
    return b""


def _read_whole_set(given: Any, request: BoxRequest) -> BoxFile | None:
    """Read a file that has the boxes of many frames, or a table in memory, if it has boxes."""
    path = table_path(given)
    if given is path:
        if is_media_file(path) or is_packed(path):
            return None
        if path.suffix.lower() == ".json" and (file := read_json_boxes(path, request.of_frames, request.is_sure)):
            return file
        _refuse_too_many_rows(path)
    table = read_listing(given, request.rules.given)
    columns = box_columns(list(table.columns))
    if columns is None or not (request.is_sure or _has_frames(table, path, request)):
        return None
    request.rules.matched.update(table.matched)
    if request.rules.purpose:
        table = table.default_splits(path, request.rules)
    return TableFile(path, table, columns, request.rules.given.label_column, request.is_detections)


def _refuse_too_many_rows(path: Path) -> None:
    """Refuse a text table of boxes that is past the limit, before the long work of splitting it into cells."""
    if path.stat().st_size > MAX_BOXES and _has_box_header(path):
        check_box_count(read_text(path).count("\n") - 1, path)


def _has_frames(table: Listing, path: Path, request: BoxRequest) -> bool:
    """Whether a table with box columns has frames, and not crops or tiles that note their place in a larger picture."""
    if table.is_own:
        # Its rows' names say which are boxes.
        return False
    boxes = noted_boxes(table.columns)
    assert boxes
    if lists_several_boxes(table) or any(Place.of(row.path).is_timed for row in table.rows):
        return True
    frames = [Frame(table.rows[row].path) for row in boxes.rows_to_try]
    found = frames_near(frames, path) if request.images is None else frames_among(frames, request.images())

    def size_of_image(row: int) -> tuple[int, int]:
        if table.rows[row].path not in found:
            raise UnreadableImageError
        return size_of_file(found[table.rows[row].path][0], request.rules.pixels)

    if boxes.are_in_frames(size_of_image):
        return True
    if found:
        say(
            f"The images of {path} are read whole, since they seem to be crops already. To cut out the boxes under "
            f"{listing(boxes.columns.titles)}, pass --boxes {path}."
        )
    return False


def _of_folder(contents: FolderContents, request: BoxRequest) -> Layout | None:
    """A folder's boxes. Class folders label whole images, so a box that is noted beside each does not count."""
    folder = contents.folder
    parents = {file.parent.name for file in contents.images}
    yaml = next(filter(is_data_yaml, sorted(folder.glob("*.y*ml"))), None)
    class_folders = [name for name in parents if not (_LAYOUT_NAME.search(name) or split_kind(name))]
    has_class_folders = len(class_folders) > 1 and not (request.is_sure or yaml)
    stems = {name for file in contents.images for name in (file.stem, file.name)}
    # A folder with no images is that of the boxes alone.
    is_sure = request.is_sure or not contents.media
    own_files = [file for file in contents.other_files if is_sure or file.stem in stems]
    suffix = _suffix_of_boxes(own_files, least=2 if has_class_folders else 1)

    wants_labels = request.wants_labels and not request.is_sure
    are_strays = suffix is not None and 2 * len(own_files) < len(contents.images)
    if has_class_folders and (wants_labels or are_strays):
        if suffix:
            say(f"The images of {spoken(folder)} are read whole. To read the boxes beside them, pass --boxes {folder}.")
        return None
    if wants_labels and export_in(folder):
        suffix = None
    if suffix == ".json":
        raise BoxesError(f"{spoken(folder)} is a LabelMe data set")
    if suffix == ".xml":
        return _of_voc_files(contents)
    if suffix == ".txt":
        names = YoloNames.read(yaml) if yaml else None
        return (_of_yaml(names, folder) if names else None) or _of_yolo_files(contents, names)
    others = [file for file in contents.other_files if file.stem not in stems]
    layout = _of_tables(contents, others, request, has_class_folders)
    if layout is None and request.is_sure and any(file.suffix.lower() == ".txt" for file in own_files):
        # Every file may be empty, or each line may be wrong in a way that reading it names.
        return _of_yolo_files(contents)
    return layout


def _suffix_of_boxes(files: Sequence[Path], least: int) -> str | None:
    """The extension of the frames' own files, if a few of those show one with at `least` so many boxes."""
    for suffix, mark in _BOX_MARKS.items():
        of_kind = [file for file in files if file.suffix.lower() == suffix and file.is_file()]
        # Most of a data set's files may be those of frames with no boxes, so the largest are tried for a first box.
        largest = heapq.nlargest(_BOX_FILES_TRIED if least == 1 else 0, of_kind, key=lambda file: file.stat().st_size)
        for file in dict.fromkeys([*largest, *of_kind[:: max(1, len(of_kind) // _BOX_FILES_TRIED)]]):
            if len(mark.findall(_start_of(file))) >= least:
                return suffix
    return None


def _splits_in(names: Iterable[str]) -> list[str]:
    return [name for name in names if split_kind(name)]


def _of_voc_files(contents: FolderContents) -> Layout:
    root = contents.folder
    files = [file for file in contents.other_files if file.suffix.lower() == ".xml"]
    lists = {home: image_sets(home) for home in {file.parent.parent for file in files}}
    splits = {}
    for file in files:
        listed = [split for split, stems in lists[file.parent.parent].items() if file.stem in stems]
        splits[file] = listed or _splits_in(file.relative_to(root).parts[:-1])
    return Layout(root, splits, VocFile, contents.images)


def _of_yolo_files(contents: FolderContents, names: YoloNames | None = None) -> Layout:
    root = contents.folder
    files = [file for file in contents.other_files if file.suffix.lower() == ".txt" and file.name != NAMES_FILE]
    if names is None:
        inside = dict.fromkeys(folder for file in files for folder in file.parents if folder.is_relative_to(root))
        names = YoloNames.among([root, *inside, *folders_above(root)])
    splits = {file: _splits_in(file.relative_to(root).parts[:-1]) for file in files}
    return Layout(root, splits, partial(YoloFile, classes=names), contents.images, names)


def _of_yaml(names: YoloNames, within: Path | None) -> Layout | None:
    """The files of the frames that a YAML lists, if any of those are there."""
    frames: dict[Path, list[Path]] = {}
    splits: dict[Path, list[str]] = {}
    for split, listed in names.frames_by_split(within).items():
        for frame in listed:
            # Two frames of one stem share a file, as they do for YOLO itself. Reading it names the doubt.
            file = label_file_of(frame)
            frames.setdefault(file, []).append(frame)
            splits.setdefault(file, []).append(split)
    if not frames:
        return None

    def read(file: Path) -> BoxFile:
        return YoloFile(file, names, frames[file][0])

    root = normalised(names.path.parent)
    folders = {normalised(file.parent) for file in frames}
    if not all(folder.is_relative_to(root) for folder in folders):
        root = Path(os.path.commonpath(list(folders)))
    return Layout(root, splits, read, [frame for same in frames.values() for frame in same], names)


def _of_tables(
    contents: FolderContents, files: Sequence[Path], request: BoxRequest, has_classes: bool
) -> Layout | None:
    """The boxes in the few files that are named like tables of annotations: one file, or one for each split."""
    root = contents.folder
    tables = [file for file in files if _TABLE_NAME.search(file.relative_to(root).as_posix())]
    if request.is_sure or not contents.media:
        tables = tables or [file for file in files if file.suffix.lower() in _TABLE_SUFFIXES]
    tables = [table for table in tables if not _OTHER_COCO_NAME.match(table.name)]
    tables.sort(key=lambda table: not _COCO_NAME.search(table.name))
    splits = {table: [*_splits_in(table.relative_to(root).parts[:-1]), *splits_named_by(table)] for table in tables}
    inside = replace(request, images=lambda: contents.media) if contents.media and not request.images else request
    # A large COCO file is not read until its split is wanted.
    of_splits = [table for table in tables if request.rules.given.split and splits[table]]
    large = [table for table in of_splits if _COCO_NAME.search(table.name) and table.stat().st_size > _MOST_TABLE_BYTES]
    small = [table for table in tables if table not in large][:_TABLES_TRIED]
    read = {table: file for table in small if (file := _boxes_if_any(table, inside, has_classes))}
    found = {table: splits[table] for table in (*large, *read)}
    if len(set(map(tuple, found.values()))) < len(found):
        raise UsageError(f"{spoken(root)} has several files of boxes: {listing(found)}. Give the one that you mean.")
    if not found:
        return None
    return Layout(root, found, lambda table: read.get(table) or _read_surely(table, inside), contents.media)


def _boxes_if_any(table: Path, request: BoxRequest, has_classes: bool) -> BoxFile | None:
    """Read a table that nobody asked for. Only one that plainly has boxes is worth a long wait, or an error."""
    is_plain = _shows_boxes(table)
    try:
        if not (is_plain or request.is_sure or table.stat().st_size <= _MOST_TABLE_BYTES):
            return None
        file = _read_whole_set(table, request)
    except (UsageError, OSError) as error:
        if isinstance(error, BoxesError) or (is_plain and not has_classes):
            raise
        return None
    is_note = has_classes and isinstance(file, TableFile) and not lists_several_boxes(file.table)
    return None if is_note else file


def _shows_boxes(table: Path) -> bool:
    """Whether a file has the words of boxes: in its header or, since COCO lists its images first, anywhere in JSON."""
    if table.suffix.lower() != ".json":
        return _has_box_header(table)
    with suppress(OSError):
        return table.stat().st_size > MAX_TABLE_BYTES or b'"bbox"' in table.read_bytes()
    return False


def _has_box_header(table: Path) -> bool:
    header = _start_of(table).partition(b"\n")[0].decode(errors="replace")
    return box_columns(re.split(f"[{DELIMITERS}]", header)) is not None


def _read_surely(table: Path, request: BoxRequest) -> BoxFile:
    file = _read_whole_set(table, replace(request, is_sure=True))
    if file is None:
        raise UsageError(f"{table} has no boxes. To read the whole frames beside it, pass --boxes none.")
    return file
