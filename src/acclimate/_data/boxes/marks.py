"""What every format of boxes is read into, and what it is given to write itself back.

To add a format, subclass `BoxFile` in a module of its own, and make `layouts.py` recognise its files.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from acclimate._data.names import label_text
from acclimate._data.pixels.crops import LEAST_PIXELS, Size
from acclimate._data.places import Box, Place
from acclimate._errors import UsageError, first_line

# The decimals of a confidence that is written.
_DECIMALS = 4


class Frame(NamedTuple):
    """A frame, as a box file knows it.

    Attributes:
        name: Its path as written or, for a file that is one frame's, that file's path without the extension.
        size: The width and the height that the file states.
        alias: For a file that is one frame's, the name that it gives the frame. That is often out of date.
    """

    name: str
    size: Size | None = None
    alias: str = ""


@dataclass(slots=True, eq=False)
class Mark:
    """One box, as its file states it.

    Attributes:
        number: Which of the file's lines or records it is, from 1.
        label: Its class: the name if the file has one, or else the number, or "".
        confidence: The detector's that there is anything in it. `class_confidence` is that in its class, if another.
        problem: Why it cannot be read.
        place: Its frame's, as the file has it. It says which frame of a video is meant.
    """

    file: "BoxFile"
    number: int
    frame: Frame | None = None
    box: Box | None = None
    label: str = ""
    confidence: float | None = None
    class_confidence: float | None = None
    problem: str = ""
    place: Place | None = None

    @property
    def origin(self) -> str:
        """Where it is stated. The number 0 stands for the whole of a file that cannot be read."""
        return f"{self.file.path}, {self.file.UNIT} {self.number}" if self.number else str(self.file.path)


class Correction(NamedTuple):
    """A model's answer for one box. A box with no label is dropped."""

    label: str | None
    confidence: float

    @property
    def written_confidence(self) -> float:
        return round(self.confidence, _DECIMALS)


@dataclass(frozen=True)
class Corrections:
    """A model's answers for the boxes that it was shown. Any other box is written back as it is.

    Attributes:
        classes: The model's, in its order.
        first_label: That of --first-label.
    """

    answers: Mapping[Mark, Correction]
    classes: Sequence[str]
    first_label: int | None

    def of(self, file: "BoxFile") -> dict[int, Correction]:
        """The answers for one file's boxes, by their numbers."""
        return {mark.number: self.answers[mark] for mark in file.marks if mark in self.answers}

    @cached_property
    def _given(self) -> list[str]:
        """The classes that some box gets."""
        labels = {answer.label for answer in self.answers.values()}
        return [name for name in self.classes if name in labels]

    @cached_property
    def numbers(self) -> set[int]:
        """The classes that the answered files have only as numbers."""
        return {number for file in {mark.file for mark in self.answers} for number in file.numbers}

    def added_to(self, names: Mapping[int, str], only: Callable[[str], bool] = bool) -> dict[int, str]:
        """A file's own numbered classes, followed by those that it lacks, or `only` some of those."""
        extended = dict(names)
        for name in filter(only, self._given):
            if number_of(name, extended) is None:
                extended[max(extended, default=-1) + 1] = name
        return extended


def number_of(label: str, names: Mapping[int, str]) -> int | None:
    """A class's number in a file. A model that was made from numbers alone has those as its names."""
    # Roboflow's first category only groups the others, and may have the name of one of them.
    for number in reversed(list(names)):
        if names[number] == label:
            return number
    return int(label) if label.isdecimal() and int(label) in names else None


