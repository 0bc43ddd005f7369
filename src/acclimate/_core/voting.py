"""Weighing the opinions into one set of logits, and spreading that over images that look alike."""

import math

import torch
from torch import Tensor

from acclimate._core.config import Config
from acclimate._core.evidence import Evidence, Opinion
from acclimate._core.logits import debiased, in_unit_scale, log_of, one_hot, skew, spread
from acclimate._core.scorers import correlation
from acclimate._core.space import Space

_RELEARNING_ROUNDS = 2


def nearness(opinion: Opinion, config: Config) -> float:
    """1 where the images are like those that the opinion learned from, and 0 far from them."""
    return 1 / (1 + (opinion.shift / config.small_shift) ** 4)


def model_trust(evidence: Evidence, config: Config) -> float:
    """1 among images like the model's own, and less far from them."""
    return max(config.model_trust, nearness(evidence.model, config))


def weights_of(evidence: Evidence, config: Config) -> dict[Opinion, float]:
    """An opinion counts as far as it tells the images apart, was right at home, and rises and falls with the rest."""
    errors = [math.log(opinion.error) for opinion in evidence.opinions if opinion.error]
    usual_error = math.exp(sum(errors) / len(errors)) if errors else 1.0
    weights = {}
    for opinion in evidence.opinions:
        trust, error = 1.0, opinion.error or usual_error
        if opinion is evidence.model:
            # A model errs at least as often as it did on the profile's images, which it may have been trained on.
            trust, error = model_trust(evidence, config), max(error, _source_error(evidence))
        weights[opinion] = trust * (spread(opinion.logits) * usual_error / error) ** config.record_power
    total = _pooled(weights)
    for opinion in evidence.opinions if len(weights) > 1 else ():
        others = total - weights[opinion] * in_unit_scale(opinion.logits)
        weights[opinion] *= max(config.least_correlation, correlation(opinion.logits, others)) ** 2
    return weights


def _source_error(evidence: Evidence) -> float:
    return 0.0 if evidence.source_accuracy is None else 1 - float(evidence.source_accuracy)


def _pooled(weights: dict[Opinion, float]) -> Tensor:
    return torch.stack([weight * in_unit_scale(opinion.logits) for opinion, weight in weights.items()]).sum(0)


def vote_as_it_is(evidence: Evidence, config: Config) -> Tensor:
    """Every lean towards a class is believed."""
    weights = weights_of(evidence, config)
    return in_unit_scale(_pooled({opinion: weights[opinion] for opinion in evidence.as_they_are}))


def debiased_vote(evidence: Evidence, config: Config) -> Tensor:
    """A lean towards a class is taken for the shift's doing, as far as there is a shift."""
    weights = weights_of(evidence, config)
    total = debiased(in_unit_scale(_pooled(weights)))
    # Debiasing has also taken away the class shares. The skew and the source still say something of them.
    offsets = -config.skew_weight * skew(total)
    if evidence.usual_shares is not None:
        offsets += evidence.usual_shares.max() ** config.dominance_power * log_of(evidence.usual_shares)
    near = {opinion: weights[opinion] * nearness(opinion, config) for opinion in evidence.as_they_are}
    if believed := max(nearness(opinion, config) for opinion in near):
        return torch.lerp(total + offsets, in_unit_scale(_pooled(near)), believed)
    return total + offsets


def label_spreading(space: Space, logits: Tensor, config: Config) -> Tensor:
    """Label spreading (Zhou et al., 2004), from logits with a spread of about 1."""
    return space.graph.spread((config.sharpness * logits).softmax(1), config.neighbour_share)


def relearned(space: Space, logits: Tensor, config: Config) -> Tensor:
    """Each image also hears a classifier of all the others, which finds the directions that matter to the classes."""
    beliefs = label_spreading(space, logits, config)
    for _ in range(_RELEARNING_ROUNDS):
        learned = space.left_out(one_hot(beliefs))
        # Where nearly all the images are of one class, the classifier has little to say, and is not scaled up.
        votes = logits + config.relearned_weight * debiased(learned) / spread(torch.eye(logits.shape[1]))
        beliefs = label_spreading(space, votes / spread(votes), config)
    return beliefs
