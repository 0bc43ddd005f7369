"""`auto`: opinions, proposals, deciding and teaching."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from acclimate._auto.calibration import calibrating_factor
from acclimate._auto.deciding import Decision, decide, unchanged
from acclimate._auto.depth import over_budget
from acclimate._auto.gathering import FEWEST_IMAGES, Gathered, gather, with_new_statistics
from acclimate._auto.job import Job
from acclimate._auto.labels import MOST_LABELS
from acclimate._auto.pool import MODEL, PROFILE
from acclimate._auto.proposals import propose
from acclimate._auto.rejecting import with_unknown_output
from acclimate._auto.results import Models, result_of
from acclimate._auto.teaching import Taught, deepen, teach
from acclimate._auto.unknown import find_unknowns
from acclimate._data.images import Images
from acclimate._engine.passes import batch_norms
from acclimate._models.classifier import Classifier
from acclimate._result import ADOPT, KEEP, UNCHANGED, UNSURE, Reason, Result, Tried

_SAMPLE, _SAMPLE_PER_CLASS = 10_000, 10
_NOTABLE_UNKNOWNS = 0.03


def run_auto(whole: Job, given: Classifier) -> tuple[Models, Result]:
    """`given` comes back if nothing is adopted. The job's model is the student, which has no `(unknown)` output."""
    bench, target = whole.bench, whole.data.target
    job, before = _on_a_sample(whole), bench.survey(given, target)
    searched = job.data.target
    if len(job) < FEWEST_IMAGES:
        rows, reason = [replace(unchanged(), outcome="chosen")], Reason("too-few", {"fewest": FEWEST_IMAGES})
        result = result_of(given, target, before, before, True, UNCHANGED, rows, decision=KEEP, reasons=[reason])
        return Models(given), result

    reasons, everything = over_budget(job), gather(job)
    is_unknown, is_clear = _unknowns(everything)
    gathered, decision = _decided(everything.without(is_unknown))
    student = gathered.restated or job.model
    taught = deepen(gathered, decision, teach(gathered, decision, student), student)
    outcome = decision.outcome if taught.fitted else KEEP
    reasons += [
        *{UNSURE: decision.doubts, ADOPT: decision.cautions}.get(outcome, []),
        *gathered.reasons,
        *taught.reasons,
    ]
    if len(searched) < len(target):
        reasons.append(Reason("sampled", {"searched": len(searched), "images": len(target)}))
    if len(gathered.pool.labels) > MOST_LABELS:
        reasons.append(Reason("many-labels", {"labels": len(gathered.pool.labels), "most": MOST_LABELS}))

    logits = {"before": gathered.pool.opinions[MODEL]}
    logits["after"] = taught.fitted.after.logits.cpu() if taught.fitted else logits["before"]
    estimates = {when: decision.evidence.accuracy_of(each.argmax(1)) for when, each in logits.items()}
    factors = {when: calibrating_factor(logits[when], estimates[when]) for when in logits}
    adapted = taught.fitted.classifier.scaled(factors["after"]) if taught.fitted else None
    if job.plan.unknown and (adapted or not given.rejects):
        replayed = job.replay.features if job.replay else None
        adapted = with_unknown_output(everything.job, adapted or given, is_unknown, replayed)
        outcome = ADOPT if outcome == KEEP else outcome
    elif (
        not job.plan.unknown
        and (share := is_clear[: len(everything.job.data.target)].float().mean()) > _NOTABLE_UNKNOWNS
    ):
        reasons.append(Reason("seem-unknown", {"share": float(share)}))

    models = Models(adapted) if adapted and outcome == ADOPT else Models(given, adapted)
    after, own = bench.survey(models.chosen, target), "after" if outcome == ADOPT else "before"
    shown = {"before": estimates["before"], "after": estimates[own]}
    shown |= {"best_guess": estimates["after"]} if models.best_guess else {}
    is_calibrated = outcome == ADOPT and taught.fitted is not None
    stored = everything if is_unknown.any() else gathered
    return models, result_of(
        adapted or given,
        target,
        before,
        after,
        True,
        taught.name if outcome == ADOPT else UNCHANGED,
        _rows(decision, taught, outcome),
        decision=outcome,
        unreliable=decision.is_unreliable(logits[own].argmax(1)),
        # Without a profile, an estimate is too rough to show.
        estimates={when: round(value, 3) for when, value in shown.items() if PROFILE in gathered.pool.opinions},
        best_guess=models.best_guess and bench.survey(models.best_guess, target).probabilities.numpy(force=True),
        expected=(after.logits * (1 if is_calibrated else factors["before"]))
        .softmax(1)
        .max(1)
        .values.numpy(force=True),
        unknown=np.isin(np.array(target.hashes), np.array(searched.hashes)[is_clear[everything.rows].numpy()]),
        reasons=[reason for place, reason in enumerate(reasons) if reason not in reasons[:place]],
        history=taught.fitted.record.history if taught.fitted else [],
        pool=stored.pool.arrays() | _index_of(everything, searched),
    )


def _index_of(gathered: Gathered, searched: Images) -> dict[str, np.ndarray]:
    """The hash of each image that the pool stands for, with its row."""
    job, hashes = gathered.job, searched.hash_array
    recalled = np.frombuffer(b"".join(job.recalled.sample.hashes if job.recalled else ()), dtype=np.uint8)
    return {
        "hashes": np.concatenate([hashes, recalled.reshape(-1, hashes.shape[1])]),
        "rows": torch.cat([gathered.rows, torch.arange(len(job.data.target), len(job))]).numpy(),
    }


def _on_a_sample(job: Job) -> Job:
    target, labelled = job.data.target, job.data.labelled
    # Hashing has shuffled the images, so the first are a fair sample.
    searched = target.subset(np.arange(min(len(target), max(_SAMPLE, _SAMPLE_PER_CLASS * len(job.model.classes)))))
    for answered in filter(None, [labelled.images if labelled else None, job.data.unknown]):
        if len(extra := np.flatnonzero(searched.positions_of(answered) < 0)):
            searched = searched.joined(answered.subset(extra))
    return job.on(searched)


def _unknowns(gathered: Gathered) -> tuple[Tensor, Tensor]:
    """The rows to keep out of teaching, and those that are clearly of no known class."""
    pool, found = gathered.pool, find_unknowns(gathered.pool)
    told = torch.zeros(len(pool), dtype=torch.bool).index_fill(0, pool.unknown_rows, True)
    return found.rejected if gathered.job.plan.unknown else told, found.clear


def _decided(gathered: Gathered) -> tuple[Gathered, Decision]:
    decision = decide(gathered.pool, propose(gathered.pool))
    if decision.is_large_shift and batch_norms(gathered.job.model.trunk) and not gathered.job.asked:
        gathered = with_new_statistics(gathered)
        if gathered.restated:
            decision = decide(gathered.pool, propose(gathered.pool))
    return gathered, decision


def _rows(decision: Decision, taught: Taught, outcome: str) -> list[Tried]:
    tried, chosen = decision.tried | taught.tried, taught.name if outcome == ADOPT else UNCHANGED
    tried[taught.name] = replace(tried[taught.name], outcome="best-guess")
    tried[chosen] = replace(tried[chosen], outcome="chosen")
    return list(tried.values())
