"""Early-learning regularisation."""

import torch
from torch import Tensor, nn

from acclimate.losses._common import log_probabilities, require, weighted_mean

# The least that 1 - ȳ·p may be, which keeps the loss and its gradient finite.
_FLOOR = 1e-4


class ELR(nn.Module):
    """Pull each prediction towards its own running average, which remembers what was learned early.

    Each call in training mode sets `ȳ_i ← β ȳ_i + (1 − β) p_i`, and returns `mean_i log(1 − ȳ_i · p_i)`. The
    averages are the buffer `bank`, so `state_dict()` saves them. Liu et al., NeurIPS 2020.

    Shapes:
        logits: Images x `num_classes`.
        index, weights: One for each image.

    Example:
        elr = ELR(num_samples=len(data), num_classes=31)
        loss = my_loss + 3.0 * elr(logits, index)  # index: each image's position in `data`
    """

    bank: Tensor

    def __init__(self, num_samples: int, num_classes: int, beta: float = 0.7) -> None:
        super().__init__()
        require(num_samples > 0 and num_classes > 0, f"sizes must be positive, not {num_samples} and {num_classes}")
        require(0 <= beta < 1, f"beta must be in [0, 1), not {beta}")
        self.beta = beta
        self.register_buffer("bank", torch.zeros(num_samples, num_classes))

    def forward(self, logits: Tensor, index: Tensor, weights: Tensor | None = None) -> Tensor:
        probabilities = log_probabilities(logits).exp()
        samples, classes = self.bank.shape
        index = torch.as_tensor(index)
        require(logits.shape[1] == classes, f"logits have {logits.shape[1]} classes, but the bank has {classes}")
        require(index.shape == logits.shape[:1], f"expected {len(logits)} indices, not shape {tuple(index.shape)}")
        if index.device.type == "cpu":
            require(bool(((index >= 0) & (index < samples)).all()), f"indices must be in 0..{samples - 1}")
        if self.bank.device != logits.device or self.bank.dtype not in (torch.float32, torch.float64):
            self.bank = self.bank.to(logits.device, torch.float32)
        index = index.to(logits.device)
        average = self.bank[index]
        if self.training:
            average = self.beta * average + (1 - self.beta) * probabilities.detach()
            self.bank[index] = average.to(self.bank.dtype)
        agreement = (average * probabilities).sum(1)
        return weighted_mean((1 - agreement).clamp_min(_FLOOR).log(), weights)
