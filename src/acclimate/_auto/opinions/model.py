"""The model's own opinion. Costs one pass of the model, and needs nothing."""

from torch import Tensor

from acclimate._auto.job import Job


def as_it_is(job: Job) -> Tensor:
    own = job.logits(job.model)
    return job.asked.opinion(job.bench, job.data.target, own) if job.asked else own
