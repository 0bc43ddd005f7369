"""Writing the page's answers into the RUN's two tables."""

from typing import Literal

from pydantic import BaseModel, Field

from acclimate._data.labels.labelled import UNKNOWN
from acclimate._data.tables.answers import ANSWERS_FILE, CHECK_FILE, Answer, AnswerTable
from acclimate._data.tables.text import class_named
from acclimate._errors import UsageError
from acclimate._label.grid import MOST_SHOWN
from acclimate._label.opened import OpenRun
from acclimate._workflows.answered import SKIPPED


class Change(BaseModel):
    """A `label` of None takes the answer back. With `only_if`, any other answer, such as another tab's, stays.

    `is_bulk` is given only to bring back an answer that was taken back.
    """

    image: str
    label: str | None
    only_if: str | None = None
    is_bulk: bool | None = None


class Changes(BaseModel):
    """In the mode "bulk" the owner picked the images out. In the others they were asked about."""

    mode: Literal["teach", "bulk", "check"]
    changes: list[Change] = Field(max_length=MOST_SHOWN)


def record(run: OpenRun, given: Changes) -> None:
    """All of the changes are saved, or none."""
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

    def changed(rows: list[Answer]) -> list[Answer]:
        earlier = {row.content: row for row in rows}
        new: dict[str, Answer | None] = {}
        for change in given.changes:
            old = earlier.get(change.image)
            if change.only_if is None or (old and class_named(old.label, names) == change.only_if):
                # Mending an answer does not alter how its image was chosen.
                is_bulk = old.is_bulk if old else given.mode == "bulk" and change.is_bulk is not False
                is_bulk &= not (given.mode == "teach" and change.image in run.to_confirm)
                answer = Answer(0, run.pictures.paths[change.image], change.label or SKIPPED, change.image, is_bulk)
                new[change.image] = None if change.label is None else answer
        return [*(row for row in rows if row.content not in new), *filter(None, new.values())]

    AnswerTable(run.folder / (CHECK_FILE if is_check else ANSWERS_FILE)).edit(changed)


def follow_paths(run: OpenRun) -> None:
    for name in (ANSWERS_FILE, CHECK_FILE):
        AnswerTable(run.folder / name).follow(run.pictures.paths)
