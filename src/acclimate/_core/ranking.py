"""A linear ranking for a rare class: Fisher's discriminant, with Rocchio's relevance feedback.

The weights are M⁻¹δ. M is the source's covariance plus the target's, heavily shrunk. δ starts as the source's direction
from the other classes to the sought one. It moves towards the images that a first guess ranks highest, and then to
those that labels confirm. No step assumes how common the class is.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

UNLABELLED, OTHER = -2, -1
_FOLDS = 5
# The spread gains little from more images, nor the ranking from more false alarms.
_MOST_ROWS = 1000
# A move between two sites counts as much as a false alarm that lies this many times further out.
_SITE_MOVE = 10.0
_TINY = 1e-9


@dataclass(frozen=True)
class RankingConfig:
    """`benchmarks/find_constants.py` sets each of these again with one field left out."""

    # What is added to the covariance's diagonal, in multiples of its mean variance.
    shrinkage: float = 3.0
    # The weight of the images that the guide ranks highest, beside the source's direction.
    feedback: float = 0.4
    # All that is known without labels counts as much as this many labelled finds.
    prior_finds: float = 2.0


RANKING = RankingConfig()


@dataclass(frozen=True, eq=False)
class RankingData:
    """Some images in one network's standardised features, with all that is known of the sought classes there.

    Attributes:
        labels: For each row, a place among the sought classes, or OTHER, or UNLABELLED.
        guide: A first guess at the score of each row and sought class, in standard deviations.
        sites: Each row's site. Only the first, 0, has a guide.
        source_directions: For each sought class, from the source's other images to its own. Zero if that is not known.
        source_spread: Rows whose outer products add up to the source's covariance within a class.
    """

    features: Tensor
    labels: Tensor
    guide: Tensor
    sites: Tensor
    source_directions: Tensor
    source_spread: Tensor

    def __len__(self) -> int:
        return len(self.features)

    def arrays(self, prefix: str) -> dict[str, np.ndarray]:
        return {f"{prefix}/{name}": values.numpy() for name, values in vars(self).items()}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], prefix: str) -> Self:
        return cls(*(torch.tensor(arrays[f"{prefix}/{each.name}"]) for each in fields(cls)))


@dataclass(frozen=True)
class Ranking:
    """A row of weights and a bias for each sought class. The site's images score 0 on average, with a spread of 1."""

    weight: Tensor
    bias: Tensor

    def __call__(self, features: Tensor) -> Tensor:
        return features @ self.weight.T + self.bias

    @classmethod
    def mean(cls, rankings: Sequence["Ranking"]) -> "Ranking":
        weights, biases = [each.weight for each in rankings], [each.bias for each in rankings]
        return cls(torch.stack(weights).mean(0), torch.stack(biases).mean(0))


