"""How far an image's nearest neighbours agree with it, which shows what a neighbour method can learn from them."""

import numpy as np

OVER_CONFIDENT = 0.75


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
