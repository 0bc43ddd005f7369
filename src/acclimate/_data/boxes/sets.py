"""`BoxSet`: the boxes that an input stands for, with their frames found. `find_boxes` is the way in."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from acclimate._data.boxes.frames import Located, locate
from acclimate._data.boxes.layouts import BoxRequest, Layout, layout_of
from acclimate._data.boxes.marks import BoxFile, Mark, units_problem
from acclimate._data.limits import check_box_count
from acclimate._data.pixels.crops import BoxSource, Cut
from acclimate._data.pixels.finding import find_images, is_media_file
from acclimate._data.pixels.scale import Scale
from acclimate._data.pixels.sources import FileSource, files_named
from acclimate._data.places import Place
from acclimate._data.python_inputs import as_path, is_listing, memory_source
from acclimate._data.reading import ReadingRules
from acclimate._data.splits import chosen_splits, default_rows, is_split, note_if_one_split, split_kind
from acclimate._data.tables.listings import read_listing, table_path
from acclimate._data.tables.locating import given_image_folder, is_packed, listed_source
from acclimate._data.tables.records import FRAME_PATH
from acclimate._data.wording import counted, spoken
from acclimate._errors import UsageError, listing
from acclimate._progress import muted, say


@dataclass(frozen=True, eq=False)
class BoxSet:
    """The boxes of one input, before any frame is decoded.

    Attributes:
        origin: The file or the folder that was given, or what stands for a table in memory.
        root: The folder whose arrangement of the `files` is kept when they are written back.
        marks: The boxes to read, in the order of their files.
        cuts: For each of those, what to cut out, or why it cannot be read.
        frames: The files of all the frames that were found, with or without boxes.
    """

    origin: Path
    root: Path
    files: list[BoxFile]
    marks: list[Mark]
    cuts: list[Cut]
    frames: list[Path]

    @property
    def labels(self) -> list[str]:
        """Each box's class, or "". A number that its file's names lack is refused."""
        for file in self.files:
            if file.guess:
                say(f"Taking the column `{file.guess}` of {file.path} as the classes.")
            if strays := file.names and {str(number) for number in file.numbers} - set(file.names.values()):
                mark = next(mark for mark in file.marks if mark.label in strays)
                raise UsageError(
                    f"{mark.origin}: the class {mark.label} has no name. The names are: "
                    f"{listing((f'{number} {name}' for number, name in file.names.items()), 20)}. Add it to them."
                )
        return [mark.label for mark in self.marks]

    def source(self, scale: Scale) -> BoxSource:
        """A row for each of the `marks`."""
        if not self.marks:
            raise UsageError(f"{spoken(self.origin)} has no boxes to read. To read whole frames, pass --boxes none.")
        self.announce()
        return BoxSource(self.cuts, scale, None if self.origin is FRAME_PATH else self.origin)

    def announce(self) -> None:
        """Tell the user what is read. A server that is asked about one frame at a time has no use for that."""
        frames = {cut.frame for cut in self.cuts if cut.box}
        if max(len(self.frames), len(frames)) > 1:
            say(
                f"Reading {counted(len(self.marks), 'box')} in {counted(len(frames), 'frame')} from "
                f"{spoken(self.origin)} ({self.files[0].FORMAT})."
            )

    def parts(self, size: int) -> Iterator[list[Cut]]:
        """The cuts in their order, in one or more parts of about this size. No frame is in two parts."""
        last = {cut.frame: index for index, cut in enumerate(self.cuts)}
        start = end = 0
        for index, cut in enumerate(self.cuts[:-1]):
            end = max(end, last[cut.frame])
            if index == end and index + 1 - start >= size:
                yield self.cuts[start : index + 1]
                start = index + 1
        yield self.cuts[start:]


def find_boxes(given: Any, rules: ReadingRules, wants_labels: bool = False) -> BoxSet | None:
    """The boxes to read for an input: those of --boxes in its images, or its own if it is a box file or a data set.

    Returns None for whole images.
    """
    if isinstance(given, BoxSet):
        return given
    if rules.given._wants_whole_frames:
        return None
    if not rules.given._gives_boxes:
        return own_boxes(given, BoxRequest(rules, wants_labels=wants_labels))
    boxes = boxes_in(given, rules.given.boxes, BoxRequest(rules, is_sure=True))
    if boxes is None:
        raise UsageError(
            f"{as_path(rules.given.boxes) or 'What was given as `boxes`'} has no boxes. They are read from a table "
            "with the columns `path,x1,y1,x2,y2`, and from YOLO's, COCO's, Pascal VOC's and MegaDetector's files."
        )
    return boxes


def own_boxes(given: Any, request: BoxRequest) -> BoxSet | None:
    """The boxes of a file, a folder or a table in memory, in the frames that lie near it. None if it has none."""
    path = as_path(given)
    if path is None and not is_listing(given):
        return None
    in_folder = request
    folder = request.rules.given.image_folder
    if folder and (folder := folder.expanduser()).is_dir():
        in_folder = replace(request, images=cache(partial(find_images, folder, with_video=True)), image_folder=folder)
    layout = layout_of(path or given, in_folder)
    if layout is None:
        return None
    # A data set has its own frames. --image-folder is then meant for another input.
    if layout.images or not given_image_folder(request.rules):
        return _box_set(table_path(path), layout, request)
    return _box_set(table_path(path), layout, in_folder)


def boxes_in(images: Any, given: Any, request: BoxRequest) -> BoxSet | None:
    """The same, in frames that are given apart."""
    path = as_path(given)
    place = as_path(images)
    if path is None and not is_listing(given):
        is_empty = isinstance(given, list | tuple) and not given
        return BoxSet(table_path(given), Path(), [], [], [], []) if is_empty else None
    if path and path == place:
        return own_boxes(path, request)

    @cache
    def of_frames() -> Sequence[BoxFile]:
        # COCO's file names the frames and the classes even if it has no annotations.
        is_json = bool(place and place.suffix.lower() == ".json")
        with muted():
            own = own_boxes(images, BoxRequest(request.rules, is_sure=is_json))
        return own.files if own else ()

    folder = place if place and place.is_dir() else None
    files = cache(partial(frame_files, images, request.rules))
    request = replace(request, images=files, image_folder=folder, of_frames=of_frames)
    layout = layout_of(path or given, request)
    return _box_set(table_path(path), layout, request) if layout else None


def whole_frames(given: Any, rules: ReadingRules) -> list[Path]:
    """The frames that a box file names, with or without boxes, or those of a data set's --split. Otherwise none."""
    path = as_path(given)
    if path and path.is_dir() and not rules.given.split:
        return []
    with muted():
        own = own_boxes(given, BoxRequest(rules))
    return own.frames if own else []


