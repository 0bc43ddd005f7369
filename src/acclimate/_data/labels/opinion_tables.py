"""A table of a model's predictions, as logits for the images that it names."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from acclimate._data.images import Images
from acclimate._data.labels.labelled import UNKNOWN
from acclimate._data.limits import check_class_count
from acclimate._data.names import clean_name, label_text, natural_key
from acclimate._data.reading import Reading
from acclimate._data.tables.columns import CONFIDENCE_TITLES, PREDICTION_TITLES, TRUTH_TITLES
from acclimate._data.tables.listings import TABLE_SUFFIXES, Listing, read_listing, refuse_look_alikes, table_path
from acclimate._data.tables.locating import match_files
from acclimate._data.tables.records import is_frame
from acclimate._data.tables.text import class_named, columns_titled, number_in, plain_title
from acclimate._errors import UsageError, listing
from acclimate._progress import say

# An .xml file in the place of a model is OpenVINO's, which has a message of its own.
_SUFFIXES = set(TABLE_SUFFIXES) - {".xml"}
_PREFIX = re.compile(r"^(p|prob|proba|probability|score|logit)[_ :.-]", re.IGNORECASE)
_OF_NO_CLASS = re.compile(rf"(id|index|unnamed:\d+|({'|'.join(('label', *CONFIDENCE_TITLES, *PREDICTION_TITLES))})\d*)")
# What a label with no confidence beside it is taken to mean.
_BARE_CONFIDENCE = 0.8


@dataclass(frozen=True)
class TableOpinion:
    """A model's predictions, as a table gave them.

    Attributes:
        logits: Each image's, by its content hash.
        is_bare: The table gave less than each class's probability.
        has_one_answer: It is a detector's, which gives its only class to every box.
    """

    classes: list[str]
    logits: dict[bytes, np.ndarray]
    is_bare: bool
    has_one_answer: bool = False

    @classmethod
    def of(
        cls, classes: list[str], logits: dict[bytes, np.ndarray], is_bare: bool, images: Images, path: Path
    ) -> "TableOpinion":
        """The predictions in the file at `path`, unless it lacks most of the images."""
        missing = [name for name, key in zip(images.names, images.hashes, strict=True) if key not in logits]
        if missing:
            lack = f"{path} has no prediction for {len(missing)} of the {len(images)} images, such as {missing[0]}."
            if 2 * len(missing) > len(images):
                raise UsageError(f"{lack} Its paths or file names must be those of the images.")
            say(f"{lack} The student's own stand in for them.")
        return cls(classes, logits, is_bare)


def read_opinion(given: Any, images: Images, classes: Sequence[str] | None, reading: Reading) -> TableOpinion:
    """Read a table of predictions for these images, from a file or a DataFrame."""
    path = table_path(given)
    table = read_listing(given, reading, (*PREDICTION_TITLES, *TRUTH_TITLES))
    images.scale.rules.matched.update(table.matched)
    names, logits, is_bare = logits_in(table, classes, path)
    return TableOpinion.of(names, _by_hash(table, logits, images, path), is_bare, images, path)


def logits_in(table: Listing, classes: Sequence[str] | None, path: Path) -> tuple[list[str], np.ndarray, bool]:
    """The classes, each row's logits, and whether the table gave less than each class's probability."""
    if scores := score_columns(table, classes, path):
        return *_from_scores(table, scores, path), False
    return *_from_labels(table, classes, path), True


def _by_hash(table: Listing, logits: np.ndarray, images: Images, path: Path) -> dict[bytes, np.ndarray]:
    """The rows' logits, by the content hashes of the images that they name. Two rows of one file must agree."""
    hashes = {Path(name): key for name, key in zip(images.names, images.hashes, strict=True)}
    files = match_files([row.path for row in table.rows], list(hashes), path)
    found: dict[bytes, np.ndarray] = {}
    first_rows: dict[Path, int] = {}
    for place, (row, file) in enumerate(zip(table.rows, files, strict=True)):
        if file is None or np.isnan(logits[place]).any():
            continue
        first = first_rows.setdefault(file, place)
        if not np.array_equal(logits[first], logits[place]):
            raise UsageError(f"{path}: lines {table.rows[first].line} and {row.line} differ about {file}. Keep one.")
        found[hashes[file]] = logits[place]
    return found


def _is_mostly_numbers(cells: list[str]) -> bool:
    return 2 * sum(bool(cell) and number_in(cell) is not None for cell in cells) > len(cells)


def _are_scores(labels: Iterable[str]) -> bool:
    return any(re.fullmatch(r"-?\d*[.,]\d+(e-?\d+)?", label_text(label)) for label in labels)


def score_columns(table: Listing, classes: Sequence[str] | None, path: Path) -> dict[str, str]:
    """Each class's column, if the table has one for each."""
    labels = [row.label for row in table.rows if row.label]
    # A class may be named `label` or `target`, and its scores have then been taken for the labels.
    is_misnamed = _are_scores(labels) and not table.guess
    titles = [
        title
        for title in table.columns
        if not _OF_NO_CLASS.fullmatch(plain_title(title)) or (is_misnamed and plain_title(title) == "label")
    ]
    prefixed = [title for title in table.columns if _PREFIX.match(title)]
    if len(prefixed) > 1:
        found = {clean_name(_PREFIX.sub("", title)): title for title in prefixed}
    else:
        # One stray cell must lead to an error, and not to a class that is silently missing.
        found = {clean_name(title): title for title in titles if _is_mostly_numbers(table.columns[title])}
    if classes is not None:
        if set(classes) <= found.keys():
            return {name: found[name] for name in classes}
        numbered = [found.get(str(number)) for number in range(len(classes))]
        return dict(zip(classes, filter(None, numbered), strict=True)) if all(numbered) else {}
    check_class_count(len(found), str(path))
    are_classes = is_misnamed or all(class_named(label, found) in found for label in labels)
    return found if len(found) > 1 and are_classes else {}


