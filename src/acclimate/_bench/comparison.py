"""Methods side by side on the same cases: running every row, and summing its scores up over tasks and seeds."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from acclimate._bench.cases import Case
from acclimate._bench.label_curves import curves_table, label_curves
from acclimate._bench.records import honesty_table, score_case
from acclimate._bench.runner import Cell, Runner
from acclimate._bench.scores import breakdown_of, score_cell
from acclimate._bench.suite import Benchmark, Findings
from acclimate._bench.tables import SOURCE_ONLY, Record, Row
from acclimate._bench.variants import Variant
from acclimate._report.plots import accuracy_by_epoch, accuracy_by_labels

_EXTRA_COLUMNS = {
    "unseen": "unseen images",
    "source": "held-out source",
    "harmonic": "harmonic mean",
    "calibration": "calibration error, points",
    "oracle": "best epoch (oracle: uses target labels)",
    "memorised": "source model's errors kept",
}


def cells_of(runner: Runner, case: Case, variants: Sequence[Variant]) -> dict[str, Cell]:
    """The source model's cell for a case and then each row's, by title."""
    cells = {SOURCE_ONLY: runner.cell(case.task, None, case.seed)}
    # Rows that share a source model run together, so that it is loaded once.
    for variant in sorted(variants, key=lambda variant: bool(variant.source_options)):
        cells[variant.title] = runner.cell(case.task, variant, case.seed)
    return {title: cells[title] for title in (SOURCE_ONLY, *(variant.title for variant in variants))}


def compare(
    runner: Runner,
    cases: Sequence[Case],
    variants: Sequence[Variant],
    per_class_mean: bool,
    published: Mapping[str, float],
) -> tuple[list[Row], list[Record]]:
    """Run every row on every case. Give a summary of each row, with the source model first, and each case's record."""
    scores: dict[str, dict[str, list[Record]]] = {}
    records = []
    for case in cases:
        cells = cells_of(runner, case, variants)
        for title, cell in cells.items():
            score = score_cell(cell, case.task, per_class_mean)
            score |= breakdown_of(cell, case.task, cells[SOURCE_ONLY], per_class_mean)
            scores.setdefault(title, {}).setdefault(case.task.name, []).append(score)
        records.append(score_case(case, cells, runner.folder))
    return [_summary(title, by_task, published.get(title)) for title, by_task in scores.items()], records


def _summary(title: str, by_task: Mapping[str, list[Record]], published: float | None) -> Row:
    """One row, from each task's scores in order of seed."""
    accuracies = np.array([[run["accuracy"] for run in runs] for runs in by_task.values()])
    every_run = [run for runs in by_task.values() for run in runs]
    extras = [name for name in _EXTRA_COLUMNS if all(name in run for run in every_run)]
    row = {"method": title, **_spread(accuracies.mean(0)), "published": published, **_means(every_run, extras)}
    row["classes"] = _class_means(every_run)
    if all("curve" in run for run in every_run):
        row["curves"] = np.mean([[run["curve"] for run in runs] for runs in by_task.values()], 0).tolist()
    row["tasks"] = {
        task: _spread(by_seed) | {"columns": _means(runs, ["accuracy", *extras])}
        for (task, runs), by_seed in zip(by_task.items(), accuracies, strict=True)
    }
    return row


def _spread(by_seed: np.ndarray) -> dict[str, Any]:
    deviation = float(by_seed.std(ddof=1)) if len(by_seed) > 1 else None
    return {"mean": float(by_seed.mean()), "std": deviation, "seeds": by_seed.tolist()}


def _means(runs: Sequence[Record], names: Sequence[str]) -> dict[str, float]:
    return {name: float(np.mean([run[name] for run in runs])) for name in names}


def _class_means(runs: Sequence[Record]) -> dict[str, float]:
    """Each class's accuracy, over the runs whose target has that class."""
    names = dict.fromkeys(name for run in runs for name in run["classes"])
    return {name: float(np.mean([run["classes"][name] for run in runs if name in run["classes"]])) for name in names}


def with_spread(entry: Row) -> str:
    """A cell with a row's or a task's mean, and its standard deviation where there are several seeds."""
    if entry["std"] is None:
        return f"{entry['mean']:.1f}"
    return f"{entry['mean']:.1f} ± {entry['std']:.1f}"


def extra_columns(rows: Sequence[Row]) -> dict[str, str]:
    """The title of each further figure that some method has, by its key in a row."""
    extras = {"published": "published"} | _EXTRA_COLUMNS
    return {name: title for name, title in extras.items() if any(row.get(name) is not None for row in rows[1:])}


def findings_of(
    benchmark: Benchmark, runner: Runner, cases: Sequence[Case], results: dict[str, Any], tables: str
) -> Findings:
    """A comparison's results and tables, with how honest `auto` was, and the curves of `--labels` and `--oracle`."""
    results = {"backbone": benchmark.backbone} | results
    tables += honesty_table(results["cases"])
    plots = {}
    if benchmark.options.labels:
        curves = label_curves(benchmark, runner, cases)
        results["labels"] = curves
        tables += curves_table(curves)
        means = {title: {count: point["mean"] for count, point in curve.items()} for title, curve in curves.items()}
        plots["labels.png"] = accuracy_by_labels(means)
    panels = _curves_by_method(results["rows"])
    if benchmark.options.oracle and panels:
        plots["curves.png"] = accuracy_by_epoch(panels)
    return Findings(results, tables, [benchmark.backbone], plots)


def _curves_by_method(rows: Sequence[Row]) -> dict[str, dict[str, list[list[float]]]]:
    """For each method, the curves of its rows: it alone and with each plug-in share a panel."""
    panels: dict[str, dict[str, list[list[float]]]] = {}
    for row in rows:
        if "curves" in row:
            method = row["method"].replace("+", " ").split()[0]
            panels.setdefault(method, {})[row["method"]] = row["curves"]
    return panels
