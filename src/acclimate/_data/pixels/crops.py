"""Boxes as images: the `Source` that decodes each frame once, and cuts all of its boxes out."""

from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import torch
from PIL import Image

from acclimate._data.formats import decode
from acclimate._data.formats.samples import SWAPPED, Samples, UnreadableImageError, size_of, upright_corners
from acclimate._data.pixels.scale import Scale
from acclimate._data.pixels.sources import FileSource, MixedSource, Source
from acclimate._data.pixels.spilled import PictureStore, Spilled, SpilledSource
from acclimate._data.pixels.versions import explaining_file_errors
from acclimate._data.places import Box, Place
from acclimate._data.wording import counted
from acclimate._files import normalised
from acclimate._progress import progress, say

Size = tuple[int, int]
# A detector's box may reach a little past its frame, so a share may be over 1. No box in pixels stays under this.
LEAST_PIXELS = 2
# A box that reaches further past its frame than this share of a side may have been drawn on another picture.
_USUAL_OVERSHOOT = 0.05
_FRAMES_AT_ONCE = 256


class Cut(NamedTuple):
    """A box to cut out of a frame, as its file states it.

    Attributes:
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


class _Crop(NamedTuple):
    """A row of a `BoxSource`: its name, and its picture or why it has none."""

    name: str
    picture: Spilled | str
    is_clipped: bool = False


class BoxSource(SpilledSource):
    """A `Source` with a row for each box. Making one decodes the frames, since a box in shares has no name before.

    Attributes:
        box_file: The file or the folder that the boxes came from, if any.
    """

    def __init__(self, cuts: Sequence[Cut], scale: Scale, box_file: Path | None = None) -> None:
        self.box_file = box_file
        self.scale = scale
        self._store = PictureStore()
        self._frame_sizes: dict[str, Size] = {}
        scale.note_boxes()
        crops = self._crops(cuts)
        super().__init__([crop.name for crop in crops], [crop.picture for crop in crops], self._store, scale)
        if clipped := sum(crop.is_clipped for crop in crops):
            say(f"Clipped {counted(clipped, 'box')} that reached past a frame's edge.")

    def row_of(self, cut: Cut) -> int | None:
        """The row that has this box of this frame, if any does. Nothing is decoded."""
        frame = str(normalised(cut.frame))
        if cut.problem or frame not in self._frame_sizes:
            return None
        with suppress(UnreadableImageError):
            return self._rows.get(Place(frame, _in_pixels(cut, self._frame_sizes[frame])).name)
        return None

    @cached_property
    def _rows(self) -> dict[str, int]:
        rows = (row for row, picture in enumerate(self._pictures) if isinstance(picture, Spilled))
        return {str(normalised(self.names[row])): row for row in rows}

    def _crops(self, cuts: Sequence[Cut]) -> list[_Crop]:
        crops = {}
        by_frame = defaultdict(list)
        for row, cut in enumerate(cuts):
            if cut.problem:
                crops[row] = _Crop(cut.frame, cut.problem)
            else:
                by_frame[cut.frame].append(row)

        def of_frame(rows: list[int]) -> list[_Crop]:
            of_rows = [cuts[row] for row in rows]
            return self._copied(of_rows) or self._decoded(of_rows)

        waiting = iter(by_frame.values())
        with ThreadPoolExecutor(torch.get_num_threads()) as pool, progress("Cutting boxes", len(by_frame)) as advance:
            while frames := list(islice(waiting, _FRAMES_AT_ONCE)):
                for rows, found in zip(frames, pool.map(of_frame, frames), strict=True):
                    crops.update(zip(rows, found, strict=True))
                    advance(1)
        return [crops[row] for row in range(len(cuts))]

    def _copied(self, cuts: Sequence[Cut]) -> list[_Crop]:
        """One frame's crops from the command's main images, or none unless those have them all."""
        main = self.scale.rules.main_boxes
        if main is None:
            return []
        rows = [row for row in map(main.row_of, cuts) if row is not None]
        if len(rows) < len(cuts):
            return []
        return [_Crop(main.names[row], self._store.add(main.picture(row))) for row in rows]

    def _decoded(self, cuts: Sequence[Cut]) -> list[_Crop]:
        """One frame's crops. If the frame is at fault, they all go by its name."""
        path = cuts[0].frame
        try:
            with explaining_file_errors(), Path(path).open("rb") as file:
                frame = decode.read_file(file, self.scale.asked)
            size = size_of(frame)
            _refuse_if_drawn_unturned(cuts, size)
            boxes = [_in_pixels(cut, size) for cut in cuts]
        except UnreadableImageError as error:
            return [_Crop(path, str(error))] * len(cuts)
        self._frame_sizes[str(normalised(path))] = size
        if isinstance(frame, Samples):
            self.scale.note_values(frame, is_file=True)
        return [self._crop(frame, cut, box) for cut, box in zip(cuts, boxes, strict=True)]

    def _crop(self, frame: Image.Image | Samples, cut: Cut, box: Box) -> _Crop:
        size = size_of(frame)
        whole = _rounded(box)
        inside = _clipped(whole, size)
        name = Place(cut.frame, box).name
        if _problem_of(inside) or _problem_of(box):
            problem = _problem_of(box) or f"it lies outside its frame, which is {size[0]} x {size[1]}"
            return _Crop(name, f"{problem} ({cut.origin})" if cut.origin else problem)
        left, top, right, bottom = _clipped(_with_margin(whole, self.scale.asked.margin or 0), size)
        crop: Image.Image | Samples
        if isinstance(frame, Samples):
            crop = replace(frame, values=frame.values[top:bottom, left:right])
            self.scale.note_size(right - left, bottom - top)
        else:
            with decode.PIXEL_GUARD.at_our_limit():
                crop = frame.crop((left, top, right, bottom))
            self.scale.note_picture(crop)
        return _Crop(name, self._store.add(crop), inside != whole)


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


