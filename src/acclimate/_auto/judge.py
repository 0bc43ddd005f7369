"""Scoring a set of predictions without target labels."""

import math

import torch
from torch import Tensor

from acclimate._auto.regroup import estimated_groups
from acclimate._auto.space import Space, silhouette

# How many times worse, or better, than the model's own features a teacher's must be for it to count.
_UNSUITED = 1.5
# These were set on development seeds of the harm suite.
_PRICE, _SMALL_CLASS_PRICE = 0.05, 1.5
_NOISE, _SMALL_CLASS_NOISE = 0.2, 0.1
_LEAST_TIGHTNESS = 0.03
_LOST_BELOW, _LOST_PRICE = 0.06, 0.2
_LABEL_WEIGHT, _LABEL_PRIOR = 0.5, 8


def teacher_suits(teacher: Space, own: Space, source: Tensor) -> bool:
    """A teacher is kept if its neighbours mostly bear the model out, or if it forms the clearer groups."""
    predicted = source.argmax(1)
    if teacher.disagreement(predicted) <= _UNSUITED * own.disagreement(predicted):
        return True
    clarity = [silhouette(space.centred, estimated_groups(space, source).argmax(1)) for space in (teacher, own)]
    return clarity[0] > _UNSUITED * max(clarity[1], _LEAST_TIGHTNESS)


class Judge:
    """Scores predictions against the source model's, which score zero.

    Tightness alone is easy to win: a tight group under the wrong name is as tight. So each change also costs the
    log-probability that the source model loses by it.
    """

    def __init__(self, space: Space, source: Tensor) -> None:
        self._space = space
        self._log_source = source.clamp_min(1e-8).log()
        tightness = self.tightness(source.argmax(1))
        # Merging classes takes a negative silhouette to zero, and that is no gain.
        self._baseline = max(tightness, _LEAST_TIGHTNESS)
        # A model whose classes cut across the groups, even with stray predictions outvoted, has little to defend.
        self.is_lost = tightness < 0 and self.tightness(space.close_graph.spread(source).argmax(1)) < _LOST_BELOW
        self._trust = _LOST_PRICE if self.is_lost else 1.0

    def tightness(self, predicted: Tensor) -> float:
        return (2 * silhouette(self._space.centred, predicted) + silhouette(self._space.whitened, predicted)) / 3

    def score(self, predicted: Tensor) -> float:
        best, source = self._log_source.max(1)
        if torch.equal(predicted, source):
            return 0.0
        cost = float((best - self._log_source.gather(1, predicted[:, None])[:, 0]).mean())
        # With few images in a class, merging two real classes can look like tidying up one.
        price = _PRICE + _SMALL_CLASS_PRICE / _images_per_class(predicted)
        noise = _NOISE / math.sqrt(len(source)) + _SMALL_CLASS_NOISE / _images_per_class(source)
        return self.tightness(predicted) - self._baseline - self._trust * price * cost - noise


def _images_per_class(predicted: Tensor) -> float:
    shares = predicted.unique(return_counts=True)[1] / len(predicted)
    return len(predicted) / math.exp(float(torch.special.entr(shares).sum()))


def with_labels(score: float, gained: int, labelled: int) -> float:
    """Fold in how many more labelled images are right than under the source model. Fewer is a veto."""
    bonus = _LABEL_WEIGHT * gained / (labelled + _LABEL_PRIOR)
    return score + bonus if gained >= 0 else min(score + bonus, bonus)
