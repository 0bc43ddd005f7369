"""The tables that a new run writes for its owner: `confirm.csv`, `label-next.csv`, and a method's own."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from acclimate._data.images import Images, absolute_name
from acclimate._data.places import PLACE_TITLES
from acclimate._data.tables.answers import ANSWERS_FILE, AnswerTable
from acclimate._data.tables.listings import read_listing
from acclimate._data.tables.text import image_table_text
from acclimate._errors import UsageError
from acclimate._files import encoded, write_bytes, write_text
from acclimate._fitting.fit import Data
from acclimate._output.folder import Output
from acclimate._output.guard import first_line_matches
from acclimate._output.layout import CONFIRM_FILE
from acclimate._progress import say
from acclimate._result import Result
from acclimate._runs.record import RunRecord

_TO_LABEL = 48
_TO_LABEL_COLUMNS = ("label", "suggestion", "content_hash")
is_label_next = first_line_matches(f"{PLACE_TITLES},label,suggestion(,content_hash)?")


def questions_text(paths: Iterable[str]) -> str:
    """The content of `confirm.csv`: these images, with their labels left empty."""
    return image_table_text(["label"], ((path, "") for path in paths))


def write_questions(output: Output, paths: Iterable[str]) -> None:
    """Stage `confirm.csv`. The last run's is kept under another name, if it has answers that were never read."""
    old = output.path / CONFIRM_FILE
    if old.is_file() and _has_unread_answers(old):
        name = output.free_name("earlier-confirm", ".csv")
        write_bytes(output.staging / name, old.read_bytes())
        say(f"{old} had answers that `acclimate confirm` never read. They are kept in {output.path / name}.")
    write_text(output.staging / CONFIRM_FILE, questions_text(paths))


def _has_unread_answers(table: Path) -> bool:
    try:
        read = {(row.path, row.label) for row in AnswerTable(table.with_name(ANSWERS_FILE)).rows()}
        rows = read_listing(table).with_places(table).rows
        return any(row.label and (row.path, row.label) not in read for row in rows)
    except UsageError:
        return table.read_bytes() != encoded(questions_text(()))


def write_label_next(output: Output, record: RunRecord, data: Data) -> tuple[list[int], str]:
    """Stage the table of the images that are most worth labelling. Returns their rows, and the table's name."""
    result = record.result
    answers: dict[bytes, int] = {}
    if data.labelled:
        answers |= zip(data.labelled.images.hashes, data.labelled.labels.tolist(), strict=True)
    if data.unknown:
        answers |= dict.fromkeys(data.unknown.hashes, len(result.classes))
    to_label = [question.index for question in record.kind.questions().next(answers, _TO_LABEL)]

    names = data.target.names
    suggestions = result.named(result.likeliest).tolist()
    rows = ((absolute_name(names[row]), "", suggestions[row], result.ids[row]) for row in to_label)
    name = output.free_name("label-next", ".csv", _is_not_filled_in)
    write_text(output.staging / name, image_table_text(_TO_LABEL_COLUMNS, rows))
    return to_label, name


def _is_not_filled_in(path: Path) -> bool:
    try:
        return is_label_next(path) and not any(row.label for row in read_listing(path).rows)
    except (UsageError, OSError):
        return False


def write_method_tables(output: Output, result: Result, data: Data) -> None:
    """Stage what a named method measured of each image, such as `transferability.csv`."""
    # With no source, the labelled images stand in for it.
    source = data.source or data.labelled
    domains = {"source": source.images} if source else {}
    domains["target"] = data.target
    for table in dict.fromkeys(key.partition("/")[0] for key in result.tables):
        columns = [key.split("/", 2)[2] for key in result.tables if key.startswith(f"{table}/target/")]
        text = image_table_text(("domain", *columns), _method_rows(result, table, columns, domains))
        write_text(output.staging / f"{table}.csv", text)


def _method_rows(result: Result, table: str, columns: list[str], domains: dict[str, Images]) -> Iterator[list[Any]]:
    for domain, images in domains.items():
        if f"{table}/{domain}/{columns[0]}" not in result.tables:
            continue
        names = images.names
        values = np.stack([result.tables[f"{table}/{domain}/{column}"] for column in columns], axis=1)
        for row in images.given_order:
            yield [names[row], domain, *(float(f"{value:.6g}") for value in values[row])]
