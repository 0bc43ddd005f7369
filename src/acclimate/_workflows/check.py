"""The check: which images it asks about, and what the answers say of the two models."""

from collections.abc import Collection
from dataclasses import asdict
from typing import Any, Protocol

import numpy as np

from acclimate._analysis.checks import Check, FindCheck
from acclimate._analysis.sequential import accuracy_interval, difference_interval
from acclimate._analysis.strata import Figure
from acclimate._auto.questions import check_rows
from acclimate._report.class_figures import tallies
from acclimate._result import Result
from acclimate._workflows.answered import Answers
from acclimate._workflows.find_check import StratifiedSample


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


def sample_of(result: Result) -> CheckSample:
    return StratifiedSample(result) if result.find else RandomSample(result)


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
        if not (count := len(truth)):
            return None
        before, after = (
            result.named(each[list(truth)]) == np.array([*truth.values()])
            for each in (result.before, result.as_if_unseen)
        )
        wins, losses = int((after & ~before).sum()), int((before & ~after).sum())
        old, new = (
            Figure(float(right.mean()), accuracy_interval(int(right.sum()), count)) for right in (before, after)
        )
        difference = Figure((wins - losses) / count, difference_interval(wins, losses, count))
        left = sum(key not in answers.checked and key not in gone for key in sample)
        return Check(truth, old, new, difference, left, self._of_teacher(truth))

    def _of_teacher(self, truth: dict[int, str]) -> Figure | None:
        said = self._result.by_teacher
        if said is None:
            return None
        right = sum(self._result.classes[said[row]] == label for row, label in truth.items())
        return Figure(right / len(truth), accuracy_interval(right, len(truth)))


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
    return {"images": check.images, **figures, "recall": recalls, "teacher_model": of_teacher}
