import numpy as np
import pytest

from acclimate._analysis import diagnostics, metrics, review
from acclimate._analysis.diagnostics import neighbour_noise, proxy_a_distance


def test_the_three_kinds_of_bad_neighbour():
    neighbours, labels = np.array([[1, 2], [0, 2], [0, 1]]), np.array([0, 0, 1])
    noise = neighbour_noise(neighbours, np.array([0, 1, 1]), np.array([0.9, 0.6, 0.8]), labels)
    assert noise["false"].tolist() == [0.5, 0.5, 1]
    assert noise["misleading"].tolist() == [1, 0.5, 0.5]
    assert noise["over_confident_misleading"].tolist() == [0.5, 0.5, 0.5]


def test_curves_are_recorded_for_90_batches_and_then_every_third_of_an_epoch():
    assert sorted(diagnostics.early_time_steps(100, 200)) == [*range(1, 91), 120, 150, 180, 200]
    scored = diagnostics.score_trace(np.array([[0, 1, 1, 2]]), np.array([0, 0, 0, 2]), np.array([0, 1, 2, 1]))
    assert scored == {"accuracy": [0.5], "mislabelled_accuracy": [1 / 3], "memorised": [1 / 3]}


def test_bounded_noise_moves_only_the_wrong_labels_and_keeps_them_wrong():
    labels = np.arange(400) % 5
    given = np.where(np.arange(400) < 200, labels, (labels + 1) % 5)
    noisy = diagnostics.bounded_noise(given, labels, 5, seed=0)
    assert ((noisy == labels) == (given == labels)).all()
    assert set(((noisy - labels) % 5)[200:]) == {1, 2, 3, 4}


def test_the_paired_interval_covers_the_truth_on_small_samples():
    draws = np.random.default_rng(0).multinomial(40, [0.15, 0.05, 0.8], size=2000)
    covered = [low <= 0.1 <= high for low, high in (metrics.paired_interval(w, lost, 40) for w, lost, _ in draws)]
    assert 0.94 <= np.mean(covered) <= 0.99
    assert metrics.paired_p_value(5, 0) == pytest.approx(2 / 32)


def test_the_proxy_a_distance_runs_from_zero_to_two():
    first, second = np.random.default_rng(0).standard_normal((2, 600, 4))
    assert proxy_a_distance(first, second[:300]) < 0.2
    assert proxy_a_distance(first, second + 9) == 2


@pytest.mark.parametrize(
    ("after", "misfits", "expected"),
    [
        (np.arange(300) % 3, 0, []),
        (np.zeros(300, dtype=int), 0, ["collapse", "absent"]),
        (np.arange(300) % 2, 0, ["absent or very rare: c."]),
        (np.arange(30) % 3, 0, ["only 30 images"]),
        (np.arange(300) % 3, 30, ["30 images fit no class"]),
    ],
)
def test_each_warning_appears_only_with_its_cause(after, misfits, expected):
    found = review.warnings_about(np.arange(len(after)) % 3, after, np.ones(3) / 3, misfits, ["a", "b", "c"])
    assert len(found) == len(expected)
    assert all(text in warning for text, warning in zip(expected, found, strict=True))


def test_misfits_are_the_unsure_ones():
    beliefs = np.array([[0.5, 0.5], [0.52, 0.48], [0.9, 0.1], [0.7, 0.3]])
    neighbours = np.array([[1], [0], [3], [2]])
    assert review.misfits(beliefs, neighbours).tolist() == [0, 1]
