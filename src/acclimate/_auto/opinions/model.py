"""The model's own opinion. Costs one pass of the model, and needs nothing."""

from torch import Tensor

from acclimate._auto.job import Job


def as_it_is(job: Job) -> Tensor:
    return job.bench.survey(job.model, job.data.target, with_features=False).logits
