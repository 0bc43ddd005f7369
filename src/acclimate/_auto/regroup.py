"""Regrouping a model's predictions by how the images lie in a feature space."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from acclimate._auto.space import Space

_SUREST = 0.95
_ROUNDS = 8


@dataclass(frozen=True)
class Beliefs:
    """Class probabilities for each image, from the source model and from models trained for balance."""

    source: Tensor
    balanced: Tensor


@dataclass(frozen=True)
class Regrouping:
    name: str
    description: str
    run: Callable[[Space, Beliefs], Tensor]
    assumes_shares: bool = False


def tempered(logits: Tensor) -> Tensor:
    """Probabilities, softened if need be so that an over-confident model can still be outvoted."""
    for _ in range(40):
        probabilities = logits.softmax(1)
        if probabilities.max(1).values.quantile(0.9) <= _SUREST:
            break
        logits = logits / 1.2
    return probabilities


def centroids(unit: Tensor, source: Tensor, start: Tensor, sharpness: float, share_weight: float) -> Tensor:
    """Soft k-means, in which the source model keeps a vote. `share_weight` lets small classes wither."""
    beliefs, vote = start, 0.5 * source.clamp_min(1e-8).log()
    for _ in range(_ROUNDS):
        similarity = unit @ functional.normalize(beliefs.T @ unit).T
        beliefs = (sharpness * similarity + vote + share_weight * (beliefs.mean(0) + 1e-6).log()).softmax(1)
    return beliefs


def estimated_groups(space: Space, source: Tensor) -> Tensor:
    return centroids(space.whitened, source, space.wide_graph.spread(source), sharpness=20, share_weight=0.5)


def _balanced_groups(space: Space, beliefs: Beliefs) -> Tensor:
    with_all_classes = centroids(space.whitened, beliefs.source, beliefs.source, sharpness=14, share_weight=0)
    votes = with_all_classes + estimated_groups(space, beliefs.source) + 0.7 * beliefs.balanced
    return space.fine_graph.spread(votes)


REGROUPINGS = (
    Regrouping(
        "neighbours",
        "Very similar images share their predictions. Assumes nothing about class shares.",
        lambda space, beliefs: space.close_graph.spread(beliefs.source),
    ),
    Regrouping(
        "estimated groups",
        "Gathers the images into classes, and estimates each one's share.",
        lambda space, beliefs: space.fine_graph.spread(estimated_groups(space, beliefs.source)),
    ),
    Regrouping(
        "balanced groups",
        "Gathers the images into classes, with a vote from SHOT and AaD. Assumes that all classes are common.",
        _balanced_groups,
        assumes_shares=True,
    ),
)
ADVERSARIAL = Regrouping(
    "dann+utep",
    "Trains until these images look like the source, then similar ones share predictions. Assumes the source's shares.",
    lambda space, beliefs: space.fine_graph.spread(beliefs.source),
    assumes_shares=True,
)


def estimated_shares(space: Space, logits: Tensor) -> Tensor:
    """The class shares once neighbours have pooled their predictions, which outvotes scattered errors."""
    pooled = space.wide_graph.spread(tempered(logits.cpu())).argmax(1)
    return torch.bincount(pooled, minlength=logits.shape[1]) / len(pooled)
