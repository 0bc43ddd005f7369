"""The source's classes, as the teacher sees them. Costs a pass of the teacher, and needs a profile."""

from torch import Tensor

from acclimate._auto.job import Job


def standardised(job: Job) -> Tensor | None:
    return job.profile.logits_once_moved(job.features()) if job.profile else None


def as_it_is(job: Job) -> Tensor | None:
    return job.profile.logits(job.profile.standardised(job.features())) if job.profile else None
