"""The random sample that a run holds out of training, and what a person's answers have shown of the run's models."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import zip_longest

import numpy as np

from acclimate._analysis.paired_test import Tally
from acclimate._analysis.strata import Figure
from acclimate._result import Result

# Times the square root of the number of images: 60 of 225, and 400 of 10,000.
_HELD_OUT_FACTOR = 4
_CHECK_SHARE = 1 / 3
_MOST_CHECKS = 1000
# Groups differ in size, so those of the check may hold more than its share of the images, up to this.
MOST_HELD_SHARE = 1 / 2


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


def check_sample(hashes: np.ndarray, groups: np.ndarray, factor: float = math.inf) -> list[int]:
    """The rows that are kept for measuring, in the order of asking. Each first part of it is a random sample.

    It draws as many groups as it would images from so many, and passes over any that would leave too little to teach.
    `factor`, times the square root of their number, limits both.
    """

    def size(distinct: int, count: int) -> int:
        return round(min(_MOST_CHECKS, _CHECK_SHARE * distinct, factor * math.sqrt(count)))

    by_group = _in_check_order(hashes, groups)
    images = sum(map(len, by_group))
    wanted = size(len(by_group), len(np.unique(groups)))
    room = MOST_HELD_SHARE * images
    drawn: list[list[int]] = []
    for rows in by_group:
        if len(drawn) < wanted and len(rows) <= room:
            drawn.append(rows)
            room -= len(rows)
    return _in_turns(drawn)[: size(images, len(hashes))]


def held_out_sample(hashes: np.ndarray, groups: np.ndarray) -> list[int]:
    """The first groups of `check_sample`, which a student is not trained on. Each costs it a little."""
    return check_sample(hashes, groups, _HELD_OUT_FACTOR)


def check_rows(result: Result) -> list[int]:
    """The rows of a run's check, in the order of asking: those that its model was not trained on."""
    rows = result.held_out_rows
    if rows is None:
        return check_sample(result.hashes, result.row_groups)
    by_group = _in_check_order(result.hashes[rows], result.row_groups[rows])
    return rows[_in_turns(by_group)].tolist()


def reserved_rows(result: Result) -> list[int]:
    """The rows that are never asked about for teaching or confirming: the check's, and then the rest of its groups."""
    rows = check_rows(result)
    groups = result.row_groups
    return list(dict.fromkeys([*rows, *np.flatnonzero(np.isin(groups, groups[rows])).tolist()]))


def _in_check_order(hashes: np.ndarray, groups: np.ndarray) -> list[list[int]]:
    """The groups, each as one row for every distinct image, in a random order that their content fixes."""
    # The images are sorted by the start of their hashes, which other samples go by, so this takes the end.
    ends, rows = np.unique(hashes[:, ::-1], axis=0, return_index=True)
    members = defaultdict(list)
    turns = {}
    for end, row, group in zip(ends, rows.tolist(), groups[rows].tolist(), strict=True):
        members[group].append(row)
        turns[group] = group if group >= 0 else int.from_bytes(end[:8].tobytes()) >> 1
    return [members[group] for group in sorted(members, key=turns.__getitem__)]


def _in_turns(by_group: Sequence[list[int]]) -> list[int]:
    """One row of each group before a second of any, since that says less."""
    return [row for turn in zip_longest(*by_group) for row in turn if row is not None]
