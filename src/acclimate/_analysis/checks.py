"""The random sample that a run holds out of training, and what a person's answers have shown of the run's models."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from acclimate._analysis.paired_test import Tally
from acclimate._analysis.strata import Figure
from acclimate._result import Result

# Times the square root of the number of images: 60 of 225, and 400 of 10,000.
_HELD_OUT_FACTOR = 4
_CHECK_SHARE = 1 / 3
_MOST_CHECKS = 1000


@dataclass(frozen=True)
class Judgement:
    """What the answers say of a run's new models, each against the model that was given.

    An image is known by its content hash, in hexadecimal.

    Attributes:
        adapted: The paired test of the adapted model or the best guess, or None if no image can be asked about for it.
        teacher: The same for the model on the teacher.
        prefers_teacher: Whether that is the one to recommend.
        confirmed: Whether the recommended model is better than the given one. None where that is not settled.
        waiting: The images to ask about next, for any model that is not settled yet.
        skipped: Those that were skipped for such a model.
        used: The images whose answers have counted.
    """

    adapted: Tally | None
    teacher: Tally | None
    prefers_teacher: bool
    confirmed: bool | None
    waiting: Sequence[str]
    skipped: Sequence[str]
    used: frozenset[str]

    @property
    def needs_answers(self) -> bool:
        """Whether nothing is settled yet, and there are images left to ask about."""
        return self.confirmed is None and bool(self.waiting)


@dataclass(frozen=True)
class Check:
    """The models' accuracies, measured by a person's answers on a random sample.

    Attributes:
        before: The given model's accuracy.
        after: The adapted model's, whether or not the run adopted it.
        truth: The answer for each row of the `Result` that has one. It may be a class that the models lack.
        left: How many images of the sample have yet to be shown.
        skipped: How many were shown and not answered. Each interval allows for any answer to those.
        teacher: The accuracy of the model on the teacher, if there is one.
    """

    truth: Mapping[int, str]
    before: Figure
    after: Figure
    difference: Figure
    left: int
    skipped: int
    teacher: Figure | None

    @property
    def images(self) -> int:
        """How many images have an answer."""
        return len(self.truth)


@dataclass(frozen=True)
class Alarms:
    """One model's recall and false-alarm rate. Each is None until an image of that kind has been seen."""

    recall: Figure | None
    false_alarms: Figure | None

    def beats(self, other: "Alarms", rate: float) -> bool:
        """Whether it surely catches more, with false alarms that are within `rate` or no more than the other's."""
        if not (self.recall and self.false_alarms and other.recall and other.false_alarms):
            return False
        is_affordable = self.false_alarms.value <= max(rate, other.false_alarms.value)
        return is_affordable and self.recall.interval[0] > other.recall.interval[1]


@dataclass(frozen=True)
class FindCheck:
    """The alarms of the given model and of the new one, measured by a person's answers in a run with `--find`.

    Attributes:
        images: How many images of the sample were answered.
        found: The positives among those, and among the run's own labels.
        skipped: How many were shown and not answered. Each interval allows for any answer to those.
    """

    images: int
    found: int
    skipped: int
    before: Alarms
    after: Alarms
    teacher_model: Alarms | None = None


def check_sample(hashes: np.ndarray) -> list[int]:
    """The rows that are kept for measuring, in the order of asking. Each first part of it is a random sample."""
    order = _in_check_order(hashes)
    return order[: min(_MOST_CHECKS, round(_CHECK_SHARE * len(order)))].tolist()


def held_out_sample(hashes: np.ndarray) -> list[int]:
    """The first part of `check_sample`, which a student is not trained on. Each such image costs it a little."""
    return check_sample(hashes)[: round(_HELD_OUT_FACTOR * math.sqrt(len(hashes)))]


def check_rows(result: Result) -> list[int]:
    """The rows of a run's check, in the order of asking: those that its model was not trained on."""
    rows = result.held_out_rows
    if rows is None:
        return check_sample(result.hashes)
    return rows[_in_check_order(result.hashes[rows])].tolist()


def _in_check_order(hashes: np.ndarray) -> np.ndarray:
    """One row for each distinct image, in a random order that the images themselves fix."""
    # The images are sorted by the start of their hashes, which other samples go by, so this takes the end.
    return np.unique(hashes[:, ::-1], axis=0, return_index=True)[1]
