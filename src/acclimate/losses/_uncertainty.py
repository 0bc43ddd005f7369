"""UTEP's losses and measures (Hu et al., ECCV 2022), and CADA's aleatoric loss."""

import math

import torch
from torch import Tensor, nn

from acclimate.losses._common import at_labels, log_probabilities, require, weighted_mean, widened


def density_ratio(logits: Tensor) -> Tensor:
    """How much likelier each image is in the target than in the source: `(1 − D) / D`.

    It takes a discriminator's logits, of any shape.
    """
    return (-widened(logits)).exp()


def dropout_variance(samples: Tensor) -> Tensor:
    """How uncertain a discriminator is of each image: the variance of its probabilities, passes x images."""
    require(len(samples) > 1, f"a variance needs at least two passes, not {len(samples)}")
    return widened(samples).flatten(1).var(0, correction=0)


def normalise_uncertainty(variance: Tensor) -> Tensor:
    """Scale one domain's variances, one for each image, to UTEP's `μ = (u − min u) / max u`.

    It is 0 where `max u` is 0.
    """
    return (variance - variance.min()) / variance.max().clamp_min(torch.finfo(variance.dtype).tiny)


class BiasLoss(nn.Module):
    """Lowers a discriminator's uncertainty: UTEP's `Σ_i u_i²`, where `u` is the dropout variance.

    Do not put a gradient reversal before it.

    Shapes:
        samples: The discriminator's probabilities, passes x images.

    Example:
        loss = 0.01 * BiasLoss()(discriminator.sample(features, passes=3).sigmoid())
    """

    def forward(self, samples: Tensor) -> Tensor:
        return dropout_variance(samples).square().sum()


class PseudoLabelLoss(nn.Module):
    """Takes very likely classes as positive pseudo-labels, and very unlikely ones as negative.

    It is UTEP's `−mean_{p ≥ positive} q log q − mean_{p ≤ negative} (1 − q) log(1 − q)`, with `q = (1 − μ) p`. Each
    mean is over the selected entries, and is 0 if there are none.

    Shapes:
        logits: Images x classes.
        uncertainty: μ, one for each image.
    """

    def __init__(self, positive: float = 0.7, negative: float = 0.2) -> None:
        super().__init__()
        require(0 <= negative < positive <= 1, f"need 0 <= negative < positive <= 1, not {negative} and {positive}")
        self.positive = positive
        self.negative = negative

    def forward(self, logits: Tensor, uncertainty: Tensor | None = None) -> Tensor:
        p = log_probabilities(logits).exp()
        q = p if uncertainty is None else (1 - uncertainty[:, None]) * p
        return self._mean_entropy(q, p >= self.positive) + self._mean_entropy(1 - q, p <= self.negative)

    @staticmethod
    def _mean_entropy(values: Tensor, selected: Tensor) -> Tensor:
        mask = selected.to(values.dtype)
        terms = values * values.clamp_min(1e-12).log() * mask
        return -terms.sum() / selected.sum().clamp_min(1)


class Aleatoric(nn.Module):
    """Cross-entropy that lets a network predict how noisy each image is. Kendall and Gal, NeurIPS 2017.

    It is `−log mean_k softmax(z + √v · ε_k)_y` over Gaussian draws, for each image's predicted variance `v`.

    Shapes:
        logits: Images x classes.
        variance, labels, weights: One for each image.
    """

    def __init__(self, draws: int = 10) -> None:
        super().__init__()
        require(draws > 0, f"draws must be positive, not {draws}")
        self.draws = draws

    def forward(self, logits: Tensor, variance: Tensor, labels: Tensor, weights: Tensor | None = None) -> Tensor:
        noise = torch.randn(self.draws, *logits.shape, device=logits.device)
        noisy = widened(logits) + (variance.view(-1, 1) + 1e-12).sqrt() * noise
        log_total = at_labels(noisy.log_softmax(2).logsumexp(0), labels)
        return weighted_mean(math.log(self.draws) - log_total, weights)
