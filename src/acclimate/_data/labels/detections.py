"""A detector's boxes in the place of a model: its classes and confidences, as a table of predictions for the crops."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from acclimate._data.boxes.marks import Mark
from acclimate._data.boxes.sets import BoxSet
from acclimate._data.boxes.table import TableFile
from acclimate._data.images import Images
from acclimate._data.labels.labelled import UNKNOWN
from acclimate._data.labels.opinion_tables import TableOpinion, logits_in, score_columns
from acclimate._data.pixels.crops import BoxSource
from acclimate._data.tables.listings import Listing, Row
from acclimate._errors import UsageError, listing

# What a detector finds, if its boxes have no class and --classes names none.
_ANYTHING = "object"


def read_detections(boxes: BoxSet, images: Images, classes: Sequence[str] | None) -> TableOpinion:
    """The detector's logits for those of the images that are its boxes.

    A detector of one class gets `(unknown)` as its second, for the boxes that are of nothing.
    """
    rules = images.scale.rules
    labels = boxes.labels
    if classes:
        labels = [_among(classes, mark, rules.given.first_label) for mark in boxes.marks]
        rules.matched.add("first_label")
    table = _as_table(boxes, labels)
    known = [name for name in dict.fromkeys(classes or labels) if name not in ("", UNKNOWN)]
    has_one_answer = len(known) < 2 and not score_columns(table, None, boxes.origin)
    if has_one_answer:
        classes = [*(known or [_ANYTHING]), UNKNOWN]
        # It chose to report each box, so even the faintest is likelier to be real than not.
        table = _as_table(boxes, [label or classes[0] for label in labels], floor=0.5)
    names, logits, is_bare = logits_in(table, classes, boxes.origin)
    opinion = TableOpinion.of(names, _by_hash(boxes, logits, images), is_bare, images, boxes.origin)
    return replace(opinion, has_one_answer=has_one_answer)


def _among(classes: Sequence[str], mark: Mark, first_label: int | None) -> str:
    """The one of --classes that a box has. A number with no name is a place among them."""
    if mark.label in ("", UNKNOWN, *classes):
        return mark.label
    if mark.label.isdecimal():
        place = int(mark.label) - (mark.file.first_number(first_label) if len(classes) > 1 else min(mark.file.numbers))
        if 0 <= place < len(classes):
            return classes[place]
    raise UsageError(f"{mark.origin}: {mark.label!r} is not among the {len(classes)} classes: {listing(classes, 40)}.")


def _as_table(boxes: BoxSet, labels: Sequence[str], floor: float = 0) -> Listing:
    """A row for each box, with any scores for each class. Its confidence is put between `floor` and 1."""
    marks = boxes.marks
    columns = {}
    if isinstance(boxes.files[0], TableFile):
        columns = boxes.files[0].scores_of(marks)
    confidences = (mark.confidence if mark.class_confidence is None else mark.class_confidence for mark in marks)
    columns["confidence"] = ["" if share is None else str(floor + (1 - floor) * share) for share in confidences]
    return Listing([Row(mark.number, "", label) for mark, label in zip(marks, labels, strict=True)], columns=columns)


def _by_hash(boxes: BoxSet, logits: np.ndarray, images: Images) -> dict[bytes, np.ndarray]:
    """The boxes' logits, by their crops' hashes. Of a box that was found under two classes, the surer counts."""
    source = images.source
    if not isinstance(source, BoxSource):
        raise UsageError(f"{boxes.origin} has predictions for boxes, and the images are whole. Leave --boxes out.")
    hashes = dict(zip(images.rows.tolist(), images.hashes, strict=True))
    found: dict[bytes, np.ndarray] = {}
    for cut, row_logits in zip(boxes.cuts, logits, strict=True):
        key = hashes.get(source.row_of(cut))
        if key and not np.isnan(row_logits).any() and (key not in found or row_logits.max() > found[key].max()):
            found[key] = row_logits
    return found
