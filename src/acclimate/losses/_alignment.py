"""The terms of CORAL, MCC and CDAN."""

import math

import torch
from torch import Tensor, nn

from acclimate.losses._common import log_probabilities, require, widened

_WIDEST_PRODUCT = 4096
_PROJECTED_WIDTH = 1024


class CORAL(nn.Module):
    """Aligns two domains by the distance between their feature covariances: `‖C_s − C_t‖²_F / 4d²`.

    Sun and Saenko, ECCV Workshops 2016. A batch of one image has no covariance, and gives 0.

    Shapes:
        source, target: Features, images x d. The numbers of images may differ.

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
    """Weights that favour confident predictions: `1 + exp(−H(p))`, scaled to a mean of 1.

    Logits of images x classes give one weight for each image. No gradient passes through them.
    """
    log_p = log_probabilities(logits.detach())
    negative_entropy = (log_p.exp() * log_p).sum(1)
    weights = 1 + negative_entropy.exp()
    return weights / weights.mean()


class MCC(nn.Module):
    """Minimum class confusion: penalises predictions that are split between classes. Jin et al., ECCV 2020.

    It is the mean off-diagonal mass of `Pᵀ W P` once each row sums to 1, for `P = softmax(z / T)` and the
    `certainty_weights` W.

    Shapes:
        logits: The target's, images x classes.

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
    """Shows a discriminator the features together with the predictions, as in CDAN. Long et al., NeurIPS 2018.

    It is the outer product `f ⊗ p`. Past 4,096 values it is `(R_f f) ⊙ (R_p p) / √1024` for fixed Gaussian `R`. No
    gradient passes through `p`.

    Shapes:
        features: Images x `features`.
        logits: Images x `classes`.
        output: Images x `width`.

    Example:
        conditioning = Conditioning(256, 31)
        domain_logits = Discriminator(conditioning.width)(conditioning(reverse(features), logits))
    """

    projection: Tensor | None

    def __init__(self, features: int, classes: int) -> None:
        super().__init__()
        is_exact = features * classes <= _WIDEST_PRODUCT
        self.width = features * classes if is_exact else _PROJECTED_WIDTH
        self.register_buffer("projection", None if is_exact else torch.randn(features + classes, self.width))

    def forward(self, features: Tensor, logits: Tensor) -> Tensor:
        features = widened(features)
        p = log_probabilities(logits.detach()).exp()
        if self.projection is None:
            return (p[:, :, None] * features[:, None]).flatten(1)
        for_features, for_classes = self.projection.split([features.shape[1], p.shape[1]])
        return (features @ for_features) * (p @ for_classes) / math.sqrt(self.width)
