"""Which predictions go to a person for review. Serving decides that too, so this needs only NumPy.

An image is automatic if it looks like a site that has a threshold, and its confidence reaches that threshold.
"""

import base64
from typing import Annotated, Any, Self

import numpy as np
from pydantic import BeforeValidator, ConfigDict, Field, PlainSerializer, model_validator

from acclimate._records import Stored

# In the metadata of an ONNX file.
REVIEW_KEY = "acclimate_review"
_FLOAT = np.dtype("<f4")
# A second difference takes three pixels.
_LEAST_SIDE = 3
# Keeps the logarithms of a blank frame finite.
_TINY = 1e-3


def _as_vector(given: Any) -> np.ndarray:
    vector = np.frombuffer(base64.b64decode(given), _FLOAT) if isinstance(given, str) else np.asarray(given, _FLOAT)
    if vector.ndim != 1 or not np.isfinite(vector).all():
        raise ValueError("it is not a row of numbers")
    return vector


def _as_text(vector: np.ndarray) -> str:
    return base64.b64encode(vector.tobytes()).decode()


Vector = Annotated[np.ndarray, BeforeValidator(_as_vector), PlainSerializer(_as_text)]


def pixel_measures(inputs: np.ndarray) -> np.ndarray:
    """Each channel's mean, and the contrast, sharpness and noise, of a network's N x C x H x W inputs.

    A network is trained to overlook just these, and a change of camera shows in them first. Other inputs have none.
    """
    if inputs.ndim != 4 or min(inputs.shape[2:]) < _LEAST_SIDE:
        return np.zeros((len(inputs), 0))
    # One image at a time and in one layout, so that the sums round alike in any batch.
    return np.array([_measured(np.ascontiguousarray(image, np.float32)) for image in inputs])


def _measured(image: np.ndarray) -> np.ndarray:
    grey = image.mean(0)
    slopes = np.diff(grey)
    sizes = np.log(_TINY + np.array([grey.std(), np.abs(slopes).mean(), np.abs(np.diff(slopes)).mean()]))
    return np.concatenate([image.mean((1, 2)), np.diff(sizes, prepend=0)])


class Gaussian(Stored):
    """Probabilistic PCA of a site's standardised vectors. The length of each axis says how much of it is usual."""

    model_config = ConfigDict(arbitrary_types_allowed=True)

    mean: Vector
    spread: Vector
    axes: tuple[Vector, ...]

    @model_validator(mode="after")
    def _of_one_width(self) -> Self:
        if any(len(vector) != len(self.mean) for vector in (self.spread, *self.axes)):
            raise ValueError("its rows differ in length")
        return self

    def whitened(self, vectors: np.ndarray) -> np.ndarray:
        """Coordinates in which a length is proportional to the Mahalanobis distance from the mean."""
        standard = (vectors.astype(np.float64) - self.mean) / self.spread
        axes = np.reshape(self.axes, (-1, len(self.mean)))
        return standard - standard @ axes.T @ axes


class SiteTest(Stored):
    """Whether one image looks like a site's. It does if each of its `measures` is under its limit.

    Attributes:
        rivals: The mean embedding of each other site that the model knew.
        pixels: Of the `pixel_measures`, unless the site's images had none.
    """

    model_config = ConfigDict(arbitrary_types_allowed=True)

    embeddings: Gaussian
    rivals: tuple[Vector, ...]
    pixels: Gaussian | None
    limits: tuple[float, ...] = ()

    def measures(self, embeddings: np.ndarray, pixels: np.ndarray) -> np.ndarray:
        """For each image: its distance from the site, how far it lies towards each rival, and its pixels' distance."""
        points = self.embeddings.whitened(embeddings)
        towards_rivals = self.embeddings.whitened(np.reshape(self.rivals, (-1, points.shape[1])))
        columns = [np.linalg.norm(points, axis=1), points @ towards_rivals.T]
        if self.pixels and pixels.shape[1] == len(self.pixels.mean):
            columns.append(np.linalg.norm(self.pixels.whitened(pixels), axis=1))
        elif self.pixels:
            columns.append(np.full(len(points), np.inf))
        return np.column_stack(columns)

    def passes(self, embeddings: np.ndarray, pixels: np.ndarray) -> np.ndarray:
        return np.all(self.measures(embeddings, pixels) <= self.limits, axis=1)


class OperatingPoint(Stored):
    """What a labelled sample allows at one accuracy.

    Attributes:
        confidence: The threshold, or None if the sample cannot show that accuracy.
        automatic: The share of the site's images that skip review.
        more_labels: Without a threshold, about how many more labels one takes, or None if no number would help.
    """

    accuracy: float = Field(gt=0, lt=1)
    confidence: float | None = None
    automatic: float = 0
    more_labels: int | None = None


class Threshold(Stored):
    """At one `site`, the predictions with this `confidence` or more have this `accuracy`, with 90% assurance.

    Attributes:
        automatic: The share of the site's images that skip review.
        labels: How many distinct labelled images it rests on.
        trade: What those allow at several accuracies: each has `accuracy`, `confidence`, `automatic` and `more_labels`.
    """

    site: str
    accuracy: float = Field(gt=0, lt=1)
    confidence: float = Field(ge=0, le=1)
    automatic: float
    labels: int
    trade: tuple[OperatingPoint, ...] = Field(repr=False)


class SiteRule(Stored):
    """A site's threshold, and the test of which images it is for. `key` is the site's, if the model remembers it."""

    key: str | None
    threshold: Threshold
    test: SiteTest


class Review(Stored):
    """The rules of one model. A model that has taken another's place starts with none, and sends every image."""

    rules: tuple[SiteRule, ...] = ()

    def needed(self, confidences: np.ndarray, embeddings: np.ndarray, pixels: np.ndarray) -> np.ndarray:
        """Whether each image goes to review. One that looks like several sites must meet the threshold of each.

        Args:
            confidences: The probability of each image's predicted class.
            embeddings: The features that the head reads.
            pixels: The `pixel_measures` of the network's inputs.
        """
        is_placed = np.zeros(len(confidences), dtype=bool)
        is_doubtful = np.zeros(len(confidences), dtype=bool)
        for rule in self.rules:
            is_of_site = rule.test.passes(embeddings, pixels)
            is_confident = confidences.astype(np.float64) >= rule.threshold.confidence
            is_placed |= is_of_site
            is_doubtful |= is_of_site & ~is_confident
        return is_doubtful | ~is_placed