@dataclass(eq=False)
class BoxFile(ABC):
    """A file of boxes. A subclass fills in the fields as it is made.

    Attributes:
        frames: All that it names, with or without boxes.
        names: Its classes by number, where it has both.
        left_out: For each kind of thing in it that is not read, such as "crowd region", the frame of each.
        faint: The confidence under which its format's boxes are seldom real.
        guess: The title of the column that gave the classes, if only the lack of any other pointed to it.
    """

    FORMAT: ClassVar[str]
    # What `Mark.number` counts.
    UNIT: ClassVar[str]
    # Whether there is a file for each frame, which is then named after it.
    IS_ONE_FRAMES: ClassVar[bool] = False
    COUNTS_FROM_0: ClassVar[bool] = False

    path: Path
    are_shares: bool = False
    frames: list[Frame] = field(default_factory=list)
    marks: list[Mark] = field(default_factory=list)
    names: Mapping[int, str] = field(default_factory=dict)
    left_out: dict[str, list[str]] = field(default_factory=dict)
    faint: float = 0
    guess: str | None = None

    @abstractmethod
    def corrected(self, corrections: Corrections) -> str | None:
        """Its text with the new classes and without the dropped boxes, or None if there is no file to write."""

    @cached_property
    def numbers(self) -> set[int]:
        """Those of its boxes' classes that are numbers."""
        return {int(mark.label) for mark in self.marks if mark.label.isdecimal()}

    def names_to_write(self, corrections: Corrections) -> dict[int, str]:
        """The classes by number to write it with.

        With no `names`, its numbers are the very classes of a model that has numbers for names, or else places among
        the model's classes.
        """
        if self.names:
            return corrections.added_to(self.names)
        if any(map(str.isdecimal, corrections.classes)):
            own = {*corrections.numbers, *(int(name) for name in corrections.classes if name.isdecimal())}
            return corrections.added_to({number: str(number) for number in sorted(own)})
        return dict(enumerate(corrections.classes, self.first_number(corrections.first_label)))

    def first_number(self, stated: int | None) -> int:
        """The number of the first class, where it has no names. `stated` is from --first-label."""
        if stated is None and not self.COUNTS_FROM_0 and self.numbers and 0 not in self.numbers:
            raise UsageError(
                f"{self.path} has numbers for classes, and none is 0, so they may count from 0 or from 1. Say which "
                "with --first-label."
            )
        return stated or 0

    @contextmanager
    def _marking(self, number: int, frame: Frame | None = None) -> Iterator[Mark]:
        """Add a box for the block to fill in. If the block finds it malformed, that is the box's problem."""
        mark = Mark(self, number, frame)
        self.marks.append(mark)
        try:
            yield mark
        except KeyError as error:
            mark.problem = f"it has no {error}"
        except (ValueError, TypeError, LookupError, AttributeError, OverflowError) as error:
            mark.problem = f"it is malformed: {first_line(error)[:100]}"

    def _leave_out(self, kind: str, frame: str) -> None:
        self.left_out.setdefault(kind, []).append(frame)

    def _label_of(self, number: Any) -> str:
        """The name of the class of this number, or else the number."""
        text = "" if number is None else label_text(number)
        return self.names.get(int(text), text) if text.isdecimal() else text


def units_problem(box: Box, are_shares: bool) -> str:
    """What is wrong with a box that is plainly not in its file's units, or ""."""
    looks_like_shares = max(box) < LEAST_PIXELS
    if are_shares and not looks_like_shares:
        return "its numbers look like pixels, and this format has shares of the frame's width and height"
    if looks_like_shares and not are_shares and not all(isinstance(corner, int) for corner in box):
        return "its numbers look like shares of the frame, and the file's boxes are in pixels"
    return ""


def checked_confidence(value: Any) -> float | None:
    """A confidence as a number, or None if there is none. Raises ValueError for any but a share."""
    if value is None or value == "":
        return None
    confidence = float(value)
    if not 0 <= confidence <= 1.001:
        raise ValueError(f"the confidence {value} is not from 0 to 1")
    return confidence


def stated_size(width: Any, height: Any) -> Size | None:
    """A frame's size, if these are one. Labelling tools write 0 where they do not know it."""
    try:
        size = float(width), float(height)
    except (TypeError, ValueError):
        return None
    return (round(size[0]), round(size[1])) if all(1 <= side < math.inf for side in size) else None
