"""A linear ranking for a rare class: Fisher's discriminant, with Rocchio's relevance feedback.

Each sought class scores standardised features by the weights M⁻¹δ:

    M = source covariance + target covariance + 3 · their mean variance · I, with the labelled false alarms added
    δ = (1 − a) · (0.65 · source direction + 0.35 · tail) + a · mean of the n labelled finds,  a = n / (n + 2)

The source direction points from the other classes to the sought one, and the tail to the images that a first guess
ranks highest. Each term has length 1 under M⁻¹. No step assumes how common the class is.

Where an image's oddness is known, it is added to the score. Its weight is our own heuristic: `1 − a` times 0.25 to
0.75, the more as the images that rank highest are odd ones too.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from acclimate._groups import each_alone, folds_of

# In the place of a sought class: a row with no label, and one that is labelled as of some other class.
UNLABELLED = -2
OTHER = -1
_FOLDS = 5
# The spread gains little from more images, nor the ranking from more false alarms.
_MOST_ROWS = 1000
# A move between two sites counts as much as a false alarm that lies this many times further out.
_SITE_MOVE = 10.0
# Lowering a site's scores also spreads them a little, so one round does not bring its threshold all the way down.
_LEVELLING_ROUNDS = 3
_TINY = 1e-9


@dataclass(frozen=True)
class RankingConfig:
    """`benchmarks/find_constants.py` sets each of these again with one field left out."""

    # What is added to the covariance's diagonal, in multiples of its mean variance.
    shrinkage: float = 3.0
    # The weight of the images that the guide ranks highest, beside the source's direction.
    feedback: float = 0.35
    # All that is known without labels counts as much as this many labelled finds.
    prior_finds: float = 2.0
    # The usual weight of an image's oddness, beside its linear score. It ranges from half of this to 1.5 times it.
    oddness: float = 0.5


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
        oddness: How unlike its site's usual images each row is, in standard deviations, if that is known.
        is_drawn: Which rows are draws from the source's profile, if any are.
        groups: For boxes and video, a number for each row. Those with the same stay in one fold.
    """

    features: Tensor
    labels: Tensor
    guide: Tensor
    sites: Tensor
    source_directions: Tensor
    source_spread: Tensor
    oddness: Tensor | None = None
    is_drawn: Tensor | None = None
    groups: Tensor | None = None

    def __len__(self) -> int:
        return len(self.features)

    def arrays(self, prefix: str) -> dict[str, np.ndarray]:
        return {f"{prefix}/{name}": values.numpy() for name, values in vars(self).items() if values is not None}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], prefix: str) -> Self:
        keys = {field.name: f"{prefix}/{field.name}" for field in fields(cls)}
        return cls(**{name: torch.tensor(arrays[key]) for name, key in keys.items() if key in arrays})


@dataclass(frozen=True)
class Ranking:
    """A score for each sought class. In its linear part, the site's images score 0 on average, with a spread of 1."""

    weight: Tensor
    bias: Tensor
    oddness_weight: Tensor

    def scores(self, data: RankingData, rows: Tensor | slice = slice(None)) -> Tensor:
        linear = data.features[rows] @ self.weight.T + self.bias
        return linear if data.oddness is None else linear + data.oddness[rows, None] * self.oddness_weight

    @classmethod
    def mean(cls, rankings: Sequence["Ranking"]) -> "Ranking":
        parts = zip(*(vars(ranking).values() for ranking in rankings), strict=True)
        return cls(*(torch.stack(part).mean(0) for part in parts))


