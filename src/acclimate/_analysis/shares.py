"""The class shares of unlabelled images from a known site, by maximum likelihood.

This is the EM algorithm of Saerens, Latinne and Decaestecker (2002), on calibrated likelihoods. Counting predictions
would understate any move, since a classifier's mistakes pull its counts towards the usual shares.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

_ROUNDS = 100
_RESAMPLES = 200
# A class's mean is off by 1/√n spreads, and its log-likelihood by that times the gap between classes, about two.
_GAP = 2.0


@dataclass(frozen=True)
class Shares:
    """Estimated class shares.

    Attributes:
        low: The lower end of each class's 95% interval, and `high` the upper.
        posteriors: Each image's class probabilities under the estimate.
    """

    estimate: Tensor
    low: Tensor
    high: Tensor
    posteriors: Tensor


def estimate_shares(log_likelihoods: Tensor, counts: Tensor, groups: np.ndarray) -> Shares:
    """Estimate the class shares from log-likelihoods that are images x classes.

    `counts` has the images of each class that the likelihoods were learned from. The interval is a Bayesian bootstrap
    of the images' `groups`, in which each class's likelihood also errs by its own noise. As in Clopper and Pearson's,
    each end counts whole images and one more that favours it, so it can be 0 or 1.
    """
    images, classes = log_likelihoods.shape
    likelihoods = log_likelihoods.softmax(1).clamp_min(1e-12)

    # Each column is one resample, and the first is the estimate itself.
    generator = torch.Generator().manual_seed(0)
    distinct, group_of_image = np.unique(groups, return_inverse=True)
    weights = torch.empty(len(distinct), 1 + _RESAMPLES).exponential_(generator=generator)[group_of_image]
    errors = _GAP * torch.randn(classes, 1 + _RESAMPLES, generator=generator) / counts.clamp_min(1).sqrt()[:, None]
    weights[:, 0] = 1
    errors[:, 0] = 0
    weights = weights * images / weights.sum(0)
    factors = errors.exp()

    usual = ((counts + 0.5) / (counts + 0.5).sum())[:, None]
    shares = usual.expand(classes, 1 + _RESAMPLES)
    for _ in range(_ROUNDS):
        priors = shares * factors
        expected_counts = priors * (likelihoods.T @ (weights / (likelihoods @ priors)))
        # One more image, in the usual shares, keeps a class from dying out.
        shares = (expected_counts + usual) / (images + 1)

    estimate = shares[:, 0]
    fewest, most = expected_counts[:, 1:].quantile(torch.tensor([0.025, 0.975]), 1)
    low = fewest.floor() / (images + 1)
    high = (most.ceil() + 1).clamp_max(images + 1) / (images + 1)
    posteriors = (likelihoods * estimate) / (likelihoods @ estimate)[:, None]
    return Shares(estimate, low.minimum(estimate), high.maximum(estimate), posteriors)