class Ranker:
    """Fits rankings to some `rows` of a view. What does not depend on the labels is worked out once."""

    def __init__(self, view: RankingData, rows: Tensor, config: RankingConfig = RANKING) -> None:
        self._view, self._rows, self._config = view, rows, config
        features, sites = view.features[rows], view.sites[rows]
        present, places = sites.unique(return_inverse=True)
        means = torch.stack([features[sites == site].mean(0) for site in present])
        self._centred, self._mean, self._is_here = features - means[places], means[0], places == 0
        self._site_moves = _SITE_MOVE * (means[1:] - means[0])
        sample = self._centred[:: -(-len(rows) // _MOST_ROWS)]
        self._spread = torch.cat([view.source_spread, sample / len(sample) ** 0.5])
        self._ridge = (config.shrinkage * self._spread.square().sum() / features.shape[1]).clamp_min(_TINY)
        gram = (self._spread @ self._spread.T).double() + self._ridge * torch.eye(len(self._spread))
        self._factor = torch.linalg.cholesky(gram)

    def _solved(self, vectors: Tensor) -> Tensor:
        """Each row times M⁻¹, by Woodbury's identity, so that wide features cost little."""
        parts = torch.cholesky_solve((self._spread @ vectors.T).double(), self._factor).float()
        return (vectors - parts.T @ self._spread) / self._ridge

    def _unit(self, vectors: Tensor) -> Tensor:
        return vectors / (vectors * self._solved(vectors)).sum(1, keepdim=True).clamp_min(_TINY).sqrt()

    @cached_property
    def _unaided(self) -> Tensor:
        """The direction without labels."""
        here, guide = self._centred[self._is_here], self._view.guide[self._rows][self._is_here]
        start, rising = self._unit(starting_directions(self._view.source_directions, here, guide)), _rising(here, guide)
        # Were the images Gaussian, the top-ranked ones would lie exactly at `rising`. So the rest is what sets a rare
        # group apart, and a nuisance that merely varies widely is not amplified.
        tail = self._unit(guide.softmax(0).T @ here - rising)
        return self._unit(torch.lerp(start, tail, self._config.feedback))

    def fitted(self, labels: Tensor) -> Ranking:
        """`labels` are for all of the view's rows, but only those of its own rows are read."""
        config, labels, unaided = self._config, labels[self._rows], self._unaided
        is_found = (labels == torch.arange(len(unaided))[:, None]).float()
        found = is_found.sum(1, keepdim=True)
        direction = torch.lerp(unaided, self._unit(is_found @ self._centred), found / (found + config.prior_finds))
        weight = self._avoiding(self._solved(direction), self._centred[labels == OTHER][:_MOST_ROWS])
        weight = weight / (self._centred[self._is_here] @ weight.T).square().mean(0).sqrt().clamp_min(_TINY)[:, None]
        return Ranking(weight, -weight @ self._mean)

    def _avoiding(self, weight: Tensor, false_alarms: Tensor) -> Tensor:
        """As if these rows had joined M, and the moves between the sites, which one threshold must serve."""
        if not len(rows := torch.cat([false_alarms, self._site_moves])):
            return weight
        typical = self._centred[:: -(-len(self._centred) // 32)]
        length = (typical * self._solved(typical)).sum(1).mean().clamp_min(_TINY)
        solved = self._solved(rows)
        return weight - torch.linalg.solve(solved @ rows.T + length * torch.eye(len(rows)), rows @ weight.T).T @ solved


def starting_directions(source: Tensor, centred: Tensor, guide: Tensor) -> Tensor:
    """For a class with no source direction, the one in which its guide rises."""
    return torch.where(source.any(1, keepdim=True), source, _rising(centred, guide))


def _rising(centred: Tensor, guide: Tensor) -> Tensor:
    return guide.T @ centred / len(centred)


def cross_fitted(view: RankingData, config: RankingConfig = RANKING) -> tuple[Ranking, Tensor]:
    """The mean of five rankings, and each row's scores from the one that never saw it, its label or its features."""
    # Each fold gets its share of the finds.
    order = torch.argsort(view.labels, stable=True)
    folds = torch.empty_like(order).index_copy(0, order, torch.arange(len(view)) % _FOLDS)
    rankings, scores = [], torch.empty_like(view.guide)
    for fold in range(_FOLDS):
        rankings.append(Ranker(view, (folds != fold).nonzero()[:, 0], config).fitted(view.labels))
        scores[folds == fold] = rankings[-1](view.features[folds == fold])
    return Ranking.mean(rankings), scores


def caught_share(is_alarm: Tensor, view: RankingData, trust: float = 1.0) -> float:
    """The share of the labelled finds, and of the images that the guide suspects, which raise an alarm.

    It compares two rankings, and is too high to be the recall, since those images are the easy ones. Agreeing with the
    guide counts only as far as the `trust`.
    """
    is_here = view.sites == 0
    labels, guide = view.labels[is_here], view.guide[is_here].amax(1)
    found, suspected = labels >= 0, RANKING.prior_finds * guide.softmax(0) * (labels == UNLABELLED)
    return float((found + trust * suspected)[is_alarm[is_here]].sum() / (found + suspected).sum().clamp_min(_TINY))
