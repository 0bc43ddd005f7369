"""What the class names say. Costs a pass of the namer over a sample, and needs the teacher and names that are words."""

import zlib

import numpy as np
import torch

from acclimate._auto.core.logits import centred
from acclimate._auto.core.pool import Heard, Opinion
from acclimate._auto.core.space import Space
from acclimate._auto.job import Job
from acclimate._auto.namer import NamerUnavailableError
from acclimate._auto.prompts import prompts
from acclimate._auto.regression import kernel_ridge
from acclimate._result import Reason

# On a quarter of the images, the namer costs about two thirds of what the teacher does on all of them.
_SHARE, _FEWEST, _MOST = 1 / 4, 150, 1000


def by_name(job: Job) -> Opinion | Reason | None:
    images = job.data.target
    if not images.are_pictures:
        return None
    if job.namer is None or job.teacher is None:
        return Reason("namer-off", {"flag": "--namer none" if job.teacher else "--teacher none"})
    texts = prompts(job.model.classes, job.descriptions)
    if texts is None:
        return Reason("names-are-codes")
    seen = min(len(images), max(_FEWEST, min(_MOST, round(_SHARE * len(images)))))
    has_text = torch.tensor([text is not None for text in texts])
    sample, uncropped = images.subset(np.arange(seen)), job.voter.preprocessing.whole
    # The namer never sees the site's earlier images again, so what it said of them is stored.
    name = f"namer {zlib.crc32(repr((job.namer.name, texts)).encode()):08x}"
    logits = job.stored_opinion(name, len(texts))
    try:
        answers = centred(job.namer.logits(sample, list(filter(None, texts)), uncropped))
    except NamerUnavailableError as error:
        return Reason("namer-unavailable", {"problem": str(error).rstrip(".")})
    logits[:seen] = 0
    logits[:seen, has_text] = answers
    unit, rows = Space(job.features()).centred, (~logits[:, 0].isnan()).nonzero()[:, 0]
    return Opinion("namer", kernel_ridge(unit[rows], logits[rows], unit), "namer", heard=Heard(name, logits))