def frame_files(images: Any, rules: ReadingRules) -> list[Path]:
    """The files of the images that boxes are to be cut from. Any boxes of their own do not count."""
    path = as_path(images)
    if path and is_media_file(path):
        return [path]
    if frames := whole_frames(images, rules):
        return frames
    if path and path.is_dir():
        return find_images(path, with_video=True)
    source = None
    if path is None:
        source = memory_source(images, Scale(rules))
    elif not is_packed(path):
        table = read_listing(path, rules.given)
        rules.matched.update(table.matched)
        source = listed_source(path, [Place.of(row.path).file for row in table.rows], Scale(rules))
    if not isinstance(source, FileSource):
        raise UsageError("Boxes name their frames' files, so give the frames as files: a folder, a list or one image.")
    return list(map(Path, source.names))


def _box_set(origin: Path, layout: Layout, request: BoxRequest) -> BoxSet:
    """Read a layout's files, and find their frames."""
    rules = request.rules
    note_if_one_split(origin, rules)
    files = []
    count = 0
    for path in _of_chosen_split(layout, origin, rules):
        files.append(layout.read(path))
        count += len(files[-1].marks)
        check_box_count(count, spoken(origin))

    images = request.images() if request.images else None
    located = locate(files, layout.images, images, request.image_folder)
    if images is None and rules.main_boxes and not _has_any_frame(located):
        # Labels with no frames of their own are for the command's main ones.
        located = locate(files, (), list(files_named(rules.main_boxes.names)), None)
    files = [file for file in files if _is_box_file(file, located[file])]
    _say_left_out(files)
    marks = _confident([mark for file in files for mark in file.marks], rules)
    marks = _without_those_elsewhere(marks, located)
    cuts = [_cut_of(mark, located[mark.file]) for mark in marks]
    frames = list(dict.fromkeys(frame for group in dict.fromkeys(located.values()) for frame in group.files.values()))
    if cuts and not any(group.files or group.doubts for group in located.values()):
        where = "near it" if images is None else "among the images"
        raise UsageError(
            f"None of the frames that {spoken(origin)} has boxes for is {where}. The first is {cuts[0].frame!r}. Give "
            "the frames as the images, and the boxes with --boxes. For COCO's results, which have only ids, give the "
            "file of annotations as the images."
        )
    if layout.names:
        files.append(layout.names)
    rules.box_inputs.update((file.path for file in files), frames, images or layout.images)
    return BoxSet(origin, layout.root, files, marks, cuts, frames)


