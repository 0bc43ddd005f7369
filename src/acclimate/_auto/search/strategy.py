"""`auto` for a rare class: fit a ranking in each space, set its threshold, and take the one that catches the most."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from acclimate._auto.gathering.opinions import OPINIONS, names
from acclimate._auto.gathering.pooling import FEWEST_IMAGES, Gathered, gather, index_of, on_a_sample
from acclimate._auto.job import Job
from acclimate._auto.results import Models, result_of
from acclimate._auto.search import other_classes
from acclimate._auto.search.other_classes import SCALE, Layer
from acclimate._auto.search.ranking import UNLABELLED, Ranking, View, caught_share, cross_fitted
from acclimate._auto.search.views import (
    Rows,
    Standardised,
    earlier_rows,
    guide_of,
    labels_of,
    model_trust,
    standardised,
)
from acclimate._auto.teaching.rejecting import with_unknown_output
from acclimate._auto.teaching.ridge import ridge
from acclimate._auto.teaching.teacher_model import serving_costs
from acclimate._auto.unknown import find_unknowns
from acclimate._errors import UsageError
from acclimate._models.alarm import (
    FEWEST_FINDS,
    Alarm,
    SiteScores,
    check_enough,
    images_needed,
    scores_of,
    umbrella_threshold,
)
from acclimate._models.classifier import Classifier
from acclimate._models.sites import Site
from acclimate._result import ADOPT, KEEP, UNCHANGED, Reason, Result, Tried

RANKED = "new ranking"
# The gain in the share of finds caught that is worth a second model.
_CLEARLY_BETTER = 0.05


@dataclass(frozen=True)
class Search:
    """`alarm` says what to find, and has no scores yet.

    Attributes:
        site: The key of the images' site. `earlier` has the other sites, if the model must go on serving them.
        can_keep: Whether the given model's own scores can bear a threshold, which they cannot if it was fitted here.
    """

    alarm: Alarm
    site: str
    earlier: Sequence[Site]
    can_keep: bool


@dataclass(frozen=True)
class Candidate:
    """A model with its threshold. `scores` are of the pool's rows as if they were unseen, and over zero is an alarm."""

    classifier: Classifier
    scores: Tensor
    caught: float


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


def run_search(whole: Job, given: Classifier, search: Search) -> tuple[Models, Result]:
    """The model that comes back always has a threshold. The job's model is the student."""
    rate, is_sought = search.alarm.false_alarms, torch.from_numpy(search.alarm.among(whole.model.classes))
    gathered = _gathered(sampled := on_a_sample(whole), is_sought, rate)
    job, pool = gathered.job, gathered.pool
    labels = labels_of(pool, is_sought)
    check_enough(int((labels < 0).sum()), rate)

    here = Rows(search.site, job.trunk_features(job.model), labels)
    earlier = (each for each in earlier_rows(job, search.earlier, is_sought) if each.site != search.site)
    sites = [here, *(each for each in earlier if (each.labels < 0).sum() >= images_needed(rate))]
    own, second = _rankings(gathered, sites, is_sought)

    scores = (second or own).scores[: len(pool)]
    is_suspect = (labels >= 0) | (labels == UNLABELLED) & (
        scores > umbrella_threshold(scores[labels < 0].numpy(), rate)
    )
    others = other_classes.labelling(pool, is_sought, is_suspect)
    layer = other_classes.own_layer(gathered, others, here.features)
    candidates = {UNCHANGED: _as_given(given, own, search, gathered)} if search.can_keep else {}
    candidates[RANKED] = _on_the_ranking(job.model, own, layer, search)
    name = max(candidates, key=lambda each: candidates[each].caught)
    chosen, reasons = candidates[name], [*gathered.reasons, *(others.reasons if name == RANKED else ())]

    teacher_model = None
    if job.teacher and second and not (search.earlier or job.plan.unknown):
        on_teacher = job.teacher.with_top(job.model.top, job.data.target, job.model)
        best = _on_the_ranking(on_teacher, second, ridge(second.features, others.lesson), search)
        if best.caught >= chosen.caught + _CLEARLY_BETTER:
            teacher_model = best.classifier
            reasons.append(Reason("teacher-model", serving_costs(job, best.classifier) | _finds(best, labels)))
    if job.plan.unknown and not chosen.classifier.rejects:
        chosen = _rejecting(gathered, chosen, is_suspect)
    if len(sampled.data.target) < len(whole.data.target):
        reasons.append(Reason("sampled", {"searched": len(sampled.data.target), "images": len(whole.data.target)}))

    views = {"own": own.space.view} | ({"teacher": second.space.view} if second else {})
    result = _result(
        whole, given, sampled, gathered, chosen, views, name, _tried(candidates, name, pool.model.logits, is_sought)
    )
    return Models(chosen.classifier, teacher_model=teacher_model), replace(result, reasons=reasons)


