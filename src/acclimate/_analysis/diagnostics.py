"""What `diagnose` measures: early-time learning curves, neighbours' agreement, and the gap between two domains."""

import warnings
from collections.abc import Sequence

import numpy as np

from acclimate._groups import each_alone

_EVERY_BATCH = 90
_EPOCH_SHARE = 0.3
OVER_CONFIDENT = 0.75
_PROBE_IMAGES = 2000
MAP_IMAGES = 600


def early_time_steps(steps_per_epoch: int, total_steps: int) -> set[int]:
    """The steps to record for a curve: each of the first 90, then one every 0.3 epoch, and the last."""
    later = range(_EVERY_BATCH, total_steps, max(1, round(_EPOCH_SHARE * steps_per_epoch)))
    return {*range(1, min(_EVERY_BATCH, total_steps) + 1), *later, total_steps}


def epoch_ends(steps_per_epoch: int, total_steps: int) -> range:
    """The last step of each epoch."""
    return range(steps_per_epoch, total_steps + 1, steps_per_epoch)


def score_trace(predictions: np.ndarray, given: np.ndarray, labels: np.ndarray) -> dict[str, list[float]]:
    """Curves of the accuracy, and of how far wrong labels were corrected or memorised.

    Args:
        predictions: Classes, steps x images.
        given: The labels that training was given.
        labels: The true ones.
    """
    wrong = given != labels
    curves = {"accuracy": (predictions == labels).mean(1).tolist()}
    if wrong.any():
        curves["mislabelled_accuracy"] = (predictions == labels)[:, wrong].mean(1).tolist()
        curves["memorised"] = (predictions == given)[:, wrong].mean(1).tolist()
    return curves


def bounded_noise(given: np.ndarray, labels: np.ndarray, classes: int, seed: int) -> np.ndarray:
    """Control labels, in which the same images stay mislabelled, but each as a random wrong class."""
    offsets = np.random.default_rng(seed).integers(1, classes, len(labels))
    return np.where(given == labels, given, (labels + offsets) % classes)


def neighbour_agreement(neighbours: np.ndarray, predicted: np.ndarray) -> float:
    """The share of neighbours that have their centre's prediction."""
    return float((predicted[neighbours] == predicted[:, None]).mean()) if neighbours.size else 1.0


def neighbour_noise(
    neighbours: np.ndarray, predicted: np.ndarray, confidence: np.ndarray, labels: np.ndarray
) -> dict[str, np.ndarray]:
    """For each image, the share of its neighbours that are false, misleading, and over-confident misleading.

    A false neighbour is of another class than the image. A misleading one is predicted as another class than the
    image's true one. `neighbours` has indices, images x k.
    """
    misleading = predicted[neighbours] != labels[:, None]
    kinds = {
        "false": labels[neighbours] != labels[:, None],
        "misleading": misleading,
        "over_confident_misleading": misleading & (confidence[neighbours] > OVER_CONFIDENT),
    }
    return {kind: flags.sum(1) / max(1, neighbours.shape[1]) for kind, flags in kinds.items()}


def evenly_spaced(count: int, most: int) -> np.ndarray:
    """At most `most` evenly spaced rows, which are a fair sample of a set that is ordered by hash."""
    return np.linspace(0, count, min(count, most), endpoint=False).astype(np.int64)


def domain_probe_error(source: np.ndarray, target: np.ndarray, groups: Sequence[np.ndarray] = ()) -> float:
    """The held-out error of a linear probe that tells the domains apart, on equally many images from each.

    It learns from half of each domain's `groups`, and is scored on the others.
    """
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression

    count = min(len(source), len(target), _PROBE_IMAGES)
    rows = [evenly_spaced(len(domain), count) for domain in (source, target)]
    groups = groups or [each_alone(len(source)), each_alone(len(target))]
    is_training = [_first_half(own[sample]) for own, sample in zip(groups, rows, strict=True)]
    if any(mask.all() for mask in is_training):
        return 0.5
    pairs = np.stack([source[rows[0]], target[rows[1]]], axis=1)
    pairs = (pairs - pairs.mean((0, 1))) / (pairs.std((0, 1)) + 1e-6)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        probe = LogisticRegression(max_iter=200).fit(*_with_domains(pairs, is_training))
    return min(0.5, 1 - float(probe.score(*_with_domains(pairs, [~mask for mask in is_training]))))


def _first_half(groups: np.ndarray) -> np.ndarray:
    distinct = np.unique(groups)
    return np.isin(groups, distinct[: (len(distinct) + 1) // 2])


def _with_domains(pairs: np.ndarray, masks: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """As many of the source's chosen images as of the target's, as rows, and their labels: 1 for the source."""
    count = min(mask.sum() for mask in masks)
    chosen = np.stack([pairs[mask, domain][:count] for domain, mask in enumerate(masks)], axis=1)
    return chosen.reshape(2 * count, -1), np.tile([1, 0], count)


def proxy_a_distance(source: np.ndarray, target: np.ndarray, groups: Sequence[np.ndarray] = ()) -> float:
    """The proxy A-distance `2 (1 − 2e)`, for a linear probe's error e in telling the domains apart: from 0 to 2."""
    return 2 * (1 - 2 * domain_probe_error(source, target, groups))
