"""From a context's images, labels and opinions to the `RankingData` that a ranking is fitted to."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from acclimate._adapt.auto.head import FrozenBackbone
from acclimate._core.config import CONFIG
from acclimate._core.evidence import Evidence
from acclimate._core.logistic import LinearLayer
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
from acclimate._core.voting import model_trust, nearness
from acclimate._groups import ALONE, are_alone, are_too_few, can_spare, each_alone, groups_of, joined
from acclimate._models.alarm import design_effect_of, images_needed, umbrella_threshold
from acclimate._models.patches import PARTS, UsualImages, usual_images
from acclimate._models.profile import Profile, spread_of
from acclimate._models.sites import Status

_SOURCE_DRAWS = 1000
# New source images score further out than draws do: they have heavier tails, and the profile was not fitted to them.
_DRAWS_WIDENED = 1.4


@dataclass(frozen=True)
class SiteRows:
    """One site's images, as a backbone's own features, with the labels that a `RankingData` takes.

    Attributes:
        is_real: For each row, whether the backbone gave its features. The others were drawn, or mapped from another.
        group_keys: The key of each row's frame or clip.
        is_drawn: Whether this is the source, as draws from its profile.
    """

    key: str
    features: Tensor
    labels: Tensor
    is_real: Tensor
    group_keys: np.ndarray
    is_drawn: bool = False

    @property
    def sets_threshold(self) -> Tensor:
        """Which rows show how high an image that should raise no alarm may score. Draws do, for want of real ones."""
        is_other = self.labels < 0
        return is_other if self.is_drawn else is_other & self.is_real

    @property
    def groups(self) -> np.ndarray:
        """The rows that stay in one fold. Every fold must leave some of those that set the threshold."""
        is_other = self.sets_threshold.numpy()
        groups = groups_of(self.group_keys, are_too_few(self.group_keys[is_other]))
        return groups if can_spare(groups[is_other]) else each_alone(len(groups))

    def design_effect(self, scores: Tensor) -> float | None:
        """That of the rows which set the threshold, given every row's score."""
        is_other = self.sets_threshold.numpy()
        return design_effect_of(scores.numpy()[is_other], self.groups[is_other])

    def threshold(self, scores: Tensor, rate: float) -> float:
        """The site's own threshold for this rate of false alarms, given every row's score."""
        return umbrella_threshold(scores[self.sets_threshold].numpy(), rate, self.design_effect(scores))


