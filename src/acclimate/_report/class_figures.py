"""How the run's model does on each class, and at each confidence."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from acclimate._analysis.sequential import accuracy_interval
from acclimate._data.labels.labelled import UNKNOWN
from acclimate._result import POOR, Result

_FEWEST_CHECKED = 4
_MUCH_RECALL = 0.1
_CONFIDENCES = (0, 0.5, 0.7, 0.8, 0.9, 0.95)


@dataclass(frozen=True)
class ClassFigure:
    """How the run's model does on one class.

    `before` and `after` count the images that each model gives this class.

    Attributes:
        estimate: The estimated recall of the run's model.
        said: What that model calls the check's images of this class.
    """

    name: str
    before: int
    after: int
    estimate: float | None
    said: Counter[str]

    @property
    def is_measured(self) -> bool:
        return self.said.total() >= _FEWEST_CHECKED

    @property
    def recall(self) -> float | None:
        return self.said[self.name] / self.said.total() if self.is_measured else self.estimate

    @property
    def does_badly(self) -> bool:
        if self.is_measured:
            return accuracy_interval(self.said[self.name], self.said.total())[1] < POOR
        return self.estimate is not None and self.estimate < POOR

    @property
    def mistaken_for(self) -> str | None:
        return next((name for name, _ in self.said.most_common() if name != self.name), None)


@dataclass(frozen=True)
class ConfidenceFigure:
    """Of the images with at least this confidence: their share, and how many of the `checked` ones are `right`."""

    confidence: float
    share: float
    expected: float | None
    right: int
    checked: int


def tallies(result: Result, probabilities: np.ndarray, truth: Mapping[int, str]) -> dict[str, Counter[str]]:
    """For each class in the answers, what its images are predicted as."""
    found: dict[str, Counter[str]] = {}
    for label, said in zip(truth.values(), result.named(probabilities[list(truth)]).tolist(), strict=True):
        found.setdefault(label, Counter())[said] += 1
    return found


def _as_served(result: Result) -> np.ndarray:
    """The probabilities of the model that is handed over, as it would give them for unseen images."""
    return result.as_if_unseen if result.is_adapted else result.before


def class_figures(result: Result, truth: Mapping[int, str]) -> list[ClassFigure]:
    """A figure for each class, the worst first. The answers may name a class that the model lacks."""
    before = Counter(result.named(result.before).tolist())
    after = Counter(result.named(result.likeliest).tolist())
    said = tallies(result, _as_served(result), truth)
    estimates = {name: recall["after"] for name, recall in result.recalls.items()}
    figures = (
        ClassFigure(name, before[name], after[name], estimates.get(name), said.get(name, Counter()))
        for name in dict.fromkeys([*result.classes, *said])
    )
    return sorted(figures, key=lambda figure: (figure.recall is None, figure.recall))


def losing_classes(result: Result, truth: Mapping[int, str]) -> list[str]:
    """Those that the adapted model finds clearly less often than the given one: by the answers, or else by estimate."""
    before = tallies(result, result.before, truth)
    after = tallies(result, result.as_if_unseen, truth)
    losing = []
    for name in result.classes:
        answered = after.get(name, Counter()).total()
        if answered >= _FEWEST_CHECKED:
            fewer = before[name][name] - after[name][name]
            is_losing = fewer > max(1, _MUCH_RECALL * answered)
        else:
            recall = result.recalls.get(name)
            is_losing = recall is not None and recall["before"] - recall["after"] > _MUCH_RECALL
        if is_losing:
            losing.append(name)
    return losing


def confidence_figures(result: Result, truth: Mapping[int, str]) -> list[ConfidenceFigure]:
    """How accurate the predictions are above each of several confidences.

    A taught model is surer of the images that it was taught than it will be of later ones, so those are left out.
    """
    probabilities = _as_served(result)
    confidences = probabilities.max(1)
    rows = np.arange(len(result.hashes))
    expected = result.expected
    if result.is_adapted and result.held_out_rows is not None and len(result.held_out_rows):
        rows = result.held_out_rows
        expected = confidences
    if expected is not None and result.unknown is not None:
        # Whatever class an image of none is given, it is wrong.
        expected = np.where(result.unknown & (result.named(probabilities) != UNKNOWN), 0, expected)
    checked = np.array(list(truth), dtype=int)
    is_right = result.named(probabilities[checked]) == np.array(list(truth.values()), dtype=str)
    figures = []
    for least in _CONFIDENCES:
        sure = rows[confidences[rows] >= least]
        right = is_right[confidences[checked] >= least]
        accuracy = float(expected[sure].mean()) if expected is not None and len(sure) else None
        figures.append(ConfidenceFigure(least, len(sure) / len(rows), accuracy, int(right.sum()), len(right)))
    return figures
