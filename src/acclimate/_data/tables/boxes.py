"""The columns in which a table has boxes, and whether those are boxes to cut out or only notes beside whole images."""

import re
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from statistics import median

from acclimate._data.formats.samples import UnreadableImageError
from acclimate._data.names import half_width
from acclimate._data.places import Box
from acclimate._errors import UsageError

_PREFIX = re.compile(r"^(?:boundingbox|bbox|box|bb|roi|rect)")
_CORNERS = (
    "x1 y1 x2 y2",
    "x0 y0 x1 y1",
    "xmin ymin xmax ymax",
    "minx miny maxx maxy",
    "left top right bottom",
    "xtl ytl xbr ybr",
)
_TOP_LEFTS = ("x y", "x0 y0", "x1 y1", "xmin ymin", "left top")
_CENTRES = ("cx cy", "xc yc", "xcenter ycenter", "centerx centery", "xcentre ycentre", "centrex centrey")
_SIZES = ("w h", "width height")
_IN_ONE_CELL = ("bbox", "bboxes", "box", "boxes", "boundingbox")
# The titles of each form, with what makes a box of its numbers. One cell does not say how it is meant.
_FORMS: dict[str, Callable[[Sequence[str]], Box] | None] = {
    **dict.fromkeys(_CORNERS, Box.of),
    **{f"{place} {size}": Box.from_corner for place in _TOP_LEFTS for size in _SIZES},
    **{f"{place} {size}": Box.from_centre for place in _CENTRES for size in _SIZES},
    **dict.fromkeys(_IN_ONE_CELL),
}
_UNIT = re.compile(r"(?:px|pixels?)$")
_NUMBER = re.compile(r"-?\d*\.?\d+(?:e-?\d+)?")
# Hugging Face's `objects`, and Label Studio's shapes.
_NESTED_SHAPE = re.compile(r"""["'](?:bbox|rectanglelabels|polygonlabels)["']\s*:""")
# An image that its box mostly fills is a crop with a margin, and its label is the whole image's.
_LEAST_COVER = 0.5
_ROWS_TRIED = 16


class BoxesError(UsageError):
    """The data has boxes or shapes in a form that is not read. `finding` says how that shows."""

    def __init__(self, finding: str) -> None:
        super().__init__(
            f"{finding}. Boxes are not read in that form. Give a table that names each frame's file, under the header "
            "`path,x1,y1,x2,y2,label`, or export them as COCO, YOLO or Pascal VOC. To classify whole frames, give the "
            "images alone."
        )


@dataclass(frozen=True)
class BoxColumns:
    """The columns that hold a table's boxes: their `titles`, and the `form` that those are a spelling of."""

    titles: list[str]
    form: str

    @property
    def are_own(self) -> bool:
        """Whether they are `x1,y1,x2,y2`, as acclimate writes them."""
        return tuple(map(_plain, self.titles)) == Box._fields

    @property
    def is_one_cell(self) -> bool:
        return self.form in _IN_ONE_CELL

    def box(self, cells: Sequence[str]) -> Box | None:
        """The box in one row's cells, or None if they are empty. Raises ValueError unless they are numbers."""
        make = _FORMS[self.form]
        assert make
        if not any(cells):
            return None
        return make([half_width(cell).replace(",", ".").replace("−", "-") for cell in cells])


def _plain(title: str) -> str:
    return _UNIT.sub("", re.sub(r"[\W_]", "", half_width(title).lower()))


def box_columns(titles: Sequence[str]) -> BoxColumns | None:
    """The columns that hold a box, if any do."""
    plain = {_plain(title): title for title in titles}
    # Beside `bbox_width`, `width` is the image's.
    plain |= {_PREFIX.sub("", key): title for key, title in plain.items() if _PREFIX.match(key)}
    for form in _FORMS:
        if all(key in plain for key in form.split()):
            return BoxColumns([plain[key] for key in form.split()], form)
    return None


@dataclass(frozen=True)
class NotedBoxes:
    """Whatever numbers each row has in a table's box columns, by which to tell whether its images are frames."""

    columns: BoxColumns
    numbers: list[tuple[float, ...]]

    @property
    def rows_to_try(self) -> list[int]:
        """A few of the rows that have a box."""
        rows = [row for row, numbers in enumerate(self.numbers) if len(numbers) >= 4]
        return rows[:: max(1, len(rows) // _ROWS_TRIED)]

    def are_in_frames(self, size_of_image: Callable[[int], tuple[int, int]]) -> bool:
        """With one box for each image: whether those are frames, and not crops or tiles that note where they were.

        Under acclimate's own titles they are, unless half of the boxes lie outside. Under others the boxes must all be
        inside, and small.
        """
        covers = []
        for row in self.rows_to_try:
            with suppress(UnreadableImageError, OSError):
                covers.append(self._cover(row, *size_of_image(row)))
        inside = [cover for cover in covers if cover is not None]
        if self.columns.are_own:
            return bool(self.rows_to_try) and (not covers or 2 * len(inside) > len(covers))
        return bool(covers) and len(inside) == len(covers) and median(inside) < _LEAST_COVER

    def _cover(self, row: int, width: int, height: int) -> float | None:
        """The share of its image that a box covers. None if it is the place of the whole image in a larger one."""
        numbers = self.numbers[row][:4]
        if max(numbers) <= 1:
            width = height = 1
        left, top, across, down = numbers
        if left >= width or top >= height:
            return None
        fits_only_as_corners = self.columns.is_one_cell and (left + across > width or top + down > height)
        if self.columns.form in _CORNERS or (fits_only_as_corners and across > left and down > top):
            across = across - left
            down = down - top
        if (across, down) == (width, height) and (left or top):
            return None
        return across * down / (width * height)


def noted_boxes(columns: Mapping[str, Sequence[object]]) -> NotedBoxes | None:
    """The numbers in a table's box columns, if it has any such columns."""
    found = box_columns(list(columns))
    if found is None:
        return None
    rows = zip(*(columns[title] for title in found.titles), strict=True)
    # A cell of its own may have a decimal comma.
    comma = " " if found.is_one_cell else "."
    texts = (" ".join(str(cell).replace(",", comma) for cell in row) for row in rows)
    return NotedBoxes(found, [tuple(map(float, _NUMBER.findall(text))) for text in texts])


def has_several_boxes(images: Sequence[Hashable], numbers: Sequence[tuple[float, ...]]) -> bool:
    """Whether an image has several boxes. Each row has an image and some numbers."""
    first: dict[Hashable, tuple[float, ...]] = {}
    boxes = ((image, box) for image, box in zip(images, numbers, strict=True) if len(box) >= 4)
    return any(len(box) >= 8 or first.setdefault(image, box) != box for image, box in boxes)


def refuse_nested_shapes(origin: object, columns: Mapping[str, Sequence[object]]) -> None:
    """Refuse a table that has boxes or shapes as JSON inside its cells."""
    for title, cells in columns.items():
        if any(_NESTED_SHAPE.search(str(cell)) for cell in cells[:_ROWS_TRIED]):
            raise BoxesError(f"{origin} has boxes or shapes under `{title}`")
