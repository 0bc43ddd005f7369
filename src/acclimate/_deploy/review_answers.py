"""A person's answers for the pictures that were sent to review. They lie apart from any run, so they test no model."""

import hashlib
from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from acclimate._data.images import Images, check_source
from acclimate._data.pixels.crops import source_of_places
from acclimate._data.pixels.scale import Scale
from acclimate._data.places import Box, Place
from acclimate._data.reading import ReadingRules
from acclimate._data.tables.answers import ANSWERS_FILE, Answer, AnswerTable
from acclimate._data.tables.listings import read_listing
from acclimate._data.tables.text import class_named
from acclimate._deploy.review_queue import Kept, ReviewQueue
from acclimate._progress import muted


class Doubt(NamedTuple):
    """A picture that was sent to review, or one of its boxes. `place` is relative to the queue's folder."""

    kept: Kept
    place: Place

    @property
    def id(self) -> str:
        return _id_of(self.place.name)


def _id_of(name: str) -> str:
    return hashlib.sha256(name.encode()).hexdigest()


class _TableByPlace(AnswerTable):
    """Its rows go by their files, which are named after their content, and by their boxes. No picture need be read."""

    def rows(self) -> list[Answer]:
        if not self.path.exists():
            return []
        return [Answer(0, row.path, row.label, "", True) for row in read_listing(self.path).with_places(self.path).rows]


class ReviewAnswers:
    """The reader and writer of the answers in a deployment's queue. Each is known by the `id` of its `Doubt`."""

    def __init__(self, deployment: Path) -> None:
        self._queue = ReviewQueue(deployment)
        self._table = _TableByPlace(self._queue.folder / ANSWERS_FILE)

    def doubts(self) -> dict[str, Doubt]:
        """The oldest first."""
        every = (
            Doubt(kept, Place(kept.sent.file, box and Box.of(box)))
            for kept in self._queue.pictures()
            for box in kept.sent.boxes or [None]
        )
        return {doubt.id: doubt for doubt in every}

    def given(self, classes: Collection[str]) -> dict[str, str]:
        """The oldest first. A skip is empty, and an answer that names none of the `classes` is left out."""
        names = {"", *classes}
        labels = {_id_of(row.path): class_named(row.label, names) for row in self._table.rows()}
        return {key: label for key, label in labels.items() if label in names}

    def edit(self, change: Callable[[dict[str, Doubt], dict[str, str]], None]) -> None:
        """Let `change` alter the answers, and delete doubts. The queue then keeps just what is left of them."""

        def changed(rows: list[Answer]) -> list[Answer]:
            before = self.doubts()
            doubts = dict(before)
            labels = {_id_of(row.path): row.label for row in rows}
            change(doubts, labels)
            self._keep_only(before.values(), doubts, labels)
            places = {key: doubts[key].place for key in labels if key in doubts}
            return [Answer(0, place.name, labels[key], "", is_bulk=True) for key, place in places.items()]

        self._table.edit(changed)

    def _keep_only(self, before: Iterable[Doubt], doubts: Mapping[str, Doubt], labels: Mapping[str, str]) -> None:
        """Remove each picture that has no doubt left, and protect those that have an answer from eviction."""
        left: dict[Kept, list[Doubt]] = {doubt.kept: [] for doubt in before}
        for doubt in doubts.values():
            left[doubt.kept].append(doubt)
        for kept, own in left.items():
            boxes = tuple(doubt.place.box for doubt in own if doubt.place.box)
            is_answered = any(labels.get(doubt.id) for doubt in own)
            sent = kept.sent.model_copy(update={"boxes": boxes, "is_answered": is_answered})
            if not own:
                self._queue.remove(kept)
            elif sent != kept.sent:
                self._queue.save(sent)


def pictures_of(doubts: Iterable[Doubt], rules: ReadingRules) -> Images:
    """Those that can be read, by a model's `rules`. Their `rows` count along the `doubts`."""
    places = [doubt.place._replace(file=str(doubt.kept.path)) for doubt in doubts]
    with muted():
        return check_source(source_of_places(places, Scale(rules)), "The queue for review")
