"""What the user's labels add to a labelling: a Gaussian-process regression on the one-hot labels.

Its mean is a weighted sum of the explanations and the opinions, so a few labels show which to trust. Its kernel holds
the images that look alike and those that are in one group, so one label corrects its neighbours and several rename a
whole group. Its noise term keeps a mistaken label from doing either alone.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from acclimate._core.config import Config
from acclimate._core.evidence import Evidence
from acclimate._core.logits import debiased, in_unit_scale, one_hot, shares_of
from acclimate._core.voting import label_spreading

_FOLDS, _SPREADING_ROUNDS, MOST_LABELS = 8, 10, 2000
# Enough to change an image's class, and little weight in teaching.
_BARE_MAJORITY = 0.6


class GaussianProcess:
    """The first of the `labellings` is the best without labels. The others are those that labels may favour."""

    def __init__(self, evidence: Evidence, labellings: Sequence[Tensor], config: Config) -> None:
        views = [in_unit_scale(each.logits) for each in evidence.as_they_are]
        views += [debiased(in_unit_scale(each.logits)) for each in evidence.opinions]
        heard = [label_spreading(evidence.space, each, config) for each in views]
        self._labellings = [*labellings, one_hot(evidence.model.logits), *heard]
        self._unit, self._chance, self._config = evidence.space.smoothed, 1 / evidence.class_count, config

    def kernel(self, first: Tensor, second: Tensor) -> Tensor:
        groups, config = self._labellings[0], self._config
        alike = torch.exp(config.label_sharpness * (self._unit[first] @ self._unit[second].T - 1))
        return alike + config.group_weight * groups[first] @ groups[second].T

    def scores(self, rows: Tensor, labels: Tensor, wanted: Tensor) -> Tensor:
        """For the `wanted` rows, from the `labels` of `rows`. They sum to 1, but may stray outside 0 to 1."""
        rows, labels, noise = rows[:MOST_LABELS], labels[:MOST_LABELS], self._config.label_noise
        said = torch.stack([each[rows] for each in self._labellings]) - self._chance
        classes, spread = said.shape[2], self._config.weight_spread
        given = functional.one_hot(labels, classes) - self._chance
        gram = self.kernel(rows, rows)
        inverse = torch.linalg.inv(gram + noise * torch.eye(len(rows)))
        # Before any label, the first labelling has all the weight but one spread of it.
        first = 1 - spread
        # A label that neither the opinions nor any other label bears out may be a slip, and counts for less.
        surprise = ((inverse @ (given - first * said[0])) / inverse.diag()[:, None]).square().sum(1)
        inverse = torch.linalg.inv(gram + noise * (1 + surprise.square()).diag())
        # Generalised least squares, in which labels of look-alike images count less than independent ones.
        weighed, prior = (inverse @ said).flatten(1) * classes / noise, torch.eye(len(said)) / spread**2
        weights = torch.linalg.solve(weighed @ said.flatten(1).T + prior, weighed @ given.flatten() + first * prior[0])
        found = self.kernel(wanted, rows) @ (inverse @ (given - torch.einsum("k,knc->nc", weights, said)))
        for weight, labelling in zip(weights, self._labellings, strict=True):
            found += weight * (labelling[wanted] - self._chance)
        return found + self._chance

    def corrected(self, rows: Tensor, labels: Tensor) -> Tensor:
        scores = self.scores(rows, labels, torch.arange(len(self._unit)))
        given = functional.one_hot(labels, scores.shape[1]).float()
        return functional.normalize(scores.clamp_min(1e-4), p=1).index_copy(0, rows, given)

    def unaided_scores(self, rows: Tensor, labels: Tensor) -> Tensor:
        """Each labelled image's scores without its own label, or that of a near-identical image."""
        found, folds = self._labellings[0][rows], rows.unique(return_inverse=True)[1] % _FOLDS
        for fold in folds.unique():
            is_out = folds == fold
            found[is_out] = self.scores(rows[~is_out], labels[~is_out], rows[is_out])
        return found


def with_corrections(probabilities: Tensor, evidence: Evidence, config: Config) -> Tensor:
    """Residual propagation: what the pool's labels change passes to their neighbours, and fades with each step."""
    rows = evidence.label_rows
    known = functional.one_hot(evidence.labels, evidence.class_count) - probabilities[rows]
    changes = torch.zeros_like(probabilities).index_copy(0, rows, known)
    for _ in range(_SPREADING_ROUNDS):
        changes = (config.correction_share * evidence.space.graph.mean_of_neighbours(changes)).index_copy(
            0, rows, known
        )
    return functional.normalize((probabilities + changes).clamp_min(1e-4), p=1)


def as_sure_as(corrected: Tensor, earlier: Tensor) -> Tensor:
    """Each image's likeliest class, at least as likely as its earlier one was. A label never adds doubt."""
    now, wanted = corrected.amax(1, keepdim=True), earlier.amax(1, keepdim=True)
    return torch.lerp(corrected, one_hot(corrected), ((wanted - now) / (1 - now).clamp_min(1e-6)).clamp_min(0))


def keeping_rare_classes(evidence: Evidence, corrected: Tensor, config: Config) -> Tensor:
    """A few labels cannot show that a class is absent, so each keeps its likeliest images (Laplace's rule)."""
    floor = config.unseen_labels / (len(evidence.labels) + config.unseen_labels) / evidence.class_count
    votes = torch.stack([debiased(in_unit_scale(each.logits)) for each in evidence.opinions]).mean(0)
    taught = corrected.clone()
    for label in (shares_of(corrected) < floor).nonzero()[:, 0].tolist():
        likeliest = (corrected[:, label] + votes[:, label] / config.sharpness).index_fill(
            0, evidence.label_rows, -torch.inf
        )
        rows = likeliest.topk(min(round(floor * len(evidence)), int(likeliest.isfinite().sum()))).indices
        taught[rows] = torch.lerp(corrected[rows], torch.eye(evidence.class_count)[label], _BARE_MAJORITY)
    return taught
