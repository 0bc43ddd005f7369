"""`confirm`: the page's first questions, answered in a table."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path, PurePath
from typing import Any

from acclimate._api.run import Run
from acclimate._data.images import check_source
from acclimate._data.labels.labelled import UNKNOWN
from acclimate._data.pixels.scale import Scale
from acclimate._data.tables.answers import ANSWERS_FILE, Answer, AnswerTable
from acclimate._data.tables.consistency import refuse_two_labels
from acclimate._data.tables.frames import is_frame
from acclimate._data.tables.listings import Row, read_listing, table_path
from acclimate._data.tables.locating import listed_source
from acclimate._data.tables.text import class_named
from acclimate._errors import UsageError, listing
from acclimate._files import StrPath, write_text
from acclimate._label.finding import find_images, reading_rules
from acclimate._label.opened import OpenRun, RunFiles, read_run, saved_folder
from acclimate._label.pictures import Pictures
from acclimate._output.layout import CONFIRM_FILE
from acclimate._progress import muted, say
from acclimate._report.page import appendix_in
from acclimate._report.view import View
from acclimate._runs.answers import SKIPPED, Answers
from acclimate._runs.choices import Choices
from acclimate._runs.confirming import Disagreements
from acclimate._runs.switching import is_against_answers, switch
from acclimate._runs.viewing import refresh, view_of
from acclimate._runs.writing import questions_text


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
        table: A file or a DataFrame with the columns `path` and `label`. The default is the run's `confirm.csv`. It is
            read up to its first empty label.

    Raises:
        UsageError: The table cannot be read, or names a class that the model lacks. No answer is then recorded.
    """
    files = _opened(saved_folder(run))
    questions, own = _questions(files), files.folder / CONFIRM_FILE
    if table is None and not own.exists():
        write_text(own, questions_text(questions.values()))
    if questions:
        given = own if table is None else table if is_frame(table) else Path(table).expanduser()
        _record(files.folder, _answers_in(given, files, questions), questions)

    view = _view(files)
    appendix = files.appendix if isinstance(files, OpenRun) else appendix_in(files.report)
    if is_against_answers(files.result, view.status.judgement):
        rows = files.listed if isinstance(files, OpenRun) else files.request.listed or []
        switch(files.folder, files.result, files.request, files.version, rows, appendix, by_owner=False)
        view = _view(read_run(files.folder))
    else:
        refresh(view, appendix, files.folder, files.version)
    judgement = view.status.judgement
    to_answer = judgement.waiting or judgement.skipped if judgement.confirmed is None else ()
    waiting = [questions[key] for key in to_answer if key in questions]
    return Confirmation(judgement.confirmed, view.recommended, view.verdict, len(judgement.used), waiting)


def _opened(folder: Path) -> RunFiles:
    """A run that recorded no questions needs its images, to name them."""
    files = read_run(folder)
    if files.request.questions is not None:
        return files
    return OpenRun(**vars(files), pictures=Pictures(find_images(folder, files.result, files.request)))


def _questions(files: RunFiles) -> dict[str, str]:
    """The path of each image to ask about, by its content hash."""
    if not isinstance(files, OpenRun):
        return files.request.questions or {}
    keys = (files.result.ids[row] for row in Disagreements(files.result).rows)
    return {key: files.pictures.paths[key] for key in keys if key not in files.gone}


def _view(files: RunFiles) -> View:
    answers = Answers.read(files.result, files.folder)
    if answers.problem:
        raise UsageError(answers.problem)
    return view_of(
        files.result,
        files.request,
        files.details,
        files.folder,
        answers,
        files.gone if isinstance(files, OpenRun) else (),
    )


def _answers_in(table: Any, files: RunFiles, questions: Mapping[str, str]) -> dict[str, str]:
    """The class for each question that the table answers, by content hash."""
    path, found = table_path(table), read_listing(table)
    if found.problem:
        raise UsageError(found.problem)
    rows = list(takewhile(lambda row: row.label, found.rows))
    if unread := sum(bool(row.label) for row in found.rows[len(rows) :]):
        say(f"{path} has no label on line {found.rows[len(rows)].line}, so the {unread} labels after it were not read.")
    refuse_two_labels(path, rows)
    classes, answers = [*Choices.read(files.folder).classes(files.result), UNKNOWN], {}
    for row, key in _matched(rows, path, files, questions):
        if (label := class_named(row.label, classes)) not in classes:
            raise UsageError(
                f"{path}, line {row.line}: the model has no class {row.label!r}. Its classes are: "
                f"{listing(classes, 40)}."
            )
        answers[key] = label
    if rows and not answers:
        raise UsageError(
            f"{path} labels none of the images that this run asks about. Those are in {files.folder / CONFIRM_FILE}."
        )
    # In the run's own table, deleting a row skips its image. Any other table may have been picked by hand.
    is_own = path.resolve() == (files.folder / CONFIRM_FILE).resolve()
    listed, answered = {row.path for row in found.rows}, [key for key in questions if key in answers]
    passed = takewhile(lambda key: key != answered[-1], questions) if is_own and answered else ()
    skipped = {key: SKIPPED for key in passed if questions[key] not in listed}
    return skipped | answers


def _matched(rows: Sequence[Row], table: Path, files: RunFiles, questions: Mapping[str, str]) -> list[tuple[Row, str]]:
    """An image is known by its content, so it may have moved. One whose file is gone is known by its path."""
    by_path, names = (
        {path: key for key, path in questions.items()},
        {PurePath(path).name for path in questions.values()},
    )
    scale, matched = Scale(reading_rules(files.request)), []
    for row in (row for row in rows if PurePath(row.path).name in names):
        asked = by_path.get(row.path) or by_path.get(os.path.abspath(table.parent / row.path))  # noqa: PTH100
        key = asked
        with suppress(UsageError), muted():
            key = check_source(listed_source(table, [row.path], scale, False), row.path).hashes[0].hex()
        if key and key in questions:
            matched.append((row, key))
        elif asked:
            raise UsageError(
                f"{table}, line {row.line}: {row.path} now holds another picture than the one that the run saw. Delete "
                "that row, or adapt again."
            )
    return matched


def _record(folder: Path, answers: Mapping[str, str], paths: Mapping[str, str]) -> None:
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
        AnswerTable(folder / ANSWERS_FILE).edit(with_answers)
