"""Step four: the chosen labels, distilled into a student with ELR."""

from dataclasses import dataclass, field, replace

from acclimate._auto.deciding import Decision
from acclimate._auto.depth import depth_for
from acclimate._auto.job import Job
from acclimate._auto.pool import MODEL, Pool
from acclimate._auto.proposals import Candidate
from acclimate._fitting.fit import Fitted
from acclimate._models.classifier import Classifier
from acclimate._result import UNCHANGED, Reason, Tried

_POOR_FIT = 0.9
_DEPTH_ALLOWANCE = 0.005


@dataclass(frozen=True)
class Taught:
    """`tried` holds the rows that teaching adds or changes."""

    name: str = UNCHANGED
    fitted: Fitted | None = None
    tried: dict[str, Tried] = field(default_factory=dict)
    reasons: list[Reason] = field(default_factory=list)


def teach(job: Job, decision: Decision, student: Classifier, restated: Classifier | None) -> Taught:
    """The best candidate that a new head can learn. The taught model must itself score above zero."""
    failed: dict[str, Tried] = {}
    for candidate in decision.ranked:
        start = restated if restated and candidate.is_restated else student
        fitted = job.fit(
            f"distil-{candidate.name}", job.plan.distillation(candidate.predicted), start, with_labels=True
        )
        if fitted and _score(decision, fitted, candidate) > 0:
            return Taught(candidate.name, fitted, failed)
        failed[candidate.name] = replace(decision.tried[candidate.name], outcome="not-learned")
    return Taught(tried=failed)


def deepen(job: Job, pool: Pool, decision: Decision, taught: Taught, start: Classifier, has_teacher: bool) -> Taught:
    """Teach again through the trunk, where that is asked for or needed, and keep the result if it scores as well."""
    if not decision.ranked:
        return taught
    guide = next((candidate for candidate in decision.ranked if candidate.name == taught.name), decision.ranked[0])
    source = pool.opinions[MODEL].argmax(1)
    learned = taught.fitted.after.logits.argmax(1).cpu() if taught.fitted else source
    is_poor_fit = bool((learned == guide.predicted).float().mean() < _POOR_FIT)
    # Where the head has learned a teacher's labels, tuning deeper has nothing more to learn from.
    if not (job.plan.request.tune or is_poor_fit or (decision.is_large_shift and not has_teacher)):
        return taught
    depth, reasons = depth_for(job)
    if depth is None or depth.tune == "head":
        return replace(taught, reasons=[Reason("small-budget")] if depth else reasons)
    if has_teacher or not guide.assumes_shares or job.data.labelled:
        plan = job.plan.distillation(guide.predicted, depth.tune, depth.epochs)
    else:
        # Without a teacher the labels are only as good as the frozen features, so the network must find its own.
        plan = job.plan.run("deep-shot", depth.tune, depth.epochs)
    fitted = job.fit("deep", plan, taught.fitted.classifier if taught.fitted else start, with_labels=True)
    if fitted is None:
        return replace(taught, reasons=[Reason("diverged", {"run": plan.name})])
    name, score = f"{guide.name}, deeper", _score(decision, fitted, guide)
    changed = int((fitted.after.logits.argmax(1).cpu() != source).sum())
    row = Tried(
        name, f"The same, with --tune {depth.tune}.", changed, "outscored" if score > 0 else "not-better", score
    )
    # A head can memorise the labels and score as well, but features that fit the images carry over to new ones.
    if score <= max(0, _score(decision, taught.fitted, guide) - _DEPTH_ALLOWANCE if taught.fitted else 0):
        return replace(taught, tried=taught.tried | {name: row})
    relearned = replace(decision.tried[guide.name], outcome="relearned")
    return Taught(name, fitted, taught.tried | {guide.name: relearned, name: row})


def _score(decision: Decision, fitted: Fitted, taught_by: Candidate) -> float:
    """A model that has learned the labelled images gets only the credit that its teacher earned on them."""
    credit = decision.score(taught_by) - decision.judge.score(taught_by.predicted)
    return decision.judge.score(fitted.after.logits.argmax(1).cpu()) + credit
