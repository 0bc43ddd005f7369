"""A flat picture of a few hundred feature vectors.

It is written out because importing scikit-learn's would take longer than the rest of a report.
"""

import numpy as np

_NEIGHBOURS, _STEPS, _EARLY_STEPS, _EXAGGERATION, _MOMENTUM = 15, 150, 50, 12, 0.8


def tsne(features: np.ndarray) -> np.ndarray:
    """Two coordinates for each row, by t-SNE (van der Maaten and Hinton, 2008) on cosine neighbours.

    Each row is drawn equally to its nearest neighbours, and the start is the first two principal components.
    """
    unit = (features / (np.linalg.norm(features, axis=1, keepdims=True) + 1e-12)).astype(np.float32)
    count = len(unit)
    if count < 5 or unit.shape[1] < 2 or np.ptp(unit, axis=0).max() < 1e-6:
        return np.pad(unit[:, :2], ((0, 0), (0, 2)))[:, :2]
    nearest = np.argsort(-unit @ unit.T)[:, 1 : 1 + min(_NEIGHBOURS, 2 + count // 25)]
    wanted = np.zeros((count, count), np.float32)
    np.put_along_axis(wanted, nearest, 1, axis=1)
    wanted = (wanted + wanted.T) / (2 * wanted.sum())
    centred = unit - unit.mean(0)
    points = 0.01 * np.linalg.eigh(centred @ centred.T).eigenvectors[:, -2:]
    velocity = np.zeros_like(points)
    for step in range(_STEPS):
        squares = np.square(points).sum(1)
        closeness = 1 / (1 + squares + squares[:, None] - 2 * points @ points.T).clip(1)
        np.fill_diagonal(closeness, 0)
        exaggeration = _EXAGGERATION if step < _EARLY_STEPS else 1
        pull = (exaggeration * wanted - closeness / closeness.sum()) * closeness
        velocity = _MOMENTUM * velocity + count / exaggeration * (pull @ points - pull.sum(1, keepdims=True) * points)
        points = points + velocity
    return points