def _of_chosen_split(layout: Layout, origin: Path, rules: ReadingRules) -> list[Path]:
    """The layout's files, or those of --split. `val` also means `valid` and `val2017`."""
    names = list(dict.fromkeys(name for splits in layout.splits.values() for name in splits))
    asked = rules.given.split
    if not (asked and names):
        paths = list(layout.splits)
        return [paths[row] for row in default_rows(list(layout.splits.values()), spoken(origin), rules)]
    exact = [name for name in names if is_split(name, asked)]
    alike = [name for name in names if split_kind(name) and split_kind(name) == split_kind(asked)]
    chosen = set(exact or alike or chosen_splits(names, asked, spoken(origin)))
    rules.matched.add("split")
    return [path for path, splits in layout.splits.items() if not chosen.isdisjoint(splits)]


def _has_any_frame(located: dict[BoxFile, Located]) -> bool:
    return any(group.files for group in located.values())


def _is_box_file(file: BoxFile, located: Located) -> bool:
    """A file among the frames' own, such as `README.txt`, is none if it has neither a box nor a frame."""
    if not file.IS_ONE_FRAMES:
        return True
    if not file.marks:
        return bool(file.frames)
    return any(mark.box or (mark.frame and mark.frame.name in located.files) for mark in file.marks)


def _say_left_out(files: Sequence[BoxFile]) -> None:
    for file in files:
        for kind, frames in file.left_out.items():
            say(f"Leaving out {counted(len(frames), kind)} of {file.path}, in {listing(dict.fromkeys(frames), 3)}.")


def _confident(marks: list[Mark], rules: ReadingRules) -> list[Mark]:
    """The boxes that reach --min-confidence or, without it, those that are not faint for their format."""
    asked = rules.given.min_confidence
    if all(mark.confidence is None for mark in marks) and marks:
        return marks
    rules.matched.add("min_confidence")
    least = max((mark.file.faint for mark in marks), default=0) if asked is None else asked
    kept = [mark for mark in marks if mark.confidence is None or mark.confidence >= least]
    if len(kept) < len(marks):
        say(
            f"Leaving out {counted(len(marks) - len(kept), 'box')} with a confidence under {least:g}. "
            "--min-confidence sets that."
        )
    return kept


def _without_those_elsewhere(marks: list[Mark], located: dict[BoxFile, Located]) -> list[Mark]:
    others = dict.fromkeys(name for group in dict.fromkeys(located.values()) for name in group.elsewhere)
    if others:
        say(f"Leaving out the boxes of {counted(len(others), 'frame')} not among the images: {listing(others, 3)}.")
    return [mark for mark in marks if not (mark.frame and mark.frame.name in located[mark.file].elsewhere)]


def _cut_of(mark: Mark, located: Located) -> Cut:
    if mark.problem or not (mark.frame and mark.box):
        return Cut(mark.origin, None, problem=mark.problem)
    name = mark.frame.name
    if name not in located.files:
        return Cut(
            name, None, problem=located.doubts.get(name, f"no such frame, though {mark.file.path} has its boxes")
        )
    if problem := units_problem(mark.box, mark.file.are_shares):
        return Cut(mark.origin, None, problem=problem)
    frame = (mark.place or Place(name))._replace(file=str(located.files[name]), box=None)
    return Cut(frame.name, mark.box, mark.file.are_shares, mark.frame.size, mark.origin)
