"""Methods side by side on the same cases: running every row, and summing its scores up over tasks and seeds."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from acclimate import UsageError
from acclimate._bench.answers import at_once, one_by_one, saved_questions
from acclimate._bench.cases import Case, Task
from acclimate._bench.records import honesty_table, score_case
from acclimate._bench.runner import Cell, Runner
from acclimate._bench.scores import breakdown_of, score_cell
from acclimate._bench.suite import Benchmark, Findings, Options
from acclimate._bench.tables import SOURCE_ONLY, Record, Row, figure, markdown_table
from acclimate._bench.variants import Request, Variant, make_variants
from acclimate._report.plots import accuracy_by_epoch, accuracy_by_labels

_EXTRA_COLUMNS = {
    "unseen": "unseen images",
    "source": "held-out source",
    "harmonic": "harmonic mean",
    "calibration": "calibration error, points",
    "oracle": "best epoch (oracle: uses target labels)",
    "memorised": "source model's errors kept",
}
# By a curve's title and the number of labels: the `mean` accuracy, that of the `cases`, and the `calibration` error.
Curves = dict[str, dict[int, Record]]
_ALONE = "the random labels alone"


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


class _Point(NamedTuple):
    """One run on a curve. `asked` has the target's rows that are labelled."""

    title: str
    labels: int
    variant: Variant | None
    asked: Sequence[int]


def label_curves(benchmark: Benchmark, runner: Runner, cases: Sequence[Case]) -> Curves:
    """A curve for each `auto` row and each way to choose the images, and one for training on the labels alone."""
    alone = _labels_alone(benchmark.options)
    scores: dict[str, dict[int, list[dict[str, float]]]] = {}
    for case in cases:
        for point in _points(runner, case, benchmark.variants, alone, benchmark.options.label_counts):
            task = _with_labels(case.task, point.asked)
            score = score_cell(runner.cell(task, point.variant, case.seed), task)
            scores.setdefault(point.title, {}).setdefault(point.labels, []).append(score)
    return {title: {count: _point_on_curve(runs) for count, runs in curve.items()} for title, curve in scores.items()}


def _labels_alone(options: Options) -> Variant:
    request = Request(options.request.tune, options.request.recipe)
    (alone,) = make_variants(["labelled-only"], (), {}, request, "ssl", options.teacher, options.namer, options.budget)
    return replace(alone, uses_source=False)


def _points(
    runner: Runner, case: Case, variants: Sequence[Variant], alone: Variant, counts: Sequence[int]
) -> Iterator[_Point]:
    task = case.task
    if max(counts) > len(task.target) / 2:
        raise UsageError(f"{task.name} has {len(task.target)} images, which is too few for {max(counts)} labels.")
    at_random = np.random.default_rng(case.seed).permutation(len(task.target)).tolist()
    for variant in variants:
        if not variant.spec.is_auto:
            continue
        questions = saved_questions(runner.folder / str(runner.cell(task, variant, case.seed)["pool"]))
        in_rounds = one_by_one(questions, task.target, max(counts))
        for count in (0, *counts):
            ways = {"in rounds": in_rounds, "at once": at_once(questions, count), "at random": at_random}
            for way, asked in ways.items():
                yield _Point(f"{variant.title}, {way}", count, variant, asked[:count])
    yield _Point(_ALONE, 0, None, [])
    for count in counts:
        yield _Point(_ALONE, count, alone, at_random[:count])


def _with_labels(task: Task, asked: Sequence[int]) -> Task:
    if not asked:
        return task
    labelled = task.target.subset(asked)
    return replace(task, labelled=labelled, target=task.target.without(labelled.images), unseen=None)


def _point_on_curve(runs: Sequence[dict[str, float]]) -> Record:
    accuracies = [run["accuracy"] for run in runs]
    errors = [run["calibration"] for run in runs]
    return {"mean": float(np.mean(accuracies)), "cases": accuracies, "calibration": float(np.mean(errors))}


def curves_table(curves: Curves) -> str:
    """The curves as a table, above their plot."""
    counts = list(next(iter(curves.values())))
    lines = (
        [title, *(figure(curve[count]["mean"]) for count in counts), figure(curve[counts[-1]]["calibration"])]
        for title, curve in curves.items()
    )
    table = markdown_table(["labels", *map(str, counts), f"calibration error at {counts[-1]}, points"], lines)
    return f"\n{table}\n![Accuracy against the number of labels](labels.png)\n"
