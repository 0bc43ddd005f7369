"""Which of a run's two models it hands over, and what a switch to the other changes. No network is run."""

from dataclasses import replace
from typing import Any

from acclimate._analysis.checks import Judgement
from acclimate._output.layout import BEST_GUESS, GIVEN, MODEL, UNADAPTED
from acclimate._result import ADOPT, KEEP, OWNER_CHOSE, UNSURE, Reason, Result


def is_against_answers(result: Result, judgement: Judgement) -> bool:
    """Whether the run hands over the wrong one of its two models. The owner's own choice is never wrong."""
    if not result.has_two_models or result.reason(OWNER_CHOSE):
        return False
    is_better = judgement.adapted.is_better if judgement.adapted else None
    if is_better is None:
        # The answers that moved it may have been taken back.
        is_better = (result.first_decision or result.decision) != UNSURE
    return is_better != result.is_adapted


def moves_of(result: Result, has_given: bool) -> dict[str, str]:
    """For each model's folder after the switch, the one that it comes from. Neither model is lost."""
    if result.is_adapted:
        return {MODEL: UNADAPTED, GIVEN: UNADAPTED, BEST_GUESS: MODEL}
    return {MODEL: BEST_GUESS, UNADAPTED: GIVEN if has_given else MODEL}


def switched(result: Result, by_owner: bool) -> Result:
    """The result after a switch. The estimates for each class and each image were of the other model, and go."""
    to_adapted = not result.is_adapted
    first_decision = result.first_decision or result.decision
    is_as_at_first = to_adapted == (first_decision != UNSURE)
    decision = ADOPT if to_adapted else KEEP
    if is_as_at_first and not by_owner:
        decision = first_decision
    reasons = [reason for reason in result.reasons if reason.code != OWNER_CHOSE]
    if by_owner:
        reasons.append(Reason(OWNER_CHOSE))
    return replace(
        result,
        decision=decision,
        first_decision=first_decision,
        after=result.likeliest if to_adapted else result.before,
        best_guess=None if to_adapted else result.after,
        estimates=_exchanged(result.estimates, to_adapted),
        ranges=_exchanged(result.ranges, to_adapted),
        recalls={},
        expected=None,
        unreliable=result.unreliable or (to_adapted and by_owner),
        reasons=reasons,
    )


def _exchanged(figures: dict[str, Any], to_adapted: bool) -> dict[str, Any]:
    if not figures:
        return {}
    original = figures["before"]
    adapted = figures.get("best_guess", figures["after"])
    if to_adapted:
        return {"before": original, "after": adapted}
    return {"before": original, "after": original, "best_guess": adapted}
