"""`confirm`: the page's first questions, answered in a table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path, PurePath
from typing import Any

from acclimate._api.run import Run
from acclimate._data.labels.labelled import UNKNOWN
from acclimate._data.labels.target_labels import each_readable
from acclimate._data.pixels.scale import Scale
from acclimate._data.places import Place
from acclimate._data.tables.answers import ANSWERS_FILE, Answer
from acclimate._data.tables.listings import Row, read_listing, refuse_two_labels, table_path
from acclimate._data.tables.records import is_frame
from acclimate._data.tables.text import class_named
from acclimate._errors import UsageError, listing
from acclimate._files import StrPath, normalised
from acclimate._label.opened import OpenRun, find_images, reading_rules, saved_folder
from acclimate._output.layout import CONFIRM_FILE
from acclimate._progress import muted, say
from acclimate._runs.answers import SKIPPED
from acclimate._runs.folder import RunFolder
from acclimate._runs.switching import is_against_answers


@dataclass(frozen=True)
class Confirmation:
    """What your answers say of a run.

    Attributes:
        confirmed: True if the recommended model is better than the one that you gave, and False if every new model is
            refuted. None if that needs more answers, or there is nothing to confirm.
        recommended: The model to use, by the name of its folder in the run: "model" or "teacher-model".
        verdict: The same in plain words, with what to do next.
        answers: How many of the questions have been answered.
        waiting: The images to answer next, in order. There are none once the run is settled.
    """

    confirmed: bool | None
    recommended: str
    verdict: str
    answers: int
    waiting: list[str]


def confirm(run: Run | StrPath, table: Any = None) -> Confirmation:
    """Confirm or refute a run's new models, from your labels for a few images on which they differ from yours.

    A refuted model is replaced in `RUN/model` by the one that you gave, and a confirmed best guess takes its place. The
    answers stay with the run, and teach its next update.

    Args:
        run: A run that was saved, or its folder.
        table: A file or a DataFrame with the columns `path` and `label`, and for boxes `x1,y1,x2,y2`. The default
            is the run's `confirm.csv`. It is read up to its first empty label.

    Raises:
        UsageError: The table cannot be read, or names a class that the model lacks. No answer is then recorded.
    """
    folder = _opened(saved_folder(run))
    if table is None:
        table = folder.table_to_confirm()
    elif not is_frame(table):
        table = Path(table).expanduser()
    questions = folder.request.questions
    if questions:
        _record(folder, _answers_in(table, folder))

    view = folder.view(folder.answers())
    if is_against_answers(folder.result, view.status.judgement):
        folder.switch(by_owner=False)
        folder = _opened(folder.path)
        view = folder.view(folder.answers())
    else:
        folder.refresh(view)

    judgement = view.status.judgement
    waiting = []
    if judgement.confirmed is None:
        waiting = [questions[key] for key in judgement.waiting or judgement.skipped if key in questions]
    return Confirmation(judgement.confirmed, view.recommended, view.verdict, len(judgement.used), waiting)


def _opened(path: Path) -> RunFolder:
    """The run with its questions. Its images may be gone, so they are looked for only if it needs them."""
    run = RunFolder.open(path)
    return OpenRun(run, find_images(run)) if run.upgrade.needs_images else run


def _answers_in(table: Any, run: RunFolder) -> dict[str, str]:
    """The class for each question that the table answers, by content hash."""
    path = table_path(table)
    found = read_listing(table).with_places(path)
    if found.problem:
        raise UsageError(found.problem)
    rows = list(takewhile(lambda row: row.label, found.rows))
    rest = found.rows[len(rows) :]
    if unread := sum(bool(row.label) for row in rest):
        say(f"{path} has no label on line {rest[0].line}, so the {unread} labels after it were not read.")
    refuse_two_labels(path, rows)

    classes = [*run.choices().classes(run.result), UNKNOWN]
    answers = {}
    for row, key in _matched(rows, path, run):
        label = class_named(row.label, classes)
        if label not in classes:
            raise UsageError(
                f"{path}, line {row.line}: the model has no class {row.label!r}. Its classes are: "
                f"{listing(classes, 40)}."
            )
        answers[key] = label
    own_table = run.path / CONFIRM_FILE
    if rows and not answers:
        raise UsageError(f"{path} labels none of the images that this run asks about. Those are in {own_table}.")
    # In the run's own table, deleting a row skips its image. Any other table may have been picked by hand.
    if answers and path.resolve() == own_table.resolve():
        return dict.fromkeys(_deleted(run.request.questions, found.rows, answers), SKIPPED) | answers
    return answers


def _deleted(questions: Mapping[str, str], rows: Sequence[Row], answers: Mapping[str, str]) -> list[str]:
    """The questions before the last answer that the table has no row for."""
    paths = {row.path for row in rows}
    last = [key for key in questions if key in answers][-1]
    return [key for key in takewhile(lambda key: key != last, questions) if questions[key] not in paths]


def _matched(rows: Sequence[Row], table: Path, run: RunFolder) -> list[tuple[Row, str]]:
    """The rows that answer a question, each with that question's content hash.

    An image is known by its content, so it may have moved. One whose file is gone is known by its path.
    """
    questions = run.request.questions
    by_path = {path: key for key, path in questions.items()}
    file_names = set(map(_file_name, questions.values()))
    rows = [row for row in rows if _file_name(row.path) in file_names]
    with muted():
        pictures = each_readable(table, [row.path for row in rows], Scale(reading_rules(run.request)))
    matched = []
    for row in rows:
        asked = by_path.get(row.path) or by_path.get(str(normalised(table.parent / row.path)))
        key = pictures[row.path].hashes[0].hex() if row.path in pictures else asked
        if key and key in questions:
            matched.append((row, key))
        elif asked:
            raise UsageError(
                f"{table}, line {row.line}: {row.path} now holds another picture than the one that the run saw. Delete "
                "that row, or adapt again."
            )
    return matched


def _file_name(name: str) -> str:
    return PurePath(Place.of(name).file).name


def _record(run: RunFolder, answers: Mapping[str, str]) -> None:
    """Add the answers to the page's table, as if they had been given there."""
    paths = run.request.questions

    def with_answers(rows: list[Answer]) -> list[Answer]:
        earlier = {row.content: row for row in rows}
        new = {}
        for key, label in answers.items():
            old = earlier.get(key)
            # Skipping an image keeps the label that it has.
            label = label or (old.label if old else SKIPPED)
            if old is None or old.is_bulk or old.label != label:
                new[key] = Answer(0, paths[key], label, key)
        return [*(row for row in rows if row.content not in new), *new.values()]

    if answers:
        run.edit_answers(ANSWERS_FILE, with_answers)
