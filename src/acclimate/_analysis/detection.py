"""How well scores find a rare class, on images whose classes are all known."""

from dataclasses import dataclass, replace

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


def detection(
    classes: list[str], scores: np.ndarray, is_sought: np.ndarray, groups: np.ndarray, rate: float
) -> Detection:
    """Measure how well scores tell the positive images from the rest. A score over zero is an alarm."""
    from sklearn.metrics import average_precision_score, roc_auc_score

    on_positives = scores[is_sought] > 0
    on_negatives = scores[~is_sought] > 0
    recall, recall_interval = _alarm_share(on_positives, groups[is_sought])
    false_alarms, false_alarms_interval = _alarm_share(on_negatives, groups[~is_sought])
    at_own_threshold = Detection(
        classes=classes,
        sought=len(on_positives),
        others=len(on_negatives),
        recall=recall,
        recall_interval=recall_interval,
        false_alarms=false_alarms,
        false_alarms_interval=false_alarms_interval,
        rate=rate,
    )
    if len(on_positives) == 0 or len(on_negatives) == 0:
        return at_own_threshold

    # A rate that allows less than one false alarm cannot be measured on these images.
    measurable = [usual for usual in TRADE_RATES if usual * len(on_negatives) >= 1]
    recalls = {point: recall_at(scores, is_sought, point) for point in sorted({rate, *measurable})}
    return replace(
        at_own_threshold,
        recall_at_rate=recalls[rate],
        roc_auc=float(roc_auc_score(is_sought, scores)),
        average_precision=float(average_precision_score(is_sought, scores)),
        trade=tuple(recalls.items()),
    )


def recall_at(scores: np.ndarray, is_sought: np.ndarray, rate: float) -> float:
    """The best recall on the ROC curve at a false-alarm rate of at most `rate`."""
    from sklearn.metrics import roc_curve

    false_alarms, recalls, _ = roc_curve(is_sought, scores, drop_intermediate=False)
    return float(recalls[false_alarms <= rate].max())


def _alarm_share(is_alarm: np.ndarray, groups: np.ndarray) -> tuple[float | None, tuple[float, float] | None]:
    if len(is_alarm) == 0:
        return None, None
    return float(is_alarm.mean()), wilson_interval(is_alarm, groups)
