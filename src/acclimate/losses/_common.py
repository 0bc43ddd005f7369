"""Argument checks and arithmetic that the losses share."""

import torch
from torch import Tensor


def require(condition: bool, message: str) -> None:
    if not condition:
        raise ValueError(message)


def widened(values: Tensor) -> Tensor:
    return values.to(torch.promote_types(values.dtype, torch.float32))


def log_probabilities(logits: Tensor) -> Tensor:
    require(logits.ndim == 2, f"logits must be images x classes, not {tuple(logits.shape)}")
    return widened(logits).log_softmax(dim=1)


def at_labels(values: Tensor, labels: Tensor) -> Tensor:
    require(labels.shape == values.shape[:1], f"expected {len(values)} labels, not shape {tuple(labels.shape)}")
    return values.gather(1, labels[:, None])[:, 0]


def weighted_mean(losses: Tensor, weights: Tensor | None) -> Tensor:
    if weights is None:
        return losses.mean()
    require(weights.shape == losses.shape, f"expected {len(losses)} weights, not shape {tuple(weights.shape)}")
    return (losses * weights).mean()


def dropout(values: Tensor, rate: float) -> Tensor:
    """Torch's own dropout spends three times as long drawing its mask on a CPU, most of an adversary's time."""
    return values * torch.rand(values.shape, device=values.device).ge_(rate).div_(1 - rate) if rate else values
