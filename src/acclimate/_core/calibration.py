"""Scaling a model's logits so that its confidence is, on average, its estimated accuracy."""

from bisect import bisect_left

import numpy as np
from torch import Tensor

_FACTORS = np.geomspace(0.01, 100, 50_001)
# Equal confidences would no longer rank the images.
_LEAST_ABOVE_CHANCE = 0.05


def inverse_temperature(logits: Tensor, accuracy: float) -> float:
    """Temperature scaling: the factor for the logits that makes their mean confidence equal to this accuracy."""
    chance = 1 / logits.shape[1]
    wanted = max(accuracy, chance + _LEAST_ABOVE_CHANCE * (1 - chance))

    def confidence(factor: float) -> float:
        return float((factor * logits).softmax(1).max(1).values.mean())

    return float(_FACTORS[bisect_left(_FACTORS[:-1], wanted, key=confidence)])
