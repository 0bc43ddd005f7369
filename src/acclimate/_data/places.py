"""Where a row of a set is: its file, and any box or moment in that. Its name and a table's columns both say it."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

_NUMBER = r"-?\d+(?:\.\d+)?(?:e-\d+)?"
_NAME = re.compile(
    rf"(?P<file>.+)#(?=.)(?:(?:t=(?P<seconds>{_NUMBER})|frame=(?P<number>\d+))&?)?"
    rf"(?:box=(?P<box>{_NUMBER}(?:,{_NUMBER}){{3}}))?",
    re.DOTALL,
)
_VIDEO = "264 265 3gp asf avi flv h264 h265 hevc m2ts m4v mjpeg mjpg mkv mov mp4 mpeg mpg mts mxf ogv ts webm wmv"
VIDEO_SUFFIXES = tuple(f".{suffix}" for suffix in _VIDEO.split())
# No frame is so wide, and sums of such numbers are still exact.
_LARGEST = 1e9
# Adding a width to a corner leaves an error in the last digits, which this many decimals hide.
_DECIMALS = 9
PATH = "path"
SECONDS = "seconds"


def is_video_name(name: str) -> bool:
    """Whether a name has the extension of a video format."""
    return name.lower().endswith(VIDEO_SUFFIXES)


class Box(NamedTuple):
    """The left, top, right and bottom of a box, as `PIL.Image.crop` takes them. A whole number is an `int`."""

    x1: float
    y1: float
    x2: float
    y2: float

    @classmethod
    def of(cls, corners: Iterable[Any]) -> "Box":
        """From four numbers, or their text. Raises ValueError or TypeError for anything else."""
        numbers = list(map(float, corners))
        if len(numbers) != 4 or not all(abs(number) < _LARGEST for number in numbers):
            raise ValueError("a box is four numbers")
        return cls(*(int(number) if number.is_integer() else number for number in numbers))

    @classmethod
    def from_corner(cls, numbers: Iterable[Any]) -> "Box":
        """From the top left corner, the width and the height."""
        left, top, width, height = cls.of(numbers)
        return cls.of((left, top, round(left + width, _DECIMALS), round(top + height, _DECIMALS)))

    @classmethod
    def from_centre(cls, numbers: Iterable[Any]) -> "Box":
        """From the centre, the width and the height."""
        x, y, width, height = cls.of(numbers)
        corners = (x - width / 2, y - height / 2, x + width / 2, y + height / 2)
        return cls.of(round(corner, _DECIMALS) for corner in corners)

    @classmethod
    def around(cls, polygon: Sequence[Any]) -> "Box":
        """The least box around a polygon, which is each point's x and y in turn."""
        xs = list(map(float, polygon[0::2]))
        ys = list(map(float, polygon[1::2]))
        return cls.of((min(xs), min(ys), max(xs), max(ys)))


# The titles that begin any table that `with_places` has made, as a regular expression. A spreadsheet may have saved it.
PLACE_TITLES = "".join(
    ['"?path"?', "(?:", *(f'[,;\t]"?{title}"?' for title in Box._fields), ")?", f'(?:[,;\t]"?{SECONDS}"?)?']
)


class Place(NamedTuple):
    """Where an image is.

    Attributes:
        file: The image's file, or its frame's. For any other image it is the whole name, such as `data.npz#3`.
        box: In pixels of the upright frame, as it was given. So it may reach past the frame, and has no margin.
        seconds: The frame's time in a video, since the first frame.
        number: The frame's number from 0, where a table gave that. Decoding the video turns it into `seconds`.
    """

    file: str
    box: Box | None = None
    seconds: float | None = None
    number: int | None = None

    @classmethod
    def of(cls, name: str) -> "Place":
        """The place that a row's name stands for."""
        match = _NAME.fullmatch(name) if "#" in name else None
        if match is None:
            return cls(name)
        box = Box.of(match["box"].split(",")) if match["box"] else None
        seconds = float(match["seconds"]) if match["seconds"] else None
        return cls(match["file"], box, seconds, int(match["number"]) if match["number"] else None)

    @property
    def is_in_video(self) -> bool:
        return is_video_name(self.file)

    @property
    def is_timed(self) -> bool:
        """Whether it says which frame of a video it is in."""
        return self.seconds is not None or self.number is not None

    @property
    def name(self) -> str:
        """The row's name, such as `frame.jpg#box=10,20,74,84`. Runs store it."""
        parts = []
        if self.seconds is not None:
            parts.append(f"t={self.seconds}")
        elif self.number is not None:
            parts.append(f"frame={self.number}")
        if self.box:
            parts.append(f"box={','.join(map(str, self.box))}")
        return f"{self.file}#{'&'.join(parts)}" if parts else self.file

    def cells(self, columns: Sequence[str]) -> list[Any]:
        """Its cells under the `place_columns` of a table. What it lacks is None."""
        values = {PATH: self.file, SECONDS: self.seconds, **(self.box._asdict() if self.box else {})}
        return [values.get(column) for column in columns]


def place_columns(names: Iterable[str], has_boxes: bool = False, has_times: bool = False) -> tuple[str, ...]:
    """The columns that say where these images are: `path`, then the box and the time if any of them has one."""
    for place in map(Place.of, names):
        has_boxes |= place.box is not None
        has_times |= place.seconds is not None
    columns = (PATH, *Box._fields) if has_boxes else (PATH,)
    return (*columns, SECONDS) if has_times else columns


def with_places(rows: Iterable[Sequence[Any]], columns: Sequence[str]) -> Iterator[list[Any]]:
    """Rows that each begin with an image's name, with that spread over the `place_columns`."""
    return ([*Place.of(name).cells(columns), *rest] for name, *rest in rows)
