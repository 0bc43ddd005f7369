"""Putting different networks' logits on one footing. Each takes a row for an image and a column for a class."""

import torch
from torch import Tensor
from torch.nn import functional

_TINY = 1e-9
_FITTING_ROUNDS = 100


def centred(logits: Tensor) -> Tensor:
    """The logits less each row's mean, which changes no probability."""
    return logits - logits.mean(1, keepdim=True)


def debiased(logits: Tensor) -> Tensor:
    """The logits less each class's mean. A shift mostly moves all images one way, which favours some classes."""
    return centred(logits - logits.mean(0))


def spread(logits: Tensor) -> float:
    """The root mean square of what differs between the images."""
    return max(float(debiased(logits).square().mean().sqrt()), _TINY)


def in_unit_scale(logits: Tensor) -> Tensor:
    """The logits, centred and with a spread of 1."""
    return centred(logits) / spread(logits)


def log_of(probabilities: Tensor) -> Tensor:
    return probabilities.clamp_min(_TINY).log()


def skew(logits: Tensor) -> Tensor:
    """Each class's third moment over its variance. It is high for a rare class, and no shift of all images moves it."""
    deviations = debiased(logits)
    return deviations.pow(3).mean(0) / deviations.square().mean(0).clamp_min(_TINY)


def with_shares(probabilities: Tensor, shares: Tensor) -> Tensor:
    """Each class reweighted until it is the likeliest for about its share of the images, by Sinkhorn's iteration."""
    # Sharp rows make the shares hold for the predicted classes, and not only for the mean probabilities.
    sharp = 4 * log_of(probabilities).double()
    offset = shares.log().double()
    for _ in range(_FITTING_ROUNDS):
        found = (sharp + offset).log_softmax(1).logsumexp(0)
        offset = torch.where(shares > 0, offset + (shares * len(sharp)).log() - found, offset)
    return ((sharp + offset) / 4).softmax(1).float()


def one_hot(scores: Tensor) -> Tensor:
    return functional.one_hot(scores.argmax(1), scores.shape[1]).float()


def shares_of(scores: Tensor) -> Tensor:
    """The share of the rows that each class wins."""
    return one_hot(scores).mean(0)
