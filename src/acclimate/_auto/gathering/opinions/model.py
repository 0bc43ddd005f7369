"""The original model's opinion. Costs one pass of that model, and needs nothing."""

import math

import torch

from acclimate._auto.core.pool import EVERY_SPACE, Heard, Opinion
from acclimate._auto.job import Job
from acclimate._models.sample import as_stored


def as_it_is(job: Job) -> Opinion:
    """An adapted model has learned the other opinions, so it would only bear them out. Its original votes instead."""
    record, logits = job.original.record, job.logits(job.voter)
    if job.asked:
        logits = as_stored(job.asked.opinion(job.workbench, job.data.target, logits))
    # Stored answers stand in where the weights only imitate the model, or the pictures are gone.
    first = 0 if record.imitates and not job.asked else len(job.data.target)
    stored = job.stored_opinion(job.original.fingerprint, logits.shape[1])[first:]
    logits = torch.cat([logits[:first], torch.where(stored.isnan(), logits[first:], stored)])

    is_the_teacher = not record.imitates and (job.teacher is None or job.teacher.is_trunk_of(job.voter))
    space = EVERY_SPACE if job.site.key in record.adapted_to else "teacher" if is_the_teacher else "model"
    shift = job.profile.shift(job.features()) if job.profile and record.serves_source else math.inf
    return Opinion("model", logits, space, shift, record.held_out_error, heard=Heard(job.original.fingerprint, logits))
