"""A run's advice in plain words. No model is called better until a person's answers have shown it."""

from acclimate._analysis.checks import Check, Judgement
from acclimate._analysis.paired_test import Tally
from acclimate._analysis.strata import Figure
from acclimate._report import check_wording
from acclimate._report.status import (
    CHECK,
    CONFIRM,
    GO_ON,
    KEEP_ORIGINAL,
    TAKE,
    TEACH,
    USE_ADAPTED,
    Action,
    Advice,
    NextStep,
)
from acclimate._result import OWNER_CHOSE, POOR, UNCHANGED, UNSURE, Result

_DOUBTS = {
    "model-guesses": (
        "Your model seems to know nothing of these classes, so only labels can show whether a change helps."
    ),
    "opinions-disagree": "Different ways of judging these images agree little more than they would by chance.",
    "shares-may-differ": "No independent evidence favours the adapted model over yours.",
}
_ASSUMPTIONS = {
    "usual shares": "the classes are about as common here as in training",
    "moved shares": "the classes are not as common here as in training",
    "labels": "your few labels are typical of these images",
}
_ASSUMED = (
    "The adapted model assumes that {assumption}, so that about {assumed:.0%} of the images are “{class}”. The images "
    "alone cannot confirm that. If about {other:.0%} of them are “{class}”, it is worse than your model."
)


def advice(result: Result, judgement: Judgement, check: Check | None) -> Advice:
    """The advice on a classifier. `check` is given only once it has enough answers to go by."""
    measured = check_wording.accuracy_of_recommended(result, judgement, check) if check else None
    accuracies = check_wording.accuracies(result, judgement, check) if check else ""
    figure = " ".join(filter(None, [tallies(judgement), accuracies]))
    if result.reason(OWNER_CHOSE):
        headline, step = _of_a_choice(result, judgement)
    elif judgement.confirmed:
        headline = f"Confirmed: {_name(judgement)} is better than yours here."
        if measured and measured.is_surely_under(POOR):
            headline += " But it is still poor, so do not rely on it yet."
        is_in_place = judgement.prefers_teacher or result.is_adapted
        step = _by_accuracy(measured, check) if is_in_place else USE_ADAPTED
    elif judgement.confirmed is False:
        headline = _refuted(result)
        step = KEEP_ORIGINAL if result.is_adapted else TEACH
    elif judgement.needs_answers or judgement.skipped or result.has_two_models:
        headline = _unconfirmed(result, judgement)
        step = CONFIRM if judgement.needs_answers else CHECK
    else:
        headline, step = _of_keeping(result, check)
    return Advice(headline, figure, _is_unreliable(result, judgement, measured), *step)


def _is_unreliable(result: Result, judgement: Judgement, measured: Figure | None) -> bool:
    """Whether the model that is handed over may well be poor. What answers have shown overrules the run's own guess."""
    if judgement.confirmed is False and result.is_adapted:
        return True
    is_poor = bool(measured and measured.is_surely_under(POOR))
    is_shown = is_poor or bool(measured and measured.is_surely_over(POOR))
    if is_shown and (judgement.confirmed is not None or not result.is_adapted):
        return is_poor
    if judgement.confirmed:
        return result.estimates.get("after", 1) < POOR
    return result.unreliable or is_poor


def _by_accuracy(measured: Figure | None, check: Check | None) -> NextStep:
    """The next step for a model that is the one to use, from what the check says of it."""
    if measured is None or check is None or measured.is_surely_over(POOR):
        return TAKE
    if measured.is_surely_under(POOR):
        return TEACH
    if check.left or check.skipped:
        return GO_ON
    return TEACH if measured.value < POOR else TAKE


def _refuted(result: Result) -> str:
    new = "the adapted model" if result.has_two_models else "the model on the teacher"
    return f"Refuted: your answers do not favour {new}, so keep your own."


def _name(judgement: Judgement) -> str:
    return "the model on the teacher" if judgement.prefers_teacher else "the adapted model"


