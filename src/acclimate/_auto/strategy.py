"""`auto`: opinions, proposals, deciding and teaching."""

from dataclasses import replace

import numpy as np
import torch

from acclimate._auto.deciding import Decision, decide, unchanged
from acclimate._auto.depth import depth_for, with_target_statistics
from acclimate._auto.job import Job
from acclimate._auto.judge import teacher_suits
from acclimate._auto.opinions import RESTATED, ask
from acclimate._auto.pool import MODEL, Pool
from acclimate._auto.proposals import propose
from acclimate._auto.results import result_of
from acclimate._auto.space import Space
from acclimate._auto.teaching import deepen, teach
from acclimate._engine.passes import batch_norms
from acclimate._models.classifier import Classifier
from acclimate._result import UNCHANGED, Reason, Result

_FEWEST_IMAGES = 10
_SAMPLE, _SAMPLE_PER_CLASS = 10_000, 10
_CLEARLY_TIGHTER = 0.03


def run_auto(whole: Job, student: Classifier) -> tuple[Classifier, Result]:
    bench, target = whole.bench, whole.data.target
    job, before = _on_a_sample(whole), bench.survey(whole.model, target)
    searched = job.data.target
    if len(searched) < _FEWEST_IMAGES:
        rows, reason = [replace(unchanged(), outcome="chosen")], Reason("too-few", {"fewest": _FEWEST_IMAGES})
        return whole.model, result_of(whole.model, target, before, before, True, UNCHANGED, rows, reasons=[reason])

    pool, has_teacher, reasons = _gather(job)
    decision, restated = decide(pool, propose(pool)), None
    if decision.is_large_shift and batch_norms(job.model.trunk):
        pool, restated, more = _with_new_statistics(job, pool, decision)
        decision = decide(pool, propose(pool)) if restated else decision
        reasons += more
    taught = teach(job, decision, student, restated)
    start = restated if restated and decision.ranked and decision.ranked[0].is_restated else student
    taught = deepen(job, pool, decision, taught, start, has_teacher)

    tried = decision.tried | taught.tried
    chosen = tried[taught.name] = replace(tried[taught.name], outcome="chosen")
    for name, row in tried.items():
        if RESTATED in chosen.name and row.outcome == "outscored" and (row.score or 0) > (chosen.score or 0):
            tried[name] = replace(row, outcome="passed-over")
    reasons += [reason for reason in taught.reasons if reason not in reasons]
    if len(searched) < len(target):
        reasons.append(Reason("sampled", {"searched": len(searched), "images": len(target)}))
    classifier, after = whole.model, before
    if taught.fitted:
        classifier = taught.fitted.classifier
        after = taught.fitted.after if searched.fingerprint == target.fingerprint else bench.survey(classifier, target)
    return classifier, result_of(
        classifier,
        target,
        before,
        after,
        True,
        chosen.name,
        list(tried.values()),
        reasons=reasons,
        history=taught.fitted.record.history if taught.fitted else [],
        pool=pool.arrays() | {"hashes": searched.hash_array},
    )


def _on_a_sample(job: Job) -> Job:
    target, labelled = job.data.target, job.data.labelled
    # Hashing has shuffled the images, so the first are a fair sample.
    searched = target.subset(np.arange(min(len(target), max(_SAMPLE, _SAMPLE_PER_CLASS * len(job.model.classes)))))
    if labelled and (extra := labelled.without(searched)):
        searched = searched.joined(extra.images)
    return replace(job, data=replace(job.data, target=searched))


def _gather(job: Job) -> tuple[Pool, bool, list[Reason]]:
    """The pool, and whether its space is the teacher's."""
    images, labelled = job.data.target, job.data.labelled
    opinions, reasons = ask(job)
    space = own = Space(job.bench.encoder(job.model, "head", images).activations(images)[torch.arange(len(images))])
    if job.plan.teacher and not images.are_pictures:
        reasons.append(Reason("not-pictures"))
    elif job.teacher:
        taught = Space(job.teacher.features(images, job.model))
        if teacher_suits(taught, own, opinions[MODEL]):
            space = taught
        else:
            reasons.append(Reason("teacher-unsuited", {"teacher": job.teacher.name}))
    rows = labels = torch.zeros(0, dtype=torch.long)
    if labelled:
        rows, labels = torch.from_numpy(images.positions_of(labelled.images)), torch.from_numpy(labelled.labels)
    return Pool(opinions, space, rows, labels), space is not own, reasons


def _with_new_statistics(job: Job, pool: Pool, decision: Decision) -> tuple[Pool, Classifier | None, list[Reason]]:
    """A group takes its name from the model's vote. On a large shift, new statistics make that vote far sounder."""
    depth, reasons = depth_for(job)
    if depth is None:
        return pool, None, reasons
    restated = with_target_statistics(job.bench, job.model, job.data.target)
    predicted, tightness = job.bench.survey(restated, job.data.target).logits.argmax(1).cpu(), decision.judge.tightness
    if tightness(predicted) < tightness(pool.opinions[MODEL].argmax(1)) + _CLEARLY_TIGHTER:
        return pool, None, [Reason("statistics-no-gain")]
    opinions, reasons = ask(replace(job, model=restated), (MODEL, "shot", "aad"), RESTATED)
    return pool.with_opinions(opinions), restated, reasons
