"""Short runs of SHOT and AaD with ELR. Each costs a second or so on cached features, and needs a trainable model."""

from torch import Tensor

from acclimate._auto.job import Job
from acclimate._result import Reason


def after_run(job: Job, run: str, checkpoint: str) -> Tensor | Reason:
    plan = job.plan.run(run)
    fitted = job.fit(checkpoint, plan, job.model)
    return fitted.after.probabilities if fitted else Reason("diverged", {"run": plan.name})


def shot(job: Job, checkpoint: str) -> Tensor | Reason:
    return after_run(job, "shot", checkpoint)


def aad(job: Job, checkpoint: str) -> Tensor | Reason:
    return after_run(job, "aad", checkpoint)
