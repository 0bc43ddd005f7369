"""Reading the answers to a run's questions from a table, such as its `confirm.csv`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import takewhile
from pathlib import Path, PurePath
from typing import Any

from acclimate._data.labels.labelled import UNKNOWN
from acclimate._data.labels.target_labels import each_readable
from acclimate._data.pixels.scale import Scale
from acclimate._data.places import Place
from acclimate._data.tables.answers import ANSWERS_FILE, Answer
from acclimate._data.tables.listings import Row, read_listing, refuse_two_labels, table_path
from acclimate._data.tables.text import class_named
from acclimate._errors import UsageError, listing
from acclimate._files import normalised
from acclimate._progress import muted, say
from acclimate._runs.answers import SKIPPED
from acclimate._runs.folder import RunFolder


def answers_in(table: Any, run: RunFolder, own_table: Path) -> dict[str, str]:
    """The class for each question that the table answers, by content hash. `own_table` is the `confirm.csv`."""
    path = table_path(table)
    found = read_listing(table).with_places(path)
    if found.problem:
        raise UsageError(found.problem)
    every_row = found.rows
    if kept := run.kept_pictures:
        every_row = [replace(row, path=kept.relocated(row.path)) for row in every_row]
    rows = list(takewhile(lambda row: row.label, every_row))
    rest = every_row[len(rows) :]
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
    if rows and not answers:
        raise UsageError(f"{path} labels none of the images that this run asks about. Those are in {own_table}.")
    # In the run's own table, deleting a row skips its image. Any other table may have been picked by hand.
    if answers and path.resolve() == own_table.resolve():
        return dict.fromkeys(_deleted(run.question_paths, every_row, answers), SKIPPED) | answers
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
    copies = {path: key for key, path in run.question_paths.items() if path not in by_path}
    file_names = set(map(_file_name, [*by_path, *copies]))
    rows = [row for row in rows if _file_name(row.path) in file_names]
    with muted():
        pictures = each_readable(table, [row.path for row in rows if row.path not in copies], Scale(run.request.rules))
    matched = []
    for row in rows:
        asked = (by_path | copies).get(row.path) or by_path.get(str(normalised(table.parent / row.path)))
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


def record_answers(run: RunFolder, answers: Mapping[str, str]) -> None:
    """Add the answers to the page's table, as if they had been given there."""
    paths = run.question_paths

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
