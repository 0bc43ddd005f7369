"""Where a run stands, given its answers so far, and the steps that its owner can take next."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from acclimate._analysis.checks import Check, FindCheck, Judgement


@dataclass(frozen=True)
class RunStatus:
    """What a run's folder knows beside its `Result`.

    Attributes:
        folder: An absolute path, or None for a run that was not saved.
        model: The name of the model that was given, if it has one. `site` is that of the images' site.
        can_check: Whether the check has an image left that is not answered. `can_teach` is the same for teaching.
        labels: How many labels the run used.
        image_files: Those that the run read.
        box_file: For a run of boxes, where those came from, or "" if they were in memory.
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
    image_files: Sequence[str] = ()
    box_file: str | None = None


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
