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
from acclimate._core.space import Space, kernel_ridge
from acclimate._data.labels.labelled import UNKNOWN
from acclimate._frozen.namer import NamerUnavailableError, prompts
from acclimate._models.profile import Profile
from acclimate._models.sample import as_stored
from acclimate._result import Reason

# On a quarter of the images, the namer costs about two thirds of what the teacher does on all of them.
_NAMER_SHARE = 1 / 4
_FEWEST_NAMED = 150
_MOST_NAMED = 1000
Asker = Callable[[Context], Opinion | Reason | None]


def model_opinion(context: Context) -> Opinion:
    """The opinion of the user's original model.

    An adapted model has learned the other opinions, so it would only bear them out, and has no vote.
    """
    record = context.original.record
    logits = _logits_of_original(context)
    shift = math.inf
    if context.profile and record.serves_source:
        shift = context.profile.shift(context.features())
    to_store = StoredLogits(context.original.fingerprint, logits)
    return Opinion("model", logits, _space_of_original(context), shift, record.held_out_error, to_store=to_store)


def _logits_of_original(context: Context) -> Tensor:
    """Stored logits stand in where the pictures are gone, or the weights only imitate the model."""
    original = context.original
    logits = context.logits(original.classifier)
    if context.black_box:
        logits = as_stored(context.black_box.opinion(context.workbench, context.data.target, logits))
    is_only_imitated = original.record.imitates and not context.black_box
    first = 0 if is_only_imitated else len(context.data.target)
    stored = context.stored_opinion(original.fingerprint, logits.shape[1])[first:]
    return torch.cat([logits[:first], torch.where(stored.isnan(), logits[first:], stored)])


def _space_of_original(context: Context) -> str:
    """Whose mistakes the original model shares."""
    record = context.original.record
    if context.site.key in record.adapted_to:
        return EVERY_SPACE
    if record.imitates:
        return "model"
    if context.teacher is None or context.teacher.is_trunk_of(context.original.classifier):
        return "teacher"
    return "model"


def profile_opinion(context: Context) -> Opinion | None:
    """The opinion of the source's profile, if the model has one in the teacher's features."""
    return lda_opinion(context.profile, context.features()) if context.profile else None


def lda_opinion(profile: Profile, features: Tensor, config: Config = CONFIG) -> Opinion:
    """Linear discriminant analysis with a profile's class means, and some of the target's covariance beside its own.

    Where one class dominates, the images differ most in light or pose, which must not pass for a second class.
    """
    logits = profile.calibrated(profile.log_likelihoods(features, config.target_spread)) + profile.shares.log()
    return Opinion("profile", logits, "teacher", profile.shift(features), profile.smoothed_error)


def namer_opinion(context: Context) -> Opinion | Reason | None:
    """Zero-shot classification of a sample by the class names. Kernel ridge regression carries it to the other rows."""
    images = context.data.target
    if not images.are_pictures:
        return None
    if context.namer is None or context.teacher is None:
        return Reason("namer-off", {"flag": "--namer none" if context.teacher else "--teacher none"})
    descriptions = context.spec.describe if isinstance(context.spec.describe, Mapping) else {}
    # A false box is not a photo of anything.
    names = ["" if context.has_boxes and name == UNKNOWN else name for name in context.start.classes]
    texts = prompts(names, descriptions)
    if texts is None:
        return Reason("names-are-codes")

    wanted = max(_FEWEST_NAMED, min(_MOST_NAMED, round(_NAMER_SHARE * len(images))))
    sample = images.subset(np.arange(min(len(images), wanted)))
    uncropped = context.original.classifier.preprocessing.whole
    try:
        answers = centred(context.namer.logits(sample, list(filter(None, texts)), uncropped))
    except NamerUnavailableError as error:
        return Reason("namer-unavailable", {"problem": str(error).rstrip(".")})

    # The namer never sees the site's earlier images again, so what it said of them is stored.
    name = f"namer {zlib.crc32(repr((context.namer.name, texts)).encode()):08x}"
    logits = context.stored_opinion(name, len(texts))
    has_text = torch.tensor([text is not None for text in texts])
    logits[: len(sample)] = 0
    logits[: len(sample), has_text] = answers
    seen = (~logits[:, 0].isnan()).nonzero()[:, 0]
    unit = Space(context.features()).centred
    return Opinion("namer", kernel_ridge(unit[seen], logits[seen], unit), "namer", to_store=StoredLogits(name, logits))


def shot_opinion(context: Context) -> Opinion | Reason:
    """The opinion of the original model after a short run of SHOT with ELR. It is asked only if no other is at hand."""
    plan = short_run(context.spec)
    fitted = context.fit("shot", plan, context.original.classifier)
    if fitted is None:
        return Reason("diverged", {"run": plan.name})
    return Opinion(plan.name, fitted.after.logits, "model", assumes_shares=True)


# The model's comes first.
OPINIONS: tuple[Asker, ...] = (model_opinion, profile_opinion, namer_opinion)


def ask(context: Context, askers: Iterable[Asker]) -> tuple[list[Opinion], list[Reason]]:
    """The opinions of those members that have one, and the reasons that the others give."""
    answers = [asker(context) for asker in askers]
    opinions = [answer for answer in answers if isinstance(answer, Opinion)]
    return opinions, [answer for answer in answers if isinstance(answer, Reason)]
