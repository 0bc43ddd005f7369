"""How far apart two domains are."""

import warnings

import numpy as np

_PROBE_IMAGES = 2000
MAP_IMAGES = 600


def evenly_spaced(count: int, most: int) -> np.ndarray:
    """At most `most` evenly spaced rows, which are a fair sample of a set that is ordered by hash."""
    return np.linspace(0, count, min(count, most), endpoint=False).astype(np.int64)


def domain_probe_error(source: np.ndarray, target: np.ndarray) -> float:
    """The held-out error of a linear probe that tells the domains apart, on equally many images from each."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression

    count = min(len(source), len(target), _PROBE_IMAGES)
    if count < 2:
        return 0.5
    pairs = np.stack([domain[evenly_spaced(len(domain), count)] for domain in (source, target)], axis=1)
    pairs = (pairs - pairs.mean((0, 1))) / (pairs.std((0, 1)) + 1e-6)
    train, test = np.array_split(pairs, 2)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        probe = LogisticRegression(max_iter=200).fit(*_with_domains(train))
    return min(0.5, 1 - float(probe.score(*_with_domains(test))))


def _with_domains(pairs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Pairs of a source and a target image as rows, and their labels: 1 for the source."""
    return pairs.reshape(2 * len(pairs), -1), np.tile([1, 0], len(pairs))


def proxy_a_distance(source: np.ndarray, target: np.ndarray) -> float:
    """The proxy A-distance `2 (1 − 2e)`, for a linear probe's error e in telling the domains apart: from 0 to 2."""
    return 2 * (1 - 2 * domain_probe_error(source, target))