class Ranker:
    """Fits rankings to some `rows` of the data. What does not depend on the labels is worked out once."""

    def __init__(self, data: RankingData, rows: Tensor, config: RankingConfig = RANKING) -> None:
        self._data = data
        self._rows = rows
        self._config = config

        # Each site is centred on its own mean.
        features = data.features[rows]
        sites = data.sites[rows]
        present, places = sites.unique(return_inverse=True)
        means = torch.stack([features[sites == site].mean(0) for site in present])
        self._centred = features - means[places]
        self._mean = means[0]
        self._is_here = places == 0
        self._site_moves = _SITE_MOVE * (means[1:] - means[0])

        # M is spreadᵀ · spread + ridge · I, and is never formed.
        # The source's covariance is in it already, so its draws would only crowd out the target's images.
        sample = _at_most(_MOST_ROWS, self._centred if data.is_drawn is None else self._centred[~data.is_drawn[rows]])
        self._spread = torch.cat([data.source_spread, sample / len(sample) ** 0.5])
        self._ridge = (config.shrinkage * self._spread.square().sum() / features.shape[1]).clamp_min(_TINY)
        gram = (self._spread @ self._spread.T).double() + self._ridge * torch.eye(len(self._spread))
        self._cholesky = torch.linalg.cholesky(gram)

    def fitted(self, labels: Tensor) -> Ranking:
        """The ranking, given these labels. They are for all of the data's rows, but only its own rows are read."""
        labels = labels[self._rows]
        start = self._direction_without_labels
        is_found = (labels == torch.arange(len(start))[:, None]).float()
        found = is_found.sum(1, keepdim=True)
        towards_finds = self._unit(is_found @ self._centred)
        trust_in_labels = found / (found + self._config.prior_finds)
        direction = torch.lerp(start, towards_finds, trust_in_labels)

        false_alarms = self._centred[labels == OTHER][:_MOST_ROWS]
        weight = self._avoiding(self._solved(direction), false_alarms)
        spread = (self._centred[self._is_here] @ weight.T).square().mean(0).sqrt().clamp_min(_TINY)
        weight = weight / spread[:, None]
        return Ranking(weight, -weight @ self._mean, (1 - trust_in_labels[:, 0]) * self._oddness_weight(weight))

    def _oddness_weight(self, weight: Tensor) -> Tensor:
        """For each sought class, by how odd the images are that this linear score ranks highest."""
        if self._data.oddness is None:
            return torch.zeros(len(weight))
        oddness = self._data.oddness[self._rows][self._is_here]
        scores = self._centred[self._is_here] @ weight.T
        highest = scores.softmax(0)
        agreement = oddness @ highest / (scores * highest).sum(0).clamp_min(_TINY)
        return self._config.oddness * (0.5 + agreement.clamp(0, 1))

    @cached_property
    def _direction_without_labels(self) -> Tensor:
        """δ for each sought class: the source's direction, moved towards the images that the guide ranks highest."""
        here = self._centred[self._is_here]
        guide = self._data.guide[self._rows][self._is_here]
        start = self._unit(starting_directions(self._data.source_directions, here, guide))
        # Were the images Gaussian, the top-ranked ones would lie exactly at `_rising`. So the rest is what sets a rare
        # group apart, and a nuisance that merely varies widely is not amplified.
        tail = self._unit(guide.softmax(0).T @ here - _rising(here, guide))
        return self._unit(torch.lerp(start, tail, self._config.feedback))

    def _avoiding(self, weight: Tensor, false_alarms: Tensor) -> Tensor:
        """The weights as if M also held these rows, and the moves between the sites, which one threshold must serve."""
        rows = torch.cat([false_alarms, self._site_moves])
        return weight - self._scoring(rows, rows @ weight.T) if len(rows) else weight

    def lowered(self, ranking: Ranking, by_site: Tensor) -> Ranking:
        """The ranking with each other site's scores lower by so much, as far as the features tell the sites apart."""
        change = self._scoring(self._site_moves, _SITE_MOVE * by_site[:, None])
        return replace(ranking, weight=ranking.weight - change, bias=ranking.bias + change @ self._mean)

    def _scoring(self, rows: Tensor, scores: Tensor) -> Tensor:
        """Ridge regression under M: the weights that give these rows such scores, and change others' the least."""
        typical = _at_most(32, self._centred)
        length = (typical * self._solved(typical)).sum(1).mean().clamp_min(_TINY)
        solved = self._solved(rows)
        return torch.linalg.solve(solved @ rows.T + length * torch.eye(len(rows)), scores).T @ solved

    def _solved(self, vectors: Tensor) -> Tensor:
        """Each row times M⁻¹, by Woodbury's identity, so that wide features cost little."""
        parts = torch.cholesky_solve((self._spread @ vectors.T).double(), self._cholesky).float()
        return (vectors - parts.T @ self._spread) / self._ridge

    def _unit(self, vectors: Tensor) -> Tensor:
        """Each row scaled to a length of 1 under M⁻¹."""
        return vectors / (vectors * self._solved(vectors)).sum(1, keepdim=True).clamp_min(_TINY).sqrt()


