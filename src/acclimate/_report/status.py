"""Where a run stands, given its answers so far, and the steps that its owner can take next."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Any

from acclimate._analysis.checks import Check, FindCheck, Judgement
from acclimate._data.reading import NO_BOXES

# The options that pick images out of one table or data set, and so say nothing of other images.
_OF_ONE_INPUT = ("split", "path_column", "image_folder")


@dataclass(frozen=True)
class GivenImages:
    """How a run was given its images, so that a command which it suggests reads them alike.

    Attributes:
        path: Absolute, or None if they were in memory or that was not recorded.
        options: The reading options that applied to them, and `skip_bad`, by their names in Python.
    """

    path: str | None = None
    options: Mapping[str, Any] = field(default_factory=dict)

    @property
    def same_again(self) -> list[str]:
        """A command's arguments for these very images. If they are not there, a word stands in for the path."""
        path = self.path if self.path and Path(self.path).exists() else "IMAGES"
        return [path, *_flags(self.options)]

    @property
    def more(self) -> list[str]:
        """A command's arguments for more images of the same kind."""
        options = {name: value for name, value in self.options.items() if name not in _OF_ONE_INPUT}
        if options.get("boxes", NO_BOXES) != NO_BOXES:
            options["boxes"] = "MORE_BOXES"
        return ["MORE_IMAGES", *_flags(options)]


def _flags(options: Mapping[str, Any]) -> Iterator[str]:
    for name, value in options.items():
        yield f"--{name.replace('_', '-')}"
        if isinstance(value, str):
            yield value
        elif value is not True:
            numbers = value if isinstance(value, list) else [value]
            yield ",".join(str(number).removesuffix(".0") for number in numbers)


@dataclass(frozen=True)
class RunStatus:
    """What a run's folder knows beside its `Result`.

    Attributes:
        folder: An absolute path, or None for a run that was not saved.
        model: The name of the model that was given, if it has one. `site` is that of the images' site.
        can_check: Whether the check has an image left that is not answered. `can_teach` is the same for teaching.
        labels: How many labels the run used.
        newer_answers: How many have been given, changed or taken back since.
        has_newer_choices: Whether an option has been changed on the page since.
    """

    folder: Path | None
    model: str | None
    site: str | None
    date: str
    labels: int
    judgement: Judgement
    can_check: bool
    can_teach: bool
    check: Check | FindCheck | None = None
    newer_answers: int = 0
    has_newer_choices: bool = False
    images: GivenImages = field(default_factory=GivenImages)


class Action(StrEnum):
    """What the owner can do next. Each but the last is a screen or a button of the page."""

    CONFIRM = "confirm"
    TEACH = "teach"
    CHECK = "check"
    UPDATE = "update"
    KEEP_ORIGINAL = "original"
    USE_ADAPTED = "adapted"
    TAKE = "take"
    ADAPT = "adapt"


BUTTONS = {
    Action.CONFIRM: "Answer the questions",
    Action.TEACH: "Go to Teach",
    Action.CHECK: "Go to Check",
    Action.UPDATE: "Update the model",
    Action.KEEP_ORIGINAL: "Keep my original model",
    Action.USE_ADAPTED: "Use the adapted model",
    Action.TAKE: "Take the model",
}
# An action, with its words.
NextStep = tuple[Action, str]
CONFIRM: NextStep = Action.CONFIRM, "answer about five questions"
TEACH: NextStep = Action.TEACH, "label a few more images, and then update the model"
LABEL_FALSE: NextStep = Action.TEACH, "label some boxes, to teach it which are false detections"
CHECK: NextStep = Action.CHECK, "measure its accuracy, by labelling a random sample"
GO_ON: NextStep = Action.CHECK, "go on with the check"
TAKE: NextStep = Action.TAKE, "use it on new images"
USE_ADAPTED: NextStep = Action.USE_ADAPTED, "put the adapted model in the place of yours"
KEEP_ORIGINAL: NextStep = Action.KEEP_ORIGINAL, "put your original model back"
ADAPT: NextStep = Action.ADAPT, "adapt it to more images, since none is left to ask about"


@dataclass(frozen=True)
class Advice:
    """The decision, the figure behind it, and the one thing to do next."""

    headline: str
    figure: str
    is_unreliable: bool
    action: Action
    step: str
