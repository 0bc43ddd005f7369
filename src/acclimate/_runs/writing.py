"""The files of a RUN."""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path, PurePath
from typing import Any

import numpy as np

from acclimate._data.images import Images, absolute_name
from acclimate._data.pixels.sources import files_named
from acclimate._data.tables.answers import ANSWERS_FILE, AnswerTable
from acclimate._data.tables.listings import read_listing
from acclimate._data.tables.text import table_text
from acclimate._errors import UsageError
from acclimate._files import encoded, write_bytes, write_text
from acclimate._fitting.fit import Data
from acclimate._output.folder import Output
from acclimate._output.guard import first_line_matches
from acclimate._output.layout import CONFIRM_FILE, PREDICTIONS_FILE, RESULT_FILE
from acclimate._output.predictions import Predictions
from acclimate._progress import say
from acclimate._report.appendix import render_appendix
from acclimate._report.view import View
from acclimate._result import Result
from acclimate._runs.confirming import Disagreements
from acclimate._runs.kinds import questions_of
from acclimate._runs.result_file import Listed, RunRequest, write_result
from acclimate._runs.spec import RunSpec
from acclimate._runs.viewing import write_view

_TO_LABEL = 48
_TO_LABEL_COLUMNS = ("path", "label", "suggestion", "content_hash")


def listed(target: Images) -> Listed:
    names = target.names
    return [(names[row], row) for row in target.given_order.tolist()]


def listed_as_before(folder: Path, result: Result, request: RunRequest, images: Images) -> Listed:
    """So that the new predictions have the paths and the order of the old."""
    if request.listed is not None:
        rows = {key: row for row, key in enumerate(images.hashes)}
        pairs = ((name, result.hashes[row].tobytes()) for name, row in request.listed)
        return [(name, rows[key]) for name, key in pairs if key in rows]
    # An earlier release kept the names only in its predictions. Each is the end of an image's path.
    by_name, table = defaultdict(list), folder / PREDICTIONS_FILE
    for name, row in listed(images):
        by_name[PurePath(name).name].append((PurePath(name).parts, row))
    found = []
    for old in read_listing(table).rows if request.files and table.is_file() else ():
        end = tuple(part for part in PurePath(old.path).parts if part != "..")
        found += [(old.path, row) for parts, row in by_name[end[-1]] if parts[-len(end) :] == end][:1]
    return found if len({row for _, row in found}) == len(images) else listed(images)


def predictions_of(
    result: Result, rows: Listed, classes: list[str], sought: Sequence[str], skipped: dict[str, str]
) -> Predictions:
    probabilities = result.after[[row for _, row in rows], : len(classes)]
    return Predictions._of([name for name, _ in rows], probabilities, classes, skipped, find=sought)


def write_run(
    folder: Output,
    view: View,
    request: RunRequest,
    predictions: Predictions,
    data: Data,
    details: dict[str, Any],
    started: float,
) -> None:
    """All but its models."""
    predictions.save(folder.staging / PREDICTIONS_FILE)
    _write_questions(folder, request.questions or {})
    write_result(folder.staging / RESULT_FILE, view.result, request)
    appendix = _write_appendix(folder, view.result, request, data, facts_of(details))
    details["timings"]["total"] = time.monotonic() - started
    write_view(view, details, appendix, folder.staging)


def questions_text(paths: Iterable[str]) -> str:
    return table_text(("path", "label"), ((path, "") for path in paths))


def _write_questions(folder: Output, questions: Mapping[str, str]) -> None:
    """The last run's table is kept under another name, if it has answers that were never read."""
    old = folder.path / CONFIRM_FILE
    if old.is_file() and _has_unread_answers(old):
        name = folder.free_name("earlier-confirm", ".csv")
        write_bytes(folder.staging / name, old.read_bytes())
        say(f"{old} had answers that `acclimate confirm` never read. They are kept in {folder.path / name}.")
    write_text(folder.staging / CONFIRM_FILE, questions_text(questions.values()))


def _has_unread_answers(table: Path) -> bool:
    try:
        read = {(row.path, row.label) for row in AnswerTable(table.with_name(ANSWERS_FILE)).rows()}
        return any(row.label and (row.path, row.label) not in read for row in read_listing(table).rows)
    except UsageError:
        return table.read_bytes() != encoded(questions_text(()))


def facts_of(details: Mapping[str, Any]) -> dict[str, Any]:
    return {"model": details.get("model_id")} | details["settings"] | details["versions"]


def _write_appendix(folder: Output, result: Result, request: RunRequest, data: Data, facts: Mapping[str, Any]) -> str:
    """Returns the report's part of it."""
    names, to_label = data.target.names, _worth_labelling(result, data)
    label_file = folder.free_name("label-next", ".csv", _is_not_filled_in)
    rows = (
        (absolute_name(names[row]), "", result.classes[result.likeliest[row].argmax()], data.target.hashes[row].hex())
        for row in to_label
    )
    write_text(folder.staging / label_file, table_text(_TO_LABEL_COLUMNS, rows))
    # With no source, the labelled images stand in for it.
    source = data.source or data.labelled
    domains = ({"source": source.images} if source else {}) | {"target": data.target}
    for table in dict.fromkeys(key.partition("/")[0] for key in result.tables):
        columns = [key.split("/", 2)[2] for key in result.tables if key.startswith(f"{table}/target/")]
        text = table_text(("path", "domain", *columns), _measures(result, table, columns, domains))
        write_text(folder.staging / f"{table}.csv", text)
    return render_appendix(result, data.target, request.questions or (), to_label, label_file, facts)


def request_of(
    spec: RunSpec, target: Images, disagreements: Disagreements, rows: Listed, run: Path, choices: Mapping[str, Any]
) -> RunRequest:
    names = list(map(absolute_name, target.names))
    return RunRequest(
        arguments=spec.as_json(),
        choices=dict(choices),
        files=sorted(str(file) for file in files_named(names) if file.is_absolute()),
        pixels=target.scale.pixels,
        run=str(run.absolute()),
        listed=rows,
        questions={target.hashes[row].hex(): names[row] for row in disagreements.rows},
    )


def _worth_labelling(result: Result, data: Data) -> list[int]:
    labelled, of_no_class = data.labelled, len(result.classes)
    answers = dict(zip(labelled.images.hashes, labelled.labels.tolist(), strict=True)) if labelled else {}
    answers |= dict.fromkeys(data.unknown.hashes if data.unknown else (), of_no_class)
    return [question.index for question in questions_of(result).next(answers, _TO_LABEL)]


def _measures(result: Result, table: str, columns: list[str], domains: dict[str, Images]) -> Iterator[list[Any]]:
    for domain, images in domains.items():
        if f"{table}/{domain}/{columns[0]}" in result.tables:
            names = images.names
            values = np.stack([result.tables[f"{table}/{domain}/{column}"] for column in columns], axis=1)
            yield from ([names[i], domain, *(float(f"{value:.6g}") for value in values[i])] for i in images.given_order)


def _is_not_filled_in(path: Path) -> bool:
    try:
        is_ours = first_line_matches("path,label,suggestion(,content_hash)?")(path)
        return is_ours and not any(row.label for row in read_listing(path).rows)
    except (UsageError, OSError):
        return False
