"""Making the other of a RUN's two models the one that it hands over. No network is run, and neither model is lost."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from acclimate._analysis.checks import Judgement
from acclimate._errors import UsageError
from acclimate._models.storage import MODEL_FILE
from acclimate._output.folder import Output
from acclimate._output.layout import (
    BEST_GUESS,
    GIVEN,
    MODEL,
    MODEL_FILES,
    PREDICTIONS_FILE,
    REPORT_FILE,
    RESULT_FILE,
    RUN_FILE,
    TEACHER_MODEL,
    UNADAPTED,
    link_model,
    stored_id,
)
from acclimate._output.predictions import Predictions
from acclimate._publishing import Version
from acclimate._result import ADOPT, KEEP, OWNER_CHOSE, UNSURE, Reason, Result
from acclimate._runs.answers import Answers
from acclimate._runs.result_file import Listed, RunRequest, write_result
from acclimate._runs.viewing import view_of, write_view

Saved = TypeVar("Saved")
_REPLACED = (
    *(f"{model}/{name}" for model in (GIVEN, UNADAPTED, BEST_GUESS, MODEL) for name in MODEL_FILES),
    PREDICTIONS_FILE,
    REPORT_FILE,
    RESULT_FILE,
    RUN_FILE,
)


def is_against_answers(result: Result, judgement: Judgement) -> bool:
    """Whether the RUN hands over the wrong one of its two models. The owner's own choice is never wrong."""
    if not result.has_two_models or result.reason(OWNER_CHOSE):
        return False
    is_better = judgement.adapted and judgement.adapted.is_better
    if is_better is None:
        # The answers that moved it may have been taken back.
        is_better = (result.first_decision or result.decision) != UNSURE
    return is_better != result.is_adapted


def as_answers_say(models: dict[str, Saved], result: Result, judgement: Judgement) -> tuple[dict[str, Saved], Result]:
    """A new run's models and result, switched if the earlier answers in its folder say so."""
    if not is_against_answers(result, judgement):
        return models, result
    moved = {new: models[old] for new, old in _moves(result, has_given=GIVEN in models).items()}
    if TEACHER_MODEL in models:
        moved[TEACHER_MODEL] = models[TEACHER_MODEL]
    return moved, _switched(result, by_owner=False)


def _moves(result: Result, has_given: bool) -> dict[str, str]:
    """For each model's folder after the switch, the one that it comes from."""
    if result.is_adapted:
        return {MODEL: UNADAPTED, GIVEN: UNADAPTED, BEST_GUESS: MODEL}
    return {MODEL: BEST_GUESS, UNADAPTED: GIVEN if has_given else MODEL}


def switch(
    folder: Path, result: Result, request: RunRequest, version: Version, rows: Listed, appendix: str, by_owner: bool
) -> None:
    """It is refused unless the RUN is still at `version`, that of `result`."""
    moves = _moves(result, has_given=(folder / GIVEN / MODEL_FILE).is_file())
    if lost := next((old for old in moves.values() if not (folder / old / MODEL_FILE).is_file()), None):
        raise UsageError(
            f"The run cannot switch to its other model, since {folder / lost} is missing. Restore that folder, or "
            "adapt again."
        )
    output, switched = Output(folder, _REPLACED, force=True), _switched(result, by_owner)
    output.version, output.keeps_progress = version, False
    with output.working():
        for new, old in moves.items():
            link_model(folder / old, output.staging / new)
        details = json.loads((folder / RUN_FILE).read_bytes()) | {"model_id": stored_id(output.staging / MODEL)}
        _predictions(switched, rows, output.staging / MODEL).save(output.staging / PREDICTIONS_FILE)
        write_result(output.staging / RESULT_FILE, switched, request)
        write_view(
            view_of(switched, request, details, folder, Answers.read(switched, folder)),
            details,
            appendix,
            output.staging,
        )


def _switched(result: Result, by_owner: bool) -> Result:
    """What was estimated of each class, and of each confidence, was of the other model."""
    to_adapted, first = not result.is_adapted, result.first_decision or result.decision
    is_as_at_first = to_adapted == (first != UNSURE)
    reasons = [each for each in result.reasons if each.code != OWNER_CHOSE]

    def exchanged(figures: dict[str, Any]) -> dict[str, Any]:
        if not figures:
            return {}
        before, adapted = figures["before"], figures.get("best_guess", figures["after"])
        return {"before": before} | ({"after": adapted} if to_adapted else {"after": before, "best_guess": adapted})

    return replace(
        result,
        decision=first if is_as_at_first and not by_owner else ADOPT if to_adapted else KEEP,
        first_decision=first,
        after=result.likeliest if to_adapted else result.before,
        best_guess=None if to_adapted else result.after,
        estimates=exchanged(result.estimates),
        ranges=exchanged(result.ranges),
        recalls={},
        expected=None,
        unreliable=result.unreliable or (to_adapted and by_owner),
        reasons=[*reasons, Reason(OWNER_CHOSE)] if by_owner else reasons,
    )


def _predictions(result: Result, rows: Listed, model: Path) -> Predictions:
    """The original model may lack some of the result's classes."""
    description = json.loads((model / MODEL_FILE).read_bytes())
    classes, sought = description["classes"], description.get("find", {}).get("classes", ())
    probabilities = result.after[[row for _, row in rows]][:, list(map(result.classes.index, classes))]
    return Predictions._of([name for name, _ in rows], probabilities, classes, {}, find=sought)
