"""Whether a batch holds much more of the positive class than its site usually does, going by the model's scores.

The test is our own. Each score becomes the normal score z of its rank among the site's usual ones. The batch is taken
for a mixture, (1 − e) · N(0, 1) + e · N(μ, σ²), where e is the share of further positive images. Its profile likelihood
gives the test and the interval. Near misses count too, so this sees more than a count of alarms would.
"""

from dataclasses import dataclass

import numpy as np

_EXCESSES = np.linspace(0, 0.995, 200)
# A positive class that scores less than a deviation above the rest cannot be told from a slight drift.
_SEPARATIONS = np.linspace(1, 3.5, 11)
# Where the usual images hold some of the class, its ranks crowd together at the top.
_SPREADS = np.array([0.35, 0.6, 1.0])
# The 95th percentile of χ² with two degrees of freedom, since the class's place among the scores is fitted too.
_CRITICAL = 5.99


@dataclass(frozen=True)
class Excess:
    """The share of a batch that is of the positive class, beyond the usual images, with its 95% interval."""

    estimate: float
    low: float
    high: float


def excess_of(scores: np.ndarray, usual: np.ndarray) -> Excess:
    """Estimate the excess in a batch's `scores`, against the site's `usual` ones."""
    from scipy.stats import norm, percentileofscore

    ranks = (percentileofscore(usual, scores, kind="mean") / 100 * len(usual) + 0.5) / (len(usual) + 1)
    z = norm.ppf(ranks)
    positive_density = norm.pdf(z, _SEPARATIONS[:, None, None], _SPREADS[:, None]).reshape(-1, len(z))
    ratios = positive_density / norm.pdf(z)
    # For each excess, that of the μ and σ which fit best.
    log_likelihoods = np.log1p(_EXCESSES[:, None, None] * (ratios - 1)).sum(2).max(1)
    # The usual scores are a sample too, and their error is shared by the whole batch.
    deviances = 2 * (log_likelihoods.max() - log_likelihoods) / (1 + len(scores) / len(usual))
    possible = _EXCESSES[deviances <= _CRITICAL]
    return Excess(float(_EXCESSES[log_likelihoods.argmax()]), float(possible[0]), float(possible[-1]))
