"""UTEP's losses and measures, and CADA's aleatoric loss."""

import math

import torch
from torch import Tensor, nn

from acclimate.losses._common import at_labels, log_probabilities, require, weighted_mean, widened


def density_ratio(logits: Tensor) -> Tensor:
    """`(1 − D) / D` from a discriminator's logits: how much likelier an image is in the target than in the source."""
    return (-widened(logits)).exp()


def dropout_variance(samples: Tensor) -> Tensor:
    """Each image's variance, from a discriminator's probabilities of shape passes x images."""
    require(len(samples) > 1, f"a variance needs at least two passes, not {len(samples)}")
    return widened(samples).flatten(1).var(0, correction=0)


def normalise_uncertainty(variance: Tensor) -> Tensor:
    """UTEP's `μ = (u − min u) / max u`, for the images of one domain. It is 0 where `max u` is 0."""
    return (variance - variance.min()) / variance.max().clamp_min(torch.finfo(variance.dtype).tiny)


class BiasLoss(nn.Module):
    """UTEP's `Σ_i u_i²`, where `u` is the dropout variance. Do not put a gradient reversal before it.

    Example:
        loss = 0.01 * BiasLoss()(discriminator.sample(features, passes=3).sigmoid())
    """

    def forward(self, samples: Tensor) -> Tensor:
        return dropout_variance(samples).square().sum()


class PseudoLabelLoss(nn.Module):
    """UTEP's `−mean_{p ≥ positive} q log q − mean_{p ≤ negative} (1 − q) log(1 − q)`, with `q = (1 − μ) p`.

    Each mean is over the selected entries, and is 0 if there are none.
    """

    def __init__(self, positive: float = 0.7, negative: float = 0.2) -> None:
        super().__init__()
        require(0 <= negative < positive <= 1, f"need 0 <= negative < positive <= 1, not {negative} and {positive}")
        self.positive, self.negative = positive, negative

    def forward(self, logits: Tensor, uncertainty: Tensor | None = None) -> Tensor:
        p = log_probabilities(logits).exp()
        q = p if uncertainty is None else (1 - uncertainty[:, None]) * p
        return self._mean_entropy(q, p >= self.positive) + self._mean_entropy(1 - q, p <= self.negative)

    @staticmethod
    def _mean_entropy(values: Tensor, selected: Tensor) -> Tensor:
        return -(values * values.clamp_min(1e-12).log() * selected).sum() / selected.sum().clamp_min(1)


class Aleatoric(nn.Module):
    """`−log mean_k softmax(z + √v · ε_k)_y` over Gaussian draws, for each image's predicted variance `v`.

    Kendall and Gal, NeurIPS 2017.
    """

    def __init__(self, draws: int = 10) -> None:
        super().__init__()
        require(draws > 0, f"draws must be positive, not {draws}")
        self.draws = draws

    def forward(self, logits: Tensor, variance: Tensor, labels: Tensor, weights: Tensor | None = None) -> Tensor:
        noise = torch.randn(self.draws, *logits.shape, device=logits.device)
        noisy = widened(logits) + (variance.view(-1, 1) + 1e-12).sqrt() * noise
        return weighted_mean(math.log(self.draws) - at_labels(noisy.log_softmax(2).logsumexp(0), labels), weights)