@dataclass(frozen=True)
class Standardised:
    """A ranking's data, with the mean and the spread that lead back to the backbone's own features.

    Attributes:
        usual: Each site's usual images, if the data has their oddness.
    """

    data: RankingData
    mean: Tensor
    spread: Tensor
    usual: Sequence[UsualImages] = ()

    def guided(self, guide: Tensor) -> "Standardised":
        """The same with this guide, which is for the first site's rows."""
        padded = functional.pad(guide, (0, 0, 0, len(self.data) - len(guide)))
        return replace(self, data=replace(self.data, guide=padded))

    def with_class_token_doubled(self) -> "Standardised":
        """The same for features with patches, whose class token then has as much variance as all their extremes."""
        factors = torch.ones_like(self.spread)
        factors[: len(factors) // PARTS] = (PARTS - 1) ** 0.5
        data = replace(
            self.data,
            features=self.data.features * factors,
            source_directions=self.data.source_directions * factors,
            source_spread=self.data.source_spread * factors,
        )
        return replace(self, data=data, spread=self.spread / factors)

    @property
    def directions(self) -> tuple[tuple[float, ...], ...]:
        """The directions that its ranking starts from, in the backbone's own features and rounded for storing."""
        is_here = self.data.sites == 0
        here = self.data.features[is_here]
        start = starting_directions(self.data.source_directions, here - here.mean(0), self.data.guide[is_here])
        return tuple(tuple(float(f"{value:.4g}") for value in row) for row in (start * self.spread).tolist())

    def as_layer(self, ranking: Ranking) -> LinearLayer:
        """A ranking of this data, as a layer on the backbone's own features."""
        weight = ranking.weight / self.spread
        return LinearLayer(weight, ranking.bias - weight @ self.mean)


def labels_of(evidence: Evidence, is_sought: Tensor) -> Tensor:
    """Each row's label as a ranking takes it: a place among the sought classes, or OTHER, or UNLABELLED."""
    labels = torch.full((len(evidence),), UNLABELLED).index_fill(0, evidence.unknown_rows, OTHER)
    # A scene is a find if any of its frames is.
    return labels.scatter_reduce(0, evidence.label_rows, _places(is_sought)[evidence.labels], "amax")


def _places(is_sought: Tensor) -> Tensor:
    """Each class's place among the sought ones, or OTHER."""
    return torch.where(is_sought, is_sought.cumsum(0) - 1, OTHER)


def guide_of(evidence: Evidence, data: RankingData, is_sought: Tensor, config: RankingConfig = RANKING) -> Tensor:
    """A first guess at the finds, from the source's direction in this data, and the model as far as it is trusted.

    For a class of which the source has shown no example, the odd images take that direction's place.
    """
    here = slice(len(evidence))
    ranker = Ranker(data, torch.arange(len(data)), replace(config, feedback=0, oddness=0))
    by_source = ranker.fitted(torch.full_like(data.labels, UNLABELLED)).scores(data, here)
    logits = evidence.model.logits
    by_model = _z_scores(logits[:, is_sought] - logits[:, ~is_sought].amax(1, keepdim=True))
    trust = model_trust(evidence, CONFIG)
    if data.oddness is not None:
        by_source = torch.where(data.source_directions.any(1), by_source, data.oddness[here, None])
        if len(data.source_spread):
            # Beside a profile of patches, the model only helps near its source, and with a class that it has seen.
            trust = nearness(evidence.model, CONFIG)
            by_model = by_model.masked_fill(~data.source_directions.any(1), 0)
    return _z_scores(by_source + trust * by_model)


def _z_scores(scores: Tensor) -> Tensor:
    return (scores - scores.mean(0)) / scores.std(0).clamp_min(1e-9)


def standardise(
    sites: Sequence[SiteRows], profile: Profile | None, is_sought: Tensor, earlier: Sequence[Sequence[float]] = ()
) -> Standardised:
    """Join the sites' rows into a ranking's data, with no guide yet. `earlier` directions stand in for a profile's."""
    features = torch.cat([site.features for site in sites]).float()
    sought_count = int(is_sought.sum())
    if profile:
        mean = profile.mean
        spread = profile.spread
        directions = _source_directions(profile, is_sought)
        variances, axes = torch.linalg.eigh(profile.covariance)
        source_spread = (axes * variances.clamp_min(0).sqrt()).T @ profile.axes.T
    else:
        mean = features.mean(0)
        spread = spread_of(features)
        directions = torch.tensor(earlier) / spread if earlier else torch.zeros(sought_count, len(mean))
        source_spread = torch.zeros(0, len(mean))
    groups = joined([site.groups for site in sites])
    data = RankingData(
        features=(features - mean) / spread,
        labels=torch.cat([site.labels for site in sites]),
        guide=torch.zeros(len(features), sought_count),
        sites=torch.cat([torch.full_like(site.labels, number) for number, site in enumerate(sites)]),
        source_directions=directions,
        source_spread=source_spread,
        is_drawn=torch.cat([torch.full_like(site.is_real, site.is_drawn) for site in sites]),
        groups=None if are_alone(groups) else torch.from_numpy(groups),
    )
    return Standardised(data, mean, spread)


def with_oddness(
    standardised: Standardised, sites: Sequence[SiteRows], profile: Profile | None, seed: int
) -> Standardised:
    """Add each row's oddness: at its own site as if it were unseen, or at another site if it is less odd there."""
    usual = []
    at_own_site = []
    for site in sites:
        if profile and site.is_drawn:
            # Draws from a Gaussian have no patches that could be odd, so their oddness is drawn too.
            usual.append(UsualImages.of_profile(profile))
            generator = torch.Generator().manual_seed(seed)
            at_own_site.append(_DRAWS_WIDENED * torch.randn(len(site.labels), generator=generator))
        else:
            fitted, held_out = usual_images(site.features, site.sets_threshold, site.groups)
            usual.append(fitted)
            at_own_site.append(held_out.masked_fill(~site.is_real, 0))
    oddness = []
    for site, own, least in zip(sites, usual, at_own_site, strict=True):
        if not site.is_drawn:
            elsewhere = [other.oddness(site.features) for other in usual if other is not own]
            least = torch.stack([least, *elsewhere]).amin(0)
        oddness.append(least)
    return replace(standardised, data=replace(standardised.data, oddness=torch.cat(oddness)), usual=usual)


def _source_directions(profile: Profile, is_sought: Tensor) -> Tensor:
    """From the mean of the source's other classes to that of each sought one. It is zero for a class with no image."""
    counts = profile.counts.masked_fill(is_sought, 0)
    mean_of_others = counts.float() @ profile.class_means / counts.sum().clamp_min(1)
    differences = (profile.class_means - mean_of_others).masked_fill(profile.counts[:, None] == 0, 0)
    return differences[is_sought] @ profile.axes.T


def sites_of(backbone: FrozenBackbone, labels: Tensor, is_sought: Tensor, rate: float) -> list[SiteRows]:
    """The target's site with its `labels`, and then each other that is known well enough to set a threshold for."""
    others = [*_drawn_source(backbone, is_sought), *_stored_sites(backbone, is_sought)]
    usable = [site for site in others if (site.labels < 0).sum() >= images_needed(rate)]
    context = backbone.context
    return [SiteRows(context.site.key, backbone.features, labels, _real_rows(backbone), context.group_keys), *usable]


def _real_rows(backbone: FrozenBackbone) -> Tensor:
    """For each of the context's rows, False if it is a stored image whose patches were never seen."""
    context = backbone.context
    real = torch.ones(len(context), dtype=torch.bool)
    if backbone.pools_patches and context.stored:
        real[context.stored_rows] = context.stored.sample.has(backbone.spaces[0])
    return real


def _drawn_source(backbone: FrozenBackbone, is_sought: Tensor) -> Iterator[SiteRows]:
    """The source, if it is to be kept, as draws from its profile of the classes that should raise no alarm."""
    context = backbone.context
    profile = backbone.profile
    if not context.spec.keeps_source or context.site.is_source or profile is None:
        return
    counts = profile.counts.masked_fill(is_sought, 0)
    if counts.any():
        features, classes = replace(profile, counts=counts).drawn(_SOURCE_DRAWS, context.spec.seed)
        features = torch.lerp(features.mean(0), features, _DRAWS_WIDENED)
        yield SiteRows(
            context.memory.source.key,
            features,
            torch.full_like(classes, UNLABELLED),
            torch.zeros(len(classes), dtype=torch.bool),
            np.full(len(classes), ALONE),
            is_drawn=True,
        )


def _stored_sites(backbone: FrozenBackbone, is_sought: Tensor) -> Iterator[SiteRows]:
    """Each other site that the model was adapted to, and remembers in this backbone's features."""
    context = backbone.context
    places = dict(zip(context.start.classes, _places(is_sought).tolist(), strict=True))
    for site in context.sites_to_keep:
        space = backbone.space_at(site)
        sample = site.sample.seen_in(space)
        if site.status is Status.SEEN or site.is_source or not sample:
            continue
        labels = [places.get(site.labels[key], OTHER) if key in site.labels else UNLABELLED for key in sample.hashes]
        features = sample.features[space].float()
        yield SiteRows(site.key, features, torch.tensor(labels), sample.has(space), sample.group_keys)
