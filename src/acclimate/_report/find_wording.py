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
    """The classes to catch, as a phrase."""
    return " or ".join(f"“{name}”" for name in classes)


def advice(result: Result, search: SearchResult, judgement: Judgement) -> Advice:
    """The advice on a search that its check has not measured yet."""
    if judgement.needs_answers:
        step = CONFIRM
    elif result.unreliable:
        step = Action.TEACH, "label the images that are likeliest to be what you look for, and then update the model"
    else:
        step = Action.CHECK, "measure the recall and the false alarms, by labelling a sample"
    return Advice(_headline(result, search, judgement), _estimate(search), result.unreliable, *step)


def _headline(result: Result, search: SearchResult, judgement: Judgement) -> str:
    names = sought(search.classes)
    made = "Your model has a new threshold" if result.decision == KEEP else "The model was retrained, with a threshold"
    if judgement.confirmed:
        state = "Your answers confirm " + ("the model on the teacher." if judgement.prefers_teacher else "it.")
    else:
        state = "Your answers refute it." if judgement.confirmed is False else "It is unconfirmed."
    if not result.unreliable:
        return f"{made} for {names}. {state}"
    misses = accuracy_interval(search.caught, search.found)[1] < 1 / 2
    doubt = "it misses most of them" if misses else "how much it catches is not known"
    return f"{made} for {names}. {state} Do not rely on it yet, since {doubt}."


def grounds(result: Result, search: SearchResult) -> str:
    """What the threshold was set for, and how many alarms it raises here."""
    rate = search.false_alarms
    kept = "Retraining did not make it catch more. " if result.decision == KEEP else ""
    return (
        f"{kept}The threshold is set for at most {percent(rate)} false alarms, which is {1000 * rate:.3g} of every "
        f"1,000 other images. Counting the true finds too, {1000 * _own_row(search)['alarms']:.0f} of every 1,000 "
        "images raise an alarm here."
    )


def _own_row(search: SearchResult) -> dict[str, float]:
    """The operating point of the threshold that was set."""
    return next(row for row in search.trade if row["false_alarms"] == search.false_alarms)


def _estimate(search: SearchResult) -> str:
    labels = search.labels
    found = search.found
    if not labels:
        return f"Only labels can tell how many it catches. {_UNFOUND}"
    is_all = labels == search.scenes
    if found < FEWEST_FINDS:
        text = f"Only {found} of your {labels} labels name what you look for, too few to know how many it catches."
    else:
        text = (
            f"It catches {search.caught} of the {found} finds among your {labels} labels, each scored as if it were "
            "unseen."
        )
        if not is_all:
            text += " The easy ones are found first, so expect it to catch a smaller share of all."
    return text if is_all else f"{text} {_UNFOUND}"


def suggestion(result: Result) -> str:
    """For a run without --find, a hint to use it if a class seems rare."""
    classes = known_classes(result.classes)
    predicted = np.bincount(result.likeliest.argmax(1), minlength=len(result.classes))
    evidence = result.evidence
    sources = [evidence.prior, predicted, result.shares, evidence.usual_shares]
    shares = [dict(zip(classes, source.tolist(), strict=False)) for source in sources if source is not None]
    rare = next(filter(None, map(rare_classes, shares)), None)
    if not rare:
        return ""
    return (
        f"“{rare[0]}” seems to be rare, so the accuracy says little about it. If it is what you look for, choose it "
        f"under Options on the labelling page, or adapt with `--find {shlex.quote(rare[0])}`."
    )
