"""The parts of adversarial adaptation."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from acclimate.losses._common import at_labels, dropout, log_probabilities, require, weighted_mean, widened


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
