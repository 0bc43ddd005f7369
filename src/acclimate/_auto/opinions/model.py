"""The model's own opinion. Costs one pass of the model, and needs nothing."""

from torch import Tensor

from acclimate._auto.job import Job
from acclimate._auto.regroup import tempered


def as_it_is(job: Job, checkpoint: str) -> Tensor:
    return tempered(job.bench.survey(job.model, job.data.target).logits.cpu())
