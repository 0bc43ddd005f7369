"""The check: which images it asks about, and what the answers say of the two models."""

from collections.abc import Collection
from dataclasses import asdict
from typing import Any, Protocol

import numpy as np

from acclimate._analysis.check_sample import check_rows
from acclimate._analysis.checks import Check, FindCheck
from acclimate._analysis.sequential import accuracy_interval, difference_interval
from acclimate._analysis.strata import Figure
from acclimate._report.class_figures import tallies
from acclimate._result import Result
from acclimate._runs.answers import SKIPPED, Answers


class CheckSample(Protocol):
    """An image is known by its content hash, in hexadecimal."""

    @property
    def reserved(self) -> Collection[str]:
        """The images that are never labelled for teaching."""

    def to_ask(self, answers: Answers) -> list[str]:
        """The images of the sample, answered or not, in the order of asking."""

    def teaching(self, answers: Answers) -> dict[str, str]:
        """The answers that an update learns from."""

    def measure(self, answers: Answers, gone: Collection[str] = ()) -> Check | FindCheck | None:
        """The images that are `gone` will never be asked about."""


class RandomSample:
    def __init__(self, result: Result) -> None:
        self._result = result
        self.reserved = {result.ids[row]: row for row in check_rows(result)}

    def to_ask(self, answers: Answers) -> list[str]:
        taught = {*answers.taught, *self._result.answered}
        return [key for key in self.reserved if key not in taught]

    def teaching(self, answers: Answers) -> dict[str, str]:
        return answers.taught

    def measure(self, answers: Answers, gone: Collection[str] = ()) -> Check | None:
        """An image of no known class counts too, as a mistake of any model that gives it one."""
        result, sample = self._result, self.to_ask(answers)
        truth = {self.reserved[key]: answers.checked[key] for key in sample if answers.checked.get(key)}
        if not truth:
            return None
        skipped = [self.reserved[key] for key in sample if answers.checked.get(key) == SKIPPED]
        left = sum(key not in answers.checked and key not in gone for key in sample)
        rows, labels = list(truth), np.array(list(truth.values()))

        def accuracy(said: np.ndarray) -> Figure:
            right = int((said[rows] == labels).sum())
            return Figure(right / len(rows), accuracy_interval(right, len(rows), len(skipped)))

        before, after = result.named(result.before), result.named(result.as_if_unseen)
        lead = (after[rows] == labels).astype(int) - (before[rows] == labels)
        # Where the two models agree, a skipped image is a tie whatever it shows.
        disputed = int((before[skipped] != after[skipped]).sum())
        compared = len(rows) + len(skipped) - disputed
        interval = difference_interval(int((lead > 0).sum()), int((lead < 0).sum()), compared, disputed)
        difference = Figure(float(lead.mean()), interval)
        teacher = None
        if result.teacher and result.teacher.predicted is not None:
            teacher = accuracy(np.array(result.classes)[result.teacher.predicted])
        return Check(truth, accuracy(before), accuracy(after), difference, left, len(skipped), teacher)


def as_json(result: Result, check: Check | FindCheck) -> dict[str, Any]:
    """The check's figures, as `run.json` gives them. "after" is the adapted model or the best guess."""
    if isinstance(check, FindCheck):
        return asdict(check)
    figures = {name: asdict(getattr(check, name)) for name in ("before", "after", "difference")}
    before, after = (tallies(result, each, check.truth) for each in (result.before, result.as_if_unseen))
    recalls = {
        name: {"images": said.total(), "before": before[name][name] / said.total(), "after": said[name] / said.total()}
        for name, said in after.items()
    }
    of_teacher = check.teacher and asdict(check.teacher)
    return {"images": check.images, "skipped": check.skipped, **figures, "recall": recalls, "teacher_model": of_teacher}
