"""Noticing a table whose rows are boxes, so that it is not read as whole frames."""

import re
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from statistics import median

from PIL import Image

from acclimate._data.formats.samples import Samples, UnreadableImageError
from acclimate._errors import UsageError, listing

_PREFIX = re.compile(r"^(?:boundingbox|bbox|box|bb|roi|rect)")
_CORNERS = (
    "x1 y1 x2 y2",
    "x0 y0 x1 y1",
    "xmin ymin xmax ymax",
    "minx miny maxx maxy",
    "left top right bottom",
    "xtl ytl xbr ybr",
)
_PLACES = ("x y", "x0 y0", "x1 y1", "xmin ymin", "left top", "cx cy", "xc yc", "xcenter ycenter", "centerx centery")
_PLACES_AND_SIZES = tuple(f"{place} {size}" for place in _PLACES for size in ("w h", "width height"))
_IN_ONE_CELL = ("bbox", "bboxes", "box", "boxes", "boundingbox")
_NUMBER = re.compile(r"-?\d*\.?\d+(?:e-?\d+)?")
# Hugging Face's `objects`, and Label Studio's shapes.
_NESTED_SHAPE = re.compile(r"""["'](?:bbox|rectanglelabels|polygonlabels)["']\s*:""")
# An image that its box mostly fills is a crop with a margin, and its label is the whole image's.
_LEAST_COVER = 0.5
_ROWS_TRIED = 16


class BoxesError(UsageError):
    """The data labels boxes or shapes, and not whole images. `finding` says how that shows."""

    def __init__(self, finding: str) -> None:
        super().__init__(
            f"{finding}. Boxes are not read, and an answer for a whole frame is none for a box in it. Save each box as "
            "an image, in a folder named after its class if it has one. To classify whole frames, give the images "
            "alone, or a table with one row for each and no boxes."
        )


@dataclass(frozen=True)
class Boxes:
    """The boxes of a table: each row's numbers, from the columns of these `titles`.

    `has_corners` says that they are two corners, and not a place and a size.
    """

    titles: list[str]
    numbers: list[tuple[float, ...]]
    has_corners: bool

    def cover(self, row: int, width: int, height: int) -> float | None:
        """The share of its image that a box covers. None if it lies outside, as a crop's place in its frame may."""
        numbers = self.numbers[row][:4]
        if max(numbers) <= 1:
            width = height = 1
        left, top, across, down = numbers
        if left >= width or top >= height:
            return None
        fits_only_as_corners = len(self.titles) == 1 and (left + across > width or top + down > height)
        if self.has_corners or (fits_only_as_corners and across > left and down > top):
            across = across - left
            down = down - top
        return across * down / (width * height)


def box_titles(titles: Sequence[str]) -> tuple[list[str], bool]:
    """The columns that hold a box, if any do, and whether they give two corners."""
    plain = {re.sub(r"[\W_]", "", title.lower()): title for title in titles}
    # Beside `bbox_width`, `width` is the image's.
    plain |= {_PREFIX.sub("", key): title for key, title in plain.items() if _PREFIX.match(key)}
    for form in (*_CORNERS, *_PLACES_AND_SIZES, *_IN_ONE_CELL):
        if all(key in plain for key in form.split()):
            return [plain[key] for key in form.split()], form in _CORNERS
    return [], False


def boxes_in(columns: Mapping[str, Sequence[object]]) -> Boxes | None:
    """The boxes that a table's columns hold, if any do."""
    titles, has_corners = box_titles(list(columns))
    if not titles:
        return None
    rows = zip(*(columns[title] for title in titles), strict=True)
    # A cell of its own may have a decimal comma.
    comma = "." if len(titles) > 1 else " "
    texts = (" ".join(str(cell).replace(",", comma) for cell in row) for row in rows)
    numbers = [tuple(map(float, _NUMBER.findall(text))) for text in texts]
    return Boxes(titles, numbers, has_corners)


def refuse_several_boxes(origin: object, boxes: Boxes, images: Sequence[Hashable]) -> None:
    """Refuse a table that has several boxes for one image. `images` tells which rows are of one image."""
    first: dict[Hashable, tuple[float, ...]] = {}
    for image, numbers in zip(images, boxes.numbers, strict=True):
        if len(numbers) < 4:
            continue
        if len(numbers) >= 8 or first.setdefault(image, numbers) != numbers:
            raise BoxesError(f"{origin} is a table of boxes, with several for one image ({listing(boxes.titles)})")


def refuse_small_boxes(origin: object, boxes: Boxes, read: Callable[[int], Image.Image | Samples]) -> None:
    """Refuse a table whose boxes cover little of their images.

    With one box for each image, the pictures show whether they are frames, or crops that note where they were.
    """
    rows = [row for row, numbers in enumerate(boxes.numbers) if len(numbers) >= 4]
    covers = []
    for row in rows[:: max(1, len(rows) // _ROWS_TRIED)]:
        try:
            found = read(row)
        except (UnreadableImageError, OSError):
            continue
        width, height = found.values.shape[1::-1] if isinstance(found, Samples) else found.size
        cover = boxes.cover(row, width, height)
        if cover is None:
            return
        covers.append(cover)
    if covers and median(covers) < _LEAST_COVER:
        raise BoxesError(f"{origin} is a table of boxes, each a small part of its image ({listing(boxes.titles)})")


def refuse_nested_shapes(origin: object, columns: Mapping[str, Sequence[object]]) -> None:
    """Refuse a table that has boxes or shapes as JSON inside its cells."""
    for title, cells in columns.items():
        if any(_NESTED_SHAPE.search(str(cell)) for cell in cells[:_ROWS_TRIED]):
            raise BoxesError(f"{origin} has boxes or shapes under `{title}`")