def _at_most(count: int, rows: Tensor) -> Tensor:
    """So many of the rows or fewer, evenly spaced."""
    return rows[:: math.ceil(len(rows) / count)]


def starting_directions(source: Tensor, centred: Tensor, guide: Tensor) -> Tensor:
    """Each sought class's direction in the source or, where that is not known, the one in which its guide rises."""
    return torch.where(source.any(1, keepdim=True), source, _rising(centred, guide))


def _rising(centred: Tensor, guide: Tensor) -> Tensor:
    return guide.T @ centred / len(centred)


def cross_fitted(
    data: RankingData, config: RankingConfig = RANKING, thresholds_of: Callable[[Tensor], Tensor] | None = None
) -> tuple[Ranking, Tensor]:
    """The mean of five rankings, and each row's scores from the one that never saw it, its label or its group.

    Args:
        thresholds_of: Each site's own threshold, from all the rows' scores. With it, a site that needs a higher one
            than the first site has its scores lowered, so that sharing a threshold costs the first site little.
    """
    folds = _folds(data)
    rankers = [Ranker(data, (folds != fold).nonzero()[:, 0], config) for fold in range(_FOLDS)]
    rankings = [ranker.fitted(data.labels) for ranker in rankers]

    def out_of_fold(rankings: Sequence[Ranking]) -> Tensor:
        scores = torch.empty_like(data.guide)
        for fold, ranking in enumerate(rankings):
            scores[folds == fold] = ranking.scores(data, folds == fold)
        return scores

    if thresholds_of and data.sites.any():
        for _ in range(_LEVELLING_ROUNDS):
            thresholds = thresholds_of(out_of_fold(rankings).amax(1))
            excess = (thresholds[1:] - thresholds[0]).clamp_min(0)
            if not excess.any():
                break
            rankings = [ranker.lowered(ranking, excess) for ranker, ranking in zip(rankers, rankings, strict=True)]
    return Ranking.mean(rankings), out_of_fold(rankings)


def _folds(data: RankingData) -> Tensor:
    """Each row's fold. Each fold gets its share of the finds and, where a site may have few groups, of those."""
    labels = data.labels.numpy()
    if data.groups is None:
        return torch.from_numpy(folds_of(each_alone(len(data)), _FOLDS, np.argsort(labels, kind="stable")))
    return torch.from_numpy(folds_of(data.groups.numpy(), _FOLDS, np.lexsort((labels, data.sites.numpy()))))


def caught_share(is_alarm: Tensor, data: RankingData, trust: float = 1.0) -> float:
    """The share of the labelled finds, and of the images that the guide suspects, which raise an alarm.

    It compares two rankings, and is too high to be the recall, since those images are the easy ones. Agreeing with the
    guide counts only as far as the `trust`.
    """
    is_here = data.sites == 0
    labels = data.labels[is_here]
    guide = data.guide[is_here].amax(1)
    found = labels >= 0
    suspected = RANKING.prior_finds * guide.softmax(0) * (labels == UNLABELLED)
    caught = (found + trust * suspected)[is_alarm[is_here]].sum()
    return float(caught / (found + suspected).sum().clamp_min(_TINY))
