"""The members of `auto`'s ensemble. Each gives an `Opinion` of the target, or the reason why it has none.

To add one, write a function of the context, and list it in `OPINIONS`.
"""

import math
import zlib
from collections.abc import Callable, Iterable, Mapping

import numpy as np
import torch
from torch import Tensor

from acclimate._adapt.context import Context
from acclimate._adapt.plans import short_run
from acclimate._core.config import CONFIG, Config
from acclimate._core.evidence import EVERY_SPACE, Opinion, StoredLogits
from acclimate._core.logits import centred
from acclimate._core.regression import kernel_ridge
from acclimate._core.space import Space
from acclimate._frozen.namer import NamerUnavailableError
from acclimate._frozen.prompts import prompts
from acclimate._models.profile import Profile
from acclimate._models.sample import as_stored
from acclimate._result import Reason

# On a quarter of the images, the namer costs about two thirds of what the teacher does on all of them.
_SHARE, _FEWEST, _MOST = 1 / 4, 150, 1000
Asker = Callable[[Context], Opinion | Reason | None]


def as_it_is(context: Context) -> Opinion:
    """An adapted model has learned the other opinions, so it would only bear them out. Its original votes instead."""
    record, logits = context.original.record, context.logits(context.original.classifier)
    if context.black_box:
        logits = as_stored(context.black_box.opinion(context.workbench, context.data.target, logits))
    # Stored answers stand in where the weights only imitate the model, or the pictures are gone.
    first = 0 if record.imitates and not context.black_box else len(context.data.target)
    stored = context.stored_opinion(context.original.fingerprint, logits.shape[1])[first:]
    logits = torch.cat([logits[:first], torch.where(stored.isnan(), logits[first:], stored)])

    is_the_teacher = not record.imitates and (
        context.teacher is None or context.teacher.is_trunk_of(context.original.classifier)
    )
    space = EVERY_SPACE if context.site.key in record.adapted_to else "teacher" if is_the_teacher else "model"
    shift = context.profile.shift(context.features()) if context.profile and record.serves_source else math.inf
    return Opinion(
        "model", logits, space, shift, record.held_out_error, heard=StoredLogits(context.original.fingerprint, logits)
    )


def by_likelihood(context: Context) -> Opinion | None:
    return profiles_opinion(context.profile, context.features()) if context.profile else None


def profiles_opinion(profile: Profile, features: Tensor, config: Config = CONFIG) -> Opinion:
    """Where one class dominates, the images differ most in light or pose, which must not pass for a second class."""
    logits = profile.calibrated(profile.log_likelihoods(features, config.target_spread)) + profile.shares.log()
    return Opinion("profile", logits, "teacher", profile.shift(features), profile.smoothed_error)


def by_name(context: Context) -> Opinion | Reason | None:
    images = context.data.target
    if not images.are_pictures:
        return None
    if context.namer is None or context.teacher is None:
        return Reason("namer-off", {"flag": "--namer none" if context.teacher else "--teacher none"})
    descriptions = context.spec.describe if isinstance(context.spec.describe, Mapping) else {}
    texts = prompts(context.student.classes, descriptions)
    if texts is None:
        return Reason("names-are-codes")
    seen = min(len(images), max(_FEWEST, min(_MOST, round(_SHARE * len(images)))))
    has_text = torch.tensor([text is not None for text in texts])
    sample, uncropped = images.subset(np.arange(seen)), context.original.classifier.preprocessing.whole
    # The namer never sees the site's earlier images again, so what it said of them is stored.
    name = f"namer {zlib.crc32(repr((context.namer.name, texts)).encode()):08x}"
    logits = context.stored_opinion(name, len(texts))
    try:
        answers = centred(context.namer.logits(sample, list(filter(None, texts)), uncropped))
    except NamerUnavailableError as error:
        return Reason("namer-unavailable", {"problem": str(error).rstrip(".")})
    logits[:seen] = 0
    logits[:seen, has_text] = answers
    unit, rows = Space(context.features()).centred, (~logits[:, 0].isnan()).nonzero()[:, 0]
    return Opinion("namer", kernel_ridge(unit[rows], logits[rows], unit), "namer", heard=StoredLogits(name, logits))


def after_shot(context: Context) -> Opinion | Reason:
    plan = short_run(context.spec)
    if (fitted := context.fit("shot", plan, context.original.classifier)) is None:
        return Reason("diverged", {"run": plan.name})
    return Opinion(plan.name, fitted.after.logits, "model", assumes_shares=True)


# The model's comes first.
OPINIONS: tuple[Asker, ...] = (as_it_is, by_likelihood, by_name)


def ask(context: Context, askers: Iterable[Asker]) -> tuple[list[Opinion], list[Reason]]:
    answers = [asker(context) for asker in askers]
    opinions = [answer for answer in answers if isinstance(answer, Opinion)]
    return opinions, [answer for answer in answers if isinstance(answer, Reason)]
