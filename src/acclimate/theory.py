"""The theory behind ELR and UTEP, as functions that a simulation can check.

The ELR results (Yi et al., ICLR 2023) concern two Gaussian classes `N(μ₁, σ²I)` and `N(μ₂, σ²I)` that both move by Δ.
"""

import math

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit, ndtr

__all__ = [
    "density_ratio_bound",
    "early_learning_bound",
    "gaussian_density_ratio",
    "in_unbounded_region",
    "mislabelling_probability",
    "mislabelling_rate",
    "robust_minimiser",
    "shift_magnitude",
    "simulate_early_learning",
    "unbounded_shift_threshold",
]


def _floats(*values: ArrayLike) -> list[np.ndarray]:
    return [np.asarray(value, dtype=np.float64) for value in values]


def shift_magnitude(mu1: ArrayLike, mu2: ArrayLike, shift: ArrayLike) -> float:
    """How far the classes move along the line between them: `α = Δ · (μ₂ − μ₁) / ‖μ₂ − μ₁‖²`."""
    first, second, delta = _floats(mu1, mu2, shift)
    return float(delta @ (second - first) / np.square(second - first).sum())


def mislabelling_rate(mu1: ArrayLike, mu2: ArrayLike, shift: ArrayLike, sigma: float) -> float:
    """Eq. 1: the error of the source's Bayes classifier on the target."""
    first, second = _floats(mu1, mu2)
    alpha = shift_magnitude(mu1, mu2, shift)
    separation = np.linalg.norm(second - first) / sigma
    return float(ndtr(-separation * (0.5 - alpha)) + ndtr(-separation * (0.5 + alpha))) / 2


def unbounded_shift_threshold(dimensions: int, delta: float) -> float:
    """Theorem 3.1: the α above which the region of unbounded noise exists, `log((1 − δ) / δ) / d`."""
    return math.log((1 - delta) / delta) / dimensions


def in_unbounded_region(points: ArrayLike, mu1: ArrayLike, shift: ArrayLike, sigma: float, delta: float) -> np.ndarray:
    """Theorem 3.1, with `μ₂ = μ₁ + σ·1`: which points lie where the source errs with probability at least `1 − δ`."""
    x, first, moved = _floats(points, mu1, shift)
    dimensions = len(first)
    radius = sigma * math.sqrt(dimensions) * (0.5 - unbounded_shift_threshold(dimensions, delta))
    near_first_class = np.linalg.norm(x - first - moved, axis=-1) <= radius
    predicted_as_second = (x - first).sum(-1) > sigma * dimensions / 2
    return near_first_class & predicted_as_second


def mislabelling_probability(
    points: ArrayLike, mu1: ArrayLike, mu2: ArrayLike, shift: ArrayLike, sigma: float
) -> np.ndarray:
    """The exact posterior probability that the source's Bayes classifier is wrong at each target point."""
    x, first, second, moved = _floats(points, mu1, mu2, shift)
    says_second = (x - (first + second) / 2) @ (second - first) > 0
    log_odds_of_second = (x - moved - (first + second) / 2) @ (second - first) / sigma**2
    return expit(np.where(says_second, -log_odds_of_second, log_odds_of_second))


def robust_minimiser(label_probabilities: ArrayLike) -> np.ndarray:
    """Lemma 3.2: the prediction that minimises a symmetric loss, such as MAE, under these label probabilities.

    It is certain of the likeliest given label. So where the wrong label is the likelier, it follows that.
    """
    (probabilities,) = _floats(label_probabilities)
    return np.eye(probabilities.shape[-1])[probabilities.argmax(-1)]


def early_learning_bound(sigma: float, r: float) -> float:
    """Theorem 4.1: the least accuracy on the mislabelled points at the early stopping time, for small σ."""
    scale = 1 + 2 * sigma
    g = math.erf((1 - r) / (math.sqrt(2) * sigma)) / (2 * scale * sigma)
    g += math.exp(-((r - 1) ** 2) / (2 * sigma**2)) / (math.sqrt(2 * math.pi) * scale)
    return 1 - math.exp(-(g**2) / 200)


def simulate_early_learning(
    sigma: float, r: float, *, dimensions: int = 20, samples: int = 20_000, rate: float = 0.02, seed: int = 0
) -> float:
    """Theorem 4.1's experiment: the accuracy on the mislabelled points when `θ · μ` first reaches 0.1.

    Points are `N(y μ, σ²I)`, labels are flipped where `y x · μ ≤ r`, and gradient descent on the logistic loss
    starts from zero.
    """
    generator = np.random.default_rng(seed)
    truth = generator.choice([-1.0, 1.0], samples)
    points = sigma * generator.standard_normal((samples, dimensions))
    points[:, 0] += truth
    flipped = truth * points[:, 0] <= r
    if not flipped.any():
        raise ValueError(f"No point is mislabelled with sigma {sigma} and r {r}. Bring r closer to 1.")
    signed = np.where(flipped, -truth, truth)[:, None] * points
    theta = np.zeros(dimensions)
    for _ in range(10_000):
        theta += rate * expit(-signed @ theta) @ signed / samples
        if theta[0] >= 0.1:
            return float((np.sign(points[flipped] @ theta) == truth[flipped]).mean())
    raise ValueError(f"With sigma {sigma} and r {r}, θ · μ never reaches 0.1: too many labels are flipped.")


def gaussian_density_ratio(
    points: ArrayLike, source_mean: ArrayLike, target_mean: ArrayLike, sigma: float
) -> np.ndarray:
    """The true `p_target(x) / p_source(x)` for two Gaussians with covariance σ²I."""
    x, source, target = _floats(points, source_mean, target_mean)
    return np.exp((x - (source + target) / 2) @ (target - source) / sigma**2)


def density_ratio_bound(true_belief: ArrayLike, estimated_belief: ArrayLike, largest_ratio: float) -> float:
    """UTEP's eq. 11: a bound on the density ratio's squared error `E(ŵ − w)²`, from the discriminator's.

    It is `2 (N + 1)⁴ E(D − D̂)²`, where both ratios are at most N.
    """
    truth, estimate = _floats(true_belief, estimated_belief)
    return float(2 * (largest_ratio + 1) ** 4 * np.square(truth - estimate).mean())
