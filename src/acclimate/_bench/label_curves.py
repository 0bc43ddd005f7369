"""Accuracy against the number of labels. The true labels answer the questions, and those images are not scored."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from acclimate import UsageError
from acclimate._bench.answers import at_once, one_by_one, saved_questions
from acclimate._bench.cases import Case, Task
from acclimate._bench.runner import Runner
from acclimate._bench.scores import score_cell
from acclimate._bench.suite import Benchmark, Options
from acclimate._bench.tables import Record, figure, markdown_table
from acclimate._bench.variants import Request, Variant, make_variants

# By a curve's title and the number of labels: the `mean` accuracy, that of the `cases`, and the `calibration` error.
Curves = dict[str, dict[int, Record]]
_ALONE = "the random labels alone"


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
    return {title: {count: _summary(runs) for count, runs in curve.items()} for title, curve in scores.items()}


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


def _summary(runs: Sequence[dict[str, float]]) -> Record:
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
