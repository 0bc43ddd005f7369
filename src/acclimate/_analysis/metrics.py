"""Scoring saved predictions against true labels."""

from collections import Counter
from collections.abc import Mapping

import numpy as np

from acclimate._groups import worth_of

_DOMINANT_SHARE = 0.4
_TIMES_RARER = 5


def per_class_accuracy(predicted: np.ndarray, labels: np.ndarray) -> dict[int, float]:
    """The accuracy on each class that occurs in `labels`."""
    return mean_by_class(predicted == labels, labels)


def mean_by_class(values: np.ndarray, labels: np.ndarray) -> dict[int, float]:
    """The mean of per-image values, for each class that occurs in `labels`."""
    return {int(label): float(values[labels == label].mean()) for label in np.unique(labels)}


def rare_classes(counts: Mapping[str, float]) -> list[str]:
    """The classes that a plain accuracy hides behind one dominant class, the rarest first. Our own rule of thumb."""
    most = max(counts.values(), default=0)
    if most < _DOMINANT_SHARE * sum(counts.values()):
        return []
    return [name for name in sorted(counts, key=counts.__getitem__) if 0 < counts[name] <= most / _TIMES_RARER]


def balanced_accuracy(predicted: np.ndarray, labels: np.ndarray) -> float:
    """The mean of the per-class accuracies."""
    return float(np.mean(list(per_class_accuracy(predicted, labels).values())))


def class_shares(predicted: np.ndarray, classes: int) -> np.ndarray:
    """The share of the images that is predicted as each class."""
    return np.bincount(predicted, minlength=classes) / len(predicted)


def harmonic_mean(first: float, second: float) -> float:
    return 2 * first * second / (first + second) if first + second else 0.0


def h_score(predicted: np.ndarray, labels: np.ndarray, unknown: int) -> float | None:
    """The H-score: the harmonic mean of the unknowns' recall and the known classes' mean accuracy.

    It is None unless there are images of both kinds.
    """
    by_class = per_class_accuracy(predicted, labels)
    recall = by_class.pop(unknown, None)
    if recall is None or not by_class:
        return None
    return harmonic_mean(recall, float(np.mean(list(by_class.values()))))


def calibration_error(confidences: np.ndarray, right: np.ndarray, bins: int = 15) -> float:
    """The expected calibration error, `Σ_b (n_b / n) |accuracy_b − confidence_b|`, over bins of equal width."""
    places = np.minimum((confidences * bins).astype(int), bins - 1)
    return float(np.abs(np.bincount(places, right - confidences)).sum() / len(right))


def wilson_interval(right: np.ndarray, groups: np.ndarray | None = None) -> tuple[float, float]:
    """Wilson's 95% score interval for an accuracy, on a sample whose size was fixed beforehand. A group counts once."""
    from scipy.stats import binomtest

    count = len(right) if groups is None else round(worth_of(groups) * len(right))
    low, high = binomtest(round(right.mean() * count), count).proportion_ci(method="wilson")
    return float(low), float(high)


def commonest_confusions(predicted: np.ndarray, labels: np.ndarray, count: int) -> list[tuple[int, int, int]]:
    """The `count` commonest mistakes, each as the true class, the predicted one and the number of images."""
    is_wrong = predicted != labels
    mistakes = Counter(zip(labels[is_wrong].tolist(), predicted[is_wrong].tolist(), strict=True))
    confusions = [(true, guess, images) for (true, guess), images in mistakes.items()]
    return sorted(confusions, key=lambda row: (-row[2], row))[:count]


def paired_interval(wins: float, losses: float, images: float) -> tuple[float, float]:
    """A 95% interval for the difference of two accuracies on the same images.

    Bonett and Price's adjusted Wald interval, which keeps its coverage on small samples.
    """
    better = (wins + 1) / (images + 2)
    worse = (losses + 1) / (images + 2)
    half_width = 1.959964 * ((better + worse - (better - worse) ** 2) / (images + 2)) ** 0.5
    return max(-1.0, better - worse - half_width), min(1.0, better - worse + half_width)


def paired_p_value(wins: int, losses: int) -> float:
    """The p-value of McNemar's exact test, from the images that only one of two models gets right."""
    from scipy.stats import binomtest

    return float(binomtest(wins, wins + losses).pvalue) if wins + losses else 1.0
