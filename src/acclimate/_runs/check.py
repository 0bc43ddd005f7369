"""The check: which images it asks about, and what the answers say of the two models.

Of N images, `auto` holds a random 4 √N out of training, but at most a third, in whole frames or clips (`check_rows`).
A named method has seen its check's images, without their labels. The answers count towards confirming a model, and
never train one. With --find the sample is another: see `StratifiedSample`.

- The 95% intervals are confidence sequences, so they hold whenever the answers stop.
- A skipped image widens each interval, which then allows for any answer to it.
- The images of one frame or clip count as if they were right or wrong together (`worth_of`).
- A verdict such as "does badly" is given only where the whole interval bears it out.
"""

from collections.abc import Collection
from dataclasses import asdict
from enum import Enum, auto
from typing import Any, Protocol

import numpy as np

from acclimate._analysis.checks import Check, FindCheck, check_rows, reserved_rows
from acclimate._analysis.sequential import accuracy_interval, difference_interval
from acclimate._analysis.strata import Figure
from acclimate._groups import worth_of
from acclimate._models.sites import SiteCheck
from acclimate._report.class_figures import tallies
from acclimate._result import Result
from acclimate._runs.answers import SKIPPED, Answers


class Measured(Enum):
    """The models that a check measures."""

    ORIGINAL = auto()
    ADAPTED = auto()
    TEACHER = auto()


class CheckSample(Protocol):
    """The images that a run's models are measured on. An image is known by its content hash, in hexadecimal.

    Each kind of sample makes its own type of check, and is given back only that.
    """

    @property
    def reserved(self) -> Collection[str]:
        """The images that are never labelled for teaching."""

    def to_ask(self, answers: Answers) -> list[str]:
        """The images of the sample, answered or not, in the order of asking."""

    def measure(self, answers: Answers, gone: Collection[str] = ()) -> Check | FindCheck | None:
        """What the answers show, or None before the first. The images that are `gone` will never be asked about."""

    def as_json(self, check: Any) -> dict[str, Any]:
        """The check's figures, as `run.json` gives them. "after" is the adapted model or the best guess."""

    def figures_of(self, check: Any, model: Measured) -> SiteCheck | None:
        """The check's figures for one model, as its history gives them. None if that model was not measured."""


class RandomSample:
    """The check of a classifier: its accuracy on a random sample that it was not taught. A group counts once."""

    def __init__(self, result: Result) -> None:
        self._result = result
        self._rows = check_rows(result)
        self.reserved = {result.ids[row]: row for row in reserved_rows(result)}

    def to_ask(self, answers: Answers) -> list[str]:
        groups = self._result.row_groups
        taught = {
            groups[self.reserved[key]] for key in (*answers.taught, *self._result.answered) if key in self.reserved
        }
        return [self._result.ids[row] for row in self._rows if groups[row] not in taught]

    def measure(self, answers: Answers, gone: Collection[str] = ()) -> Check | None:
        """Measure each model's accuracy. An image of no known class is a mistake of any model that gives it one."""
        result = self._result
        sample = self.to_ask(answers)
        truth = {self.reserved[key]: answers.checked[key] for key in sample if answers.checked.get(key)}
        if not truth:
            return None
        skipped = [self.reserved[key] for key in sample if answers.checked.get(key) == SKIPPED]
        left = sum(key not in answers.checked and key not in gone for key in sample)
        rows = list(truth)
        labels = np.array(list(truth.values()))
        worth = worth_of(result.row_groups[[*rows, *skipped]])

        def accuracy(said: np.ndarray) -> Figure:
            right = int((said[rows] == labels).sum())
            return Figure(right / len(rows), accuracy_interval(worth * right, worth * len(rows), worth * len(skipped)))

        before = result.named(result.before)
        after = result.named(result.as_if_unseen)
        lead = (after[rows] == labels).astype(int) - (before[rows] == labels)
        # Where the two models agree, a skipped image is a tie whatever it shows.
        disputed = int((before[skipped] != after[skipped]).sum())
        compared = len(rows) + len(skipped) - disputed
        counts = int((lead > 0).sum()), int((lead < 0).sum()), compared, disputed
        difference = Figure(float(lead.mean()), difference_interval(*(worth * count for count in counts)))
        teacher = None
        if result.teacher and result.teacher.predicted is not None:
            teacher = accuracy(np.array(result.classes)[result.teacher.predicted])
        return Check(truth, accuracy(before), accuracy(after), difference, left, len(skipped), teacher)

    def as_json(self, check: Check) -> dict[str, Any]:
        result = self._result
        before = tallies(result, result.before, check.truth)
        after = tallies(result, result.as_if_unseen, check.truth)
        recalls = {}
        for name, said in after.items():
            images = said.total()
            recalls[name] = {"images": images, "before": before[name][name] / images, "after": said[name] / images}
        return {
            "images": check.images,
            "skipped": check.skipped,
            "before": asdict(check.before),
            "after": asdict(check.after),
            "difference": asdict(check.difference),
            "recall": recalls,
            "teacher_model": asdict(check.teacher) if check.teacher else None,
        }

    def figures_of(self, check: Check, model: Measured) -> SiteCheck | None:
        own = {Measured.ORIGINAL: check.before, Measured.ADAPTED: check.after, Measured.TEACHER: check.teacher}[model]
        if own is None:
            return None
        return SiteCheck(images=check.images, skipped=check.skipped, accuracy=own.value, interval=own.interval)
