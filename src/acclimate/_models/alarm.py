"""The threshold of a model that is made to find a rare class.

An image's *score* is its best logit among the positive classes, less its best among the others. The threshold is
subtracted from the positive classes' biases, so whatever takes the largest logit raises an alarm at a score over zero.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from pydantic import Field

from acclimate._errors import UsageError
from acclimate._records import Stored

DEFAULT_RATE = 0.05
# Fewer labelled finds say next to nothing of the recall.
FEWEST_FINDS = 5
TRADE_RATES = (0.001, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2)
# The greatest chance that a threshold raises more false alarms than it was set for.
_RISK = 1 / 3
_ROUNDING = 1e-3
_FEWEST_IMAGES = 10
# The design effect is that of scoring in this top share. Further out it is smaller, and too noisy to measure.
_HIGH_SHARE = 0.2


class SiteScores(Stored):
    """The scores of a site's images before any threshold, each from a ranking that was not fitted to that image.

    Attributes:
        found: Those of the images that are labelled as a positive class. `others` has all the rest.
        design_effect: For boxes and video, how many of the `others` are worth one independent image.
    """

    OPTIONAL = ("design_effect",)

    others: tuple[float, ...] = Field(min_length=1)
    found: tuple[float, ...] = ()
    design_effect: float | None = Field(default=None, ge=1)

    @property
    def effective_count(self) -> float:
        """How many independent images the `others` are worth."""
        return len(self.others) / (self.design_effect or 1)

    @property
    def every(self) -> np.ndarray:
        return np.array(self.others + self.found)


class Alarm(Stored):
    """The positive classes of `--find`, and the rate of false alarms that their threshold is set for.

    An export keeps only the classes and the rate.

    Attributes:
        sites: The scores that the threshold is set on, by each site's key.
        directions: For each class, the direction in the trunk's features that its ranking started from. Where no
            profile gives one, the next run starts there too, and not from this run's result.
    """

    classes: tuple[str, ...] = Field(min_length=1)
    false_alarms: float = Field(gt=0, lt=1)
    sites: dict[str, SiteScores] = Field(default_factory=dict)
    directions: tuple[tuple[float, ...], ...] = ()

    @property
    def threshold(self) -> float:
        """The score above which an image raises an alarm. It serves every site, so it is the highest of theirs."""
        return self._threshold_for(self.false_alarms)

    def _threshold_for(self, rate: float) -> float:
        return max(umbrella_threshold(site.others, rate, site.design_effect) for site in self.sites.values())

    def trade(self) -> list[dict[str, float]]:
        """The operating points: for each rate that the images allow, the first site's alarms and labelled finds."""
        site = next(iter(self.sites.values()))
        fewest = min(scores.effective_count for scores in self.sites.values())
        rates = sorted({self.false_alarms, *(rate for rate in TRADE_RATES if images_needed(rate) <= fewest)})
        thresholds = {rate: self._threshold_for(rate) for rate in rates}
        return [
            {
                "false_alarms": rate,
                "alarms": float(np.mean(site.every > threshold)),
                "caught": sum(score > threshold for score in site.found),
            }
            for rate, threshold in thresholds.items()
        ]

    def scores_before_threshold(self, logits: np.ndarray, classes: Sequence[str]) -> np.ndarray:
        """The scores of its model's logits, on the scale of the stored scores."""
        return scores_of(logits, self.among(classes)) + self.threshold

    @property
    def bare(self) -> "Alarm":
        """A copy that holds nothing about any image."""
        return self.model_copy(update={"sites": {}, "directions": ()})

    @property
    def summary(self) -> dict[str, Any]:
        """The classes and the rate, as JSON."""
        return self.model_dump(mode="json", exclude={"sites", "directions"})

    def renamed(self, names: Sequence[str], classes: Sequence[str]) -> "Alarm":
        """A copy with these `names` for its classes, in the order of a model's `classes`."""
        order = sorted(range(len(names)), key=lambda place: classes.index(names[place]))
        directions = tuple(self.directions[place] for place in order) if self.directions else ()
        return self.model_copy(update={"classes": tuple(names[place] for place in order), "directions": directions})

    def among(self, classes: Sequence[str]) -> np.ndarray:
        """A mask of the positive ones among these classes."""
        return np.array([name in self.classes for name in classes])


