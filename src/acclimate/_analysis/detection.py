"""How well scores find a rare class, on images whose classes are all known."""

from dataclasses import dataclass

import numpy as np

from acclimate._analysis.metrics import wilson_interval
from acclimate._models.alarm import TRADE_RATES


@dataclass(frozen=True)
class Detection:
    """How well a model finds some classes, which count as one. Shares are from 0 to 1.

    A figure is None where it needs sought images, or other images, and there are none.

    Attributes:
        sought: How many images are of those classes, and `others` how many are not.
        recall: The share of the sought images that the model's own threshold catches.
        false_alarms: The share of the others that it stops. Both come with a 95% interval.
        recall_at_rate: The recall of the best threshold that stops at most `rate` of these very images.
        trade: The same for several rates, as pairs of a rate and a recall.
    """

    classes: list[str]
    sought: int
    others: int
    recall: float | None
    recall_interval: tuple[float, float] | None
    false_alarms: float | None
    false_alarms_interval: tuple[float, float] | None
    rate: float
    recall_at_rate: float | None = None
    roc_auc: float | None = None
    average_precision: float | None = None
    trade: tuple[tuple[float, float], ...] = ()


def detection(classes: list[str], scores: np.ndarray, is_sought: np.ndarray, rate: float) -> Detection:
    """A score over zero is an alarm."""
    from sklearn.metrics import average_precision_score, roc_auc_score

    caught, stopped = scores[is_sought] > 0, scores[~is_sought] > 0
    own = (classes, len(caught), len(stopped), *_share(caught), *_share(stopped), rate)
    if not (len(caught) and len(stopped)):
        return Detection(*own)
    rates = sorted({rate, *(each for each in TRADE_RATES if each * len(stopped) >= 1)})
    return Detection(
        *own,
        recall_at(scores, is_sought, rate),
        float(roc_auc_score(is_sought, scores)),
        float(average_precision_score(is_sought, scores)),
        tuple((each, recall_at(scores, is_sought, each)) for each in rates),
    )


def recall_at(scores: np.ndarray, is_sought: np.ndarray, rate: float) -> float:
    from sklearn.metrics import roc_curve

    false_alarms, recalls, _ = roc_curve(is_sought, scores, drop_intermediate=False)
    return float(recalls[false_alarms <= rate].max())


def _share(is_alarm: np.ndarray) -> tuple[float | None, tuple[float, float] | None]:
    return (float(is_alarm.mean()), wilson_interval(is_alarm)) if len(is_alarm) else (None, None)
