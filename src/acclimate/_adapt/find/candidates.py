"""The models that a search can end in, each with its threshold: the given one, and a ranking in either network."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from acclimate._adapt.auto.gathering import SiteEvidence
from acclimate._adapt.auto.head import FrozenBackbone
from acclimate._adapt.find.other_classes import SCALE, OtherClasses, joined_head, layer_for_others
from acclimate._adapt.find.ranking_data import SiteRows, Standardised, guide_of, sites_of, standardise, with_oddness
from acclimate._core.config import CONFIG
from acclimate._core.ranking import Ranking, caught_share, cross_fitted
from acclimate._core.voting import model_trust
from acclimate._models.alarm import Alarm, SiteScores, images_needed, scores_of
from acclimate._models.classifier import Classifier


@dataclass(frozen=True)
class Goal:
    """What a search is to find.

    Attributes:
        alarm: The sought classes and the allowed rate of false alarms. It has no scores yet.
        is_sought: For each of the student's classes.
        can_keep: Whether the given model's own scores can bear a threshold, which they cannot if it was fitted here.
        directions: Those that an earlier search for these classes started from.
    """

    alarm: Alarm
    is_sought: Tensor
    can_keep: bool
    directions: Sequence[Sequence[float]] = ()


@dataclass(frozen=True)
class Candidate:
    """A model with its threshold.

    Attributes:
        scores: The out-of-fold score of each of this site's rows. Over zero is an alarm.
        caught: The `caught_share`, by which candidates are compared.
    """

    classifier: Classifier
    scores: Tensor
    caught: float

    @property
    def sites(self) -> frozenset[str]:
        """The keys of the sites at which its threshold holds."""
        assert self.classifier.alarm
        return frozenset(self.classifier.alarm.sites)

    def finds(self, labels: Tensor) -> tuple[int, int]:
        """How many rows are labelled as finds, and how many of those raise an alarm."""
        is_find = labels >= 0
        return int(is_find.sum()), int((self.scores[is_find] > 0).sum())


@dataclass(frozen=True)
class FittedRanking:
    """A ranking in one backbone's features, with the out-of-fold `scores` of all its sites' rows."""

    backbone: FrozenBackbone
    sites: Sequence[SiteRows]
    standardised: Standardised
    ranking: Ranking
    scores: Tensor

    @property
    def features(self) -> Tensor:
        return torch.cat([site.features for site in self.sites])


@dataclass(frozen=True)
class _Rows:
    """All the sites' rows in one backbone's features, before there is a guide."""

    backbone: FrozenBackbone
    sites: Sequence[SiteRows]
    standardised: Standardised

    @classmethod
    def of(
        cls, backbone: FrozenBackbone, sites: Sequence[SiteRows], goal: Goal, directions: Sequence[Sequence[float]] = ()
    ) -> "_Rows":
        standardised = standardise(sites, backbone.profile, goal.is_sought, directions)
        if backbone.pools_patches:
            standardised = with_oddness(
                standardised.with_class_token_doubled(), sites, backbone.profile, backbone.context.spec.seed
            )
        return cls(backbone, sites, standardised)

    def fitted(self, guide: Tensor, rate: float) -> FittedRanking:
        def thresholds_of(scores: Tensor) -> Tensor:
            by_site = zip(self.sites, scores.split([len(site.labels) for site in self.sites]), strict=True)
            return torch.tensor([site.threshold(own, rate) for site, own in by_site])

        standardised = self.standardised.guided(guide)
        ranking, scores = cross_fitted(standardised.data, thresholds_of=thresholds_of)
        return FittedRanking(self.backbone, self.sites, standardised, ranking, scores.amax(1))


@dataclass(frozen=True)
class Rankings:
    """A ranking in the model's own features, and one in the teacher's if those are others.

    Attributes:
        lacking_patches: The keys of the sites whose patches are not known, if that is why the teacher's has none.
    """

    own: FittedRanking
    on_teacher: FittedRanking | None = None
    lacking_patches: Sequence[str] = ()


def fit_rankings(gathered: SiteEvidence, goal: Goal, labels: Tensor) -> Rankings:
    """Fit both rankings. One guide serves them."""
    context = gathered.context
    rate = goal.alarm.false_alarms
    backbone = FrozenBackbone.of(context, context.start)
    own = _Rows.of(backbone, sites_of(backbone, labels, goal.is_sought, rate), goal, goal.directions)
    teacher, lacking = _on_the_teacher(own, goal, labels)
    guiding = teacher if teacher and gathered.uses_teacher and _guides_better(teacher, own, goal) else own
    guide = guide_of(gathered.evidence, guiding.standardised.data, goal.is_sought)
    return Rankings(own.fitted(guide, rate), teacher.fitted(guide, rate) if teacher else None, lacking)


def _guides_better(teacher: _Rows, own: _Rows, goal: Goal) -> bool:
    """Whether the teacher's features know the source, or else have odd patches where nothing gives a direction."""
    if teacher.backbone.profile:
        return True
    return teacher.backbone.pools_patches and not (own.backbone.profile or goal.directions)


