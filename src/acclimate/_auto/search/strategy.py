"""`auto` for a rare class: fit a ranking in each space, set its threshold, and take the one that catches the most."""

from dataclasses import replace

import torch
from torch import Tensor

from acclimate._auto.duplicates import scenes
from acclimate._auto.gathering.opinions import OPINIONS, names
from acclimate._auto.gathering.pooling import Gathered, gather, on_a_sample
from acclimate._auto.job import Job
from acclimate._auto.results import RunModels
from acclimate._auto.search import other_classes
from acclimate._auto.search.candidates import Candidate, Search, as_given, finds_of, on_the_ranking, rankings
from acclimate._auto.search.cautions import cautions
from acclimate._auto.search.outcome import RANKED, search_result
from acclimate._auto.search.ranking import UNLABELLED
from acclimate._auto.search.views import Rows, earlier_rows, labels_of
from acclimate._auto.teaching.rejecting import with_unknown_output
from acclimate._auto.teaching.ridge import ridge
from acclimate._auto.teaching.teacher_model import serving_costs
from acclimate._auto.unknown import find_unknowns
from acclimate._models.alarm import check_enough, images_needed, umbrella_threshold
from acclimate._models.classifier import Classifier
from acclimate._result import UNCHANGED, Reason, Result

# The gain in the share of finds caught that is worth a second model.
_CLEARLY_BETTER = 0.05


def run_search(whole: Job, given: Classifier, search: Search) -> tuple[RunModels, Result]:
    """The model that comes back always has a threshold. The job's model is the student."""
    rate, is_sought = search.alarm.false_alarms, torch.from_numpy(search.alarm.among(whole.model.classes))
    gathered = _gathered(sampled := on_a_sample(whole), is_sought, rate)
    job, pool = gathered.job, gathered.pool
    labels = labels_of(pool, is_sought)
    check_enough(int((labels < 0).sum()), rate)

    here = Rows(search.site, job.trunk_features(job.model), labels)
    earlier = (each for each in earlier_rows(job, search.earlier, is_sought) if each.site != search.site)
    sites = [here, *(each for each in earlier if (each.labels < 0).sum() >= images_needed(rate))]
    own, second = rankings(gathered, sites, is_sought, search.directions)

    scores = (second or own).scores[: len(pool)]
    is_high = scores > umbrella_threshold(scores[labels < 0].numpy(), rate)
    is_suspect = torch.where(labels == UNLABELLED, is_high, labels >= 0)
    others = other_classes.labelling(pool, is_sought, is_suspect)
    layer = other_classes.own_layer(gathered, others, here.features)
    candidates = {UNCHANGED: as_given(given, own, search, gathered)} if search.can_keep else {}
    candidates[RANKED] = on_the_ranking(job.model, own, layer, search)
    name = max(candidates, key=lambda each: candidates[each].caught)
    chosen, reasons = candidates[name], [*gathered.reasons, *(others.reasons if name == RANKED else ())]

    teacher_model = None
    if job.teacher and second and not (search.earlier or job.plan.unknown):
        on_teacher = job.teacher.with_top(job.model.top, job.data.target, job.model)
        best = on_the_ranking(on_teacher, second, ridge(second.features, others.lesson), search)
        if best.caught >= chosen.caught + _CLEARLY_BETTER:
            teacher_model = best.classifier
            reasons.append(Reason("teacher-model", serving_costs(job, best.classifier) | finds_of(best, labels)))
    if job.plan.unknown and not chosen.classifier.rejects:
        chosen = _rejecting(gathered, chosen, is_suspect)
    if len(sampled.data.target) < len(whole.data.target):
        reasons.append(Reason("sampled", {"searched": len(sampled.data.target), "images": len(whole.data.target)}))

    views = {"own": own.space.view} | ({"teacher": second.space.view} if second else {})
    result = search_result(whole, given, sampled.data.target, gathered, candidates | {name: chosen}, name, views)
    return RunModels(chosen.classifier, teacher_model=teacher_model), replace(
        result, reasons=[*reasons, *cautions(whole, given, search)]
    )


def _gathered(job: Job, is_sought: Tensor, rate: float) -> Gathered:
    images = job.data.target
    check_enough(len(scenes(images, job.features()[: len(images)]).unique()) + len(job.recalled or ()), rate)
    # The namer only helps to tell the other classes apart.
    return gather(job, [each for each in OPINIONS if each is not names.by_name or (~is_sought).sum() > 1])


def _rejecting(gathered: Gathered, chosen: Candidate, is_suspect: Tensor) -> Candidate:
    """A rare defect looks like no usual image, but it must raise an alarm and not be called unknown."""
    is_unknown = find_unknowns(gathered.pool).rejected & ~is_suspect & (chosen.scores <= 0)
    classifier = with_unknown_output(gathered.job, chosen.classifier, is_unknown)
    return replace(chosen, classifier=classifier.changed(alarm=chosen.classifier.alarm))
