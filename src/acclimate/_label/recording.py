"""Writing the page's answers into the RUN's two tables."""

from dataclasses import replace
from typing import Literal

from pydantic import BaseModel, Field

from acclimate._data.labels.labelled import UNKNOWN
from acclimate._data.tables.answers import ANSWERS_FILE, CHECK_FILE, Answer, AnswerTable
from acclimate._data.tables.text import class_named
from acclimate._errors import UsageError
from acclimate._label.grid import MOST_SHOWN
from acclimate._label.new_classes import add_class
from acclimate._label.opened import OpenRun
from acclimate._runs.answers import SKIPPED


class Change(BaseModel):
    """A new answer for one image. A `label` of None takes its answer back.

    Attributes:
        was: The answer that the page knew the image to have. If it has another by now, that one stays.
        is_bulk: Given only by Undo, to bring back how the earlier answer was given.
    """

    image: str
    label: str | None
    was: str | None = None
    is_bulk: bool | None = None

    def may_replace(self, answer: str | None) -> bool:
        """A skip says nothing, so any class may take its place."""
        return answer == self.was or bool(self.label and not answer)


class Changes(BaseModel):
    """In the mode "bulk" the owner picked the images out. In the others they were asked about.

    A `new_class` is made first, so that the labels can name it.
    """

    mode: Literal["teach", "bulk", "check"]
    changes: list[Change] = Field(max_length=MOST_SHOWN)
    new_class: str | None = None


def record(run: OpenRun, given: Changes) -> dict[str, str | None]:
    """Save the changes in one step, but for any that would erase a newer answer. Returns those answers, by image."""
    if given.new_class is not None:
        add_class(run, given.new_class)
    answers, is_check = run.answers(), given.mode == "check"
    names = {SKIPPED, UNKNOWN, *answers.choices.classes(run.result)}
    if is_check:
        allowed = {*run.sample.to_ask(answers), *answers.checked}
    else:
        allowed = {*answers.given, *(run.pictures.places.keys() - set(run.sample.reserved))}
    for change in given.changes:
        if change.label is not None and change.label not in names:
            raise UsageError(f"This run has no class {change.label[:100]!r}. Reload the page.")
        if change.image not in allowed or change.image in run.gone:
            raise UsageError("That image cannot be labelled on this screen. Reload the page.")
    newer: dict[str, str | None] = {}

    def changed(rows: list[Answer]) -> list[Answer]:
        earlier = {row.content: row for row in rows}
        new: dict[str, Answer | None] = {}
        for change in given.changes:
            old = earlier.get(change.image)
            answer = class_named(old.label, names) if old else None
            if not change.may_replace(answer):
                newer[change.image] = answer
            elif change.label is None:
                new[change.image] = None
            else:
                row = Answer(0, run.pictures.paths[change.image], change.label, change.image)
                new[change.image] = replace(row, is_bulk=_is_bulk(run, given.mode, change, old))
        return [*(row for row in rows if row.content not in new), *filter(None, new.values())]

    AnswerTable(run.folder / (CHECK_FILE if is_check else ANSWERS_FILE)).edit(changed)
    return newer


def _is_bulk(run: OpenRun, mode: str, change: Change, old: Answer | None) -> bool:
    if mode == "check":
        return False
    if change.is_bulk is not None:
        return change.is_bulk
    if mode == "teach" and change.image in run.to_confirm:
        return False
    # Mending an answer does not alter how its image was chosen.
    return old.is_bulk if old else mode == "bulk"


def follow_paths(run: OpenRun) -> None:
    for name in (ANSWERS_FILE, CHECK_FILE):
        AnswerTable(run.folder / name).follow(run.pictures.paths)
