"""The threshold for an accuracy, and the test of a site, on arrays."""

import subprocess
import sys
from itertools import product

import numpy as np
import pytest

from acclimate._analysis.review_sample import ReviewSample
from acclimate._analysis.selective import assured_confidence, labels_needed
from acclimate._analysis.site_test import fit_site_test

PLACES = np.linspace(0, 1, 500)


def threshold_of(is_right, accuracy=0.95, confidences=None):
    """By default the labels come in order of confidence."""
    is_right = np.array(is_right, dtype=bool)
    confidences = np.linspace(1, 0.5, len(is_right)) if confidences is None else confidences
    return assured_confidence(confidences, is_right, np.ones_like(is_right), accuracy)


def sample_of(is_right, seed=0):
    count = len(is_right)
    embeddings = np.random.default_rng(seed).standard_normal((count, 8))
    confidences = 1 - np.arange(count) * 0.618 % 1 / 2
    return ReviewSample(confidences, np.array(is_right), np.ones(count, dtype=bool), embeddings, np.zeros((count, 0)))


def test_it_takes_45_right_answers_to_show_95_percent():
    assert threshold_of([True] * 44) is None
    assert threshold_of([True] * 45) < 0.5


def test_a_model_with_just_the_accuracy_passes_at_most_one_time_in_ten():
    outcomes = list(product([False, True], repeat=10))
    chance = sum(0.6 ** sum(right) * 0.4 ** (10 - sum(right)) for right in outcomes if threshold_of(right, 0.6))
    assert 0.05 < chance <= 0.1


@pytest.mark.parametrize(
    ("mistakes", "tied"),
    [(np.full(500, 0.051), 0), (np.where(PLACES < 0.1, 0.2, 0.4 * PLACES**4), 0), (0.2 * PLACES, 0.6)],
    ids=["just-short", "overconfident", "ties"],
)
def test_the_promise_holds_in_nine_runs_of_ten(mistakes, tied):
    generator = np.random.default_rng(0)
    confidences = np.where(tied > PLACES, 1, 1 - PLACES / 2)
    broken = []
    for rows in generator.integers(500, size=(1000, 300)):
        found = threshold_of(generator.random(300) >= mistakes[rows], confidences=confidences[rows])
        broken.append(found is not None and mistakes[confidences >= found].mean() > 0.05)
    # Two standard errors over a tenth.
    assert np.mean(broken) < 0.12


def test_an_early_mistake_does_not_end_the_search():
    assert threshold_of([False] + [True] * 249 + [False] * 50) == pytest.approx(0.575, abs=0.01)


def test_tied_confidences_pass_or_fail_together():
    assert threshold_of([True] * 100 + [False] * 20, confidences=np.ones(120)) is None


def test_repeats_can_rule_a_threshold_out_but_not_in():
    confidences = np.ones(200)
    assert assured_confidence(confidences, np.ones(200, dtype=bool), np.arange(200) < 20, 0.95) is None
    assert assured_confidence(confidences, np.arange(200) < 100, np.arange(200) < 100, 0.95) is None


@pytest.mark.parametrize("count", [0, 5, 25, 44])
def test_as_many_more_labels_as_it_asks_for_are_enough(count):
    more = sample_of(np.ones(count, dtype=bool)).at(0.95).more_labels
    assert 45 <= count + more <= 50
    assert sample_of([True] * (count + more)).at(0.95).confidence


def test_no_number_of_labels_helps_a_model_that_is_less_accurate():
    assert labels_needed(np.linspace(1, 0.5, 100), np.arange(100) % 5 > 0, 0.95) is None


def test_a_site_test_keeps_its_own_images_and_a_known_rival_sharpens_it():
    fitted, own, other = np.random.default_rng(0).standard_normal((3, 400, 64))
    other[:, 0] += 5
    nothing = np.zeros((400, 0))
    alone, _ = fit_site_test(fitted, nothing, [])
    sharpened, _ = fit_site_test(fitted, nothing, [other.mean(0)])
    assert sharpened.passes(own, nothing).mean() > 0.94
    assert sharpened.passes(other, nothing).mean() < 0.03 < alone.passes(other, nothing).mean()


def test_deciding_on_review_imports_nothing_heavy():
    code = "import sys, acclimate._models.review; sys.exit(bool({'torch', 'scipy', 'sklearn'} & {*sys.modules}))"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
