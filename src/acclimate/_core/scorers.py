"""Measures of a labelling that need no true labels, on plain arrays."""

import torch
from torch import Tensor
from torch.nn import functional

from acclimate._core.logits import debiased


def agreement(first: Tensor, second: Tensor) -> float:
    """How often two sets of scores favour the same class."""
    return float((first.argmax(1) == second.argmax(1)).float().mean())


def kappa(first: Tensor, second: Tensor) -> float:
    """Cohen's kappa: agreement on a scale from chance at 0 to perfect at 1."""
    shares = [torch.bincount(scores.argmax(1), minlength=scores.shape[1]) / len(scores) for scores in (first, second)]
    chance = float(shares[0] @ shares[1])
    return (agreement(first, second) - chance) / max(1 - chance, 1e-6)


def correlation(first: Tensor, second: Tensor) -> float:
    """Whether two sets of scores rise and fall together over the images. No bias towards a class affects it."""
    return float(functional.cosine_similarity(debiased(first).flatten(), debiased(second).flatten(), dim=0))


def silhouette(unit: Tensor, labels: Tensor) -> float:
    """The mean cosine silhouette. Mean distances come from class sums, so the cost is linear in the images."""
    classes, labels, sizes = labels.unique(return_inverse=True, return_counts=True)
    if len(classes) < 2:
        return 0.0
    totals = unit @ unit.new_zeros(len(classes), unit.shape[1]).index_add_(0, labels, unit).T
    own_total = totals.gather(1, labels[:, None])[:, 0] - unit.square().sum(1)
    within = 1 - own_total / (sizes[labels] - 1).clamp_min(1)
    between = (1 - totals / sizes).scatter_(1, labels[:, None], torch.inf).min(1).values
    widths = (between - within) / torch.maximum(within, between).clamp_min(1e-6)
    return float(widths.masked_fill(sizes[labels] == 1, 0).mean())