def _in_pixels(cut: Cut, size: Size) -> Box:
    """A box in the pixels of its upright frame, which has this size."""
    assert cut.box
    if cut.are_shares:
        return _rounded([share * side for share, side in zip(cut.box, size * 2, strict=True)])
    if cut.stated_size is None or cut.stated_size == size:
        return cut.box
    orientation = decode.orientation_of(Path(cut.frame))
    if orientation in SWAPPED and cut.stated_size == size[::-1]:
        return Box.of(upright_corners(cut.box, orientation, size))
    raise UnreadableImageError(
        f"it is {size[0]} x {size[1]}, but its boxes were drawn on a picture of {cut.stated_size[0]} x "
        f"{cut.stated_size[1]} ({cut.origin}). Give the frame in that size, or correct the boxes and the size"
    )


def _refuse_if_drawn_unturned(cuts: Sequence[Cut], size: Size) -> None:
    """Refuse a frame whose boxes, in pixels of no stated size, fit it only as it lies before EXIF turns it."""
    boxes = [cut.box for cut in cuts if cut.box and not (cut.are_shares or cut.stated_size)]

    def all_fit(width: int, height: int) -> bool:
        reach = 1 + _USUAL_OVERSHOOT
        return all(box.x2 <= reach * width and box.y2 <= reach * height for box in boxes)

    if not all_fit(*size) and all_fit(*size[::-1]) and decode.orientation_of(Path(cuts[0].frame)) in SWAPPED:
        raise UnreadableImageError(
            "its boxes fit it only before its EXIF rotation. Give them for the upright picture, or state the size "
            "that they were drawn on, in the columns `width` and `height`"
        )


def source_of_places(places: Sequence[Place], scale: Scale) -> Source:
    """The source for whole files, for boxes in pixels, or for some of each."""
    files = FileSource([Path(place.file) for place in places if not place.box], scale)
    if len(files.names) == len(places):
        return files
    boxes = BoxSource([Cut(place.file, place.box) for place in places if place.box], scale)
    if not files.names:
        return boxes
    file_picks = ((files, row) for row in range(len(places)))
    box_picks = ((boxes, row) for row in range(len(places)))
    return MixedSource([next(box_picks) if place.box else next(file_picks) for place in places], scale)
