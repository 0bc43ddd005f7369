"""Accuracy against the number of labels. The true labels answer the questions, and those images are not scored."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from acclimate._bench.runner import Cell, Runner
from acclimate._bench.scores import score_cell
from acclimate._bench.tables import markdown_table
from acclimate._bench.tasks import Case, Task
from acclimate._bench.variants import Variant
from acclimate._errors import UsageError
from acclimate._runs.questions import Questions
from acclimate._runs.result_file import read_result

_ALONE = "the random labels alone"


def label_curves(
    runner: Runner,
    cases: Sequence[tuple[int, Case]],
    variants: Sequence[Variant],
    alone: Variant,
    counts: Sequence[int],
) -> dict[str, dict[int, dict[str, Any]]]:
    """For each curve and each number of labels, the mean accuracy and that of each case."""
    scores: dict[str, dict[int, list[dict[str, float]]]] = {}
    for seed, case in cases:
        for title, count, variant, asked in _points(runner, case.task, variants, alone, counts, seed):
            task = _with_labels(case.task, asked)
            scores.setdefault(title, {}).setdefault(count, []).append(
                score_cell(runner.cell(task, variant, seed), task, False)
            )

    def point(runs: list[dict[str, float]]) -> dict[str, Any]:
        accuracies, errors = ([run[key] for run in runs] for key in ("accuracy", "calibration"))
        return {"mean": float(np.mean(accuracies)), "cases": accuracies, "calibration": float(np.mean(errors))}

    return {title: {count: point(runs) for count, runs in curve.items()} for title, curve in scores.items()}


def _points(
    runner: Runner, task: Task, variants: Sequence[Variant], alone: Variant, counts: Sequence[int], seed: int
) -> Iterator[tuple[str, int, Variant | None, Sequence[int]]]:
    if max(counts) > len(task.target) / 2:
        raise UsageError(f"{task.name} has {len(task.target)} images, which is too few for {max(counts)} labels.")
    at_random = np.random.default_rng(seed).permutation(len(task.target)).tolist()
    for variant in (each for each in variants if each.spec.is_auto):
        questions = _questions(runner, task, variant, seed)
        in_rounds = one_by_one(questions, task, max(counts))
        for count in (0, *counts):
            at_once = [question.index for question in questions.next({}, count)]
            for way, asked in (("in rounds", in_rounds), ("at once", at_once), ("at random", at_random)):
                yield f"{variant.title}, {way}", count, variant, asked[:count]
    yield from ((_ALONE, count, alone if count else None, at_random[:count]) for count in (0, *counts))


def labelled_cell(runner: Runner, task: Task, variant: Variant, seed: int, count: int) -> Cell:
    """A second run, with the first rows of the first run's `label-next.csv` filled in."""
    asked = [question.index for question in _questions(runner, task, variant, seed).next({}, count)]
    return runner.cell(replace(task, labelled=task.target.subset(asked)), variant, seed)


def _questions(runner: Runner, task: Task, variant: Variant, seed: int) -> Questions:
    return Questions(read_result(runner.folder / str(runner.cell(task, variant, seed)["pool"]))[0])


def one_by_one(questions: Questions, task: Task, count: int) -> list[int]:
    """As the page asks: the next image is on show before the last answer has been heard."""
    asked: list[int] = []
    while len(asked) < count:
        heard = {task.target.images.hashes[index]: int(task.target.labels[index]) for index in asked[:-1]}
        found = [question.index for question in questions.next(heard, 2) if question.index not in asked]
        if not found:
            break
        asked.append(found[0])
    return asked


def _with_labels(task: Task, asked: Sequence[int]) -> Task:
    if not asked:
        return task
    labelled = task.target.subset(asked)
    return replace(task, labelled=labelled, target=task.target.without(labelled.images), unseen=None)


def curves_table(curves: dict[str, dict[int, dict[str, Any]]]) -> str:
    counts = list(next(iter(curves.values())))
    lines = (
        [title, *(f"{curve[count]['mean']:.1f}" for count in counts), f"{curve[counts[-1]]['calibration']:.1f}"]
        for title, curve in curves.items()
    )
    table = markdown_table(["labels", *map(str, counts), f"calibration error at {counts[-1]}, points"], lines)
    return f"\n{table}\n![Accuracy against the number of labels](labels.png)\n"
