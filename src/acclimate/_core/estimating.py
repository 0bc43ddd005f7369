"""How accurate a set of predictions is, and how far the opinions bear each other out."""

import math
from dataclasses import dataclass
from itertools import combinations

from torch import Tensor
from torch.nn import functional

from acclimate._core.config import Config
from acclimate._core.evidence import Evidence, Opinion
from acclimate._core.hypotheses import Assumption, Hypothesis
from acclimate._core.logits import debiased, in_unit_scale
from acclimate._core.scorers import kappa
from acclimate._core.voting import label_spreading

_SUREST = 0.99


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float
    high: float


def accuracy_from_agreement(same: float, right: float, classes: int) -> float:
    """Right with a reference where they agree, and on some of the reference's mistakes where they do not."""
    return same * right + (1 - same) * (1 - right) / min(3, classes - 1)


def kappas_of(evidence: Evidence, config: Config) -> dict[tuple[Opinion, Opinion], float]:
    """The agreement of each two opinions, once neither leans towards any class."""
    heard = {
        opinion: label_spreading(evidence.space, debiased(in_unit_scale(opinion.logits)), config)
        for opinion in evidence.as_they_are
    }
    return {pair: max(0.0, kappa(*map(heard.__getitem__, pair))) for pair in combinations(heard, 2)}


def best_agreement(evidence: Evidence, kappas: dict[tuple[Opinion, Opinion], float], labelling: Tensor) -> float:
    """The agreement of the two opinions that agree best. A third that knows nothing takes nothing from it."""
    if apart := [value for (first, second), value in kappas.items() if first.is_apart_from(second)]:
        return max(apart)
    # Two classifiers of the same features share their mistakes, and so do a model and a labelling made from it.
    return max(kappas.values(), default=max(0.0, kappa(debiased(evidence.model.logits), labelling))) ** 2


def weight_of_labels(evidence: Evidence, config: Config) -> float:
    return len(evidence.labels) / (len(evidence.labels) + config.enough_labels)


def class_recalls(predicted: Tensor, beliefs: Tensor) -> Tensor:
    """For each class, the share of its probability that lies on the images which are predicted as it."""
    return (beliefs * functional.one_hot(predicted, beliefs.shape[1])).sum(0) / beliefs.sum(0).clamp_min(1e-9)


def accuracy_from_belief(belief: float, hypothesis: Hypothesis, config: Config) -> float:
    """From the mean probability that an explanation gives to the predictions.

    Probabilities from labels are too timid, so all are raised by the factor that their own labelling needs. Without
    labels, the fewer the classes, the more easily a labelling is sure and wrong, since no third class competes.
    """
    if hypothesis.assumes is Assumption.LABELLED:
        confidence = float(hypothesis.probabilities.amax(1).mean())
        return min(belief / confidence * confidence**config.labelled_belief_power, _SUREST)
    return min(belief ** (config.belief_power + config.few_classes_power / hypothesis.probabilities.shape[1]), _SUREST)


def estimate(
    predicted: Tensor, rows: Tensor, hypotheses: list[Hypothesis], uncertainty: float, config: Config
) -> Estimate:
    """For the classes that are `predicted` for these `rows`.

    The range runs halfway to the least and the most favourable explanation. It is widened by two standard errors of a
    sample of this size, and by `uncertainty`, which runs from 0 for the strongest evidence to 1 for none.
    """
    beliefs = [float(each.probabilities[rows, predicted].mean()) for each in hypotheses]
    accuracies = [accuracy_from_belief(*pair, config) for pair in zip(beliefs, hypotheses, strict=True)]
    value = sum(each.chance * accuracy for each, accuracy in zip(hypotheses, accuracies, strict=True))
    low, high = (value + min(accuracies)) / 2, (value + max(accuracies)) / 2
    margin = config.range_width * uncertainty**2 + 1 / math.sqrt(len(rows))
    return Estimate(value, max(0.0, low - margin), min(1.0, high + margin))
