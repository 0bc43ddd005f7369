"""The source's classes, as the teacher sees them. Costs a pass of the teacher, and needs a profile."""

from acclimate._auto.core.pool import Opinion
from acclimate._auto.job import Job


def by_likelihood(job: Job) -> Opinion | None:
    if (profile := job.profile) is None:
        return None
    features = job.features()
    logits = profile.calibrated(profile.log_likelihoods(features)) + profile.shares.log()
    return Opinion("profile", logits, "teacher", profile.shift(features), profile.smoothed_error)
