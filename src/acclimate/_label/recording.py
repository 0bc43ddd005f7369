"""Writing the page's answers into the RUN's two tables."""

from typing import Literal

from pydantic import BaseModel, Field

from acclimate._data.labels.labelled import UNKNOWN
from acclimate._data.tables.answers import ANSWERS_FILE, CHECK_FILE, Answer
from acclimate._data.tables.text import class_named
from acclimate._errors import UsageError
from acclimate._label.grid import MOST_SHOWN
from acclimate._label.new_classes import add_class
from acclimate._label.opened import OpenRun
from acclimate._runs.answers import SKIPPED, Answers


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
        """Whether it may take the place of the stored answer. A skip says nothing, so any class may replace one."""
        return answer == self.was or bool(self.label and not answer)


class Changes(BaseModel):
    """The answers of one request of the page.

    In the mode "bulk" the owner picked the images out, and in the others they were asked about. A `new_class` is made
    first, so that the labels can name it.
    """

    mode: Literal["teach", "bulk", "check", "review"]
    changes: list[Change] = Field(max_length=MOST_SHOWN)
    new_class: str | None = None


def record(run: OpenRun, given: Changes) -> dict[str, str | None]:
    """Save the changes in one step, but for any that would erase a newer answer. Returns those answers, by image."""
    if given.new_class is not None:
        add_class(run, given.new_class)
    answers = run.answers()
    names = {SKIPPED, UNKNOWN, *answers.choices.classes(run.result)}
    _refuse_strange(run, answers, given, names)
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
                path = run.pictures.paths[change.image]
                is_bulk = _is_bulk(run, given.mode, change, old)
                new[change.image] = Answer(0, path, change.label, change.image, is_bulk=is_bulk)
        return [*(row for row in rows if row.content not in new), *filter(None, new.values())]

    run.edit_answers(CHECK_FILE if given.mode == "check" else ANSWERS_FILE, changed)
    return newer


def _refuse_strange(run: OpenRun, answers: Answers, given: Changes, names: set[str]) -> None:
    """Refuse a class that is not among `names`, or an image that this screen does not offer."""
    if given.mode == "check":
        allowed = {*run.sample.to_ask(answers), *answers.checked}
    else:
        allowed = {*answers.given, *(run.pictures.places.keys() - set(run.sample.reserved))}
    for change in given.changes:
        if change.label is not None and change.label not in names:
            raise UsageError(f"This run has no class {change.label[:100]!r}. Reload the page.")
        if change.image not in allowed or change.image in run.gone:
            raise UsageError("That image cannot be labelled on this screen. Reload the page.")


def _is_bulk(run: OpenRun, mode: str, change: Change, old: Answer | None) -> bool:
    """Whether an answer counts as picked out by the owner, and not as asked for."""
    if mode == "check":
        return False
    if change.is_bulk is not None:
        return change.is_bulk
    if mode == "teach" and change.image in run.request.questions:
        return False
    # Mending an answer does not alter how its image was chosen.
    return old.is_bulk if old else mode == "bulk"
