"""The source's classes, as the teacher sees them. Costs a pass of the teacher, and needs a profile."""

from torch import Tensor

from acclimate._auto.core.config import CONFIG, Config
from acclimate._auto.core.pool import Opinion
from acclimate._auto.job import Job
from acclimate._models.profile import Profile


def by_likelihood(job: Job) -> Opinion | None:
    return profiles_opinion(job.profile, job.features()) if job.profile else None


def profiles_opinion(profile: Profile, features: Tensor, config: Config = CONFIG) -> Opinion:
    """Where one class dominates, the images differ most in light or pose, which must not pass for a second class."""
    logits = profile.calibrated(profile.log_likelihoods(features, config.target_spread)) + profile.shares.log()
    return Opinion("profile", logits, "teacher", profile.shift(features), profile.smoothed_error)
