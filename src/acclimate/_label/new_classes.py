"""The classes that the owner adds on the page: making one, and renaming or removing it with its answers."""

from dataclasses import replace

from pydantic import BaseModel

from acclimate._data.labels.labelled import UNKNOWN
from acclimate._data.limits import check_class_count
from acclimate._data.names import clean_name, likeness_key
from acclimate._data.tables.answers import ANSWERS_FILE, CHECK_FILE, Answer
from acclimate._data.tables.text import class_named
from acclimate._errors import UsageError
from acclimate._label.opened import OpenRun
from acclimate._runs.answers import Choices

_LONGEST_NAME = 100


class Renaming(BaseModel):
    """A new name for an added class. None removes the class, and another class's name merges it into that."""

    name: str
    new_name: str | None


def add_class(run: OpenRun, name: str) -> None:
    """Make a class that answers may name, unless it exists."""
    choices = run.choices()
    name = clean_name(name)
    classes = choices.classes(run.result)
    if name not in classes:
        _check_name(name, classes)
        run.save_choices(choices.model_copy(update={"new_classes": [*choices.new_classes, name]}))


def rename_class(run: OpenRun, renaming: Renaming) -> None:
    """Rename a class with its answers. Those of one that is removed become "none of these", which is then true."""
    choices = run.choices()
    old = renaming.name
    new = UNKNOWN if renaming.new_name is None else clean_name(renaming.new_name)
    if old not in choices.new_classes:
        raise UsageError(f"“{old[:_LONGEST_NAME]}” is not a class that you added. Reload the page.")
    if new == old:
        return
    classes = choices.classes(run.result)
    is_new = renaming.new_name is not None and new not in classes
    if is_new:
        _check_name(new, [name for name in classes if name != old])
        # Both are classes while the answers move, so that a crash leaves every answer readable.
        run.save_choices(choices.model_copy(update={"new_classes": [*choices.new_classes, new]}))
    own = set(run.result.ids)

    def renamed(rows: list[Answer]) -> list[Answer]:
        return [
            replace(row, label=new) if row.content in own and class_named(row.label, classes) == old else row
            for row in rows
        ]

    for table in (ANSWERS_FILE, CHECK_FILE):
        run.edit_answers(table, renamed)
    run.save_choices(_with_name_replaced(choices, old, new if is_new else None))


def _with_name_replaced(choices: Choices, old: str, new: str | None) -> Choices:
    """The choices with a class renamed wherever they name it, or dropped if `new` is None."""

    def in_list(names: list[str]) -> list[str]:
        return list(filter(None, (new if name == old else name for name in names)))

    prior = choices.prior
    if isinstance(prior, dict):
        prior = {name: prior.get(name, prior.get(old, 0)) for name in in_list(list(prior))}
    find = None if choices.find is None else in_list(choices.find)
    return choices.model_copy(update={"new_classes": in_list(choices.new_classes), "find": find, "prior": prior})


def _check_name(name: str, classes: list[str]) -> None:
    if not (0 < len(name) <= _LONGEST_NAME and name.isprintable()) or name == UNKNOWN:
        raise UsageError(f"A class needs a name of 1 to {_LONGEST_NAME} characters on one line, other than {UNKNOWN}.")
    if twin := next((other for other in classes if likeness_key(other) == likeness_key(name)), None):
        raise UsageError(f"The model already has the class “{twin}”. Choose that, or another name.")
    check_class_count(len(classes) + 1, "The model")
