"""The models that a search can end in, each with its threshold: the given one, and a ranking in either network."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from acclimate._adapt.auto.gathering import SiteEvidence
from acclimate._adapt.auto.head import FrozenBackbone
from acclimate._adapt.find.other_classes import SCALE, OtherClasses, joined_head, layer_for_others
from acclimate._adapt.find.ranking_data import SiteRows, Standardised, guide_of, sites_of, standardise
from acclimate._core.config import CONFIG
from acclimate._core.ranking import Ranking, caught_share, cross_fitted
from acclimate._core.voting import model_trust
from acclimate._models.alarm import Alarm, SiteScores, scores_of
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

    @classmethod
    def of(cls, backbone: FrozenBackbone, sites: Sequence[SiteRows], standardised: Standardised) -> "FittedRanking":
        ranking, scores = cross_fitted(standardised.data)
        return cls(backbone, sites, standardised, ranking, scores.amax(1))

    @property
    def features(self) -> Tensor:
        return torch.cat([site.features for site in self.sites])


def fit_rankings(gathered: SiteEvidence, goal: Goal, labels: Tensor) -> tuple[FittedRanking, FittedRanking | None]:
    """A ranking in the model's own features, and one in the teacher's if those are others. One guide serves both."""
    context = gathered.context
    rate = goal.alarm.false_alarms
    own = FrozenBackbone.of(context, context.start)
    own_sites = sites_of(own, labels, goal.is_sought, rate)
    in_own = standardise(own_sites, own.profile, goal.is_sought, goal.directions)
    if context.teacher is None or context.teacher.is_trunk_of(context.start):
        guide = guide_of(gathered.evidence, in_own.data, goal.is_sought)
        return FittedRanking.of(own, own_sites, in_own.guided(guide)), None

    teacher = FrozenBackbone.of_teacher(context)
    teacher_sites = sites_of(teacher, labels, goal.is_sought, rate)
    in_teacher = standardise(teacher_sites, teacher.profile, goal.is_sought)
    guiding = in_teacher if teacher.profile and gathered.uses_teacher else in_own
    guide = guide_of(gathered.evidence, guiding.data, goal.is_sought)
    return (
        FittedRanking.of(own, own_sites, in_own.guided(guide)),
        FittedRanking.of(teacher, teacher_sites, in_teacher.guided(guide)),
    )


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
    return _with_threshold(model.with_top(top), SCALE * fitted.scores - best_other, fitted, goal)


def _with_threshold(
    classifier: Classifier, scores: Tensor, fitted: FittedRanking, goal: Goal, trust: float = 1.0
) -> Candidate:
    """Give the classifier the alarm that follows from its `scores`, which are for the rows of all the sites."""
    by_site = scores.split([len(site.labels) for site in fitted.sites])
    sites = {
        site.key: SiteScores(others=_rounded(own[site.labels < 0]), found=_rounded(own[site.labels >= 0]))
        for site, own in zip(fitted.sites, by_site, strict=True)
    }
    alarm = goal.alarm.model_copy(update={"sites": sites, "directions": fitted.standardised.directions})
    caught = caught_share(scores > alarm.threshold, fitted.standardised.data, trust)
    past_threshold = torch.tensor(_rounded(by_site[0]), dtype=torch.float64) - alarm.threshold
    return Candidate(classifier.with_alarm(alarm), past_threshold, caught)


def _rounded(scores: Tensor) -> tuple[float, ...]:
    return tuple(scores.double().round(decimals=3).tolist())
