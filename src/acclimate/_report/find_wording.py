"""The `Result` of a run with --find, in plain words."""

import shlex
from collections.abc import Iterable

import numpy as np

from acclimate._analysis.checks import Judgement
from acclimate._analysis.metrics import rare_classes
from acclimate._analysis.sequential import accuracy_interval
from acclimate._data.labels.labelled import known_classes
from acclimate._models.alarm import FEWEST_FINDS, percent
from acclimate._report.status import CONFIRM, Action, Advice
from acclimate._result import KEEP, Result, SearchResult

SCORE_MEANING = (
    "The score is the share that a candidate catches of the labelled finds, and of the likeliest other "
    "images. It compares the candidates, and is higher than their recall."
)
_UNFOUND = "The threshold assumes that no unlabelled image is one that you look for, so any that are make it stricter."


def sought(classes: Iterable[str]) -> str:
    return " or ".join(f"“{name}”" for name in classes)


def advice(result: Result, judgement: Judgement) -> Advice:
    if judgement.needs_answers:
        step = CONFIRM
    elif result.unreliable:
        step = Action.TEACH, "label the images that are likeliest to be what you look for, and then update the model"
    else:
        step = Action.CHECK, "measure the recall and the false alarms, by labelling a sample"
    return Advice(_headline(result, judgement), _estimate(result), result.unreliable, *step)


def _headline(result: Result, judgement: Judgement) -> str:
    assert result.find
    names = sought(result.find.classes)
    made = "Your model has a new threshold" if result.decision == KEEP else "The model was retrained, with a threshold"
    if judgement.confirmed:
        state = "Your answers confirm " + ("the model on the teacher." if judgement.prefers_teacher else "it.")
    else:
        state = "Your answers refute it." if judgement.confirmed is False else "It is unconfirmed."
    if not result.unreliable:
        return f"{made} for {names}. {state}"
    misses = accuracy_interval(result.find.caught, result.find.found)[1] < 1 / 2
    doubt = "it misses most of them" if misses else "how much it catches is not known"
    return f"{made} for {names}. {state} Do not rely on it yet, since {doubt}."


def grounds(result: Result) -> str:
    assert result.find
    rate = result.find.false_alarms
    kept = "Retraining did not make it catch more. " if result.decision == KEEP else ""
    return (
        f"{kept}The threshold is set for at most {percent(rate)} false alarms, which is {1000 * rate:.3g} of every "
        f"1,000 other images. Counting the true finds too, {1000 * _own_row(result.find)['alarms']:.0f} of every 1,000 "
        "images raise an alarm here."
    )


def _own_row(search: SearchResult) -> dict[str, float]:
    return next(row for row in search.trade if row["false_alarms"] == search.false_alarms)


def _estimate(result: Result) -> str:
    assert result.find
    labels, found, caught = result.find.labels, result.find.found, result.find.caught
    if not labels:
        return f"Only labels can tell how many it catches. {_UNFOUND}"
    is_all = labels == result.find.scenes
    if found < FEWEST_FINDS:
        text = f"Only {found} of your {labels} labels name what you look for, too few to know how many it catches."
    else:
        text = f"It catches {caught} of the {found} finds among your {labels} labels, each scored as if it were unseen."
        text += "" if is_all else " The easy ones are found first, so expect it to catch a smaller share of all."
    return text if is_all else f"{text} {_UNFOUND}"


def suggestion(result: Result) -> str:
    """For a run without --find."""
    classes = known_classes(result.classes)
    predicted = np.bincount(result.likeliest.argmax(1), minlength=len(result.classes))
    sources = [result.evidence.get("prior"), predicted, result.shares, result.evidence.get("usual_shares")]
    shares = (dict(zip(classes, each.tolist(), strict=False)) for each in sources if each is not None)
    if not (rare := next(filter(None, map(rare_classes, shares)), None)):
        return ""
    return (
        f"“{rare[0]}” seems to be rare, so the accuracy says little about it. If it is what you look for, choose it "
        f"under Options on the labelling page, or adapt with `--find {shlex.quote(rare[0])}`."
    )
