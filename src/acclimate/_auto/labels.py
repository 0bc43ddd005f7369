"""What the user's labels add to a labelling."""

import torch
from torch import Tensor
from torch.nn import functional

from acclimate._auto.pool import Pool

_SHARPNESS, _NOISE = 2.0, 0.1


def corrected(pool: Pool, probabilities: Tensor) -> tuple[Tensor, Tensor]:
    """The new probabilities, and each labelled image's class as predicted without its own label."""
    rows, chance = pool.label_rows, 1 / pool.class_count
    if not len(rows):
        return probabilities, pool.labels
    given = functional.one_hot(pool.labels, pool.class_count).float()
    right = int((probabilities[rows].argmax(1) == pool.labels).sum())
    trust = max(0.05, ((right + 2) / (len(rows) + 2) - chance) / (1 - chance))
    start = trust * probabilities + (1 - trust) * chance
    kernel = torch.exp(_SHARPNESS * (pool.space.centred @ pool.space.centred[rows].T - 1))
    inverse = torch.linalg.inv(kernel[rows] + _NOISE * torch.eye(len(rows)))
    weights = inverse @ (given - start[rows])
    unaided = (given - weights / inverse.diag()[:, None]).argmax(1)
    return functional.normalize((start + kernel @ weights).clamp_min(1e-4), p=1).index_copy(0, rows, given), unaided
