"""A simulated owner, who answers a run's questions with the true labels. An image is given by its row in the target."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from acclimate import Run
from acclimate._analysis.checks import Judgement
from acclimate._bench.image_sets import UNKNOWN, Labelled
from acclimate._data.labels.target_labels import by_hash
from acclimate._result import Result
from acclimate._runs.answers import Answers
from acclimate._runs.confirming import Disagreements
from acclimate._runs.questions import Questions
from acclimate._runs.result_file import read_result
from acclimate._runs.search import SearchQuestions
from acclimate._runs.switching import is_against_answers

_ORDERS = 10


def questions_of(run: Run) -> Questions:
    """What a run would have labelled next."""
    return Questions(run._result)


def saved_questions(path: Path) -> Questions:
    """The same, from the evidence that a benchmark saved."""
    return Questions(read_result(path)[0])


def at_once(questions: Questions, count: int) -> list[int]:
    """The first rows of `label-next.csv`, which are chosen with no answer heard."""
    return [question.index for question in questions.next({}, count)]


def one_by_one(questions: Questions, target: Labelled, count: int) -> list[int]:
    """The images that the page asks about. The next is on show before the last answer has been heard."""
    asked: list[int] = []
    while len(asked) < count:
        heard = _answers(target, asked[:-1])
        found = [question.index for question in questions.next(heard, 2) if question.index not in asked]
        if not found:
            break
        asked.append(found[0])
    return asked


def searched(run: Run, target: Labelled, count: int, at_a_time: int) -> list[int]:
    """The images that a search for a rare class asks about, when it hears the answers a few at a time."""
    questions = SearchQuestions(run._result)
    asked: list[int] = []
    for _ in range(count // at_a_time):
        asked += [question.index for question in questions.next(_answers(target, asked), at_a_time)]
    return asked


def _answers(target: Labelled, rows: list[int]) -> dict[bytes, int]:
    return {target.images.hashes[row]: int(target.labels[row]) for row in rows}


def confirming_of(path: Path, target: Labelled) -> dict[str, Any]:
    """For a case's record: the trials of confirming a saved run, and whether they judge its teacher model too."""
    result = read_result(path)[0]
    return {"trials": trials(result, target), "asks_of_teacher": Disagreements(result).judge(None).teacher is not None}


def settled(result: Result, target: Labelled, seed: int | None = None) -> tuple[Judgement, int]:
    """Answer `confirm.csv` until the run needs no more. Give what it comes to, and how many answers it took."""
    questions, truth = Disagreements(result, seed), by_hash(target)
    given: dict[str, str] = {}
    while (judgement := questions.judge(replace(Answers.none(), given=given))).needs_answers:
        key = judgement.waiting[0]
        given[key] = truth.get(bytes.fromhex(key), UNKNOWN)
    return judgement, len(given)


def recommended_model(result: Result, judgement: Judgement) -> str:
    """Which model the run then recommends: "teacher_model", "adapted" or "given"."""
    if judgement.prefers_teacher:
        return "teacher_model"
    return "adapted" if result.is_adapted != is_against_answers(result, judgement) else "given"


def trials(result: Result, target: Labelled) -> list[dict[str, Any]]:
    """How confirming ends, for each of several orders of the questions. A run with nothing to confirm has none."""
    if not Disagreements(result).rows:
        return []
    outcomes = (settled(result, target, seed) for seed in range(_ORDERS))
    return [
        {"confirmed": judgement.confirmed, "answers": count, "recommended": recommended_model(result, judgement)}
        for judgement, count in outcomes
    ]
