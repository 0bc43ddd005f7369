"""Boxes as images: the `Source` that decodes each frame once, and cuts all of its boxes out."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from acclimate._data.formats import decode
from acclimate._data.formats.samples import SWAPPED, Samples, UnreadableImageError, size_of, upright_corners
from acclimate._data.pixels.clips import moments
from acclimate._data.pixels.scale import Scale
from acclimate._data.pixels.sources import FileSource, MixedSource, Source
from acclimate._data.pixels.spilled import PictureStore, Spilled, SpilledRow, SpilledSource
from acclimate._data.pixels.versions import explaining_file_errors
from acclimate._data.places import Box, Place, is_video_name
from acclimate._data.wording import counted
from acclimate._files import normalised
from acclimate._groups import key_of
from acclimate._host import thread_count
from acclimate._progress import progress, say

Size = tuple[int, int]
# A detector's box may reach a little past its frame, so a share may be over 1. No box in pixels stays under this.
LEAST_PIXELS = 2
# A box that reaches further past its frame than this share of a side may have been drawn on another picture.
_USUAL_OVERSHOOT = 0.05
_FILES_AT_ONCE = 256


class Cut(NamedTuple):
    """A box to cut out of a frame, as its file states it.

    Attributes:
        frame: The frame's name: its file, with its time or number if that is a video.
        box: None if there is only a `problem` to report. `frame` is then what to call it.
        are_shares: The box is in shares of the frame's width and height, and not in pixels.
        stated_size: The width and the height of the picture that it was drawn on, if the file says.
        origin: Where it is stated, for messages.
    """

    frame: str
    box: Box | None
    are_shares: bool = False
    stated_size: Size | None = None
    origin: str = ""
    problem: str = ""

    @property
    def is_plainly_bad(self) -> bool:
        """Whether it is known to be unreadable before its frame is decoded."""
        return self.box is None or (not self.are_shares and bool(_problem_of(self.box)))


class Crop(NamedTuple):
    row: SpilledRow
    is_clipped: bool = False


class Frame(NamedTuple):
    """A decoded frame's place, its size, and what says how it was turned upright."""

    place: Place
    size: Size
    orientation: Callable[[], int]


class BoxSource(SpilledSource):
    """A `Source` with a row for each box. Making one decodes the frames, since a box in shares has no name before.

    Attributes:
        box_file: The file or the folder that the boxes came from, if any.
    """

    def __init__(
        self, cuts: Sequence[Cut], scale: Scale, box_file: Path | None = None, store: PictureStore | None = None
    ) -> None:
        self.box_file = box_file
        self.scale = scale
        self._store = store or PictureStore()
        self._frames: dict[str, Frame] = {}
        scale.note_boxes()
        crops = self._crops(cuts)
        super().__init__([crop.row for crop in crops], self._store, scale)
        if clipped := sum(crop.is_clipped for crop in crops):
            say(f"Clipped {counted(clipped, 'box')} that reached past a frame's edge.")

    def row_of(self, cut: Cut) -> int | None:
        """The row that has this box of this frame, if any does. Nothing is decoded."""
        frame = self._frames.get(str(normalised(cut.frame)))
        if cut.problem or frame is None:
            return None
        with suppress(UnreadableImageError):
            return self._named.get(frame.place._replace(box=_in_pixels(cut, frame)).name)
        return None

    @cached_property
    def _named(self) -> dict[str, int]:
        return {row.name: number for number, row in enumerate(self.rows) if isinstance(row.picture, Spilled)}

    def _crops(self, cuts: Sequence[Cut]) -> list[Crop]:
        crops = {}
        by_file = defaultdict(list)
        for row, cut in enumerate(cuts):
            if cut.problem:
                crops[row] = Crop(SpilledRow(cut.frame, cut.problem))
            else:
                by_file[Place.of(cut.frame).file].append(row)

        def of_file(file: str) -> list[Crop]:
            """If the file is at fault, its crops all go by its name."""
            own = [cuts[row] for row in by_file[file]]
            try:
                return self._copied(own) or (self._of_clip if is_video_name(file) else self._of_still)(file, own)
            except UnreadableImageError as error:
                return [Crop(SpilledRow(file, str(error)))] * len(own)

        waiting = iter(by_file)
        with ThreadPoolExecutor(thread_count()) as pool, progress("Cutting boxes", len(by_file)) as advance:
            while files := list(islice(waiting, _FILES_AT_ONCE)):
                for file, found in zip(files, pool.map(of_file, files), strict=True):
                    crops.update(zip(by_file[file], found, strict=True))
                    advance(1)
        return [crops[row] for row in range(len(cuts))]

    def _copied(self, cuts: Sequence[Cut]) -> list[Crop]:
        """One file's crops from the command's main images, or none unless those have them all."""
        main = self.scale.rules.main_boxes
        if main is None:
            return []
        rows = [row for row in map(main.row_of, cuts) if row is not None]
        if len(rows) < len(cuts):
            return []
        return [Crop(main.rows[row]._replace(picture=self._store.add(main.picture(row)))) for row in rows]

    def _of_still(self, path: str, cuts: Sequence[Cut]) -> list[Crop]:
        with explaining_file_errors(), Path(path).open("rb") as file:
            group = key_of(hashlib.file_digest(file, "sha256").digest())
            file.seek(0)
            picture = decode.read_file(file, self.scale.asked)
        frame = Frame(Place(path), size_of(picture), partial(decode.orientation_of, Path(path)))
        return self._cut_out(picture, frame, cuts, group)

    def _of_clip(self, path: str, cuts: Sequence[Cut]) -> list[Crop]:
        """A detector sees a video's pixels as they are stored, so those are never stretched to be square."""
        clip = self.scale.clip(path)
        by_frame = defaultdict(list)
        for index, cut in enumerate(cuts):
            by_frame[cut.frame].append(index)
        frames = list(by_frame)
        crops: dict[int, Crop] = {}
        for number, (place, picture, group) in moments(clip, list(map(Place.of, frames)), square_pixels=False):
            indices = by_frame[frames[number]]
            if isinstance(picture, str):
                found = [Crop(SpilledRow(place.name, picture))] * len(indices)
            else:
                frame = Frame(place, picture.size, lambda: clip.orientation)
                found = self._cut_out(picture, frame, [cuts[index] for index in indices], group)
            crops.update(zip(indices, found, strict=True))
        return [crops[index] for index in range(len(cuts))]

    def _cut_out(self, picture: Image.Image | Samples, frame: Frame, cuts: Sequence[Cut], group: int) -> list[Crop]:
        """One frame's crops. `group` is its key."""
        _refuse_if_drawn_unturned(cuts, frame)
        places = [frame.place._replace(box=_in_pixels(cut, frame)) for cut in cuts]
        # A frame that was asked for by its number is known by its time too.
        for name in (cuts[0].frame, frame.place.name):
            self._frames[str(normalised(name))] = frame
        if isinstance(picture, Samples):
            self.scale.note_values(picture, is_file=True)
        return [self._crop(picture, cut, place, group) for cut, place in zip(cuts, places, strict=True)]

    def _crop(self, frame: Image.Image | Samples, cut: Cut, place: Place, group: int) -> Crop:
        box = place.box
        assert box
        size = size_of(frame)
        whole = _rounded(box)
        inside = _clipped(whole, size)
        if _problem_of(inside) or _problem_of(box):
            problem = _problem_of(box) or f"it lies outside its frame, which is {size[0]} x {size[1]}"
            return Crop(SpilledRow(place.name, f"{problem} ({cut.origin})" if cut.origin else problem))
        left, top, right, bottom = _clipped(_with_margin(whole, self.scale.asked.margin or 0), size)
        crop: Image.Image | Samples
        if isinstance(frame, Samples):
            crop = replace(frame, values=frame.values[top:bottom, left:right])
            self.scale.note_size(right - left, bottom - top)
        else:
            with decode.PIXEL_GUARD.at_our_limit():
                crop = frame.crop((left, top, right, bottom))
            self.scale.note_size(*crop.size)
        return Crop(SpilledRow(place.name, self._store.add(crop), group), inside != whole)


