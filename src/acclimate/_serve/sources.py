"""A request's images as a `Source`: the one that `predict` makes of files, but read from memory, within the limits."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from PIL import Image

from acclimate._data.formats import decode
from acclimate._data.formats.samples import Samples, TooLargeError, UnreadableImageError, pixel_limit, size_of
from acclimate._data.images import BoxChunk
from acclimate._data.pixels.crops import Crop, Cut, Frame
from acclimate._data.pixels.scale import Scale
from acclimate._data.pixels.sources import FileSource, Source
from acclimate._data.pixels.spilled import PictureStore, Spilled
from acclimate._data.places import Box, Place
from acclimate._data.reading import Pixels, ReadingRules
from acclimate._groups import ALONE
from acclimate._serve.limits import MOST_PIXELS, MOST_PIXELS_IN_ALL, MOST_PIXELS_IN_BOXES, RefusalError
from acclimate._serve.uploads import Query, Upload

# Rows have this name, and never their sender's, which could be taken for a box, a video or a file on this computer.
_ROW_NAME = "upload"


def source_of(query: Query, rules: ReadingRules) -> Source:
    """The images or the boxes of one request. They have a scale of their own, so no other request affects them."""
    scale = Scale(rules)
    if query.boxes is None:
        return _UploadedFiles(query.uploads, scale)
    return _UploadedBoxes(query.uploads[0], query.boxes, scale)


def _decoded(upload: Upload, asked: Pixels, only_checking: bool = False) -> Image.Image | Samples:
    try:
        with pixel_limit(MOST_PIXELS):
            return decode.read_file(decode.as_file(upload.content, upload.name), asked, only_checking)
    except UnreadableImageError as error:
        status = 413 if isinstance(error, TooLargeError) else 400
        raise RefusalError(status, f"Cannot read {upload.name!r}: {error}.") from None


def _refuse_if_too_many(pixels: int, most: int, what: str) -> None:
    if pixels > most:
        raise RefusalError(413, f"The {what} have over {most:,} pixels in all. Send several requests.")


class _UploadedFiles(FileSource):
    def __init__(self, uploads: Sequence[Upload], scale: Scale) -> None:
        super().__init__([Path(_ROW_NAME)] * len(uploads), scale)
        self._uploads = uploads
        self._pixels = [0] * len(uploads)

    def _decode(self, row: int, only_checking: bool) -> Image.Image | Samples:
        found = _decoded(self._uploads[row], self.scale.asked, only_checking)
        width, height = size_of(found)
        self._pixels[row] = width * height
        _refuse_if_too_many(sum(self._pixels), MOST_PIXELS_IN_ALL, "images")
        return found


class _CropStore(PictureStore):
    """Many boxes may each hold most of a large frame."""

    def __init__(self) -> None:
        super().__init__(in_memory=True)
        self._pixels = 0

    def add(self, picture: Image.Image | Samples) -> Spilled:
        width, height = size_of(picture)
        self._pixels += width * height
        _refuse_if_too_many(self._pixels, MOST_PIXELS_IN_BOXES, "boxes")
        return super().add(picture)


class _UploadedBoxes(BoxChunk):
    def __init__(self, frame: Upload, boxes: Sequence[Box], scale: Scale) -> None:
        self._upload = frame
        super().__init__([Cut(_ROW_NAME, box) for box in boxes], scale, store=_CropStore())
        for box, row in zip(boxes, self.rows, strict=True):
            if isinstance(row.picture, str):
                raise RefusalError(400, f"Cannot cut the box {list(box)} from {frame.name!r}: {row.picture}.")

    def _crops(self, cuts: Sequence[Cut]) -> list[Crop]:
        picture = _decoded(self._upload, self.scale.asked)
        if not cuts:
            return []
        orientation = partial(decode.orientation_of, decode.as_file(self._upload.content, _ROW_NAME))
        try:
            return self._cut_out(picture, Frame(Place(_ROW_NAME), size_of(picture), orientation), cuts, ALONE)
        except UnreadableImageError as error:
            raise RefusalError(400, f"Cannot cut the boxes from {self._upload.name!r}: {error}.") from None