def _on_the_teacher(own: _Rows, goal: Goal, labels: Tensor) -> tuple[_Rows | None, list[str]]:
    """The rows in the teacher's features, unless those are the model's own, and the sites that lack patches.

    Patches are used if that loses no site, since one threshold must hold at them all.
    """
    context = own.backbone.context
    if context.teacher is None or own.backbone.pools_patches:
        return None, []
    rate = goal.alarm.false_alarms
    is_own = context.teacher.is_trunk_of(context.start)
    whole = own.backbone if is_own else FrozenBackbone.of_teacher(context)
    sites = own.sites if is_own else sites_of(whole, labels, goal.is_sought, rate)
    lacking = []
    if context.teacher.has_patches:
        patches = FrozenBackbone.of_teacher(context, with_patches=True)
        with_patches = sites_of(patches, labels, goal.is_sought, rate)
        known = {site.key for site in with_patches if site.sets_threshold.sum() >= images_needed(rate)}
        lacking = [site.key for site in sites if site.key not in known]
        if not lacking:
            return _Rows.of(patches, with_patches, goal), []
    return (None if is_own else _Rows.of(whole, sites, goal)), lacking


def as_given(gathered: SiteEvidence, own: FittedRanking, goal: Goal) -> Candidate:
    """The given model, with only a new threshold."""
    given = gathered.context.given._classifier
    # The model is a part of the guide that judges it. That is fair near the source, or where nothing else has a say.
    trust = model_trust(gathered.evidence, CONFIG) if gathered.context.profile else 1.0
    scores = scores_of(given.logits_from(own.features).numpy(), goal.alarm.among(given.classes))
    return _with_threshold(given.changed(alarm=None), torch.from_numpy(scores), own, goal, trust)


def on_the_ranking(fitted: FittedRanking, others: OtherClasses, goal: Goal) -> Candidate:
    """A model whose new head has the ranking for the sought classes, and a fit to `others` for the rest."""
    model = fitted.backbone.model
    is_sought = torch.from_numpy(goal.alarm.among(model.classes))
    for_sought = fitted.standardised.as_layer(fitted.ranking)
    for_others = layer_for_others(fitted.backbone, others)
    top, best_other = joined_head(for_sought, for_others, is_sought, fitted.features)
    if fitted.standardised.usual:
        weights = torch.zeros(len(is_sought)).masked_scatter(is_sought, SCALE * fitted.ranking.oddness_weight)
        top = top.with_oddness(fitted.standardised.usual, weights)
    return _with_threshold(model.with_top(top), SCALE * fitted.scores - best_other, fitted, goal)


def _with_threshold(
    classifier: Classifier, scores: Tensor, fitted: FittedRanking, goal: Goal, trust: float = 1.0
) -> Candidate:
    """Give the classifier the alarm that follows from its `scores`, which are for the rows of all the sites."""
    by_site = scores.split([len(site.labels) for site in fitted.sites])
    sites = {
        site.key: SiteScores(
            others=_rounded(own[site.sets_threshold]),
            found=_rounded(own[site.labels >= 0]),
            design_effect=site.design_effect(own),
        )
        for site, own in zip(fitted.sites, by_site, strict=True)
    }
    alarm = goal.alarm.model_copy(update={"sites": sites, "directions": fitted.standardised.directions})
    caught = caught_share(scores > alarm.threshold, fitted.standardised.data, trust)
    past_threshold = torch.tensor(_rounded(by_site[0]), dtype=torch.float64) - alarm.threshold
    return Candidate(classifier.with_alarm(alarm), past_threshold, caught)


def _rounded(scores: Tensor) -> tuple[float, ...]:
    return tuple(scores.double().round(decimals=3).tolist())
