"""The vote: the opinions that can name a class, weighed into one set of logits."""

import math

from torch import Tensor

from acclimate._auto.logits import centred, debiased, in_unit_scale, scale_of, skew
from acclimate._auto.pool import MODEL, NAMER, PROFILE, PROFILE_AS_IS, Pool
from acclimate._auto.rule import Rule
from acclimate._auto.scorers import correlation

_MOST_MODEL_FAVOUR = 4.0


def witnesses(pool: Pool) -> dict[str, Tensor]:
    """Those opinions, each rid of what the shift adds to every image."""
    found = {MODEL: debiased(pool.soundest(MODEL))}
    if PROFILE in pool.opinions:
        found[PROFILE] = centred(pool.opinions[PROFILE])
    if NAMER in pool.opinions:
        found[NAMER] = debiased(pool.opinions[NAMER])
    return found


def vote(pool: Pool, rule: Rule) -> Tensor:
    heard = witnesses(pool)
    total = rule.lone_model_weight * in_unit_scale(heard[MODEL])
    if PROFILE in heard:
        total = in_unit_scale(heard[PROFILE]) + rule.model_weight * _model_favour(pool) * in_unit_scale(heard[MODEL])
    if NAMER in heard:
        # The namer keeps its own scale, which is large only where it can tell the classes apart.
        total = total + rule.namer_weight * max(0.1, correlation(heard[NAMER], total)) * heard[NAMER]
    total = debiased(in_unit_scale(total))
    # Debiasing has also taken away the class shares. The skew still shows them.
    total = total - rule.skew_weight * skew(total)
    if PROFILE in heard:
        # The less the images have moved, the more a lean towards a class is the truth and not a bias.
        lean = centred(pool.opinions[PROFILE_AS_IS] - pool.opinions[PROFILE]).mean(0) / scale_of(heard[PROFILE])
        # A model that has been adapted is at home on its last site, and may have forgotten the source.
        shifts = pool.facts["shift"], pool.facts.get("model_shift", pool.facts["shift"])
        for as_is, shift in zip((lean, in_unit_scale(pool.opinions[MODEL])), shifts, strict=True):
            total = total + as_is / (1 + (shift / rule.small_shift) ** 2)
    return total


def _model_favour(pool: Pool) -> float:
    """Above 1 for a model that made far fewer mistakes on the source than the profile does."""
    ratio = pool.facts.get("profile_error", 0) / pool.facts.get("held_out_error", math.inf)
    return min(max(1.0, ratio / 2), _MOST_MODEL_FAVOUR)