def _numbers(table: Listing, title: str, path: Path) -> np.ndarray:
    values = [number_in(cell) for cell in table.columns[title]]
    for row, cell, value in zip(table.rows, table.columns[title], values, strict=True):
        if value is None or np.isinf(value):
            raise UsageError(f"{path}, line {row.line}: {cell[:40]!r} under `{title}` is not a number.")
    return np.array(values)


def _from_scores(table: Listing, columns: dict[str, str], path: Path) -> tuple[list[str], np.ndarray]:
    """The classes and each row's logits, from a column of probabilities, percentages or logits for each class."""
    scores = np.stack([_numbers(table, title, path) for title in columns.values()], axis=1)
    whole = scores[~np.isnan(scores).any(1)]
    if len(whole) and whole.min() >= 0:
        if whole.max() > 1.001 and not np.allclose(whole.sum(1), 100, atol=5):
            raise UsageError(
                f"The columns {listing(columns.values())} of {path} are neither probabilities nor logits. Name those "
                "that are classes with --classes."
            )
        if not np.isclose(np.median(whole.sum(1)), (1, 100), rtol=0.05).any():
            say(f"Warning: the scores of {path} do not add up to 1. Its classes are taken to be: {listing(columns)}.")
        # A probability that was rounded to 0 is somewhat under the least that was not.
        floor = max(1e-30, np.min(whole, where=whole > 0, initial=1) / 2)
        scores = np.log(np.maximum(scores, floor))
        if np.isin(whole, (0, 1)).all():
            # One-hot rows say no more than a bare label does, so they get its confidence.
            scores *= np.log(_BARE_CONFIDENCE / (1 - _BARE_CONFIDENCE) * (len(columns) - 1)) / np.log(2)
    return list(columns), scores.astype(np.float32)


def _from_labels(table: Listing, classes: Sequence[str] | None, path: Path) -> tuple[list[str], np.ndarray]:
    """The classes and each row's logits, from its label, with any confidence and runners-up that the table has."""
    if table.problem or not any(row.label for row in table.rows):
        raise UsageError(table.problem or f"{path} needs a `label` column, or a column of scores for each class.")
    ranks = _ranks(table)
    said = {label_text(label) for labels, _ in ranks for label in labels} - {"", UNKNOWN}
    refuse_look_alikes(path, table.rows)
    if (table.guess or columns_titled(list(table.columns), PREDICTION_TITLES)) and _are_scores(said):
        raise UsageError(f"{path} has one column of scores. Give a column for each class, or a `label` column.")
    check_class_count(len(said), str(path))
    names = list(classes or sorted(said, key=natural_key))
    places = {name: place for place, name in enumerate(names)}
    stated = np.full((len(table.rows), len(names)), np.nan)
    for labels, title in ranks:
        confidences = _confidences(table, title, path)
        for number, (row, label) in enumerate(zip(table.rows, labels, strict=True)):
            name = class_named(label, places)
            if name in places:
                stated[number, places[name]] = confidences[number]
            elif name not in ("", UNKNOWN):
                raise UsageError(f"{path}, line {row.line}: {name!r} is not among the classes: {listing(names, 40)}.")
    return names, _completed_logits(stated)


def _ranks(table: Listing) -> list[tuple[list[str], str | None]]:
    """For the first choice and each runner-up: the rows' labels, and the title of their confidences if any."""
    columns = {plain_title(title): title for title in table.columns}
    first = [row.label for row in table.rows]
    confidence = next((title for title in CONFIDENCE_TITLES if title in columns and not table.guess), None)
    if confidence is None:
        return [(first, None)]
    ranks: list[tuple[list[str], str | None]] = [(first, columns[confidence])]
    rank = 2
    while f"label{rank}" in columns and f"{confidence}{rank}" in columns:
        ranks.append((table.columns[columns[f"label{rank}"]], columns[f"{confidence}{rank}"]))
        rank += 1
    return ranks


def _confidences(table: Listing, title: str | None, path: Path) -> np.ndarray:
    """Each row's confidence in 0..1, from a column that may hold percentages or have gaps."""
    if title is None:
        return np.full(len(table.rows), _BARE_CONFIDENCE)
    confidences = _numbers(table, title, path)
    if (confidences > 1.001).any():
        confidences = confidences / 100
    return np.nan_to_num(confidences, nan=_BARE_CONFIDENCE)


def _completed_logits(stated: np.ndarray) -> np.ndarray:
    """Logits from probabilities with NaN for gaps. A row with none stated stays NaN.

    The classes that are not stated share what is left evenly, but stay under every class that is.
    """
    is_open = np.isnan(stated)
    rest = (1 - np.nansum(stated, 1, keepdims=True)) / np.maximum(1, is_open.sum(1, keepdims=True))
    rest = np.minimum(rest, 0.9999 * np.min(stated, 1, keepdims=True, where=~is_open, initial=1))
    logits = np.log(np.where(is_open, rest, stated).clip(1e-4 / stated.shape[1]))
    return np.where(is_open.all(1, keepdims=True), np.nan, logits).astype(np.float32)


def is_opinion_table(given: object) -> bool:
    """Whether what was given as a model is a table of its predictions."""
    if is_frame(given):
        return True
    return isinstance(given, str | os.PathLike) and Path(given).suffix.lower() in _SUFFIXES and not Path(given).is_dir()