def _unconfirmed(result: Result, judgement: Judgement) -> str:
    if judgement.skipped and not judgement.waiting:
        return "The new model is unconfirmed, since the images that you skipped could turn the result."
    if not judgement.needs_answers:
        return "The adapted model is unconfirmed, and no image is left on which answers could tell it from yours."
    if judgement.adapted and judgement.adapted.is_better is False:
        return "Keep your model for now: the adapted one is refuted, and the one on the teacher is unconfirmed."
    if not result.has_two_models:
        return "Keep your model for now: a new one was built on the teacher, but is unconfirmed."
    if not result.is_adapted:
        return "Keep your model for now: the adapted one is doubtful, and unconfirmed."
    if not result.was_judged:
        return f"Adapted with {result.chosen}, but unconfirmed. Confirm the new model before you use it."
    made = "The model was adapted,"
    if result.chosen == UNCHANGED:
        made = (
            "Your model has learned to drop false detections,"
            if result.has_boxes
            else "Your model has a new class, (unknown),"
        )
    return f"{made} but is unconfirmed. Confirm it before you use it."


def _of_a_choice(result: Result, judgement: Judgement) -> tuple[str, NextStep]:
    """The headline and the next step, once the owner has chosen which model is handed over."""
    is_better = judgement.adapted.is_better if judgement.adapted else None
    chosen = "You chose the adapted model" if result.is_adapted else "You chose to keep your original model"
    if is_better is None:
        headline = f"{chosen}, which is unconfirmed." if result.is_adapted else f"{chosen}."
        return headline, CONFIRM if judgement.needs_answers else CHECK
    if is_better == result.is_adapted:
        return f"{chosen}, and your answers bear that out.", TAKE
    if is_better:
        return f"{chosen}, but your answers show that the adapted one is better.", USE_ADAPTED
    return f"{chosen}, but your answers refute it.", KEEP_ORIGINAL


def _of_keeping(result: Result, check: Check | None) -> tuple[str, NextStep]:
    """The headline and the next step, for a run that made no new model."""
    if fault := result.reason("camera-fault"):
        headline = "Camera fault: {faulty}. This is not a new site, so your model was kept.".format(**fault.values)
        return headline, (Action.ADAPT, "mend the camera, and adapt again to the images that it then takes")
    headline = "Keep your model: nothing was clearly better."
    if few := result.reason("too-few"):
        headline = "Keep your model: it takes at least {fewest} images to judge a change.".format(**few.values)
    if check is None:
        return (f"{headline} Do not rely on it here.", TEACH) if result.unreliable else (headline, CHECK)
    if check.before.is_surely_under(POOR):
        headline = "Your model does badly here, and nothing was clearly better. Do not rely on it."
    return headline, _by_accuracy(check.before, check)


def tallies(judgement: Judgement) -> str:
    """What the answers so far say of the model that is recommended."""
    of_teacher = judgement.prefers_teacher or judgement.adapted is None
    tally: Tally | None = judgement.teacher if of_teacher else judgement.adapted
    if tally is None or not tally.answers:
        return ""
    name = "the model on the teacher" if of_teacher else "the adapted model"
    images = "1 image" if tally.answers == 1 else f"{tally.answers} images"
    return f"You labelled {images} on which they differ: {name} won {tally.wins}, and yours {tally.losses}."


def grounds(result: Result) -> str:
    """What the run's decision rests on, where that is in doubt."""
    doubts = []
    if result.decision == UNSURE:
        doubts = [_DOUBTS[reason.code] for reason in result.reasons if reason.code in _DOUBTS]
    if result.unreliable and not (doubts or _assumption(result)):
        doubts = ["There is little evidence that its predictions are right."]
    return " ".join(filter(None, [*doubts, _assumption(result)]))


def _assumption(result: Result) -> str:
    if (reason := result.reason("shares-assumed")) is None:
        return ""
    return _ASSUMED.format(assumption=_ASSUMPTIONS[reason.values["assumes"]], **reason.values)
