"""A random labelled sample of one site as a model answers it, and the thresholds for review that it allows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from acclimate._analysis.selective import assured_confidence, labels_needed
from acclimate._analysis.site_test import FEWEST_IMAGES, TURNED_AWAY, fit_site_test
from acclimate._models.review import OperatingPoint, SiteTest

TRADE_ACCURACIES = (0.8, 0.9, 0.95, 0.98, 0.99)


@dataclass(frozen=True)
class ReviewSample:
    """Each array has a row for each image.

    Attributes:
        is_distinct: Whether the image stands for its scene and its file. The others are no further evidence.
        pixels: The `pixel_measures` of the images, with no columns if they are gone.
        rivals: The mean embedding of each other site that is known.
    """

    confidences: np.ndarray
    is_right: np.ndarray
    is_distinct: np.ndarray
    embeddings: np.ndarray
    pixels: np.ndarray
    rivals: Sequence[np.ndarray] = ()

    @property
    def labels(self) -> int:
        return int(self.is_distinct.sum())

    @property
    def site_test(self) -> SiteTest:
        return self._tested[0]

    @cached_property
    def _tested(self) -> tuple[SiteTest, np.ndarray]:
        """The site's test, and which images pass it."""
        rows = self.is_distinct
        test, of_distinct = fit_site_test(self.embeddings[rows], self.pixels[rows], self.rivals)
        passes = test.passes(self.embeddings, self.pixels)
        passes[rows] = of_distinct
        return test, passes

    def at(self, accuracy: float) -> OperatingPoint:
        """The threshold for an accuracy, or else how many more labels that takes."""
        is_counted = np.ones_like(self.is_right)
        if self.labels >= FEWEST_IMAGES:
            passes = self._tested[1]
            # The test was fitted to these images, so it may excuse none of their mistakes.
            is_counted = passes | ~self.is_right
            confidences = self.confidences[is_counted]
            confidence = assured_confidence(
                confidences, self.is_right[is_counted], self.is_distinct[is_counted], accuracy
            )
            if confidence is not None:
                automatic = np.mean(passes & (self.confidences.astype(np.float64) >= confidence))
                return OperatingPoint(accuracy=accuracy, confidence=confidence, automatic=float(automatic))

        rows = is_counted & self.is_distinct
        needed = labels_needed(self.confidences[rows], self.is_right[rows], accuracy)
        if needed is None and self.labels >= FEWEST_IMAGES:
            return OperatingPoint(accuracy=accuracy)
        with_turned_away = math.ceil(((needed or 0) + 1) / (1 - TURNED_AWAY))
        return OperatingPoint(accuracy=accuracy, more_labels=max(with_turned_away, FEWEST_IMAGES) - self.labels)

    def trade(self, *accuracies: float) -> tuple[OperatingPoint, ...]:
        """The operating points at these accuracies and at the usual ones, the lowest first."""
        return tuple(map(self.at, sorted({*accuracies, *TRADE_ACCURACIES})))
