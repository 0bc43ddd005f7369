"""`auto` for a rare class: fit a ranking in each space, set its threshold, and take the one that catches the most."""

from dataclasses import replace

import torch
from torch import Tensor

from acclimate._auto.duplicates import scenes
from acclimate._auto.gathering.opinions import OPINIONS, names
from acclimate._auto.gathering.pooling import Gathered, evidence_of, gather, on_a_sample
from acclimate._auto.job import Job
from acclimate._auto.results import RunModels
from acclimate._auto.search import other_classes
from acclimate._auto.search.candidates import Candidate, Search, as_given, finds_of, on_the_ranking, rankings
from acclimate._auto.search.cautions import cautions
from acclimate._auto.search.outcome import RANKED, search_result
from acclimate._auto.search.ranking import UNLABELLED
from acclimate._auto.search.views import labels_of
from acclimate._auto.teaching.head import Backbone
from acclimate._auto.teaching.rejecting import with_unknown_output
from acclimate._auto.teaching.teacher_model import classes_on_teacher, serving_costs
from acclimate._auto.unknown import find_unknowns
from acclimate._models.alarm import check_enough, umbrella_threshold
from acclimate._models.classifier import Classifier
from acclimate._result import UNCHANGED, Reason, Result

# The gain in the share of finds caught that the model on the teacher needs, to be preferred.
_CLEARLY_BETTER = 0.05


def run_search(whole: Job, given: Classifier, search: Search) -> tuple[RunModels, Result]:
    """The model that comes back always has a threshold. The job's model is the student."""
    rate, is_sought = search.alarm.false_alarms, torch.from_numpy(search.alarm.among(whole.model.classes))
    sampled = on_a_sample(whole)
    gathered, searched = _gathered(sampled, given, is_sought, rate), sampled.data.target
    job, pool = gathered.job, gathered.pool
    labels = labels_of(pool, is_sought)
    check_enough(int((labels < 0).sum()), rate)

    backbone = Backbone.of(job, job.model)
    has_other_teacher = job.teacher and not job.teacher.is_trunk_of(job.model)
    on_teacher = Backbone.of_teacher(job) if has_other_teacher else None
    own, second = rankings(gathered, backbone, on_teacher, search, is_sought, labels)

    scores = (second if second and gathered.has_teacher else own).scores[: len(pool)]
    is_high = scores > umbrella_threshold(scores[labels < 0].numpy(), rate)
    is_suspect = torch.where(labels == UNLABELLED, is_high, labels >= 0)
    others = other_classes.labelling(pool, is_sought, is_suspect)
    candidates = {UNCHANGED: as_given(given, own, search, gathered)} if search.can_keep else {}
    candidates[RANKED] = on_the_ranking(job.model, own, other_classes.layer_of(backbone, others), search)
    name = max(candidates, key=lambda each: candidates[each].caught)
    chosen, reasons = candidates[name], [*gathered.reasons, *(others.reasons if name == RANKED else ())]

    unknown = find_unknowns(pool).rejected & ~is_suspect if job.plan.unknown else None
    chosen = _rejecting(backbone, chosen, unknown)
    models = RunModels(chosen.classifier, evidence=evidence_of(gathered, searched, others.lesson), kept=chosen.sites)
    by_teacher = None
    if job.teacher:
        if on_teacher and second:
            rival = on_the_ranking(on_teacher.model, second, other_classes.layer_of(on_teacher, others), search)
            rival = _rejecting(on_teacher, rival, unknown)
            by_teacher = classes_on_teacher(job.teacher, job.voter, rival.classifier, searched, whole.data.target)
        else:
            rival = _rejecting(backbone, candidates[RANKED], unknown)
        models = models._replace(teacher_model=rival.classifier, kept_by_teacher=rival.sites)
        facts = {
            "is_expected_better": rival.caught >= chosen.caught + _CLEARLY_BETTER,
            "can_replace": second is not None and chosen.sites <= rival.sites,
        }
        reasons.append(Reason("teacher-model", facts | serving_costs(job, rival.classifier) | finds_of(rival, labels)))
    if backbone.lacks_source and not job.site.is_source:
        reasons.append(Reason("source-not-kept"))
    if len(searched) < len(whole.data.target):
        reasons.append(Reason("sampled", {"searched": len(searched), "images": len(whole.data.target)}))

    views = {"own": own.space.view} | ({"teacher": second.space.view} if second and gathered.has_teacher else {})
    result = search_result(whole, given, searched, gathered, candidates | {name: chosen}, name, views)
    return models, replace(result, by_teacher=by_teacher, reasons=[*reasons, *cautions(whole, given, search)])


def _gathered(job: Job, given: Classifier, is_sought: Tensor, rate: float) -> Gathered:
    images = job.data.target
    check_enough(len(scenes(images, job.features()[: len(images)]).unique()) + len(job.recalled or ()), rate)
    # The namer only helps to tell the other classes apart.
    askers = [each for each in OPINIONS if each is not names.by_name or (~is_sought).sum() > 1]
    return gather(job, askers, given.known_part() if job.is_given_adapted else None)


def _rejecting(backbone: Backbone, candidate: Candidate, is_odd: Tensor | None) -> Candidate:
    """A rare defect looks like no usual image, but it must raise an alarm and not be called unknown."""
    if is_odd is None or candidate.classifier.rejects:
        return candidate
    is_unknown = is_odd & (candidate.scores <= 0)
    classifier = with_unknown_output(backbone, candidate.classifier, is_unknown, torch.ones_like(is_unknown))
    return replace(candidate, classifier=classifier.changed(alarm=candidate.classifier.alarm))
