"""Whether new images have moved away from those that a profile describes.

The tests and their thresholds are our own heuristics. A *scene* is a group of near-duplicates, such as a burst from one
camera, and counts as one image.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from acclimate._analysis.metrics import class_shares
from acclimate._models.profile import Profile

FEWEST_SCENES = 20
_FEWEST_IMAGES = 10
# Each is a share of a typical image's squared distance from its class.
LEAST_SHIFT = 0.06
_SAME_SCENE = 0.4
# In multiples of the shift that sampling alone gives on average.
_SAMPLING_ALLOWANCE = 2.0
# The share of outliers that is drift.
_MANY_FAR = 0.25
# The longest that one image's residual may be, in typical distances.
_MOST_PULL = 2.0
# How far beyond chance the class shares must move, in total variation.
_LEAST_SHARE_MOVE = 0.05
_DRAWS = 1000


@dataclass(frozen=True)
class Movement:
    """How far a batch of images lies from a site's profile.

    Attributes:
        has_drifted: None where the images are too few to tell.
        shift: How far the mean has moved. Above `threshold`, that is drift.
        far_share: The share of the scenes that are outliers.
        rows: One image of each scene.
        have_shares_moved: Whether the predicted class shares differ from the site's.
    """

    has_drifted: bool | None
    shift: float
    threshold: float
    far_share: float
    rows: list[int]
    have_shares_moved: bool

    @property
    def is_alike(self) -> bool:
        """Whether nothing speaks against these images being from the site, however few they are."""
        return not self.has_drifted and self.shift <= self.threshold

    @property
    def excess(self) -> float:
        """The shift less what sampling gives on average, by which sites of different sizes compare."""
        return self.shift - (self.threshold - LEAST_SHIFT) / _SAMPLING_ALLOWANCE


def movement(site: Profile, features: Tensor) -> Movement:
    """Test a batch's features for drift from a site, by their mean and by their share of outliers.

    The shift is `‖mean(r)‖² / typical`, for each scene's whitened residual r that no change of class shares explains.
    It is drift over `0.06 + 2 (1 / n + 1 / m)`, for n scenes now and m images in the profile.
    """
    typical = max(site.validation.typical, 1e-9)
    distances = distances_from(site, features)
    rows = _one_of_each_scene(site, features, typical)
    is_enough = len(rows) >= FEWEST_SCENES

    # One wild image must not move the mean of a batch.
    residuals = site.unexplained(features[rows]).renorm(p=2, dim=0, maxnorm=_MOST_PULL * typical**0.5)
    shift = float(residuals.mean(0).square().sum()) / typical
    # However many images there are, a move must be large enough to matter.
    threshold = LEAST_SHIFT + _SAMPLING_ALLOWANCE * (1 / len(rows) + 1 / float(site.counts.sum()))
    far_share = float((distances[rows] > 1).float().mean())

    # A few scenes can show a blatant move, such as a covered lens, but never that all is well.
    has_drifted: bool | None = None
    if shift > threshold and len(features) >= _FEWEST_IMAGES:
        has_drifted = True
    elif is_enough:
        has_drifted = far_share > _MANY_FAR

    have_shares_moved = is_enough and _have_shares_moved(site, features[rows])
    return Movement(has_drifted, shift, threshold, far_share, rows, have_shares_moved)


def distances_from(site: Profile, features: Tensor) -> Tensor:
    """Each image's distance from the site, where 1 is the site's edge."""
    return site.distances(features) / max(site.validation.far, 1e-9)


def _one_of_each_scene(site: Profile, features: Tensor, typical: float) -> list[int]:
    """The first row of each group of near-duplicates.

    Closeness is measured on the old site's scale, since a batch of nothing but bursts has none of its own.
    """
    whitened = site.whitened(features)
    standard = site.standardised(features)
    is_close = torch.cdist(whitened, whitened).square() < _SAME_SCENE * typical
    # Whitening draws together the very images that a small site was described from, so plain distances must agree.
    is_close &= torch.cdist(standard, standard).square() <= _SAME_SCENE * site.covariance.trace()
    is_seen = torch.zeros(len(features), dtype=torch.bool)
    firsts = []
    for row in range(len(features)):
        if not is_seen[row]:
            firsts.append(row)
            is_seen |= is_close[row]
    return firsts


def _have_shares_moved(site: Profile, features: Tensor) -> bool:
    """Whether the predicted class shares differ from the site's, by total variation.

    Its spread by chance is simulated for samples of this size, since many classes leave most cells empty.
    """
    count = len(features)
    predicted = site.logits(site.standardised(features)).argmax(1).numpy()
    shares = class_shares(predicted, len(site.counts))
    expected = (site.counts.double() / site.counts.sum()).numpy()
    drawn = np.random.default_rng(0).multinomial(count, expected, _DRAWS) / count
    by_chance = np.quantile(np.abs(drawn - expected).sum(1) / 2, 0.99)
    return bool(np.abs(shares - expected).sum() / 2 > by_chance + _LEAST_SHARE_MOVE)
