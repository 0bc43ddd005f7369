"""Regrouping predictions by how the images lie in a feature space."""

import torch
from torch import Tensor
from torch.nn import functional

from acclimate._auto.logits import in_unit_scale, one_hot, softened, tempered
from acclimate._auto.rule import Rule
from acclimate._auto.space import Space

_ROUNDS, _RELEARNING_ROUNDS = 8, 2
# With this many images a class, a classifier fitted to them is trusted half.
_FEW_PER_CLASS = 30


def centroids(unit: Tensor, source: Tensor, start: Tensor, sharpness: float, share_weight: float) -> Tensor:
    """Soft k-means, in which `source` keeps a vote. `share_weight` lets small classes wither."""
    beliefs, vote = start, 0.5 * source.clamp_min(1e-8).log()
    for _ in range(_ROUNDS):
        similarity = unit @ functional.normalize(beliefs.T @ unit).T
        beliefs = (sharpness * similarity + vote + share_weight * (beliefs.mean(0) + 1e-6).log()).softmax(1)
    return beliefs


def estimated_groups(space: Space, source: Tensor) -> Tensor:
    return centroids(space.whitened, source, space.wide_graph.spread(source), sharpness=20, share_weight=0.5)


def balanced_groups(space: Space, source: Tensor, balanced: Tensor) -> Tensor:
    """`balanced` comes from models that were trained to use every class."""
    with_all_classes = centroids(space.whitened, source, source, sharpness=14, share_weight=0)
    return space.fine_graph.spread(with_all_classes + estimated_groups(space, source) + 0.7 * balanced)


def shared_with_neighbours(space: Space, logits: Tensor, rule: Rule) -> Tensor:
    return space.fine_graph.spread(softened(logits), rule.neighbour_share, rounds=15)


def relearned(space: Space, logits: Tensor, rule: Rule) -> Tensor:
    """Each image also hears a classifier of all the others, which finds the directions that matter to the classes."""
    per_class = len(logits) / logits.shape[1]
    weight = rule.relearned_weight * per_class / (per_class + _FEW_PER_CLASS)
    beliefs = shared_with_neighbours(space, logits, rule)
    for _ in range(_RELEARNING_ROUNDS):
        beliefs = shared_with_neighbours(space, logits + weight * in_unit_scale(space.left_out(one_hot(beliefs))), rule)
    return beliefs


def estimated_shares(space: Space, logits: Tensor) -> Tensor:
    """The class shares once neighbours have pooled their predictions, which outvotes scattered errors."""
    pooled = space.wide_graph.spread(tempered(logits.cpu())).argmax(1)
    return torch.bincount(pooled, minlength=logits.shape[1]) / len(pooled)
