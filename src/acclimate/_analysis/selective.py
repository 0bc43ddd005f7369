"""The lowest confidence above which predictions have a stated accuracy, with 90% assurance.

This is Learn then Test (Angelopoulos and others, 2021; arXiv 2110.01052): each threshold gets a binomial test, and the
chance that any wrong one passes is held to 10%. The levels of the tests are our own. They are scaled until a model
whose every prediction has just the stated accuracy passes any of them with that chance, which is worked out exactly.

No model is a worse case, whatever its ties and however its accuracy rises and falls. Above a wrong threshold, mistakes
are at least as common beside right answers as in that model. So, with the right answers of the two paired off in order
of confidence, it has met at least as many mistakes there, and passes only where that model does.
"""

import math
from functools import lru_cache

import numpy as np
from scipy.special import bdtr
from scipy.stats import binom

ASSURANCE = 0.9
_HALVINGS = 10
_ROOT_STEP = 1 / 8
# A few right answers at the top say nothing of what more labels would show.
_FEWEST_TO_PROJECT = 10
_MOST_LABELS = 10_000
_PRECISION = 1.03


def assured_confidence(
    confidences: np.ndarray, is_right: np.ndarray, is_evidence: np.ndarray, accuracy: float
) -> float | None:
    """The lowest threshold that the labels allow, or None.

    Only the predictions that are `is_evidence` must be independent, and are tested. The others repeat those, and can
    rule a threshold out but never in.
    """
    levels, images, mistakes = _above_each(confidences, is_right, is_evidence)
    _, all_images, all_mistakes = _above_each(confidences, is_right, np.ones_like(is_evidence))
    passes = mistakes <= _allowed_mistakes(int(is_evidence.sum()), accuracy)[images]
    passes &= all_mistakes <= (1 - accuracy) * all_images
    if not passes.any():
        return None
    last = np.flatnonzero(passes)[-1]
    # Between two of the sample's confidences, so that rounding moves neither across it.
    below = levels[last + 1] if last + 1 < len(levels) else 0.999 * levels[last]
    return float(levels[last] + below) / 2


def labels_needed(confidences: np.ndarray, is_right: np.ndarray, accuracy: float) -> int | None:
    """About how many independent labels would allow a threshold, if they went on like these. None if no number would.

    Labels that are too few for any threshold cannot show that none would.
    """
    fewest = math.ceil(math.log(1 - ASSURANCE) / math.log(accuracy))
    count = len(confidences)
    _, images, mistakes = _above_each(confidences, is_right, np.ones_like(is_right))
    is_promising = (images >= _FEWEST_TO_PROJECT) & (mistakes < (1 - accuracy) * images)
    if not is_promising.any():
        return fewest if count < fewest else None

    def is_enough(labels: int) -> bool:
        allowed = _allowed_mistakes(labels, accuracy)[images[is_promising] * labels // count]
        return bool((mistakes[is_promising] * labels / count <= allowed).any())

    too_few = max(fewest - 1, count)
    enough = too_few + 1
    while not is_enough(enough):
        if enough > _MOST_LABELS:
            return None
        too_few = enough
        enough *= 2
    while enough > _PRECISION * too_few + 1:
        middle = (too_few + enough) // 2
        if is_enough(middle):
            enough = middle
        else:
            too_few = middle
    return enough


def _above_each(
    confidences: np.ndarray, is_right: np.ndarray, is_counted: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each distinct confidence from the highest, and the counted images and mistakes that reach it."""
    levels, places = np.unique(-confidences.astype(np.float64), return_inverse=True)
    images = np.bincount(places[is_counted], minlength=len(levels))
    mistakes = np.bincount(places[is_counted & ~is_right], minlength=len(levels))
    return -levels, images.cumsum(), mistakes.cumsum()


@lru_cache(maxsize=256)
def _allowed_mistakes(count: int, accuracy: float) -> np.ndarray:
    """The most mistakes that the 0, 1, ... `count` most confident labels may have, or -1 where no test can pass.

    The level of a test falls with the number of its labels, since the short ones can least afford to lose power.
    """
    # Each test allows one of these. Among many mistakes a few more matter little, so they thin out.
    roots = np.arange(0, math.sqrt(count * (1 - accuracy)) + _ROOT_STEP, _ROOT_STEP)
    mistakes = np.unique((roots**2).astype(int))

    low = 0.0
    high = float(count)
    for _ in range(_HALVINGS + count.bit_length()):
        middle = (low + high) / 2
        sizes = _test_sizes(mistakes, middle, count, accuracy)
        if _chance_of_passing(sizes, mistakes[: len(sizes)], accuracy) <= 1 - ASSURANCE:
            low = middle
        else:
            high = middle
    passed = np.searchsorted(_test_sizes(mistakes, low, count, accuracy), np.arange(count + 1), side="right")
    return np.concatenate([[-1], mistakes])[passed]


def _test_sizes(mistakes: np.ndarray, scale: float, count: int, accuracy: float) -> np.ndarray:
    """For each number of mistakes, the fewest labels whose p-value is under `scale` over their number.

    Those that take more than `count` are left out.
    """
    too_few = mistakes
    enough = np.full_like(mistakes, count + 1)
    for _ in range(count.bit_length() + 1):
        middle = (too_few + enough + 1) // 2
        passes = bdtr(mistakes, middle, 1 - accuracy) <= np.minimum(scale / middle, 1 - ASSURANCE)
        too_few = np.where(passes, too_few, middle)
        enough = np.where(passes, middle, enough)
    sizes = np.maximum.accumulate(enough)
    return sizes[sizes <= count]


def _chance_of_passing(sizes: np.ndarray, mistakes: np.ndarray, accuracy: float) -> float:
    """The chance that predictions which each have this accuracy pass any of the tests."""
    if not len(sizes):
        return 0
    steps = np.diff(sizes, prepend=0)
    new_mistakes = binom.pmf(np.arange(min(steps.max(), mistakes[-1]) + 1), steps[:, None], 1 - accuracy)
    # The chance of each number of mistakes so far, with no test passed yet. More than the last allows never pass.
    chances = np.zeros(mistakes[-1] + 1)
    chances[0] = 1
    passed = 0.0
    for allowed, new in zip(mistakes, new_mistakes, strict=True):
        chances = np.convolve(chances, new)[: len(chances)]
        passed += chances[: allowed + 1].sum()
        chances[: allowed + 1] = 0
    return passed
