"""The page's options: what they are now, and changing them."""

from typing import Any

from acclimate._adapt.prior import given_prior
from acclimate._data.labels.labelled import UNKNOWN
from acclimate._errors import UsageError
from acclimate._label.opened import OpenRun
from acclimate._models.alarm import DEFAULT_RATE, images_needed, lowest_rate, percent
from acclimate._runs.answers import Answers, Choices


def current_options(run: OpenRun, choices: Choices) -> dict[str, Any]:
    """The options as the page shows them: those chosen there, and otherwise the run's own."""
    result = run.result
    search = result.find
    arguments = run.request.arguments
    of_the_run = {
        "unknown": UNKNOWN in result.classes,
        "keep_source": arguments.get("keep_source") is not False,
        "prior": arguments.get("prior") or "estimate",
        "find": search.classes if search else [],
        "false_alarms": search.false_alarms if search else DEFAULT_RATE,
    }
    return of_the_run | choices.arguments


def choose(run: OpenRun, changes: Choices) -> None:
    """Save the options that `changes` sets. Whatever the update would refuse is refused now, in the page's words."""
    answers = run.answers()
    choices = answers.choices.model_copy(update=changes.arguments)
    if isinstance(changes.prior, dict):
        if not any(changes.prior.values()):
            raise UsageError("Give at least one class a share over 0.")
        given_prior(changes.prior, choices.classes(run.result))
    if changes.find is not None or changes.false_alarms is not None:
        check_search(run, answers, choices)
    run.save_choices(choices)


def check_search(run: OpenRun, answers: Answers, choices: Choices) -> None:
    """Refuse the classes to catch, or the rate of false alarms, if no threshold could be set for them."""
    options = current_options(run, choices)
    classes = set(choices.classes(run.result))
    sought = set(options["find"])
    rate = options["false_alarms"]
    if not 0 < rate < 1:
        raise UsageError("The false alarms must be over 0% and under 100%.")
    if not sought:
        return
    if not sought <= classes:
        raise UsageError("This run has no such class. Reload the page.")
    if sought == classes:
        raise UsageError("Every class is ticked, so no image would be left to tell them from. Tick only the rare ones.")
    finds = sum(label in sought for label in answers.training.values())
    others = run.scene_count - finds
    if others < images_needed(rate):
        lowest = lowest_rate(others)
        remedy = f"Allow at least {percent(lowest)}." if lowest else "Adapt to more images first."
        raise UsageError(
            f"A threshold for {percent(rate)} false alarms needs {images_needed(rate):,} distinct images that are not "
            f"what you look for, and this run has {others:,}. {remedy}"
        )
