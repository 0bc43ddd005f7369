"""A run's images in groups that look alike, which the report and the page's grid number in the same way."""

from functools import cached_property

import numpy as np

from acclimate._analysis import review
from acclimate._data.labels.labelled import UNKNOWN
from acclimate._result import Result

_MOST_GROUPED = 2000


class Groups:
    """A run's images by class and by look, as the model with these `probabilities` sees them.

    Each set of images is an array of the `Result`'s rows.
    """

    def __init__(self, result: Result, probabilities: np.ndarray) -> None:
        self._result = result
        self._probabilities = probabilities
        self.predicted = probabilities.argmax(1)

    @cached_property
    def _features(self) -> np.ndarray:
        """Unit features of the first images: the teacher's if it can be, as a model that is wrong groups badly."""
        result = self._result
        evidence = result.evidence
        rows = [evidence.scenes.get(bytes(key), -1) for key in result.hashes[: len(result.features)]]
        features = result.features if -1 in rows else evidence.features[rows]
        centred = features - features.mean(0)
        return centred / np.linalg.norm(centred, axis=1, keepdims=True).clip(1e-9)

    def of_class(self, label: int) -> np.ndarray:
        return np.flatnonzero(self.predicted == label)

    @cached_property
    def of_no_class(self) -> np.ndarray:
        """Those that the model rejects, or else those that only seem unknown, if they are more than strays."""
        result = self._result
        if result.unknown is not None and result.reason("seem-unknown"):
            return np.flatnonzero(result.unknown)
        return np.flatnonzero(result.named(self._probabilities) == UNKNOWN)

    def split(self, rows: np.ndarray) -> list[np.ndarray]:
        """Cluster the images. The largest group comes first, and in each the most typical image."""
        rows = rows[rows < len(self._features)][:_MOST_GROUPED]
        return [rows[group] for group in review.in_groups(self._features[rows])] if len(rows) else []

    def by_typicality(self, rows: np.ndarray) -> np.ndarray:
        """Sort the images, the nearest to their mean first. Those that have no features come last."""
        known = rows[rows < len(self._features)]
        rest = rows[rows >= len(self._features)]
        features = self._features[known]
        return np.concatenate([known[np.argsort(-features @ features.sum(0), kind="stable")], rest])

    def by_doubt(self, rows: np.ndarray) -> np.ndarray:
        """Sort the images, the least confident first."""
        return rows[np.argsort(self._probabilities[rows].max(1), kind="stable")]

    def typical(self, rows: np.ndarray, count: int) -> np.ndarray:
        """Choose images that stand for these.

        From the middle of each group, in proportion to its size, so that a class of two unlike kinds shows both.
        """
        surer = self.by_doubt(rows)[len(rows) // 4 :]
        turns = {
            row: (place + 0.5) / len(group) for group in self.split(np.sort(surer)) for place, row in enumerate(group)
        }
        return np.array(sorted(turns, key=turns.__getitem__)[:count], dtype=int)