def _gathered(job: Job, is_sought: Tensor, rate: float) -> Gathered:
    check_enough(len(job), rate)
    if len(job) < FEWEST_IMAGES:
        raise UsageError(f"--find needs {FEWEST_IMAGES} images or more, and there are {len(job)}.")
    # The namer only helps to tell the other classes apart.
    return gather(job, [each for each in OPINIONS if each is not names.by_name or (~is_sought).sum() > 1])


def _rankings(gathered: Gathered, sites: Sequence[Rows], is_sought: Tensor) -> tuple[Ranked, Ranked | None]:
    """In the model's own features, and in the teacher's if those are others. The teacher's guide both."""
    job = gathered.job
    is_on_teacher = bool(job.teacher and job.teacher.is_trunk_of(job.model))
    own = standardised(sites, job.own_profile or (job.profile if is_on_teacher else None), is_sought)
    if is_on_teacher or not gathered.has_teacher:
        return Ranked.of(sites, own.guided(guide_of(gathered.pool, own.view, is_sought))), None
    here = [replace(sites[0], features=job.features())]
    second = standardised(here, job.profile, is_sought)
    guide = guide_of(gathered.pool, (second if job.profile else own).view, is_sought)
    return Ranked.of(sites, own.guided(guide)), Ranked.of(here, second.guided(guide))


def _as_given(given: Classifier, own: Ranked, search: Search, gathered: Gathered) -> Candidate:
    # The model is a part of the guide that judges it. That is fair at home, or where nothing else has a say.
    trust = model_trust(gathered.pool) if gathered.job.profile else 1.0
    scores = scores_of(given.logits_from(own.features).numpy(), search.alarm.among(given.classes))
    return _with_threshold(given.changed(alarm=None), torch.from_numpy(scores), own, search, trust)


def _on_the_ranking(model: Classifier, ranked: Ranked, others: Layer, search: Search) -> Candidate:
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
    alarm = search.alarm.model_copy(update={"sites": sites})
    caught = caught_share(scores > alarm.threshold, ranked.space.view, trust)
    return Candidate(
        classifier.with_alarm(alarm), torch.tensor(_rounded(by_site[0])).double() - alarm.threshold, caught
    )


def _rounded(scores: Tensor) -> tuple[float, ...]:
    return tuple(scores.double().round(decimals=3).tolist())


def _finds(candidate: Candidate, labels: Tensor) -> dict[str, int]:
    return {"found": int((labels >= 0).sum()), "caught": int((candidate.scores[labels >= 0] > 0).sum())}


def _rejecting(gathered: Gathered, chosen: Candidate, is_suspect: Tensor) -> Candidate:
    """A rare defect looks like no usual image, but it must raise an alarm and not be called unknown."""
    is_unknown = find_unknowns(gathered.pool).rejected & ~is_suspect & (chosen.scores <= 0)
    classifier = with_unknown_output(gathered.job, chosen.classifier, is_unknown)
    return replace(chosen, classifier=classifier.changed(alarm=chosen.classifier.alarm))


def _tried(candidates: dict[str, Candidate], chosen: str, logits: Tensor, is_sought: Tensor) -> list[Tried]:
    descriptions = {
        UNCHANGED: "Your model's own ranking, with a threshold for this site.",
        RANKED: "A ranking that is fitted to this site, with its threshold.",
    }
    was_alarm = is_sought[logits.argmax(1)]
    return [
        Tried(
            name,
            descriptions[name],
            int(((each.scores > 0) != was_alarm).sum()),
            "chosen" if name == chosen else "catches-fewer",
            each.caught,
        )
        for name, each in candidates.items()
    ]


def _result(
    whole: Job,
    given: Classifier,
    sampled: Job,
    gathered: Gathered,
    chosen: Candidate,
    views: dict[str, View],
    name: str,
    tried: list[Tried],
) -> Result:
    target, classifier, alarm = whole.data.target, chosen.classifier, chosen.classifier.alarm
    assert alarm
    before, after = (whole.bench.survey(each, target) for each in (given, classifier))
    scores = scores_of(after.logits.numpy(force=True), alarm.among(classifier.classes))
    places = sampled.data.target.positions_of(target)
    scores[places >= 0] = chosen.scores[gathered.rows].numpy()[places[places >= 0]]
    labels = views["own"].labels[: len(gathered.pool)]
    finds = _finds(chosen, labels)
    return result_of(
        classifier,
        target,
        before,
        after,
        True,
        name,
        tried,
        decision=KEEP if name == UNCHANGED else ADOPT,
        unreliable=finds["found"] < FEWEST_FINDS or 2 * finds["caught"] < finds["found"],
        find=alarm.summary | finds | {"labels": int((labels != UNLABELLED).sum())},
        scores=scores.astype(np.float32),
        trade=alarm.trade(),
        pool=gathered.pool.arrays()
        | index_of(gathered, sampled.data.target)
        | {key: values for space, view in views.items() for key, values in view.arrays(f"search/{space}").items()},
    )
