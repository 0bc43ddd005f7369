"""What a benchmark shows beside its main table: accuracy by epoch, and by class."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from acclimate._bench.runner import Cell
from acclimate._bench.tasks import Task

Details = dict[str, Any]


def details_of(cell: Cell, task: Task, source_only: Cell, per_class_mean: bool) -> Details:
    """Percentages. `memorised` is the share of the source model's wrong labels that the last epoch still gives."""
    labels, classes = task.target.labels, task.target.classes
    members = {classes[label]: labels == label for label in np.unique(labels)}

    def by_class(predicted: np.ndarray) -> dict[str, float]:
        return {name: 100 * float((predicted == labels)[rows].mean()) for name, rows in members.items()}

    def score(predicted: np.ndarray) -> float:
        return float(
            np.mean(list(by_class(predicted).values())) if per_class_mean else 100 * np.mean(predicted == labels)
        )

    details: Details = {"classes": by_class(cell["predicted"])}
    if "trace" in cell:
        given = source_only["predicted"]
        details["curve"] = [score(epoch) for epoch in (given, *cell["trace"])]
        if (wrong := given != labels).any():
            details["memorised"] = 100 * float((cell["predicted"] == given)[wrong].mean())
    return details


def class_means(runs: Sequence[Details]) -> dict[str, float]:
    """Each class's accuracy, over the runs whose target has that class."""
    names = dict.fromkeys(name for run in runs for name in run["classes"])
    return {name: float(np.mean([run["classes"][name] for run in runs if name in run["classes"]])) for name in names}


def curves_by_method(rows: Sequence[Mapping[str, Any]]) -> dict[str, dict[str, list[list[float]]]]:
    """For each method, the curves of its rows: it alone and with each plug-in share a panel."""
    panels: dict[str, dict[str, list[list[float]]]] = {}
    for row in (row for row in rows if "curves" in row):
        panels.setdefault(row["method"].replace("+", " ").split()[0], {})[row["method"]] = row["curves"]
    return panels
