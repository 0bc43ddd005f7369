"""The weighted vote of the opinions, and the labelling that follows once it is spread over similar images."""

import math

import torch
from torch import Tensor

from acclimate._core.config import Config
from acclimate._core.evidence import Evidence, Opinion
from acclimate._core.logits import debiased, in_unit_scale, log_of, one_hot, skew, spread
from acclimate._core.space import Space, correlation

_REFINING_ROUNDS = 2


def nearness(opinion: Opinion, config: Config) -> float:
    """How near the images are to those that the opinion learned from: 1 if they are alike, and 0 far from them.

    It is `1 / (1 + (shift / 0.15)⁴)`.
    """
    return 1 / (1 + (opinion.shift / config.small_shift) ** 4)


def model_trust(evidence: Evidence, config: Config) -> float:
    """How far the user's model is trusted: 1 among images like its own, and less far from them."""
    return max(config.model_trust, nearness(evidence.model, config))


def weights_of(evidence: Evidence, config: Config) -> dict[Opinion, float]:
    """Each opinion's weight in the vote, `trust · √(spread / error) · correlation²`.

    It counts as far as it tells the images apart, was right on the source, and correlates with the other opinions. The
    trust is 1, or `model_trust` for the user's model.
    """
    log_errors = [math.log(opinion.error) for opinion in evidence.opinions if opinion.error]
    usual_error = math.exp(sum(log_errors) / len(log_errors)) if log_errors else 1.0
    weights = {}
    for opinion in evidence.opinions:
        trust = 1.0
        error = opinion.error or usual_error
        if opinion is evidence.model:
            trust = model_trust(evidence, config)
            # A model errs at least as often as it did on the profile's images, which it may have been trained on.
            error = max(error, _source_error(evidence))
        weights[opinion] = trust * (spread(opinion.logits) * usual_error / error) ** config.record_power
    if len(weights) == 1:
        return weights

    total = _weighted_sum(weights)
    for opinion in evidence.opinions:
        others = total - weights[opinion] * in_unit_scale(opinion.logits)
        weights[opinion] *= max(config.least_correlation, correlation(opinion.logits, others)) ** 2
    return weights


def _source_error(evidence: Evidence) -> float:
    return 0.0 if evidence.source_accuracy is None else 1 - float(evidence.source_accuracy)


def _weighted_sum(weights: dict[Opinion, float]) -> Tensor:
    return torch.stack([weight * in_unit_scale(opinion.logits) for opinion, weight in weights.items()]).sum(0)


def raw_vote(evidence: Evidence, config: Config) -> Tensor:
    """The vote's logits, with every bias towards a class believed."""
    weights = weights_of(evidence, config)
    return in_unit_scale(_weighted_sum({opinion: weights[opinion] for opinion in evidence.raw_opinions}))


def debiased_vote(evidence: Evidence, config: Config) -> Tensor:
    """The vote's logits, with a bias towards a class put down to the shift, as far as there is a shift.

    Each class's logit loses its mean and `0.3 · skew`, and gains `(the source's largest share)⁴ · log(its share)`. That
    gives way to the opinions as they are, by the greatest `nearness`.
    """
    weights = weights_of(evidence, config)
    total = debiased(in_unit_scale(_weighted_sum(weights)))
    # Debiasing has also taken away the class shares. The skew and the source still say something of them.
    offsets = -config.skew_weight * skew(total)
    if evidence.usual_shares is not None:
        offsets += evidence.usual_shares.max() ** config.dominance_power * log_of(evidence.usual_shares)

    believed = max(nearness(opinion, config) for opinion in evidence.raw_opinions)
    if not believed:
        return total + offsets
    near_weights = {opinion: weights[opinion] * nearness(opinion, config) for opinion in evidence.raw_opinions}
    return torch.lerp(total + offsets, in_unit_scale(_weighted_sum(near_weights)), believed)


def label_spreading(space: Space, logits: Tensor, config: Config) -> Tensor:
    """Label spreading (Zhou et al., 2004), from logits with a spread of about 1.

    It repeats `q ← 0.6 · W q + 0.4 · softmax(5 · logits)`, where W is the graph of the ten nearest neighbours.
    """
    return space.graph.spread((config.sharpness * logits).softmax(1), config.neighbour_share)


def refined_labelling(space: Space, logits: Tensor, config: Config) -> Tensor:
    """Turn a vote into a labelling, by label spreading in turn with leave-one-out ridge regression.

    The regression finds the directions that matter to the classes, which an image's neighbours may miss.
    """
    labelling = label_spreading(space, logits, config)
    for _ in range(_REFINING_ROUNDS):
        from_others = space.leave_one_out_ridge(one_hot(labelling))
        # Where nearly all the images are of one class, the regression has little to say, and is not scaled up.
        votes = logits + config.ridge_weight * debiased(from_others) / spread(torch.eye(logits.shape[1]))
        labelling = label_spreading(space, votes / spread(votes), config)
    return labelling
