"""Scoring predictions against the model's own, which score zero, without target labels."""

import math
from typing import Protocol

import torch
from torch import Tensor
from torch.nn import functional

from acclimate._auto.logits import log_of
from acclimate._auto.rule import Rule
from acclimate._auto.scorers import images_per_class, kappa
from acclimate._auto.space import Space

_PRICE, _SMALL_CLASS_PRICE = 0.05, 1.5
_NOISE, _SMALL_CLASS_NOISE = 0.2, 0.1
_LEAST_TIGHTNESS = 0.03
_LOST_BELOW, _LOST_PRICE = 0.06, 0.2
_LABEL_WEIGHT, _LABEL_PRIOR = 0.5, 8


class Judge(Protocol):
    def score(self, predicted: Tensor) -> float: ...


class SupportJudge:
    """Scores by the probability that the vote of all the opinions gives to the predictions."""

    def __init__(self, space: Space, model: Tensor, voted: Tensor, rule: Rule) -> None:
        self._space, self._voted, self._rule, self._model = space, voted, rule, model.argmax(1)
        self._support, self._tightness = self._support_for(self._model), space.tightness(voted.argmax(1))

    def _support_for(self, predicted: Tensor) -> float:
        return float(self._voted.gather(1, predicted[:, None]).mean())

    def score(self, predicted: Tensor) -> float:
        if torch.equal(predicted, self._model):
            return 0.0
        gain = self._support_for(predicted) - self._support - self._rule.noise / math.sqrt(100 * len(predicted))
        # Tight groups may refine the vote. The further they are from it, the likelier they are stains and not classes.
        closeness = max(0.0, kappa(functional.one_hot(predicted, self._voted.shape[1]), self._voted))
        tighter = closeness**2 * (self._space.tightness(predicted) - self._tightness)
        return max(gain + self._rule.tightness_weight * tighter, gain / 100) if gain > 0 else gain


class GroupingJudge:
    """For when only the model can name a class: scores by how tightly look-alike images share one.

    Tightness alone is easy to win: a tight group under the wrong name is as tight. So each change also costs the
    log-probability that the model loses by it.
    """

    def __init__(self, space: Space, model: Tensor) -> None:
        self._space, self._log_model = space, log_of(model)
        tightness = space.tightness(model.argmax(1))
        # Merging classes takes a negative silhouette to zero, and that is no gain.
        self._baseline = max(tightness, _LEAST_TIGHTNESS)
        # A model whose classes cut across the groups, even with stray predictions outvoted, has little to defend.
        self.is_lost = tightness < 0 and space.tightness(space.close_graph.spread(model).argmax(1)) < _LOST_BELOW
        self._trust = _LOST_PRICE if self.is_lost else 1.0

    def score(self, predicted: Tensor) -> float:
        best, model = self._log_model.max(1)
        if torch.equal(predicted, model):
            return 0.0
        cost = float((best - self._log_model.gather(1, predicted[:, None])[:, 0]).mean())
        # With few images in a class, merging two real classes can look like tidying up one.
        price = _PRICE + _SMALL_CLASS_PRICE / images_per_class(predicted)
        noise = _NOISE / math.sqrt(len(model)) + _SMALL_CLASS_NOISE / images_per_class(model)
        return self._space.tightness(predicted) - self._baseline - self._trust * price * cost - noise


def with_labels(score: float, gained: int, labelled: int, is_vetoed: bool) -> float:
    """Fold in how many more labelled images are right than under the source model."""
    bonus = _LABEL_WEIGHT * gained / (labelled + _LABEL_PRIOR)
    return min(score + bonus, bonus, 0.0) if is_vetoed else score + bonus
