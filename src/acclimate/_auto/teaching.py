"""Step four: the chosen probabilities, distilled into a student with ELR and a weight for each image."""

import zlib
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor
from torch.nn import functional

from acclimate._auto.deciding import Decision
from acclimate._auto.depth import Depth, depth_for
from acclimate._auto.gathering import Gathered
from acclimate._auto.labels import LABEL_WEIGHT
from acclimate._auto.logits import one_hot
from acclimate._auto.pool import MODEL
from acclimate._auto.proposals import Candidate
from acclimate._fitting.fit import Fitted
from acclimate._models.classifier import Classifier
from acclimate._result import UNCHANGED, Reason, Tried

_SHARPENING, _HARDNESS = 4, 0.7
_POOR_FIT = 0.85
_DEPTH_ALLOWANCE = 0.005
_MOST_TRIES = 3


@dataclass(frozen=True)
class Taught:
    """`tried` holds the rows that teaching adds or changes."""

    name: str = UNCHANGED
    fitted: Fitted | None = None
    tried: dict[str, Tried] = field(default_factory=dict)
    reasons: list[Reason] = field(default_factory=list)


def teach(gathered: Gathered, decision: Decision, student: Classifier) -> Taught:
    """The best candidate that a new head can learn. To be adopted, the taught model must itself score above zero."""
    failed: dict[str, Tried] = {}
    for candidate in decision.ranked[:_MOST_TRIES]:
        fitted = _distilled(gathered, candidate, student)
        if fitted and (decision.doubts or _score(decision, fitted, candidate) > 0):
            return Taught(candidate.name, fitted, failed)
        failed[candidate.name] = replace(decision.tried[candidate.name], outcome="not-learned")
    return Taught(tried=failed)


def _distilled(
    gathered: Gathered, candidate: Candidate, start: Classifier, depth: Depth | None = None
) -> Fitted | None:
    # Near-ties would teach nothing, so the likeliest class always gets most of the target.
    sharp = functional.normalize(candidate.probabilities**_SHARPENING, p=1)
    targets = torch.lerp(sharp, one_hot(sharp), _HARDNESS)
    job, weights = gathered.job, candidate.probabilities.max(1).values
    weights = weights.index_fill(0, gathered.pool.label_rows, LABEL_WEIGHT)
    weights, replay = weights / weights.mean(), job.replay
    if depth:
        targets, weights = targets[: len(job.data.target)], weights[: len(job.data.target)]
    if replay:
        targets = torch.cat([targets, replay.targets])
        weights = torch.cat([weights / len(weights), replay.weights])
    plan = job.plan.distillation(targets, weights / weights.mean(), *((depth.tune, depth.epochs) if depth else ()))
    # A resumed run may have other opinions, such as a namer that can now be downloaded.
    lesson = zlib.crc32(candidate.predicted.numpy().tobytes())
    return job.fit(f"{'deep' if depth else 'head'}-{lesson:08x}", plan, start, replay)


def deepen(gathered: Gathered, decision: Decision, taught: Taught, student: Classifier) -> Taught:
    """Teach again through the trunk, where that is asked for or needed, and keep the result if it scores as well."""
    if not decision.ranked:
        return taught
    job, has_guide = gathered.job, gathered.has_teacher
    guide = next((candidate for candidate in decision.ranked if candidate.name == taught.name), decision.ranked[0])
    model = gathered.pool.opinions[MODEL].argmax(1)
    learned = _predicted(taught.fitted) if taught.fitted else model
    is_poor_fit = bool((learned == guide.predicted).float().mean() < _POOR_FIT)
    # Where the head has learned a teacher's labels, tuning deeper has nothing more to learn from.
    if not (job.plan.request.tune or is_poor_fit or (decision.is_large_shift and not has_guide)):
        return taught
    depth, reasons = depth_for(job)
    if depth is None or depth.tune == "head":
        return replace(taught, reasons=[Reason("small-budget")] if depth else reasons)
    start, taught = taught.fitted.classifier if taught.fitted else student, replace(taught, reasons=reasons)
    if has_guide or not guide.assumes_shares or len(gathered.pool.labels) or job.data.prior is not None:
        fitted = _distilled(gathered, guide, start, depth)
    else:
        # Without a teacher the labels are only as good as the frozen features, so the network must find its own.
        fitted = job.fit("deep-shot", job.plan.run("deep-shot", depth.tune, depth.epochs), start)
    if fitted is None:
        return replace(taught, reasons=[*reasons, Reason("diverged", {"run": f"--tune {depth.tune}"})])
    name, score = f"{guide.name}, deeper", _score(decision, fitted, guide)
    changed, outcome = int((_predicted(fitted) != model).sum()), "outscored" if score > 0 else "not-better"
    row = Tried(name, f"The same, with --tune {depth.tune}.", changed, outcome, score)
    # A head can memorise the labels and score as well, but features that fit the images carry over to new ones.
    if score <= max(0, _score(decision, taught.fitted, guide) - _DEPTH_ALLOWANCE if taught.fitted else 0):
        return replace(taught, tried=taught.tried | {name: row})
    relearned = replace(decision.tried[guide.name], outcome="relearned")
    return Taught(name, fitted, taught.tried | {guide.name: relearned, name: row}, reasons)


def _predicted(fitted: Fitted) -> Tensor:
    return torch.argmax(fitted.after.logits, 1).cpu()


def _score(decision: Decision, fitted: Fitted, taught_by: Candidate) -> float:
    """A model that has learned the labelled images gets only the credit that its teacher earned on them."""
    credit = decision.score(taught_by) - decision.judge.score(taught_by.predicted)
    return decision.judge.score(_predicted(fitted)) + credit