def _problem_of(box: Sequence[float]) -> str:
    """Why a box in pixels holds no picture in any frame, or ""."""
    left, top, right, bottom = box
    if right < left or bottom < top:
        return "its corners are reversed, or its size is negative"
    if round(right) == round(left) or round(bottom) == round(top):
        return "it is empty, or under a pixel wide or high"
    return ""


def _rounded(corners: Sequence[float]) -> Box:
    """Each corner goes to the nearest whole pixel, as in Pillow. That also undoes the rounding of a share."""
    return Box(*map(round, corners))


def _clipped(box: Box, size: Size) -> tuple[int, ...]:
    return tuple(int(min(max(corner, 0), side)) for corner, side in zip(box, size * 2, strict=True))


def _with_margin(box: Box, margin: float) -> Box:
    across = margin * (box.x2 - box.x1)
    down = margin * (box.y2 - box.y1)
    return _rounded((box.x1 - across, box.y1 - down, box.x2 + across, box.y2 + down))


def _in_pixels(cut: Cut, frame: Frame) -> Box:
    """A box in the pixels of its upright frame."""
    assert cut.box
    size = frame.size
    if cut.are_shares:
        return _rounded([share * side for share, side in zip(cut.box, size * 2, strict=True)])
    if cut.stated_size is None or cut.stated_size == size:
        return cut.box
    orientation = frame.orientation()
    if orientation in SWAPPED and cut.stated_size == size[::-1]:
        return Box.of(upright_corners(cut.box, orientation, size))
    raise UnreadableImageError(
        f"it is {size[0]} x {size[1]}, but its boxes were drawn on a picture of {cut.stated_size[0]} x "
        f"{cut.stated_size[1]} ({cut.origin}). Give the frame in that size, or correct the boxes and the size"
    )


def _refuse_if_drawn_unturned(cuts: Sequence[Cut], frame: Frame) -> None:
    """Refuse a frame whose boxes, in pixels of no stated size, fit it only as it lies before EXIF turns it."""
    boxes = [cut.box for cut in cuts if cut.box and not (cut.are_shares or cut.stated_size)]

    def all_fit(width: int, height: int) -> bool:
        reach = 1 + _USUAL_OVERSHOOT
        return all(box.x2 <= reach * width and box.y2 <= reach * height for box in boxes)

    if not all_fit(*frame.size) and all_fit(*frame.size[::-1]) and frame.orientation() in SWAPPED:
        raise UnreadableImageError(
            "its boxes fit it only before its EXIF rotation. Give them for the upright picture, or state the size "
            "that they were drawn on, in the columns `width` and `height`"
        )


def source_of_places(places: Sequence[Place], scale: Scale) -> Source:
    """The source for whole files, for boxes in pixels, or for some of each. A video still needs `with_frames`."""
    files = FileSource([Path(place.name) for place in places if not place.box], scale)
    if len(files.names) == len(places):
        return files
    boxes = BoxSource([Cut(place._replace(box=None).name, place.box) for place in places if place.box], scale)
    if not files.names:
        return boxes
    file_picks = ((files, row) for row in range(len(places)))
    box_picks = ((boxes, row) for row in range(len(places)))
    return MixedSource([next(box_picks) if place.box else next(file_picks) for place in places], scale)
