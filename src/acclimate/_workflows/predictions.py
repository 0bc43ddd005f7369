"""A model's predictions for a set of images."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from torch import Tensor

from acclimate._data.images import Images
from acclimate._data.tables import table_text
from acclimate._files import StrPath, write_text


class Prediction(NamedTuple):
    path: str
    label: str
    confidence: float


@dataclass(frozen=True, eq=False)
class Predictions:
    """One prediction for each image, in the order given (a folder is in order of name).

    Attributes:
        probabilities: An array of images x classes, whose columns are `classes`.
        skipped: The images that `skip_bad` left out, each with the reason.
    """

    paths: list[str] = field(repr=False)
    labels: list[str] = field(repr=False)
    confidences: np.ndarray = field(repr=False)
    probabilities: np.ndarray = field(repr=False)
    classes: list[str]
    skipped: dict[str, str]

    @classmethod
    def _from_logits(cls, images: Images, logits: Tensor, classes: Sequence[str]) -> Self:
        order, names = images.given_order, images.names
        probabilities = logits.softmax(1).numpy(force=True)[order]
        labels = [classes[best] for best in probabilities.argmax(1)]
        return cls(
            [names[i] for i in order], labels, probabilities.max(1), probabilities, list(classes), images.skipped
        )

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> Prediction:
        return Prediction(self.paths[index], self.labels[index], float(self.confidences[index]))

    def __iter__(self) -> Iterator[Prediction]:
        return (self[index] for index in range(len(self)))

    def to_csv(self) -> str:
        """The table `path,label,confidence`, as text."""
        return table_text(Prediction._fields, ((path, label, round(value, 6)) for path, label, value in self))

    def save(self, path: StrPath) -> None:
        write_text(Path(path), self.to_csv())
