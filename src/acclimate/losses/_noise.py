"""Losses that suffer less from wrong labels than cross-entropy does, and early-learning regularisation."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from acclimate.losses._common import at_labels, log_probabilities, require, weighted_mean

# The least that 1 - ȳ·p may be, which keeps the loss and its gradient finite.
_FLOOR = 1e-4


class GCE(nn.Module):
    """Generalised cross-entropy, for noisy labels: `(1 − p_y^q) / q`. Zhang and Sabuncu, NeurIPS 2018.

    Shapes:
        logits: Images x classes.
        labels, weights: One for each image.
    """

    def __init__(self, q: float = 0.7) -> None:
        super().__init__()
        require(0 < q <= 1, f"q must be in (0, 1], not {q}")
        self.q = q

    def forward(self, logits: Tensor, labels: Tensor, weights: Tensor | None = None) -> Tensor:
        log_p = at_labels(log_probabilities(logits), labels)
        return weighted_mean((1 - (self.q * log_p).exp()) / self.q, weights)


class SL(nn.Module):
    """Symmetric cross-entropy, for noisy labels: `a · CE − b · log(1e-4) · (1 − p_y)`. Wang et al., ICCV 2019.

    Shapes:
        logits: Images x classes.
        labels, weights: One for each image.
    """

    def __init__(self, a: float = 0.1, b: float = 1.0) -> None:
        super().__init__()
        require(a >= 0 and b >= 0, f"a and b must not be negative, but are {a} and {b}")
        self.a = a
        self.b = b

    def forward(self, logits: Tensor, labels: Tensor, weights: Tensor | None = None) -> Tensor:
        log_p = at_labels(log_probabilities(logits), labels)
        return weighted_mean(-self.a * log_p - self.b * math.log(1e-4) * (1 - log_p.exp()), weights)


class MAE(nn.Module):
    """The absolute error against the one-hot label, for noisy labels: `2 (1 − p_y)`. Ghosh et al., AAAI 2017.

    Shapes:
        logits: Images x classes.
        labels, weights: One for each image.
    """

    def forward(self, logits: Tensor, labels: Tensor, weights: Tensor | None = None) -> Tensor:
        return weighted_mean(2 * (1 - at_labels(log_probabilities(logits), labels).exp()), weights)


class NCE(nn.Module):
    """Normalised cross-entropy, for noisy labels: `CE(y) / Σ_c CE(c)`. Ma et al., ICML 2020.

    Shapes:
        logits: Images x classes.
        labels, weights: One for each image.
    """

    def forward(self, logits: Tensor, labels: Tensor, weights: Tensor | None = None) -> Tensor:
        log_p = log_probabilities(logits)
        return weighted_mean(at_labels(log_p, labels) / log_p.sum(1), weights)


class GJS(nn.Module):
    """Generalised Jensen-Shannon divergence between the label and the predictions for two views of each image.

    It is `Σ_j π_j KL(d_j ‖ Σ π d) / (−(1 − π_1) log(1 − π_1))`, where the label has weight `π_1` and the views
    share the rest. Englesson and Azizpour, NeurIPS 2021.

    Shapes:
        first, second: The two views' logits, images x classes.
        labels, weights: One for each image.
    """

    def __init__(self, pi: float = 0.5) -> None:
        super().__init__()
        require(0 < pi < 1, f"pi must be in (0, 1), not {pi}")
        self.pi = pi

    def forward(self, first: Tensor, second: Tensor, labels: Tensor, weights: Tensor | None = None) -> Tensor:
        views = torch.stack([log_probabilities(first), log_probabilities(second)])
        share = (1 - self.pi) / 2
        log_label = torch.full_like(views[0], -math.inf).scatter(1, labels[:, None], math.log(self.pi))
        log_mixture = torch.cat([views + math.log(share), log_label[None]]).logsumexp(0)
        of_views = share * (views.exp() * (views - log_mixture)).sum((0, 2))
        divergence = of_views - self.pi * at_labels(log_mixture, labels)
        scale = -(1 - self.pi) * math.log(1 - self.pi)
        return weighted_mean(divergence / scale, weights)


class PLC(nn.Module):
    """Progressive label correction: cross-entropy to labels that `correct` revises. Zhang et al., ICLR 2021.

    Shapes:
        labels: One for each image of the whole set.
        logits: Images x classes, for a batch or, in `correct`, for the whole set.
        index, weights: One for each image of the batch.

    Example:
        plc = PLC(noisy_labels)
        loss = plc(logits, index)
        plc.correct(logits_of_all_images, threshold=0.3)  # once an epoch, with a rising threshold
    """

    labels: Tensor

    def __init__(self, labels: Tensor) -> None:
        super().__init__()
        self.register_buffer("labels", labels.clone())

    @torch.no_grad()
    def correct(self, logits: Tensor, threshold: float) -> None:
        """Relabel as the prediction wherever `p_y / max p` is under the threshold."""
        log_p = log_probabilities(logits)
        best, predicted = log_p.max(1)
        doubted = (at_labels(log_p, self.labels) - best).exp() < threshold
        self.labels.copy_(torch.where(doubted, predicted, self.labels))

    def forward(self, logits: Tensor, index: Tensor, weights: Tensor | None = None) -> Tensor:
        losses = functional.nll_loss(log_probabilities(logits), self.labels[index], reduction="none")
        return weighted_mean(losses, weights)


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
