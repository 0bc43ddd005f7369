"""The terms that align two domains: the parts of adversarial adaptation, and those of CORAL, MCC and CDAN."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from acclimate.losses._common import at_labels, dropout, log_probabilities, require, weighted_mean, widened

_WIDEST_PRODUCT = 4096
_PROJECTED_WIDTH = 1024


class _Reverse(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, values: Tensor, strength: float) -> Tensor:
        context.strength = strength
        return values.view_as(values)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return -context.strength * gradient, None


class GradientReversal(nn.Module):
    """Makes the layers before it raise the loss that the layers after it lower. Ganin et al., 2016.

    It is the identity going forwards. Going backwards, it multiplies the gradient by `−strength`.

    Shapes:
        features: Any. The output has the same.
    """

    def forward(self, features: Tensor, strength: float = 1.0) -> Tensor:
        return _Reverse.apply(features, strength)


class Discriminator(nn.Module):
    """Tells source features from target features, by two hidden layers with ReLU and dropout.

    Shapes:
        features: Images x `in_features`.
        output: Images x `outputs` logits. Positive means source.

    Example:
        reverse, discriminator = GradientReversal(), Discriminator(256)
        loss = DomainLoss()(discriminator(reverse(source_features)), discriminator(reverse(target_features)))
    """

    def __init__(self, in_features: int, hidden: int = 1024, dropout: float = 0.5, outputs: int = 1) -> None:
        super().__init__()
        require(0 <= dropout < 1, f"dropout must be in [0, 1), not {dropout}")
        self.dropout = dropout
        self.first = nn.Linear(in_features, hidden)
        self.second = nn.Linear(hidden, hidden)
        self.last = nn.Linear(hidden, outputs)

    def forward(self, features: Tensor) -> Tensor:
        return self._from_hidden(self.first(features).relu(), self.training)

    def sample(self, features: Tensor, passes: int) -> Tensor:
        """Monte Carlo dropout on one batch, in either mode. The logits are passes x images x outputs."""
        return self._from_hidden(self.first(features).relu().expand(passes, -1, -1), drop=True)

    def _from_hidden(self, hidden: Tensor, drop: bool) -> Tensor:
        rate = self.dropout if drop else 0
        hidden = self.second(dropout(hidden, rate)).relu()
        return self.last(dropout(hidden, rate))


class DomainLoss(nn.Module):
    """Trains a discriminator: the mean of the two domains' binary cross-entropy, where 1 means source.

    Shapes:
        source_logits, target_logits: One for each image, with or without a last dimension of 1.
        source_weights, target_weights: One for each image.
    """

    def forward(
        self,
        source_logits: Tensor,
        target_logits: Tensor,
        source_weights: Tensor | None = None,
        target_weights: Tensor | None = None,
    ) -> Tensor:
        source = weighted_mean(functional.softplus(-widened(source_logits).flatten()), source_weights)
        target = weighted_mean(functional.softplus(widened(target_logits).flatten()), target_weights)
        return (source + target) / 2


class MarginDisparity(nn.Module):
    """Trains MDD's second head to agree with the main head on the source, and to differ on the target.

    It is `margin · CE(z'_s, ŷ_s) − log(1 − softmax(z'_t)_ŷt)`, for the second head's logits `z'` and the main head's
    prediction `ŷ`. The last term is a difference of log-sum-exps, so it is finite for saturated logits. Zhang et al.,
    ICML 2019.

    Shapes:
        source_logits, target_logits: The main head's, images x classes.
        source_second, target_second: The second head's, images x classes.
        source_weights, target_weights: One for each image.
    """

    def __init__(self, margin: float = 4.0) -> None:
        super().__init__()
        require(margin > 0, f"margin must be positive, not {margin}")
        self.margin = margin

    def forward(
        self,
        source_logits: Tensor,
        source_second: Tensor,
        target_logits: Tensor,
        target_second: Tensor,
        source_weights: Tensor | None = None,
        target_weights: Tensor | None = None,
    ) -> Tensor:
        agree = -at_labels(log_probabilities(source_second), source_logits.argmax(1))
        others = log_probabilities(target_second).scatter(1, target_logits.argmax(1, keepdim=True), -torch.inf)
        return self.margin * weighted_mean(agree, source_weights) - weighted_mean(others.logsumexp(1), target_weights)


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
