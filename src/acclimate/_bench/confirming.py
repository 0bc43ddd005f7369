"""Confirming a run as its owner would, with the true labels for answers."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from acclimate._analysis.checks import Judgement
from acclimate._bench.tables import SOURCE_ONLY, Record, markdown_table
from acclimate._data.labels.labelled import UNKNOWN, Labelled
from acclimate._data.labels.target_labels import by_hash
from acclimate._result import Result
from acclimate._runs.answers import Answers
from acclimate._runs.confirming import Disagreements
from acclimate._runs.switching import is_against_answers

ORDERS, PATIENCE = 10, 24
_GAINS = {"lost over 5": (-100, -5), "within 5": (-5, 5), "gained 5 to 10": (5, 10), "gained over 10": (10, 100)}


def settled(result: Result, target: Labelled, seed: int | None = None) -> tuple[Judgement, int]:
    """What the run comes to once it needs no more answers, and how many it took."""
    questions, truth = Disagreements(result, seed), by_hash(target)
    given: dict[str, str] = {}
    while (judgement := questions.judge(replace(Answers.none(), given=given))).needs_answers:
        key = judgement.waiting[0]
        given[key] = truth.get(bytes.fromhex(key), UNKNOWN)
    return judgement, len(given)


def recommended_model(result: Result, judgement: Judgement) -> str:
    """Which one the run then recommends: "teacher_model", "adapted" or "given"."""
    if judgement.prefers_teacher:
        return "teacher_model"
    return "adapted" if result.is_adapted != is_against_answers(result, judgement) else "given"


def trials(result: Result, target: Labelled) -> list[dict[str, Any]]:
    """One for each of several orders of the questions. There are none for a run with nothing to confirm."""
    if not Disagreements(result).rows:
        return []
    outcomes = (settled(result, target, seed) for seed in range(ORDERS))
    return [
        {"confirmed": judgement.confirmed, "answers": count, "recommended": recommended_model(result, judgement)}
        for judgement, count in outcomes
    ]


def confirming_table(records: Sequence[Record]) -> str:
    """A trial counts under the gain of the model that it confirmed, or else of the best new model, on later images."""
    lines = []
    for title in dict.fromkeys(title for case in records for title in case["pools"]):
        scored = [pair for case in records if title in case["pools"] for pair in _with_gains(case, title)]
        confirmed = sum(bool(trial["confirmed"]) for trial, _ in scored)
        for name, (low, high) in _GAINS.items():
            if some := [trial for trial, gain in scored if low <= gain < high or gain == high == 100]:
                lines.append([title, name, *_summary(some, confirmed)])
    header = ["row", "points", "trials", f"% confirmed within {PATIENCE}", "% confirmed", "% refuted"]
    return markdown_table([*header, "median answers", "% of all that were confirmed"], lines) if lines else ""


def _with_gains(case: Record, title: str) -> list[tuple[Mapping[str, Any], float]]:
    run, before = case["pools"][title], case["accuracy"][SOURCE_ONLY]
    accuracies = {"adapted": run.get("best_guess", case["accuracy"][title])}
    accuracies |= {"teacher_model": run["teacher_model"]} if run.get("asks_of_teacher") else {}
    return [
        (trial, (accuracies[trial["recommended"]] if trial["confirmed"] else max(accuracies.values())) - before)
        for trial in run.get("trials", ())
    ]


def _summary(some: Sequence[Mapping[str, Any]], all_confirmed: int) -> list[str]:
    is_confirmed, answers = (np.array([trial[key] for trial in some]) for key in ("confirmed", "answers"))
    is_refuted, is_confirmed = np.equal(is_confirmed, False), np.equal(is_confirmed, True)
    shares = (f"{100 * each.mean():.1f}" for each in (is_confirmed & (answers <= PATIENCE), is_confirmed, is_refuted))
    return [
        str(len(some)),
        *shares,
        f"{np.median(answers):g}",
        f"{100 * is_confirmed.sum() / max(1, all_confirmed):.1f}",
    ]
