"""The two screens that ask about one image at a time: Teach and Check."""

from collections.abc import Sequence
from dataclasses import asdict
from itertools import takewhile
from typing import Any

from acclimate._data.labels.labelled import UNKNOWN, known_classes
from acclimate._label.opened import OpenRun
from acclimate._report import check_wording
from acclimate._report.status import Action
from acclimate._report.view import View
from acclimate._runs.answers import SKIPPED, Answers

# How many questions the page is sent ahead, and how many labels it suggests giving.
QUEUE = 4
_GOAL = 48
# A skipped image may be asked about again after so many labels. Other skips do not count, or they would cycle.
_SKIPPED_FOR = 20


def teaching(run: OpenRun, answers: Answers, view: View) -> dict[str, Any]:
    """The state of the Teach screen. The questions that confirm the run come first."""
    judgement = view.status.judgement
    return {
        "queue": _to_confirm(judgement.waiting, answers) if is_confirming(view) else _to_teach(run, answers),
        "last": last_of(answers.given),
        "done": len(_as_numbers(run, answers)),
        "goal": _GOAL,
        "is_confirming": is_confirming(view),
        "conclusion": view.conclusion,
    }


def is_confirming(view: View) -> bool:
    """Whether Teach is asking the questions that confirm the run."""
    return view.status.judgement.needs_answers and view.advice.action is Action.CONFIRM


def _to_confirm(waiting: Sequence[str], answers: Answers) -> list[dict[str, Any]]:
    """The queue while the run is being confirmed. No suggestion is sent, since one would sway the answer."""
    return [
        {"id": key, "answer": answers.given.get(key), "is_bulk": key in answers.bulk, "suggestions": []}
        for key in waiting[:QUEUE]
    ]


def _to_teach(run: OpenRun, answers: Answers) -> list[dict[str, Any]]:
    """The queue of the images that are most worth labelling, each with its likeliest classes."""
    labels = _as_numbers(run, answers)
    resting, due = _skipped(answers.given)
    passed = {*(answers.training.keys() - due), *answers.checked}
    questions = run.questions.next(labels, QUEUE, set(map(bytes.fromhex, passed)), set(map(bytes.fromhex, run.gone)))
    classes = known_classes(run.result.classes)
    suggestions = {
        run.result.ids[question.index]: [classes[label] for label in question.suggestions if label < len(classes)]
        for question in questions
    }
    # Once nothing else is left, the skipped images come round again.
    keys = list(suggestions) or [key for key in (*due, *resting) if key not in run.gone][:QUEUE]
    run.suggested.update(suggestions)
    return [{"id": key, "answer": answers.given.get(key), "suggestions": suggestions.get(key, [])} for key in keys]


def contradicted(run: OpenRun, answers: Answers) -> dict[str, str]:
    """The answers that everything else speaks against, each with the class that it speaks for."""
    found = run.questions.contradicted(_as_numbers(run, answers))
    return {key.hex(): run.result.classes[label] for key, label in found.items() if key.hex() in answers.given}


def to_revisit(run: OpenRun, answers: Answers) -> dict[str, Any] | None:
    """Until an update adds a new class: which tables have a "none of these" from before that class could be chosen."""
    named = {*answers.given.values(), *answers.checked.values()}
    added = [name for name in answers.choices.new_classes if name in named and name not in run.result.classes]
    if not added:
        return None
    newest = added[-1]
    teach = UNKNOWN in takewhile(lambda label: label != newest, answers.given.values())
    check = UNKNOWN in takewhile(lambda label: label != newest, answers.checked.values())
    return {"name": newest, "teach": teach, "check": check} if teach or check else None


def _as_numbers(run: OpenRun, answers: Answers) -> dict[bytes, int]:
    """The labels that were asked for, as class numbers. One past the last stands for any class that the model lacks."""
    numbers = {name: number for number, name in enumerate(known_classes(run.result.classes))}
    asked = {key: label for key, label in answers.training.items() if label and key not in answers.bulk}
    return {bytes.fromhex(key): numbers.get(label, len(numbers)) for key, label in asked.items()}


def checking(run: OpenRun, answers: Answers, view: View) -> dict[str, Any]:
    """The state of the Check screen."""
    sample = dict.fromkeys(key for key in run.sample.to_ask(answers) if key not in run.gone)
    checked = {key: label for key, label in answers.checked.items() if key in sample}
    skipped = [key for key, label in checked.items() if label == SKIPPED]
    waiting = [*(key for key in sample if key not in checked), *skipped]
    check = view.status.check
    return {
        # No suggestion is sent, since one would sway the answer.
        "queue": [{"id": key, "answer": checked.get(key), "suggestions": []} for key in waiting[:QUEUE]],
        "last": last_of(checked),
        "done": len(checked) - len(skipped),
        "goal": len(sample),
        "table": asdict(view.words.figure_table(check)),
        "skips": check_wording.skips(check),
        "conclusion": view.advice.headline if view.is_measured else check_wording.waiting(check),
    }


def _skipped(answers: dict[str, str]) -> tuple[list[str], list[str]]:
    """The images that were skipped lately, and those that are due again."""
    is_due = {}
    labels_since = 0
    for key, label in reversed(answers.items()):
        if label == SKIPPED:
            is_due[key] = labels_since >= _SKIPPED_FOR
        else:
            labels_since += 1
    oldest_first = list(reversed(is_due))
    return [key for key in oldest_first if not is_due[key]], [key for key in oldest_first if is_due[key]]


def last_of(answers: dict[str, str]) -> dict[str, str] | None:
    """The newest answer, which Undo takes back."""
    return next(({"id": key, "label": label} for key, label in reversed(answers.items())), None)
