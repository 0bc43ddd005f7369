"""A `Result` in plain words."""

from dataclasses import asdict
from typing import Any

from acclimate._analysis import review
from acclimate._result import UNCHANGED, Result

_REASONS = {
    "too-few": "Fewer than {fewest} images are too few to judge any change by.",
    "sampled": "The search used a random {searched:,} of the {images:,} images.",
    "not-pictures": "These inputs are not pictures, so the teacher was not used.",
    "teacher-unsuited": "The teacher ({teacher}) groups these images worse than your model does, so it was set aside.",
    "diverged": "A training run ({run}) diverged, and was left out.",
    "statistics-no-gain": "New BatchNorm statistics did not make the model's own predictions clearly tighter.",
    "small-budget": "The shift is large. A larger --budget would allow going deeper, which may help.",
    "source-accuracy": "Its accuracy on the source images went from {before:.1%} to {after:.1%}.",
}
_OUTCOMES = {
    "asked-for": "You asked for it.",
    "chosen": "Chosen.",
    "outscored": "Another scored higher.",
    "not-better": "Not clearly better than your model.",
    "passed-over": "Passed over for the model with new statistics, which names groups more soundly.",
    "not-learned": "Your model could not learn these predictions well enough.",
    "relearned": "Learned again by tuning deeper.",
}


def headline(result: Result) -> str:
    if not result.was_judged:
        return f"Adapted with {result.chosen}. Check the result before you use it."
    if result.chosen == UNCHANGED:
        return "Keep your model: nothing was clearly better."
    return "Use the adapted model: it is probably better on these images."


def explanation(result: Result) -> str:
    tried = len(result.candidates) - 1
    if not result.was_judged:
        why = "You named the method, so the result was not compared with your original model. --method auto does that."
    elif result.chosen == UNCHANGED:
        why = f"None of the {tried} candidates grouped these images clearly better. " if tried else ""
        why += "The model in this run is yours, unchanged. More images, or a few labels, may find a gain."
    else:
        why = (
            f"Of {tried} candidates, “{result.chosen}” did best: it keeps look-alike images in one class clearly "
            "more often than your original model does."
        )
    return " ".join([why, *(_REASONS[reason.code].format(**reason.values) for reason in result.reasons)])


def score_meaning(result: Result) -> str:
    if not result.was_judged:
        return "One method was run, so there is no score."
    return (
        "The score says how much more tightly look-alike images share a class than under the original model, less a "
        "price for overruling that model. It is worked out without labels, and is not an accuracy. "
        "Only a score above zero can replace the original model."
    )


def candidate_rows(result: Result) -> list[dict[str, Any]]:
    rows = []
    for candidate in result.candidates:
        outcome = _OUTCOMES[candidate.outcome]
        if candidate.labelled_right is not None:
            outcome += f" Right on {candidate.labelled_right} of your labelled images, unaided."
        rows.append(asdict(candidate) | {"outcome": outcome, "chosen": candidate.name == result.chosen})
    return rows


def warnings(result: Result) -> list[str]:
    sampled = len(result.neighbours)
    misfits = round(len(review.misfits(result.before[:sampled], result.neighbours)) * len(result.after) / sampled)
    before, after = result.before.argmax(1), result.after.argmax(1)
    return review.warnings_about(before, after, result.shares, misfits, result.classes)
