"""How a run came to its result, for the report's section for experts."""

from dataclasses import asdict
from typing import Any

from acclimate._report import notes
from acclimate._result import UNCHANGED, Result

_OUTCOMES = {
    "asked-for": "You asked for it.",
    "chosen": "Chosen.",
    "baseline": "The others are scored against it.",
    "best-guess": "The best guess, but not adopted.",
    "weighed": "Counted towards the last candidate.",
    "not-better": "Not clearly better than your model.",
    "catches-fewer": "It catches no more than the chosen one.",
    "outscored": "Scored above zero, but another was preferred.",
    "relearned": "Learned again, with more layers trained.",
    "not-learned": "Your model could not learn these predictions well enough.",
}
_OPINIONS = {"profile": "the profile of its training images", "namer": "the class names"}
_RECALLS_SHOWN = 3


def details(result: Result, method: str) -> list[str]:
    """By which `method` the model was made, how it is estimated to do, and which site it counts towards."""
    return list(filter(None, [method, _estimate(result), _recalls(result), notes.site(result)]))


def method(result: Result) -> str:
    """Which named method ran, or which evidence `auto` labelled the images from."""
    if not result.was_judged:
        return f"It was adapted with {result.chosen}. Only --method auto compares the result with your original model."
    if result.chosen == UNCHANGED:
        return ""
    evidence = result.evidence
    heard = [words for name, words in _OPINIONS.items() if evidence.has_opinion(name)]
    if evidence.label_count:
        heard.append("your labels")
    if evidence.prior is not None:
        heard.append("the class shares that you gave")
    if heard:
        return f"The images were labelled for training from {', '.join(['your model', *heard[:-1]])} and {heard[-1]}."
    return "Images that look alike were put in one class. Only your model said which class that is."


def _estimate(result: Result) -> str:
    if not result.estimates:
        return ""
    shown = {name: f"{value:.0%}" for name, value in result.estimates.items()}
    shown |= {name: f"{shown[name]} ({low:.0%} to {high:.0%})" for name, (low, high) in result.ranges.items()}
    figures = f"{shown['before']} for your model"
    if result.has_two_models:
        figures += f", and {shown.get('best_guess', shown['after'])} for the adapted one"
    return f"The estimated accuracy is {figures}. It is not a measurement, and can be far out."


def _recalls(result: Result) -> str:
    """The recall of the classes that do worst. The report has a table of them all."""
    if not (result.recalls and result.evidence.label_count):
        return ""
    recalls = {name: recall["after"] for name, recall in result.recalls.items()}
    worst = sorted(recalls, key=recalls.__getitem__)[:_RECALLS_SHOWN]
    figures = ", ".join(f"{recalls[name]:.0%} of “{name}”" for name in worst)
    lowest = " Those are the lowest." if len(recalls) > len(worst) else ""
    return f"By your labels, it finds about {figures}.{lowest}"


def score_meaning(result: Result) -> str:
    """How to read the candidates' scores."""
    if not result.was_judged:
        return "One method was run, so there is no score."
    return (
        "The score says how much likelier a candidate's predictions are than your model's, on all the evidence and "
        "less a margin for chance. It is not an accuracy. Only a score above zero can replace your model."
    )


def candidate_rows(result: Result) -> list[dict[str, Any]]:
    """The candidates as `run.json` and the report list them, with each outcome in words."""
    rows = []
    for candidate in result.candidates:
        outcome = _OUTCOMES[candidate.outcome]
        if candidate.labelled_right is not None:
            outcome += f" Right on {candidate.labelled_right} of your labelled images, without being told them."
        rows.append(asdict(candidate) | {"outcome": outcome, "chosen": candidate.name == result.chosen})
    return rows
