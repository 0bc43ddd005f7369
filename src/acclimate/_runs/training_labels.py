"""Which of a run's answers are training labels. The page, its update and the model's memory all go by this file."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from acclimate._data.images import Images
from acclimate._data.labels.labelled import Labelled, with_unknown
from acclimate._data.labels.target_labels import from_answers
from acclimate._data.tables.answers import ANSWERS_FILE, CHECK_FILE, Answer, AnswerTable
from acclimate._data.tables.listings import Row
from acclimate._output.layout import RESULT_FILE
from acclimate._progress import say
from acclimate._result import Result


def answers_that_teach(given: Sequence[Answer], checked: Sequence[Answer]) -> list[Answer]:
    """Join the answers given for teaching with those of a check that teaches too. Skips among the first stay.

    An answer to a question counts most, then one of the check, and then a label in bulk, which may never have been
    looked at.
    """
    checked = [row for row in checked if row.label]
    seen_alone = {row.content for row in checked}
    answers = [row for row in given if not (row.is_bulk and row.content in seen_alone)]
    answered = {row.content for row in answers if row.label}
    return [*answers, *(row for row in checked if row.content not in answered)]


def bulk_after(bulk: frozenset[bytes], answers: Sequence[Answer]) -> frozenset[bytes]:
    """The images that are labelled in bulk, once these newer answers count."""
    ways = {key.hex(): True for key in bulk} | {row.content: row.is_bulk for row in answers if row.label}
    return frozenset(bytes.fromhex(key) for key, is_bulk in ways.items() if is_bulk)


@dataclass(frozen=True)
class TrainingLabels:
    """The labels that a saved run passes on to the next model.

    Attributes:
        kept: Those that the run was given, with their images.
        answers: The answers that teach. The tables outlive a run, so some may be about another run's images.
        own: Those answers that belong to this run.
    """

    folder: Path
    kept: list[Row]
    answers: list[Answer]
    own: list[Answer]

    @classmethod
    def read(cls, result: Result, folder: Path, check_teaches: bool, owns_every_answer: bool) -> Self:
        checked = AnswerTable(folder / CHECK_FILE).rows() if check_teaches else []
        answers = answers_that_teach(AnswerTable(folder / ANSWERS_FILE).rows(), checked)
        ids = set(result.ids)
        own = [row for row in answers if owns_every_answer or row.content in ids]
        return cls(folder, [Row(0, *cells) for cells in result.labels], answers, own)

    @property
    def rows(self) -> list[Row]:
        """The labels for a model to remember, the newest last."""
        return [*self.kept, *self.own]

    def for_update(self, images: Images, classes: Sequence[str]) -> list[Labelled]:
        """The labels with their images. A row that was typed in has no content hash, and counts by its path."""
        own = {row.content for row in self.own}
        labelled = [row for row in self.answers if row.label]
        answers = [row for row in labelled if row.content in own or not row.content]
        answered = {row.content for row in answers}
        others = {row.content for row in labelled} - answered - {row.content for row in self.kept}
        if others:
            table = self.folder / ANSWERS_FILE
            say(f"{len(others)} answers in {table} are about another run's images. They stay there, unused.")
        tables: dict[str, Sequence[Row]] = {
            RESULT_FILE: [row for row in self.kept if row.content not in answered],
            ANSWERS_FILE: answers,
        }
        parts = (from_answers(rows, self.folder / name, images, with_unknown(classes)) for name, rows in tables.items())
        return [part.pictured for part in parts if part.pictured]
