"""Estimating accuracy without true labels, from how far the opinions agree, and calibrating a model to it."""

import math
from bisect import bisect_left
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from torch import Tensor
from torch.nn import functional

from acclimate._core.config import Config
from acclimate._core.evidence import Evidence, Opinion
from acclimate._core.hypotheses import Assumption, Hypothesis
from acclimate._core.logits import debiased, in_unit_scale
from acclimate._core.space import kappa
from acclimate._core.voting import label_spreading

Kappas = dict[tuple[Opinion, Opinion], float]
_SUREST = 0.99
# The inverse temperatures that are tried.
_FACTORS = np.geomspace(0.01, 100, 50_001)
# Equal confidences would no longer rank the images.
_LEAST_ABOVE_CHANCE = 0.05


@dataclass(frozen=True)
class Estimate:
    """An estimated accuracy, with its range."""

    value: float
    low: float
    high: float


def accuracy_from_agreement(same: float, right: float, classes: int) -> float:
    """The accuracy of predictions that are the `same` this often as a reference, which is `right` this often.

    They are right with the reference where they agree, and on some of its mistakes where they do not.
    """
    return same * right + (1 - same) * (1 - right) / min(3, classes - 1)


def kappas_of(evidence: Evidence, config: Config) -> Kappas:
    """Cohen's kappa of each two raw opinions, once each is debiased and spread over similar images."""
    labellings = {
        opinion: label_spreading(evidence.space, debiased(in_unit_scale(opinion.logits)), config)
        for opinion in evidence.raw_opinions
    }
    return {
        (first, second): max(0.0, kappa(labellings[first], labellings[second]))
        for first, second in combinations(labellings, 2)
    }


def best_agreement(evidence: Evidence, kappas: Kappas, labelling: Tensor) -> float:
    """The kappa of the two opinions that agree best. A third that knows nothing takes nothing from it."""
    independent = [value for (first, second), value in kappas.items() if first.is_apart_from(second)]
    if independent:
        return max(independent)
    # Two classifiers of the same features share their mistakes, and so do a model and a labelling made from it.
    if kappas:
        return max(kappas.values()) ** 2
    return max(0.0, kappa(debiased(evidence.model.logits), labelling)) ** 2


def weight_of_labels(evidence: Evidence, config: Config) -> float:
    """How much the labels count beside the opinions: 0 with none, a half with `enough_labels`, and then towards 1."""
    return len(evidence.labels) / (len(evidence.labels) + config.enough_labels)


def class_recalls(predicted: Tensor, beliefs: Tensor) -> Tensor:
    """For each class, the share of its probability that lies on the images which are predicted as it."""
    return (beliefs * functional.one_hot(predicted, beliefs.shape[1])).sum(0) / beliefs.sum(0).clamp_min(1e-9)


def accuracy_from_belief(belief: float, hypothesis: Hypothesis, config: Config) -> float:
    """Turn the `belief`, the mean probability that a hypothesis gives to some predictions, into their accuracy.

    Probabilities from labels are too timid, so all are raised by the factor that their own labelling needs. Without
    labels, the fewer the classes, the more easily a labelling is sure and wrong, since no third class competes.

    So it is `belief / √s` with labels, where s is the labelling's mean top probability, and without them
    `belief ^ (0.5 + 1.8 / K)` for K classes.
    """
    if hypothesis.assumes is Assumption.LABELLED:
        confidence = float(hypothesis.probabilities.amax(1).mean())
        return min(belief / confidence * confidence**config.labelled_belief_power, _SUREST)
    power = config.belief_power + config.few_classes_power / hypothesis.probabilities.shape[1]
    return min(belief**power, _SUREST)


def estimate(
    predicted: Tensor, rows: Tensor, hypotheses: list[Hypothesis], uncertainty: float, config: Config
) -> Estimate:
    """The accuracy of the classes that are `predicted` for these `rows`, as its mean over the hypotheses.

    The range runs halfway to the least and the most favourable hypothesis. On each side it is widened by
    `0.235 · uncertainty² + 1 / √n`, for n rows. The uncertainty is `1 − kappa`, and labels shrink it by up to a half.
    """
    accuracies = []
    for hypothesis in hypotheses:
        belief = float(hypothesis.probabilities[rows, predicted].mean())
        accuracies.append(accuracy_from_belief(belief, hypothesis, config))
    value = sum(hypothesis.chance * accuracy for hypothesis, accuracy in zip(hypotheses, accuracies, strict=True))
    low = (value + min(accuracies)) / 2
    high = (value + max(accuracies)) / 2
    margin = config.range_width * uncertainty**2 + 1 / math.sqrt(len(rows))
    return Estimate(value, max(0.0, low - margin), min(1.0, high + margin))


def inverse_temperature(logits: Tensor, accuracy: float) -> float:
    """Temperature scaling: the factor for the logits that makes their mean confidence equal to this accuracy."""
    chance = 1 / logits.shape[1]
    wanted = max(accuracy, chance + _LEAST_ABOVE_CHANCE * (1 - chance))

    def confidence(factor: float) -> float:
        return float((factor * logits).softmax(1).max(1).values.mean())

    return float(_FACTORS[bisect_left(_FACTORS[:-1], wanted, key=confidence)])
