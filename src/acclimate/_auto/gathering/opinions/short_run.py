"""A short run of SHOT with ELR. Costs a second or so on cached features, and needs a trainable model."""

from acclimate._auto.core.pool import Opinion
from acclimate._auto.job import Job
from acclimate._result import Reason


def after_shot(job: Job) -> Opinion | Reason:
    plan = job.plan.short_run()
    if (fitted := job.fit("shot", plan, job.voter)) is None:
        return Reason("diverged", {"run": plan.name})
    return Opinion(plan.name, fitted.after.logits, "model", assumes_shares=True)
