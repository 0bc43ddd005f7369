"""The source's classes, as the teacher sees them. Costs a pass of the teacher, and needs a profile."""

from torch import Tensor

from acclimate._auto.job import Job
from acclimate._models.profile import spread_of


def standardised(job: Job) -> Tensor | None:
    """With the target moved onto the source, feature by feature. That assumes the source's class shares."""
    if job.profile is None:
        return None
    features = job.features(job.data.target)
    return job.profile.logits((features - features.mean(0)) / spread_of(features))


def as_it_is(job: Job) -> Tensor | None:
    return job.profile.logits(job.profile.standardised(job.features(job.data.target))) if job.profile else None
