"""The terms of CORAL, MCC and CDAN."""

import math

import torch
from torch import Tensor, nn

from acclimate.losses._common import log_probabilities, require, widened

_WIDEST_PRODUCT, _PROJECTED_WIDTH = 4096, 1024


class CORAL(nn.Module):
    """`‖C_s − C_t‖²_F / 4d²`, for the covariances of two batches of features, each images x d.

    Sun and Saenko, ECCV Workshops 2016. A batch of one image has no covariance, and gives 0.

    Example:
        loss = cross_entropy + 10 * CORAL()(source_features, target_features)
    """

    def forward(self, source: Tensor, target: Tensor) -> Tensor:
        shapes = f"{tuple(source.shape)} and {tuple(target.shape)}"
        require(source.ndim == 2 and source.shape[1:] == target.shape[1:], f"features must be images x d, not {shapes}")
        if min(len(source), len(target)) < 2:
            return 0 * widened(source).sum()
        return (widened(source).T.cov() - widened(target).T.cov()).square().mean() / 4


def certainty_weights(logits: Tensor) -> Tensor:
    """`1 + exp(−H(p))` for each image, scaled to a mean of 1. No gradient passes through them."""
    log_p = log_probabilities(logits.detach())
    weights = 1 + (log_p.exp() * log_p).sum(1).exp()
    return weights / weights.mean()


class MCC(nn.Module):
    """The mean off-diagonal mass of `Pᵀ W P` once each row sums to 1, for `P = softmax(z / T)` and certainty weights.

    Jin et al., ECCV 2020. It takes the target's logits, images x classes.

    Example:
        loss = cross_entropy + MCC(temperature=2.5)(target_logits)
    """

    def __init__(self, temperature: float = 2.5) -> None:
        super().__init__()
        require(temperature > 0, f"the temperature must be positive, not {temperature}")
        self.temperature = temperature

    def forward(self, logits: Tensor) -> Tensor:
        softened = logits / self.temperature
        p = log_probabilities(softened).exp()
        confusion = (certainty_weights(softened)[:, None] * p).T @ p
        return 1 - (confusion.diagonal() / confusion.sum(1).clamp_min(1e-12)).mean()


class Conditioning(nn.Module):
    """CDAN's input to a discriminator: the outer product `f ⊗ p`, which is `width` wide.

    Past 4,096 values it is `(R_f f) ⊙ (R_p p) / √1024` for fixed Gaussian `R`. No gradient passes through `p`.
    Long et al., NeurIPS 2018.

    Example:
        conditioning = Conditioning(256, 31)
        verdicts = Discriminator(conditioning.width)(conditioning(reverse(features), logits))
    """

    projection: Tensor | None

    def __init__(self, features: int, classes: int) -> None:
        super().__init__()
        is_exact = features * classes <= _WIDEST_PRODUCT
        self.width = features * classes if is_exact else _PROJECTED_WIDTH
        self.register_buffer("projection", None if is_exact else torch.randn(features + classes, self.width))

    def forward(self, features: Tensor, logits: Tensor) -> Tensor:
        features, p = widened(features), log_probabilities(logits.detach()).exp()
        if self.projection is None:
            return (p[:, :, None] * features[:, None]).flatten(1)
        for_features, for_classes = self.projection.split([features.shape[1], p.shape[1]])
        return (features @ for_features) * (p @ for_classes) / math.sqrt(self.width)
