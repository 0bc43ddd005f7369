"""Early-time learning curves: when to record predictions during training, and how to score them afterwards."""

import numpy as np

_EVERY_BATCH = 90
_EPOCH_SHARE = 0.3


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
