"""What the user's labels add to a labelling: a Gaussian-process regression on the one-hot labels.

Its mean is a weighted sum of the hypotheses and the opinions, so a few labels show which to trust. Its kernel holds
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

_FOLDS = 8
_SPREADING_ROUNDS = 10
# The regression reads only so many, since its cost is cubic in them.
MOST_LABELS = 2000
# Enough to change an image's class, and little weight in training.
_BARE_MAJORITY = 0.6


class GaussianProcess:
    """Predicts each row's class from the labels of some.

    The first of the `labellings` is the best without labels. The others are those that labels may favour.
    """

    def __init__(self, evidence: Evidence, labellings: Sequence[Tensor], config: Config) -> None:
        votes = [in_unit_scale(opinion.logits) for opinion in evidence.raw_opinions]
        votes += [debiased(in_unit_scale(opinion.logits)) for opinion in evidence.opinions]
        of_opinions = [label_spreading(evidence.space, logits, config) for logits in votes]
        self._labellings = [*labellings, one_hot(evidence.model.logits), *of_opinions]
        self._unit = evidence.space.smoothed
        self._groups = torch.arange(len(evidence)) if evidence.groups is None else evidence.groups
        self._chance = 1 / evidence.class_count
        self._config = config

    def kernel(self, first: Tensor, second: Tensor) -> Tensor:
        """The covariance of two sets of rows: high if they look alike, or the best labelling puts them in one class."""
        groups = self._labellings[0]
        alike = torch.exp(self._config.label_sharpness * (self._unit[first] @ self._unit[second].T - 1))
        return alike + self._config.group_weight * groups[first] @ groups[second].T

    def scores(self, rows: Tensor, labels: Tensor, wanted: Tensor) -> Tensor:
        """The posterior mean for the `wanted` rows, from the `labels` of `rows`.

        A row's scores sum to 1, but may stray outside 0 to 1.
        """
        rows = rows[:MOST_LABELS]
        # Both are measured from chance. The basis has the shape (labellings, labels, classes).
        basis = torch.stack([labelling[rows] for labelling in self._labellings]) - self._chance
        observed = functional.one_hot(labels[:MOST_LABELS], basis.shape[2]) - self._chance
        precision = self._precision(rows, observed - self._first_weight * basis[0])
        weights = self._weights_of_labellings(basis, observed, precision)

        residuals = observed - torch.einsum("k,knc->nc", weights, basis)
        scores = self.kernel(wanted, rows) @ (precision @ residuals)
        for weight, labelling in zip(weights, self._labellings, strict=True):
            scores += weight * (labelling[wanted] - self._chance)
        return scores + self._chance

    @property
    def _first_weight(self) -> float:
        """Before any label, the first labelling has all the weight but one spread of it."""
        return 1 - self._config.weight_spread

    def _precision(self, rows: Tensor, residuals: Tensor) -> Tensor:
        """The inverse of the labels' covariance.

        A label that neither the opinions nor any other label bears out may be a slip, so it is given more noise.
        """
        noise = self._config.label_noise
        gram = self.kernel(rows, rows)
        inverse = torch.linalg.inv(gram + noise * torch.eye(len(rows)))
        surprise = ((inverse @ residuals) / inverse.diag()[:, None]).square().sum(1)
        return torch.linalg.inv(gram + noise * (1 + surprise.square()).diag())

    def _weights_of_labellings(self, basis: Tensor, observed: Tensor, precision: Tensor) -> Tensor:
        """By generalised least squares, in which labels of look-alike images count less than independent ones."""
        weighed = (precision @ basis).flatten(1) * basis.shape[2] / self._config.label_noise
        prior = torch.eye(len(basis)) / self._config.weight_spread**2
        return torch.linalg.solve(
            weighed @ basis.flatten(1).T + prior, weighed @ observed.flatten() + self._first_weight * prior[0]
        )

    def corrected(self, rows: Tensor, labels: Tensor) -> Tensor:
        """The labelling of every row, in which a labelled row has exactly its label."""
        scores = self.scores(rows, labels, torch.arange(len(self._unit)))
        given = functional.one_hot(labels, scores.shape[1]).float()
        return functional.normalize(scores.clamp_min(1e-4), p=1).index_copy(0, rows, given)

    def out_of_fold_scores(self, rows: Tensor, labels: Tensor) -> Tensor:
        """Each labelled image's out-of-fold scores: without its own label, or another of its scene or group."""
        scores = self._labellings[0][rows]
        folds = self._groups[rows].unique(return_inverse=True)[1] % _FOLDS
        for fold in folds.unique():
            is_out = folds == fold
            scores[is_out] = self.scores(rows[~is_out], labels[~is_out], rows[is_out])
        return scores


def with_corrections(probabilities: Tensor, evidence: Evidence, config: Config) -> Tensor:
    """Residual propagation: what the evidence's labels change passes to their neighbours, and fades with each step.

    The change r spreads by `r ← 0.9 · W r`, and stays fixed at the labelled rows.
    """
    rows = evidence.label_rows
    known = functional.one_hot(evidence.labels, evidence.class_count) - probabilities[rows]
    changes = torch.zeros_like(probabilities).index_copy(0, rows, known)
    for _ in range(_SPREADING_ROUNDS):
        passed_on = config.correction_share * evidence.space.graph.mean_of_neighbours(changes)
        changes = passed_on.index_copy(0, rows, known)
    return functional.normalize((probabilities + changes).clamp_min(1e-4), p=1)


def as_sure_as(corrected: Tensor, earlier: Tensor) -> Tensor:
    """Sharpen each corrected row until it is at least as confident as it was. A label never adds doubt."""
    confidence = corrected.amax(1, keepdim=True)
    lacking = earlier.amax(1, keepdim=True) - confidence
    return torch.lerp(corrected, one_hot(corrected), (lacking / (1 - confidence).clamp_min(1e-6)).clamp_min(0))


def keeping_rare_classes(evidence: Evidence, corrected: Tensor, config: Config) -> Tensor:
    """Give each class a least share of the rows (Laplace's rule), since a few labels cannot show that it is absent.

    With K classes, that is `2 / (labels + 2) / K`.
    """
    floor = config.unseen_labels / (len(evidence.labels) + config.unseen_labels) / evidence.class_count
    votes = torch.stack([debiased(in_unit_scale(opinion.logits)) for opinion in evidence.opinions]).mean(0)
    labelling = corrected.clone()
    for label in (shares_of(corrected) < floor).nonzero()[:, 0].tolist():
        scores = corrected[:, label] + votes[:, label] / config.sharpness
        scores = scores.index_fill(0, evidence.label_rows, -torch.inf)
        count = min(round(floor * len(evidence)), int(scores.isfinite().sum()))
        rows = scores.topk(count).indices
        labelling[rows] = torch.lerp(corrected[rows], torch.eye(evidence.class_count)[label], _BARE_MAJORITY)
    return labelling
