"""Argument checks and arithmetic that the losses share."""

import torch
from torch import Tensor


def require(condition: bool, message: str) -> None:
    if not condition:
        raise ValueError(message)


def widened(values: Tensor) -> Tensor:
    """The values in fp32, or as they are if they are wider."""
    return values.to(torch.promote_types(values.dtype, torch.float32))


def log_probabilities(logits: Tensor) -> Tensor:
    """The log-softmax of logits that are images x classes, in fp32 or wider."""
    require(logits.ndim == 2, f"logits must be images x classes, not {tuple(logits.shape)}")
    return widened(logits).log_softmax(dim=1)


def at_labels(values: Tensor, labels: Tensor) -> Tensor:
    """From values that are images x classes, each image's value for its label."""
    require(labels.shape == values.shape[:1], f"expected {len(values)} labels, not shape {tuple(labels.shape)}")
    return values.gather(1, labels[:, None])[:, 0]


def weighted_mean(losses: Tensor, weights: Tensor | None) -> Tensor:
    """The mean of per-image losses times their weights. It divides by the count, and not by the weights' sum."""
    if weights is None:
        return losses.mean()
    require(weights.shape == losses.shape, f"expected {len(losses)} weights, not shape {tuple(weights.shape)}")
    return (losses * weights).mean()


def dropout(values: Tensor, rate: float) -> Tensor:
    """Dropout, in any mode.

    Torch's own spends three times as long drawing its mask on a CPU, which is most of an adversary's time.
    """
    if not rate:
        return values
    mask = torch.rand(values.shape, device=values.device).ge_(rate).div_(1 - rate)
    return values * mask
