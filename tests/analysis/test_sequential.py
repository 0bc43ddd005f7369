from functools import cache

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import betainc, betaln

from acclimate._analysis.metrics import paired_interval
from acclimate._analysis.sequential import accuracy_interval, difference_interval


def ever_misses(interval, counts, truth):
    """The worst way to stop: at the first sample size whose interval leaves the truth out."""
    return any(not interval(*each)[0] <= truth <= interval(*each)[1] for each in counts)


@pytest.mark.parametrize("accuracy", [0.5, 0.9])
def test_the_accuracys_interval_holds_whenever_the_user_stops(accuracy):
    right, interval = (np.random.default_rng(0).random((500, 80)) < accuracy).cumsum(1), cache(accuracy_interval)
    missed = [ever_misses(interval, zip(run.tolist(), range(1, 81), strict=True), accuracy) for run in right]
    assert np.mean(missed) <= 0.06


def test_the_differences_interval_holds_where_a_fixed_one_does_not():
    draws = np.random.default_rng(0).choice([1, -1, 0], (200, 80), p=[0.15, 0.15, 0.7])
    sizes = range(4, 81, 4)
    runs = [[(int((run[:n] > 0).sum()), int((run[:n] < 0).sum()), n) for n in sizes] for run in draws]
    ours, fixed = (
        np.mean([ever_misses(interval, run, 0) for run in runs])
        for interval in (cache(difference_interval), paired_interval)
    )
    assert ours <= 0.06 < fixed


@pytest.mark.parametrize(("wins", "losses"), [(6, 0), (9, 0), (14, 4), (20, 4), (30, 15), (40, 15)])
def test_no_difference_is_ruled_out_as_a_beta_mixture_sign_test_rules_it_out(wins, losses):
    odds = np.exp(betaln(wins + 1, losses + 1) + (wins + losses) * np.log(2))
    assert betainc(wins + 1, losses + 1, 0.5) < 0.5
    assert (difference_interval(wins, losses, 100)[0] > 0) == (odds > 20)


@given(images=st.integers(1, 3000), share=st.floats(0, 1))
def test_an_interval_holds_its_estimate_and_mirrors(images, share):
    right = round(share * images)
    (low, high), mirror = accuracy_interval(right, images), accuracy_interval(images - right, images)
    assert 0 <= low <= right / images <= high <= 1
    assert mirror == pytest.approx((1 - high, 1 - low), abs=0.002)