def scores_of(logits: np.ndarray, is_sought: np.ndarray) -> np.ndarray:
    """Each image's best logit among the positive classes, less its best among the others."""
    return logits[:, is_sought].max(1) - logits[:, ~is_sought].max(1)


def scores_from(probabilities: np.ndarray, is_sought: np.ndarray) -> np.ndarray:
    """`scores_of`, from probabilities."""
    return scores_of(np.log(np.maximum(probabilities, np.finfo(np.float32).tiny)), is_sought)


def umbrella_threshold(scores: Sequence[float] | np.ndarray, rate: float, design_effect: float | None = None) -> float:
    """The Neyman-Pearson umbrella rule (Tong, Feng and Li, 2018), on the scores of images that should raise no alarm.

    It takes the k-th highest of the n scores, for the largest k with P(Binomial(n, rate) < k) ≤ 1/3. That is the
    chance that later images pass it more often than `rate`. Any positive image among the scores only raises it.

    With a `design_effect`, both n and k − 1 are divided by that, as in Korn and Graubard's interval (1998). Where that
    leaves too few for any k, the highest score is the best that can be done.
    """
    from scipy.stats import beta

    check_enough(len(scores), rate)
    count = len(scores) / (design_effect or 1)
    higher = np.arange(len(scores)) / (design_effect or 1)
    # The binomial's distribution function, for counts that need not be whole.
    risks = beta.sf(rate, higher + 1, count - higher)
    place = max(1, int((risks <= _RISK).sum()))
    # Just over that score, so that images which tie with it raise no alarm, however the logits are rounded.
    return float(np.sort(scores)[-place]) + _ROUNDING


def design_effect_of(scores: np.ndarray, groups: np.ndarray) -> float | None:
    """How many times more the share of high scores varies than among independent images. None if each is alone.

    It is the cluster-robust variance over the binomial one: at least 1, and at most that of groups of equal scores.
    """
    _, numbers, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    is_high = scores > np.quantile(scores, 1 - _HIGH_SHARE)
    if len(sizes) in (1, len(scores)) or not is_high.any():
        return None
    residuals = is_high - is_high.mean()
    between = np.square(np.bincount(numbers, residuals)).sum() * len(sizes) / (len(sizes) - 1)
    return round(float(np.clip(between / np.square(residuals).sum(), 1, np.square(sizes).sum() / len(scores))), 3)


def images_needed(rate: float) -> int:
    """The fewest negative images on which the umbrella rule can set a threshold for this rate."""
    return max(_FEWEST_IMAGES, math.ceil(math.log(_RISK) / math.log1p(-rate)))


def lowest_rate(images: int) -> float | None:
    """The lowest rate of false alarms that so many images can set a threshold for, if any."""
    if images < _FEWEST_IMAGES:
        return None
    return math.ceil(1000 * (1 - _RISK ** (1 / images))) / 1000


def check_enough(images: int, rate: float) -> None:
    """Raise UsageError if there are too few negative images to set a threshold for this rate."""
    needed = images_needed(rate)
    if images < needed:
        lowest = lowest_rate(images)
        remedy = f", or allow --false-alarms {percent(lowest)}" if lowest else ""
        raise UsageError(
            f"A threshold for {percent(rate)} false alarms needs {needed:,} distinct images that are not of the sought "
            f"class, and there are {images:,}. Adapt to more images{remedy}."
        )


def checked_rate(given: float | str, flag: str = "--false-alarms", example: float = DEFAULT_RATE) -> float:
    """Parse the value of a flag that takes a share or a percentage."""
    text = str(given).strip()
    try:
        rate = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        rate = math.nan
    if not 0 < rate < 1:
        raise UsageError(
            f"{flag} takes a share between 0 and 1, such as {example} or {percent(example)}, and not {text!r}."
        )
    return rate


def percent(rate: float) -> str:
    return f"{100 * rate:.3g}%"
