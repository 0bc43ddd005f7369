"""Scoring predictions against the true labels, in percent."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from acclimate._analysis import metrics
from acclimate._bench.cases import Task
from acclimate._bench.runner import Cell


def accuracy(predicted: np.ndarray, labels: np.ndarray, per_class_mean: bool = False) -> float:
    """The accuracy, or with `per_class_mean` the balanced accuracy."""
    if per_class_mean:
        return 100 * metrics.balanced_accuracy(predicted, labels)
    return 100 * float((predicted == labels).mean())


def recalls(predicted: np.ndarray, labels: np.ndarray) -> dict[int, float]:
    """The recall of each class that is among the labels."""
    return {label: 100 * recall for label, recall in metrics.per_class_accuracy(predicted, labels).items()}


def h_score(predicted: np.ndarray, labels: np.ndarray, known: int) -> float:
    """The H-score of open-set adaptation, where every class after the first `known` ones counts as unknown."""
    return 100 * (metrics.h_score(predicted, np.minimum(labels, known), known) or 0.0)


def score_cell(cell: Cell, task: Task, per_class_mean: bool = False) -> dict[str, float]:
    """The `accuracy` at the last epoch, and whichever other scores the cell has predictions for."""
    labels = task.target.labels
    scores = {"accuracy": accuracy(cell["predicted"], labels, per_class_mean)}
    scores["calibration"] = 100 * metrics.calibration_error(cell["confidence"], cell["predicted"] == labels)
    if task.unseen:
        scores["unseen"] = accuracy(cell["unseen"], task.unseen.labels, per_class_mean)
    if "source_accuracy" in cell:
        scores["source"] = 100 * float(cell["source_accuracy"])
        scores["harmonic"] = metrics.harmonic_mean(scores["source"], scores["accuracy"])
    if "trace" in cell:
        scores["oracle"] = max(accuracy(epoch, labels, per_class_mean) for epoch in cell["trace"])
    return scores


def breakdown_of(cell: Cell, task: Task, source_only: Cell, per_class_mean: bool) -> dict[str, Any]:
    """The accuracy by class and by epoch. `memorised` is the share of the source model's errors that are still made."""
    labels = task.target.labels
    by_class = recalls(cell["predicted"], labels)
    details: dict[str, Any] = {"classes": {task.target.classes[label]: recall for label, recall in by_class.items()}}
    if "trace" in cell:
        given = source_only["predicted"]
        details["curve"] = [accuracy(epoch, labels, per_class_mean) for epoch in (given, *cell["trace"])]
        was_wrong = given != labels
        if was_wrong.any():
            details["memorised"] = 100 * float((cell["predicted"] == given)[was_wrong].mean())
    return details


def later_accuracies(cell: Mapping[str, np.ndarray], task: Task, prefix: str = "") -> tuple[float, float]:
    """The accuracy and the balanced accuracy on the later images, or on the target if none is of its classes.

    Each class's recall is weighed by its share of the target. So all the later images serve a skewed target too.
    `prefix` picks another of the cell's models, such as "best_guess/".
    """
    counts = np.bincount(task.target.labels, minlength=len(task.target.classes))
    by_class = {}
    if task.unseen:
        later = recalls(cell[f"{prefix}unseen"], task.unseen.labels)
        by_class = {label: recall for label, recall in later.items() if counts[label]}
    if not by_class:
        by_class = recalls(cell[f"{prefix}predicted"], task.target.labels)
    values = np.array(list(by_class.values()))
    return float(np.average(values, weights=counts[list(by_class)])), float(values.mean())
