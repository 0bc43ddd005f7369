"""The page's options: what they are now, and changing them."""

from typing import Any

from acclimate._auto.prior import given_prior
from acclimate._data.labels.labelled import UNKNOWN
from acclimate._data.limits import check_class_count
from acclimate._data.tables.text import clean_name, likeness_key
from acclimate._errors import UsageError
from acclimate._models.alarm import DEFAULT_RATE, check_enough, checked_rate
from acclimate._result import Result
from acclimate._workflows.choices import Choices
from acclimate._workflows.class_names import sought_classes

_LONGEST_NAME = 100


def current_options(result: Result, choices: Choices) -> dict[str, Any]:
    arguments = result.request["arguments"]
    of_the_run = {
        "unknown": UNKNOWN in result.classes,
        "keep_source": arguments.get("keep_source") is not False,
        "prior": arguments.get("prior") or "estimate",
        "find": result.find.get("classes", []),
        "false_alarms": result.find.get("false_alarms", DEFAULT_RATE),
    }
    return of_the_run | choices.arguments


def with_changes(result: Result, choices: Choices, changes: Choices) -> Choices:
    """Whatever can be refused without loading a network is refused now, and not at the update."""
    for name in map(clean_name, changes.new_classes):
        if name not in (classes := choices.classes(result)):
            _check_new_class(name, classes)
            choices = choices.model_copy(update={"new_classes": [*choices.new_classes, name]})
    choices = choices.model_copy(update=changes.arguments)
    options, classes = current_options(result, choices), choices.classes(result)
    if isinstance(changes.prior, dict):
        given_prior(changes.prior, classes)
    rate = checked_rate(options["false_alarms"])
    if sought_classes(options["find"], classes) and not result.find:
        check_enough(len(result.hashes), rate)
    return choices


def _check_new_class(name: str, classes: list[str]) -> None:
    if not (0 < len(name) <= _LONGEST_NAME and name.isprintable()) or name == UNKNOWN:
        raise UsageError(f"A class needs a name of 1 to {_LONGEST_NAME} characters on one line, other than {UNKNOWN}.")
    if twin := next((each for each in classes if likeness_key(each) == likeness_key(name)), None):
        raise UsageError(f"The model already has the class “{twin}”. Choose that, or another name.")
    check_class_count(len(classes) + 1, "The model")
