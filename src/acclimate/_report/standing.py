"""What a RUN's folder knows beside its `Result`."""

from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from acclimate._analysis.checks import Check, FindCheck, Judgement


@dataclass(frozen=True)
class Standing:
    """`folder` is absolute, or None for a run that was not saved.

    Attributes:
        model: The name of the model that was given.
        labels: How many labels the run used.
        newer_answers: How many have been given, changed or taken back since.
        has_newer_choices: Whether an option has been changed on the page since.
    """

    folder: Path | None
    model: str
    site: str
    date: str
    labels: int
    judgement: Judgement
    check: Check | FindCheck | None = None
    newer_answers: int = 0
    has_newer_choices: bool = False


class Action(StrEnum):
    """What the owner can do next. Each is a screen or a button of the page."""

    CONFIRM = "confirm"
    TEACH = "teach"
    CHECK = "check"
    UPDATE = "update"
    KEEP_ORIGINAL = "original"
    USE_ADAPTED = "adapted"
    TAKE = "take"


CONFIRM = Action.CONFIRM, "answer about five questions"


@dataclass(frozen=True)
class Advice:
    """The decision, the figure behind it, and the one thing to do next."""

    headline: str
    figure: str
    is_unreliable: bool
    action: Action
    step: str
