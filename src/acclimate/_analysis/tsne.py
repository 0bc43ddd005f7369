"""A flat picture of a few hundred feature vectors.

It is written out because importing scikit-learn's would take longer than the rest of a report.
"""

import numpy as np

_NEIGHBOURS = 15
_STEPS = 150
_EARLY_STEPS = 50
_EXAGGERATION = 12
_MOMENTUM = 0.8


def tsne(features: np.ndarray) -> np.ndarray:
    """Two coordinates for each row, by t-SNE (van der Maaten and Hinton, 2008) on cosine neighbours.

    Each row is drawn equally to its nearest neighbours, and the start is the first two principal components.
    """
    unit = (features / (np.linalg.norm(features, axis=1, keepdims=True) + 1e-12)).astype(np.float32)
    count = len(unit)
    if count < 5 or unit.shape[1] < 2 or np.ptp(unit, axis=0).max() < 1e-6:
        # There is nothing to embed, so the first two features serve.
        return np.pad(unit[:, :2], ((0, 0), (0, 2)))[:, :2]
    affinity = _affinities(unit)
    centred = unit - unit.mean(0)
    points = 0.01 * np.linalg.eigh(centred @ centred.T).eigenvectors[:, -2:]
    velocity = np.zeros_like(points)
    for step in range(_STEPS):
        squares = np.square(points).sum(1)
        # Student's t, on the squared distances.
        kernel = 1 / (1 + squares + squares[:, None] - 2 * points @ points.T).clip(1)
        np.fill_diagonal(kernel, 0)
        exaggeration = _EXAGGERATION if step < _EARLY_STEPS else 1
        pull = (exaggeration * affinity - kernel / kernel.sum()) * kernel
        force = pull @ points - pull.sum(1, keepdims=True) * points
        velocity = _MOMENTUM * velocity + count / exaggeration * force
        points = points + velocity
    return points


def _affinities(unit: np.ndarray) -> np.ndarray:
    """t-SNE's symmetric P, which sums to one."""
    count = len(unit)
    k = min(_NEIGHBOURS, 2 + count // 25)
    nearest = np.argsort(-unit @ unit.T)[:, 1 : 1 + k]
    links = np.zeros((count, count), np.float32)
    np.put_along_axis(links, nearest, 1, axis=1)
    return (links + links.T) / (2 * links.sum())
