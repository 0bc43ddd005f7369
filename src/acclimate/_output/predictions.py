"""A model's predictions for a set of images."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple, Self, SupportsIndex, overload

import numpy as np

from acclimate._data.pixels.sources import files_named
from acclimate._data.places import PLACE_TITLES, Box, Place, place_columns, with_places
from acclimate._data.tables.text import table_text
from acclimate._errors import UsageError
from acclimate._files import StrPath, write_text
from acclimate._models.alarm import scores_from
from acclimate._output.guard import ReadFromFiles, check_file, first_line_matches

is_predictions_table = first_line_matches(
    PLACE_TITLES + r",label,confidence(,label_\d+,confidence_\d+)*(,score|,review)?"
)


class Prediction(NamedTuple):
    """One image's name, or one box's frame's, its predicted class, and that class's probability."""

    path: str
    label: str
    confidence: float


@dataclass(frozen=True, eq=False, kw_only=True)
class Predictions(ReadFromFiles):
    """One prediction for each image, in the order given (a folder is in order of name).

    A number gives one `Prediction`. A slice, a list of numbers or a mask gives `Predictions`.

    Attributes:
        paths: Each image's name, or each box's frame's.
        boxes: For each row, its `x1, y1, x2, y2` in pixels of the upright frame, or None for a whole image.
        seconds: For each row, its frame's time in its video, or None for a still.
        probabilities: An array of images x classes, whose columns are `classes`.
        skipped: The images that `skip_bad` left out, each with the reason.
        top_k: How many classes the tables give for each image.
        embeddings: If they were asked for, an array of images x features: what the model's head reads.
        find: For a model that was made with `find`, the classes that it looks for. The tables then end with `scores`.
        review: For a model with a threshold for an accuracy, whether each image needs a person. Otherwise None.

    Example:
        predictions = model.predict("photos/", top_k=3)
        predictions[predictions.confidences < 0.6].to_dataframe()
    """

    _names: list[str] = field(repr=False)
    _place_columns: Sequence[str] = field(repr=False)
    labels: list[str] = field(repr=False)
    confidences: np.ndarray = field(repr=False)
    probabilities: np.ndarray = field(repr=False)
    classes: list[str]
    skipped: dict[str, str]
    top_k: int = field(repr=False)
    embeddings: np.ndarray | None = field(repr=False)
    _inputs: Sequence[Path] = field(repr=False)
    find: Sequence[str] = field(repr=False)
    review: np.ndarray | None = field(repr=False)

    @classmethod
    def _of(
        cls,
        names: list[str],
        probabilities: np.ndarray,
        classes: list[str],
        skipped: dict[str, str],
        *,
        find: Sequence[str],
        review: np.ndarray | None = None,
        top_k: int = 1,
        embeddings: np.ndarray | None = None,
        inputs: Sequence[Path] = (),
        columns: Sequence[str] | None = None,
    ) -> Self:
        """Predict each image's likeliest class.

        `inputs` are the files that `save` must not write over. For one batch of many, `columns` are the
        `place_columns` of them all.
        """
        return cls(
            _names=names,
            _place_columns=columns or place_columns(names),
            labels=[classes[best] for best in probabilities.argmax(1)],
            confidences=probabilities.max(1),
            probabilities=probabilities,
            classes=classes,
            skipped=skipped,
            top_k=top_k,
            embeddings=embeddings,
            _inputs=inputs,
            find=find,
            review=review,
        )

    @cached_property
    def paths(self) -> list[str]:
        return [Place.of(name).file for name in self._names]

    @cached_property
    def boxes(self) -> list[Box | None]:
        return [Place.of(name).box for name in self._names]

    @cached_property
    def seconds(self) -> list[float | None]:
        return [Place.of(name).seconds for name in self._names]

    @property
    def scores(self) -> np.ndarray:
        """How far each image is past the threshold of a model that was made with `find`. Over zero is an alarm."""
        if not self.find:
            raise UsageError(
                "Only a model that was adapted with --find gives scores to sort by. Adapt it with --find CLASS first."
            )
        return scores_from(self.probabilities, np.isin(self.classes, self.find))

    def by_score(self) -> Self:
        """The same predictions, with the images most likely to be of the `find` classes first."""
        return self[np.argsort(-self.scores, kind="stable")]

    @classmethod
    def _joined(cls, batches: Iterable[Self]) -> Self:
        """The predictions of one or more batches, end to end."""
        first, *others = batches
        if not others:
            return first
        parts = [first, *others]
        embeddings = [part.embeddings for part in parts if part.embeddings is not None]
        reviews = [part.review for part in parts if part.review is not None]
        return replace(
            first,
            _names=[name for part in parts for name in part._names],
            _place_columns=max((part._place_columns for part in parts), key=len),
            labels=[label for part in parts for label in part.labels],
            skipped={name: reason for part in parts for name, reason in part.skipped.items()},
            confidences=np.concatenate([part.confidences for part in parts]),
            probabilities=np.concatenate([part.probabilities for part in parts]),
            embeddings=np.concatenate(embeddings) if embeddings else None,
            review=np.concatenate(reviews) if reviews else None,
        )

    def _files_read(self) -> Iterator[Path]:
        yield from self._inputs
        yield from files_named([*self._names, *self.skipped])

    def __len__(self) -> int:
        return len(self._names)

    @overload
    def __getitem__(self, index: int) -> Prediction: ...
    @overload
    def __getitem__(self, index: slice | Sequence[int] | np.ndarray) -> Self: ...
    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, SupportsIndex) and np.ndim(index) == 0:  # type: ignore[arg-type]
            return Prediction(self.paths[index], self.labels[index], float(self.confidences[index]))
        rows = np.arange(len(self))[index]
        return replace(
            self,
            _names=[self._names[row] for row in rows],
            labels=[self.labels[row] for row in rows],
            confidences=self.confidences[rows],
            probabilities=self.probabilities[rows],
            embeddings=None if self.embeddings is None else self.embeddings[rows],
            review=None if self.review is None else self.review[rows],
        )

    def __iter__(self) -> Iterator[Prediction]:
        return map(Prediction, self.paths, self.labels, self.confidences.tolist())

    def top(self, k: int | None = None) -> list[list[tuple[str, float]]]:
        """Each image's `k` likeliest classes with their probabilities, best first. The default is `top_k`."""
        count = checked_top_k(self.top_k if k is None else k)
        order = np.argsort(-self.probabilities, axis=1, kind="stable")[:, :count]
        return [
            [(self.classes[label], float(row[label])) for label in best]
            for row, best in zip(self.probabilities, order, strict=True)
        ]

    @property
    def _columns(self) -> list[str]:
        columns = [*self._place_columns, "label", "confidence"]
        for rank in range(2, min(self.top_k, len(self.classes)) + 1):
            columns += [f"label_{rank}", f"confidence_{rank}"]
        if self.find:
            columns.append("score")
        if self.review is not None:
            columns.append("review")
        return columns

    def _rows(self) -> Iterable[Sequence[Any]]:
        """The table's rows, each of which begins with its image's name."""
        rows: Iterable[Sequence[Any]] = zip(self._names, self.labels, self.confidences.tolist(), strict=True)
        if self.top_k > 1:
            rows = ([name, *chain.from_iterable(best)] for name, best in zip(self._names, self.top(), strict=True))
        if self.find:
            rows = ([*row, score] for row, score in zip(rows, self.scores.tolist(), strict=True))
        if self.review is not None:
            rows = ([*row, review] for row, review in zip(rows, self.review.tolist(), strict=True))
        return rows

    def to_csv(self, *, header: bool = True) -> str:
        """The table `path,label,confidence` as text, with `label_2,confidence_2` and so on up to `top_k`.

        For boxes, `x1,y1,x2,y2` follow the path, and for video `seconds`. Any `review` is last, as `true` or `false`.
        """
        rows = (list(map(_as_written, row)) for row in self._rows())
        return table_text(self._columns if header else (), with_places(rows, self._place_columns))

    def _records(self) -> list[dict[str, Any]]:
        """The same table for JSON: the cells of each row, by their columns."""
        rows = with_places((list(map(_rounded, row)) for row in self._rows()), self._place_columns)
        return [dict(zip(self._columns, row, strict=True)) for row in rows]

    def to_dataframe(self) -> Any:
        """The same table as a pandas DataFrame."""
        try:
            import pandas
        except ImportError:
            raise UsageError("A DataFrame needs pandas. Install it with `pip install pandas`.") from None
        return pandas.DataFrame(list(with_places(self._rows(), self._place_columns)), columns=self._columns)

    def save(self, path: StrPath, *, force: bool = False) -> None:
        """Write the table. An earlier predictions table is replaced, and any other file only with `force`."""
        file = Path(path).expanduser()
        check_file(file, [self], force, is_predictions_table)
        write_text(file, self.to_csv())


def _as_written(cell: str | bool | float) -> str | float:
    return str(cell).lower() if isinstance(cell, bool) else _rounded(cell)


def _rounded(cell: str | bool | float) -> str | float:
    return round(cell, 6) if isinstance(cell, float) else cell


def checked_top_k(k: int) -> int:
    """The value of --top-k, if it is valid."""
    if k < 1:
        raise UsageError(f"--top-k must be 1 or more, not {k}.")
    return k
