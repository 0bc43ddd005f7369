"""The model's own opinion. Costs one pass of the model, and needs nothing."""

from torch import Tensor

from acclimate._auto.job import Job


def as_it_is(job: Job) -> Tensor:
    if job.asked:
        return job.asked.opinion(job.bench, job.data.target, job.model)
    return job.bench.survey(job.model, job.data.target, with_features=False).logits
