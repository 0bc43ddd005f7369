"""The models that a search can end in, each with its threshold: the given one, and a ranking in either network."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from acclimate._adapt.auto.gathering import Gathered
from acclimate._adapt.auto.head import Backbone
from acclimate._adapt.find import other_classes
from acclimate._adapt.find.other_classes import SCALE
from acclimate._adapt.find.views import Rows, Standardised, guide_of, rows_of, standardised
from acclimate._core.config import CONFIG
from acclimate._core.logistic import LinearLayer
from acclimate._core.ranking import Ranking, caught_share, cross_fitted
from acclimate._core.voting import model_trust
from acclimate._models.alarm import Alarm, SiteScores, scores_of
from acclimate._models.classifier import Classifier


@dataclass(frozen=True)
class Search:
    """`alarm` says what to find, and has no scores yet.

    Attributes:
        can_keep: Whether the given model's own scores can bear a threshold, which they cannot if it was fitted here.
        directions: Those that an earlier search for these classes started from.
    """

    alarm: Alarm
    can_keep: bool
    directions: Sequence[Sequence[float]] = ()


@dataclass(frozen=True)
class Candidate:
    """A model with its threshold. `scores` are of the pool's rows as if they were unseen, and over zero is an alarm."""

    classifier: Classifier
    scores: Tensor
    caught: float

    @property
    def sites(self) -> frozenset[str]:
        """The keys of those at which its threshold holds."""
        assert self.classifier.alarm
        return frozenset(self.classifier.alarm.sites)


@dataclass(frozen=True)
class Ranked:
    """A ranking in one network's features, with the cross-fitted `scores` of all its sites' rows."""

    sites: Sequence[Rows]
    space: Standardised
    ranking: Ranking
    scores: Tensor

    @classmethod
    def of(cls, sites: Sequence[Rows], space: Standardised) -> "Ranked":
        ranking, scores = cross_fitted(space.view)
        return cls(sites, space, ranking, scores.amax(1))

    @property
    def features(self) -> Tensor:
        return torch.cat([each.features for each in self.sites])


def rankings(
    gathered: Gathered, own: Backbone, teacher: Backbone | None, search: Search, is_sought: Tensor, labels: Tensor
) -> tuple[Ranked, Ranked | None]:
    """In the model's own features, and in the teacher's if those are others. One guide serves both."""
    evidence, rate = gathered.evidence, search.alarm.false_alarms
    sites = rows_of(own, labels, is_sought, rate)
    first = standardised(sites, own.profile, is_sought, search.directions)
    if teacher is None:
        return Ranked.of(sites, first.guided(guide_of(evidence, first.view, is_sought))), None
    on_teacher = rows_of(teacher, labels, is_sought, rate)
    second = standardised(on_teacher, teacher.profile, is_sought)
    guide = guide_of(evidence, (second if teacher.profile and gathered.has_teacher else first).view, is_sought)
    return Ranked.of(sites, first.guided(guide)), Ranked.of(on_teacher, second.guided(guide))


def as_given(given: Classifier, own: Ranked, search: Search, gathered: Gathered) -> Candidate:
    # The model is a part of the guide that judges it. That is fair at home, or where nothing else has a say.
    trust = model_trust(gathered.evidence, CONFIG) if gathered.context.profile else 1.0
    scores = scores_of(given.logits_from(own.features).numpy(), search.alarm.among(given.classes))
    return _with_threshold(given.changed(alarm=None), torch.from_numpy(scores), own, search, trust)


def on_the_ranking(model: Classifier, ranked: Ranked, others: LinearLayer, search: Search) -> Candidate:
    is_sought = torch.from_numpy(search.alarm.among(model.classes))
    top, to_beat = other_classes.joined(ranked.space.as_layer(ranked.ranking), others, is_sought, ranked.features)
    return _with_threshold(model.with_top(top), SCALE * ranked.scores - to_beat, ranked, search)


def _with_threshold(
    classifier: Classifier, scores: Tensor, ranked: Ranked, search: Search, trust: float = 1.0
) -> Candidate:
    by_site = scores.split([len(each.labels) for each in ranked.sites])
    sites = {
        rows.site: SiteScores(others=_rounded(own[rows.labels < 0]), found=_rounded(own[rows.labels >= 0]))
        for rows, own in zip(ranked.sites, by_site, strict=True)
    }
    alarm = search.alarm.model_copy(update={"sites": sites, "directions": ranked.space.directions})
    caught = caught_share(scores > alarm.threshold, ranked.space.view, trust)
    past_threshold = torch.tensor(_rounded(by_site[0]), dtype=torch.float64) - alarm.threshold
    return Candidate(classifier.with_alarm(alarm), past_threshold, caught)


def _rounded(scores: Tensor) -> tuple[float, ...]:
    return tuple(scores.double().round(decimals=3).tolist())


def finds_of(candidate: Candidate, labels: Tensor) -> dict[str, int]:
    return {"found": int((labels >= 0).sum()), "caught": int((candidate.scores[labels >= 0] > 0).sum())}
