"""`auto`: opinions, proposals, deciding and teaching."""

from dataclasses import replace

import numpy as np
from torch import Tensor

from acclimate._auto.deciding import Decision, decide, unchanged
from acclimate._auto.depth import over_budget
from acclimate._auto.gathering import FEWEST_IMAGES, Gathered, gather, with_new_statistics
from acclimate._auto.job import Job
from acclimate._auto.pool import MODEL, PROFILE
from acclimate._auto.proposals import propose
from acclimate._auto.results import Models, result_of
from acclimate._auto.teaching import deepen, teach
from acclimate._engine.passes import batch_norms
from acclimate._models.classifier import Classifier
from acclimate._result import ADOPT, KEEP, UNCHANGED, UNSURE, Reason, Result

_SAMPLE, _SAMPLE_PER_CLASS = 10_000, 10


def run_auto(whole: Job, student: Classifier) -> tuple[Models, Result]:
    bench, target = whole.bench, whole.data.target
    job, before = _on_a_sample(whole), bench.survey(whole.model, target)
    searched = job.data.target
    if len(searched) < FEWEST_IMAGES:
        rows, reason = [replace(unchanged(), outcome="chosen")], Reason("too-few", {"fewest": FEWEST_IMAGES})
        result = result_of(whole.model, target, before, before, True, UNCHANGED, rows, decision=KEEP, reasons=[reason])
        return Models(whole.model), result

    reasons = over_budget(job)
    gathered, decision = _decided(job)
    student = gathered.restated or student
    taught = deepen(gathered, decision, teach(gathered, decision, student), student)
    outcome = decision.outcome if taught.fitted else KEEP
    tried = decision.tried | taught.tried
    chosen = taught.name if outcome == ADOPT else UNCHANGED
    tried[taught.name] = replace(tried[taught.name], outcome="best-guess")
    tried[chosen] = replace(tried[chosen], outcome="chosen")
    reasons += [*(decision.doubts if outcome == UNSURE else ()), *gathered.reasons, *taught.reasons]
    if len(searched) < len(target):
        reasons.append(Reason("sampled", {"searched": len(searched), "images": len(target)}))

    predicted = {"before": gathered.pool.opinions[MODEL].argmax(1)}
    predicted["after"], models, after, guess = predicted["before"], Models(whole.model), before, None
    if fitted := taught.fitted:
        is_whole = gathered.job.data.target.fingerprint == target.fingerprint
        seen = fitted.after if is_whole else bench.survey(fitted.classifier, target)
        predicted["after" if outcome == ADOPT else "best_guess"] = fitted.after.logits.argmax(1).cpu()
        if outcome == ADOPT:
            models, after = Models(fitted.classifier), seen
        else:
            models, guess = Models(whole.model, fitted.classifier), seen.probabilities.numpy(force=True)
    return models, result_of(
        whole.model,
        target,
        before,
        after,
        True,
        chosen,
        list(tried.values()),
        decision=outcome,
        unreliable=decision.is_unreliable(predicted["after"]),
        estimates=_estimates(gathered, decision, predicted),
        best_guess=guess,
        reasons=[reason for place, reason in enumerate(reasons) if reason not in reasons[:place]],
        history=fitted.record.history if fitted else [],
        pool=gathered.pool.arrays() | {"hashes": searched.hash_array, "rows": gathered.rows.numpy()},
    )


def _on_a_sample(job: Job) -> Job:
    target, labelled = job.data.target, job.data.labelled
    # Hashing has shuffled the images, so the first are a fair sample.
    searched = target.subset(np.arange(min(len(target), max(_SAMPLE, _SAMPLE_PER_CLASS * len(job.model.classes)))))
    if labelled and (extra := labelled.without(searched)):
        searched = searched.joined(extra.images)
    return job.on(searched)


def _decided(job: Job) -> tuple[Gathered, Decision]:
    gathered = gather(job)
    decision = decide(gathered.pool, propose(gathered.pool))
    if decision.is_large_shift and batch_norms(job.model.trunk):
        gathered = with_new_statistics(gathered)
        if gathered.restated:
            decision = decide(gathered.pool, propose(gathered.pool))
    return gathered, decision


def _estimates(gathered: Gathered, decision: Decision, predicted: dict[str, Tensor]) -> dict[str, float]:
    """Without a profile, an estimate is too rough to show."""
    if PROFILE not in gathered.pool.opinions:
        return {}
    return {name: round(decision.evidence.accuracy_of(classes), 3) for name, classes in predicted.items()}
