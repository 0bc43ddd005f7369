"""What the user's labels add to a labelling: a Gaussian-process regression on the one-hot labels.

Its mean is a weighted sum of the opinions, so a few labels show which to trust. Its kernel holds the images that look
alike and those that are in one group, so one label corrects its neighbours and several rename a whole group. Its noise
term keeps a mistaken label from doing either alone.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from acclimate._auto.logits import tempered
from acclimate._auto.pool import MODEL, PROFILE_AS_IS, Pool
from acclimate._auto.regroup import shared_with_neighbours
from acclimate._auto.rule import Rule
from acclimate._auto.vote import witnesses

NOISE, _SLIP_NOISE = 0.4, 0.4
_SHARPNESS, _GROUP_WEIGHT = 1.5, 0.3
# Before any label: the weight of the labelling that is to be corrected, and the spread of every weight.
_FIRST_WEIGHT, _WEIGHT_SPREAD = 0.8, 0.25
# The variance that the opinions leave unexplained, summed over the classes.
_RESIDUAL = 0.4
_FOLDS, MOST_LABELS = 8, 2000
# In teaching, beside an image that is sure but has no label.
LABEL_WEIGHT = 4.0


class Corrector:
    """`start` is the best labelling without labels, and `others` are further ones that the labels may favour."""

    def __init__(self, pool: Pool, start: Tensor, others: Sequence[Tensor], rule: Rule) -> None:
        logits = [
            *witnesses(pool).values(),
            *(pool.opinions[name] for name in [PROFILE_AS_IS] if name in pool.opinions),
        ]
        heard = [shared_with_neighbours(pool.space, each, rule) for each in logits]
        self._opinions = [start, tempered(pool.opinions[MODEL]), *heard, *others]
        self._unit, self._chance = pool.space.smoothed, 1 / pool.class_count

    def kernel(self, first: Tensor, second: Tensor) -> Tensor:
        groups = self._opinions[0]
        alike = torch.exp(_SHARPNESS * (self._unit[first] @ self._unit[second].T - 1))
        return alike + _GROUP_WEIGHT * groups[first] @ groups[second].T

    def scores(self, rows: Tensor, labels: Tensor, wanted: Tensor) -> Tensor:
        """For the `wanted` rows, from the `labels` of `rows`. They sum to 1, but may stray outside 0 to 1."""
        rows, labels = rows[:MOST_LABELS], labels[:MOST_LABELS]
        said = torch.stack([each[rows] for each in self._opinions]) - self._chance
        classes = said.shape[2]
        given = functional.one_hot(labels, classes) - self._chance
        gram = self.kernel(rows, rows)
        inverse = torch.linalg.inv(gram + NOISE * torch.eye(len(rows)))
        # A label that neither the opinions nor any other label bears out may be a slip, and counts for less.
        surprise = ((inverse @ (given - _FIRST_WEIGHT * said[0])) / inverse.diag()[:, None]).square().sum(1)
        inverse = torch.linalg.inv(gram + (NOISE + _SLIP_NOISE * surprise.square()).diag())
        # Generalised least squares, in which labels of look-alike images count less than independent ones.
        weighed, prior = (inverse @ said).flatten(1) * classes / _RESIDUAL, torch.eye(len(said)) / _WEIGHT_SPREAD**2
        weights = torch.linalg.solve(
            weighed @ said.flatten(1).T + prior, weighed @ given.flatten() + _FIRST_WEIGHT * prior[0]
        )
        found = self.kernel(wanted, rows) @ (inverse @ (given - torch.einsum("k,knc->nc", weights, said)))
        for weight, opinion in zip(weights, self._opinions, strict=True):
            found += weight * (opinion[wanted] - self._chance)
        return found + self._chance

    def corrected(self, rows: Tensor, labels: Tensor) -> Tensor:
        scores = self.scores(rows, labels, torch.arange(len(self._unit)))
        given = functional.one_hot(labels, scores.shape[1]).float()
        return functional.normalize(scores.clamp_min(1e-4), p=1).index_copy(0, rows, given)

    def unaided(self, rows: Tensor, labels: Tensor) -> Tensor:
        """Each labelled image's class, as predicted without its own label or that of a near-identical image."""
        found, folds = torch.empty_like(labels), rows.unique(return_inverse=True)[1] % _FOLDS
        for fold in folds.unique():
            is_out = folds == fold
            found[is_out] = self.scores(rows[~is_out], labels[~is_out], rows[is_out]).argmax(1)
        return found
