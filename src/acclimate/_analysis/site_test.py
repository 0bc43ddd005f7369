"""Fitting the test of whether one image is of a site. The choice of measures, and their limits, are our own."""

from collections.abc import Sequence

import numpy as np
from sklearn.utils.extmath import randomized_svd

from acclimate._models.review import Gaussian, SiteTest

FEWEST_IMAGES = 20
# The share of a site's own images that the test turns away.
TURNED_AWAY = 0.03
_FOLDS = 10
_MOST_AXES = 16
_IMAGES_FOR_AN_AXIS = 4
# The least spread that a direction is taken to have, as a share of a typical one.
_LEAST_SPREAD = 0.1
_TINY = 1e-6


def fit_site_test(
    embeddings: np.ndarray, pixels: np.ndarray, rivals: Sequence[np.ndarray]
) -> tuple[SiteTest, np.ndarray]:
    """Fit a test to a site's distinct images. Also returns which of them pass a test that was fitted to the others.

    The limits are set on those cross-validated measures too, since an image is always near a fit to itself.
    """

    def fitted(rows: np.ndarray) -> SiteTest:
        of_pixels = _gaussian(pixels[rows]) if pixels.size else None
        return SiteTest(embeddings=_gaussian(embeddings[rows]), rivals=tuple(rivals), pixels=of_pixels)

    folds = np.arange(len(embeddings)) % _FOLDS
    measures = np.empty((len(embeddings), 1 + len(rivals) + bool(pixels.size)))
    for is_held in (folds == fold for fold in range(_FOLDS)):
        measures[is_held] = fitted(~is_held).measures(embeddings[is_held], pixels[is_held])

    # Each measure is put on the scale of its own upper tail, so that one cut serves them all.
    usual, high = np.quantile(measures, [0.5, 0.9], axis=0)
    scale = high - usual + _TINY
    oddness = ((measures - usual) / scale).max(1)
    cut = np.quantile(oddness, 1 - TURNED_AWAY, method="higher")
    limits = tuple((usual + cut * scale).tolist())
    return fitted(folds >= 0).model_copy(update={"limits": limits}), oddness < cut


def _gaussian(vectors: np.ndarray) -> Gaussian:
    count, width = vectors.shape
    mean = vectors.mean(0, dtype=np.float64)
    spread = vectors.std(0, dtype=np.float64)
    spread = np.maximum(spread, _LEAST_SPREAD * np.median(spread) + _TINY * (1 + np.abs(mean)))
    standard = (vectors - mean) / spread
    kept = min(_MOST_AXES, count // _IMAGES_FOR_AN_AXIS, width - 1)
    _, lengths, directions = randomized_svd(standard, kept + 1, n_iter=2, random_state=0)
    variances = lengths[:kept] ** 2 / count
    rest = max((standard.var(0).sum() - variances.sum()) / (width - kept), _LEAST_SPREAD**2)
    # Taking this share of a coordinate away leaves it with the variance of the rest.
    usual_shares = 1 - np.sqrt(rest / np.maximum(variances, rest))
    return Gaussian(mean=mean, spread=spread, axes=tuple(directions[:kept] * np.sqrt(usual_shares)[:, None]))
