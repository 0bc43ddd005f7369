"""The labels of one round of `adapt`: those that are given, and those that earlier rounds left in a RUN."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from acclimate._data.answers import ANSWERS_FILE, AnswerTable
from acclimate._data.images import Images, absolute_name
from acclimate._data.labels import Labelled, with_unknown
from acclimate._data.listings import Row
from acclimate._data.target_labels import from_answers, merged, open_target_labels, refuse_contradictions
from acclimate._errors import UsageError
from acclimate._progress import say
from acclimate._result import Result
from acclimate._workflows.output import RESULT_FILE


@dataclass(frozen=True)
class Round:
    """`to_keep` leaves out what only the output's own page answered, since the page may take an answer back."""

    labelled: Labelled | None
    to_keep: list[list[str]]

    def by_kind(self, classes: list[str]) -> tuple[Labelled | None, Images | None]:
        """Those of these classes, and the images that are of none."""
        if (every := self.labelled) is None:
            return None, None
        known, unknown = (
            every.subset(np.flatnonzero(kind)) for kind in (every.labels < len(classes), every.labels >= len(classes))
        )
        known = replace(known, classes=classes, images=replace(known.images, skipped=every.images.skipped))
        return known or None, unknown.images or None


def gather_labels(
    given: Sequence[Any],
    earlier: Sequence[Any],
    output: Path | None,
    target: Images,
    classes: list[str],
) -> Round:
    """`earlier` holds Runs and folders, the oldest first. One that is no RUN adds nothing."""
    classes = with_unknown(classes)
    own_page = output and (output / ANSWERS_FILE).resolve()
    new = [part for each in given if (part := open_target_labels(each, target, classes))]
    if given and not new:
        raise UsageError("None of the given labels names a class of the model and an image that is still there.")
    refuse_contradictions(new)
    old = [
        part for run in earlier for rows, table in _left_in(run) if (part := from_answers(rows, table, target, classes))
    ]
    labelled = merged([*old, *new])
    if labelled and (carried := len(labelled) - len(merged(new) or ())):
        say(f"Keeping {carried} labels from earlier rounds. To start afresh, adapt the first model into a new folder.")
    kept = merged([part for part in (*old, *new) if Path(part.origin).resolve() != own_page])
    if kept is None:
        return Round(labelled, [])
    columns = zip(kept.images.names, kept.labels, kept.images.hashes, strict=True)
    return Round(labelled, [[absolute_name(name), classes[label], key.hex()] for name, label, key in columns])


def kept_rows(result: Result) -> list[Row]:
    return [Row(0, *cells) for cells in result.labels]


def _left_in(run: Any) -> Iterator[tuple[list[Row], Path]]:
    folder = Path(run).expanduser() if isinstance(run, str | Path) else getattr(run, "path", None)
    if result := getattr(run, "_result", None):
        yield kept_rows(result), (folder or Path()) / RESULT_FILE
    elif folder and (folder / RESULT_FILE).is_file():
        yield kept_rows(Result.load(folder / RESULT_FILE)), folder / RESULT_FILE
    if folder:
        yield AnswerTable(folder / ANSWERS_FILE).rows(), folder / ANSWERS_FILE
