"""Each result against a seeded simulation."""

import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import multivariate_normal

from acclimate import losses, theory


@given(seed=st.integers(0, 10**6), sigma=st.floats(0.5, 3))
def test_eq_1_is_the_simulated_error(seed, sigma):
    generator = np.random.default_rng(seed)
    mu1, mu2, shift = generator.standard_normal((3, 4))
    labels = generator.integers(2, size=40_000)
    points = np.stack([mu1, mu2])[labels] + shift + sigma * generator.standard_normal((40_000, 4))
    predicted = np.linalg.norm(points - mu2, axis=1) < np.linalg.norm(points - mu1, axis=1)
    assert theory.mislabelling_rate(mu1, mu2, shift, sigma) == pytest.approx((predicted != labels).mean(), abs=0.012)


@pytest.mark.parametrize("factor", [0.9, 3.0])
def test_theorem_3_1(factor):
    dimensions, sigma, delta = 40, 1.5, 0.01
    generator = np.random.default_rng(0)
    mu1, mu2 = np.zeros(dimensions), np.full(dimensions, sigma)
    shift = factor * theory.unbounded_shift_threshold(dimensions, delta) * mu2
    points = generator.uniform(0.3, 1, (5000, 1)) * mu2 + 0.1 * generator.standard_normal((5000, dimensions))
    inside = points[theory.in_unbounded_region(points, mu1, shift, sigma, delta)]
    if factor < 1:
        assert len(inside) == 0
        return
    first, second = (multivariate_normal(mu + shift, sigma**2).pdf(inside) for mu in (mu1, mu2))
    wrong = theory.mislabelling_probability(inside, mu1, mu2, shift, sigma)
    assert len(inside) > 500
    assert wrong.min() >= 1 - delta
    np.testing.assert_allclose(wrong, first / (first + second))


@pytest.mark.parametrize(("share_wrong", "follows"), [(0.3, 0), (0.95, 1)])
@pytest.mark.parametrize("loss", [losses.MAE(), losses.NCE()])
def test_lemma_3_2(loss, share_wrong, follows):
    labels = (torch.rand(500, generator=torch.Generator().manual_seed(0)) < share_wrong).long()
    logits = torch.zeros(1, 2, requires_grad=True)
    optimiser = torch.optim.Adam([logits], 0.2)
    for _ in range(150):
        optimiser.zero_grad()
        loss(logits.expand(500, 2), labels).backward()
        optimiser.step()
    expected = theory.robust_minimiser([1 - share_wrong, share_wrong])
    assert expected.argmax() == follows
    np.testing.assert_allclose(logits.softmax(1)[0].detach(), expected, atol=0.02)


@pytest.mark.parametrize(("sigma", "r"), [(0.02, 0.97), (0.05, 0.93), (0.3, 0.6)])
def test_theorem_4_1(sigma, r):
    assert theory.simulate_early_learning(sigma, r) >= theory.early_learning_bound(sigma, r) > 0


def test_the_early_learning_bound_by_hand():
    assert theory.early_learning_bound(0.02, 0.0) == pytest.approx(1 - np.exp(-((1 / 0.0416) ** 2) / 200))


def test_the_example_draws_them(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["theory.py", str(tmp_path / "theory.png")])
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "theory.py"), run_name="__main__")
    assert (tmp_path / "theory.png").read_bytes().startswith(b"\x89PNG")
