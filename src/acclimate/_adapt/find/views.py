"""A context's images, labels and opinions, as the ranking needs them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn import functional

from acclimate._adapt.auto.head import Backbone
from acclimate._core.config import CONFIG
from acclimate._core.evidence import Evidence
from acclimate._core.ranking import (
    OTHER,
    RANKING,
    UNLABELLED,
    Ranker,
    Ranking,
    RankingConfig,
    RankingData,
    starting_directions,
)
from acclimate._core.voting import model_trust
from acclimate._models.alarm import images_needed
from acclimate._models.profile import Profile, spread_of
from acclimate._models.sites import Status

_SOURCE_DRAWS = 1000


@dataclass(frozen=True)
class Rows:
    """One site's images, as a network's own features, with the labels that a `RankingData` takes."""

    site: str
    features: Tensor
    labels: Tensor


@dataclass(frozen=True)
class Standardised:
    """A view, with the way back to the network's own features."""

    view: RankingData
    mean: Tensor
    spread: Tensor

    def guided(self, guide: Tensor) -> "Standardised":
        """`guide` is for the first site's rows."""
        return replace(
            self, view=replace(self.view, guide=functional.pad(guide, (0, 0, 0, len(self.view) - len(guide))))
        )

    @property
    def directions(self) -> tuple[tuple[float, ...], ...]:
        """Those that its ranking starts from, in the network's own features."""
        view = self.view
        here = view.features[view.sites == 0]
        start = starting_directions(view.source_directions, here - here.mean(0), view.guide[view.sites == 0])
        return tuple(tuple(float(f"{value:.4g}") for value in row) for row in (start * self.spread).tolist())

    def as_layer(self, ranking: Ranking) -> tuple[Tensor, Tensor]:
        weight = ranking.weight / self.spread
        return weight, ranking.bias - weight @ self.mean


def labels_of(evidence: Evidence, is_sought: Tensor) -> Tensor:
    labels = torch.full((len(evidence),), UNLABELLED).index_fill(0, evidence.unknown_rows, OTHER)
    # A scene is a find if any of its frames is.
    return labels.scatter_reduce(0, evidence.label_rows, _places(is_sought)[evidence.labels], "amax")


def _places(is_sought: Tensor) -> Tensor:
    return torch.where(is_sought, is_sought.cumsum(0) - 1, OTHER)


def guide_of(evidence: Evidence, view: RankingData, is_sought: Tensor, config: RankingConfig = RANKING) -> Tensor:
    """A first guess at the finds, from the source's direction in this view, and the model as far as it is trusted."""
    ranker = Ranker(view, torch.arange(len(view)), replace(config, feedback=0))
    by_source = ranker.fitted(torch.full_like(view.labels, UNLABELLED))(view.features[: len(evidence)])
    logits, trust = evidence.model.logits, model_trust(evidence, CONFIG)
    return _standard(by_source + trust * _standard(logits[:, is_sought] - logits[:, ~is_sought].amax(1, keepdim=True)))


def _standard(scores: Tensor) -> Tensor:
    return (scores - scores.mean(0)) / scores.std(0).clamp_min(1e-9)


def standardised(
    sites: Sequence[Rows], profile: Profile | None, is_sought: Tensor, earlier: Sequence[Sequence[float]] = ()
) -> Standardised:
    """With no guide yet. The directions of an `earlier` run stand in for a profile's."""
    features, labels = torch.cat([each.features for each in sites]).float(), torch.cat([each.labels for each in sites])
    numbers = torch.cat([torch.full_like(each.labels, number) for number, each in enumerate(sites)])
    mean, spread = (profile.mean, profile.spread) if profile else (features.mean(0), spread_of(features))
    guide = torch.zeros(len(features), int(is_sought.sum()))
    directions, source_spread = torch.zeros(guide.shape[1], len(mean)), torch.zeros(0, len(mean))
    if profile:
        counts = profile.counts * ~is_sought
        others = counts.float() @ profile.class_means / counts.sum().clamp_min(1)
        directions = ((profile.class_means - others) * (profile.counts > 0)[:, None])[is_sought] @ profile.axes.T
        variances, axes = torch.linalg.eigh(profile.covariance)
        source_spread = (axes * variances.clamp_min(0).sqrt()).T @ profile.axes.T
    elif earlier:
        directions = torch.tensor(earlier) / spread
    view = RankingData((features - mean) / spread, labels, guide, numbers, directions, source_spread)
    return Standardised(view, mean, spread)


def rows_of(backbone: Backbone, labels: Tensor, is_sought: Tensor, rate: float) -> list[Rows]:
    """The target's site with its `labels`, and then each other that is known well enough to set a threshold for."""
    context, profile = backbone.context, backbone.profile
    others = []
    # The source is known by draws from its profile, of the classes that should raise no alarm.
    if (
        context.spec.keeps_source
        and not context.site.is_source
        and profile
        and (counts := profile.counts * ~is_sought).any()
    ):
        features, drawn = replace(profile, counts=counts).drawn(_SOURCE_DRAWS, context.spec.seed)
        others.append(Rows(context.memory.source.key, features, torch.full_like(drawn, UNLABELLED)))
    places = dict(zip(context.student.classes, _places(is_sought).tolist(), strict=True))
    for site in context.sites_to_keep:
        space = backbone.space_at(site)
        if site.status is not Status.SEEN and not site.is_source and (sample := site.sample.seen_in(space)):
            given = [places.get(site.labels[key], OTHER) if key in site.labels else UNLABELLED for key in sample.hashes]
            others.append(Rows(site.key, sample.features[space].float(), torch.tensor(given)))
    usable = [each for each in others if (each.labels < 0).sum() >= images_needed(rate)]
    return [Rows(context.site.key, backbone.features, labels), *usable]
