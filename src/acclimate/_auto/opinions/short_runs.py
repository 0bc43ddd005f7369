"""Short runs of SHOT and AaD with ELR. Each costs a second or so on cached features, and needs a trainable model."""

from torch import Tensor

from acclimate._auto.job import Job
from acclimate._result import Reason


def _after_run(job: Job, run: str) -> Tensor | Reason:
    plan = job.plan.run(run)
    fitted = job.fit(run, plan, job.model)
    return fitted.after.logits if fitted else Reason("diverged", {"run": plan.name})


def shot(job: Job) -> Tensor | Reason:
    return _after_run(job, "shot")


def aad(job: Job) -> Tensor | Reason:
    return _after_run(job, "aad")
