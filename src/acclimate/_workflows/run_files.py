"""The files of a RUN that show its `Result`."""

import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from acclimate._auto.questions import Questions
from acclimate._data.images import Images, absolute_name
from acclimate._data.listings import read_listing
from acclimate._data.sources import files_named
from acclimate._data.tables import table_text
from acclimate._errors import UsageError
from acclimate._files import write_text
from acclimate._fitting.fit import Data
from acclimate._report.page import render_report
from acclimate._result import Result
from acclimate._workflows.guard import first_line_matches
from acclimate._workflows.output import RESULT_FILE, Output

_TO_LABEL = 48
_TO_LABEL_COLUMNS = ("path", "label", "suggestion")


def write_evidence(folder: Output, result: Result, data: Data, facts: Mapping[str, Any]) -> None:
    result.save(folder.staging / RESULT_FILE)
    names, to_label = data.target.names, _worth_labelling(result, data)
    label_file = folder.free_name("label-next", ".csv", _is_not_filled_in)
    rows = ((absolute_name(names[index]), "", result.classes[result.likeliest[index].argmax()]) for index in to_label)
    write_text(folder.staging / label_file, table_text(_TO_LABEL_COLUMNS, rows))
    # With no source, the labelled images stand in for it.
    source = data.source or data.labelled
    domains = ({"source": source.images} if source else {}) | {"target": data.target}
    for table in dict.fromkeys(key.partition("/")[0] for key in result.tables):
        columns = [key.split("/", 2)[2] for key in result.tables if key.startswith(f"{table}/target/")]
        text = table_text(("path", "domain", *columns), _measures(result, table, columns, domains))
        write_text(folder.staging / f"{table}.csv", text)
    write_text(folder.staging / "report.html", render_report(result, data.target, to_label, label_file, facts))


def request_record(arguments: Mapping[str, Any], target: Images, run: Path) -> dict[str, Any]:
    """What `label` needs to adapt again, from any folder. Data that was in memory is recorded as None."""

    def located(given: Any) -> str | None:
        if not isinstance(given, str | os.PathLike):
            return getattr(given, "name", None)
        path = Path(given).expanduser()
        return str(path.absolute()) if path.exists() else str(given)

    places: dict[str, Any] = {name: located(arguments[name]) for name in ("teacher", "namer", "source", "backbone")}
    reading = target.scale.rules.given
    places["reading"] = reading.model_dump(mode="json") | {"image_folder": located(reading.image_folder)}
    files = sorted(str(file) for file in files_named(map(absolute_name, target.names)) if file.is_absolute())
    return {
        "arguments": json.loads(json.dumps({**arguments, **places}, default=str)),
        "files": files,
        "pixels": target.scale.pixels.model_dump(mode="json"),
        "run": str(run.absolute()),
    }


def _worth_labelling(result: Result, data: Data) -> list[int]:
    labelled = data.labelled
    answers = dict(zip(labelled.images.hashes, labelled.labels.tolist(), strict=True)) if labelled else {}
    return [question.index for question in Questions(result).next(answers, _TO_LABEL, may_spend_check=True)]


def _measures(result: Result, table: str, columns: list[str], domains: dict[str, Images]) -> Iterator[list[Any]]:
    for domain, images in domains.items():
        if f"{table}/{domain}/{columns[0]}" in result.tables:
            names = images.names
            values = np.stack([result.tables[f"{table}/{domain}/{column}"] for column in columns], axis=1)
            yield from ([names[i], domain, *(float(f"{value:.6g}") for value in values[i])] for i in images.given_order)


def _is_not_filled_in(path: Path) -> bool:
    try:
        is_ours = first_line_matches(",".join(_TO_LABEL_COLUMNS))(path)
        return is_ours and not any(row.label for row in read_listing(path).rows)
    except (UsageError, OSError):
        return False
