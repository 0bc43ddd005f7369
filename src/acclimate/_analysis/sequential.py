"""95% intervals that hold at every sample size at once, so that a person may stop as soon as the result looks good.

Each is a confidence sequence by betting. A mean m is ruled out once betting against it would have multiplied a stake by
20, where a bet b on a value x pays `1 + b (x / m − 1)`. By Ville's inequality, that ever happens to the true mean with
a chance of at most 5%. The stake is spread over bets of every size, both ways.
"""

from functools import cache, lru_cache

import numpy as np

_LOG_ODDS = np.log(20)
_BETS = np.linspace(0.025, 0.975, 20)[:, None]
_STEP = 0.001
_MEANS = np.arange(_STEP, 1, _STEP)


def accuracy_interval(right: float, images: float, skipped: float = 0) -> tuple[float, float]:
    """The interval for an accuracy.

    The `skipped` images, which are not among the `images`, may all be wrong or all be right (Manski's bounds).
    """
    wrong = images - right
    low = _interval(right, wrong + skipped)[0]
    high = _interval(right + skipped, wrong)[1]
    return low, high


def difference_interval(wins: float, losses: float, images: float, skipped: float = 0) -> tuple[float, float]:
    """The interval for the difference of two accuracies on the same images.

    On each image that was `skipped`, either model may be the right one.
    """
    ties = images - wins - losses
    low = _interval(wins, losses + skipped, ties)[0]
    high = _interval(wins + skipped, losses, ties)[1]
    return 2 * low - 1, 2 * high - 1


# With no skips, both ends of an interval come from the same counts.
@lru_cache(maxsize=16)
def _interval(ones: float, zeros: float, halves: float = 0) -> tuple[float, float]:
    """The interval for the mean of values from 0 to 1, given how often each value was seen."""
    counts = {1.0: ones, 0.0: zeros, 0.5: halves}
    log_wealth = np.sum([count * _log_payouts(value) for value, count in counts.items()], axis=0)
    against = np.logaddexp.reduce(log_wealth) - np.log(len(log_wealth))
    possible = _MEANS[(against < _LOG_ODDS) | (against == against.min())]
    return round(float(possible[0] - _STEP), 3), round(float(possible[-1] + _STEP), 3)


@cache
def _log_payouts(value: float) -> np.ndarray:
    """The log of what one value pays, with a row for each bet and a column for each mean."""
    betting_on_higher = np.log1p(_BETS * (value / _MEANS - 1))
    betting_on_lower = np.log1p(_BETS * ((1 - value) / (1 - _MEANS) - 1))
    return np.concatenate([betting_on_higher, betting_on_lower])
