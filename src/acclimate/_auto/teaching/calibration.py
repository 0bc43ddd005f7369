"""Scaling a model's logits so that its confidence is, on average, its estimated accuracy."""

import math

from scipy.optimize import brentq
from torch import Tensor

_WIDEST = math.log(100)
# Equal confidences would no longer rank the images.
_LEAST_ABOVE_CHANCE = 0.05


def calibrating_factor(logits: Tensor, accuracy: float) -> float:
    chance = 1 / logits.shape[1]
    wanted = max(accuracy, chance + _LEAST_ABOVE_CHANCE * (1 - chance))

    def excess(log_factor: float) -> float:
        return float((math.exp(log_factor) * logits).softmax(1).max(1).values.mean()) - wanted

    if excess(-_WIDEST) >= 0 or excess(_WIDEST) <= 0:
        return math.exp(-_WIDEST if excess(-_WIDEST) >= 0 else _WIDEST)
    return math.exp(brentq(excess, -_WIDEST, _WIDEST, xtol=1e-4))
