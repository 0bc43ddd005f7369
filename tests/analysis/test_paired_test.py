"""The sequential test that confirms a model, against values worked out by hand and against simulation."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from acclimate._analysis.paired_test import LOSS, TIE, WIN, _log_growth, is_futile, paired_test, rules_out_harm

OUTCOMES = st.lists(st.sampled_from([WIN, TIE, LOSS]), max_size=40)


def first_verdict(outcomes, differing):
    for count in range(1, len(outcomes) + 1):
        if (verdict := paired_test(outcomes[:count], differing).is_better) is not None:
            return verdict, count
    return None, len(outcomes)


def simulated(gain, differing, runs=150, ties=0.0):
    ahead = gain / differing
    chances = [(1 - ties + ahead) / 2, ties, (1 - ties - ahead) / 2]
    draws = np.random.default_rng(0).choice([WIN, TIE, LOSS], (runs, 40), p=chances)
    return [first_verdict(row.tolist(), differing) for row in draws]


def test_the_stake_by_hand():
    # Bets of 0.1 to 0.9 have a mean of 0.5 and a mean square of 2.85 / 9.
    assert np.exp(_log_growth(np.array([1.0, 0, -1]), 0)) == pytest.approx([1.5, 1.5, 1 - 2.85 / 9])
    # Against a mean of -0.5, a win pays 1 + 3 b.
    assert np.exp(_log_growth(np.array([1.0]), -0.5)) == pytest.approx([2.5])


def test_about_five_answers_settle_a_clear_case():
    assert first_verdict([WIN] * 9, 0.5) == (True, 5)
    assert first_verdict([LOSS] * 9, 0.5) == (False, 5)


def test_ruling_out_harm_takes_more_where_the_models_differ_on_more_images():
    outcomes = [WIN, WIN, LOSS] * 3
    assert rules_out_harm(outcomes, 0.1)
    assert not rules_out_harm(outcomes, 0.9)


@pytest.mark.parametrize("differing", [0.1, 0.3, 0.8])
def test_a_model_that_is_five_points_worse_is_seldom_confirmed_whenever_the_answers_stop(differing):
    assert np.mean([verdict is True for verdict, _ in simulated(-0.05, differing)]) <= 0.1


def test_a_large_gain_is_confirmed_quickly():
    verdicts, counts = zip(*simulated(0.25, 0.4, ties=0.2), strict=True)
    assert np.mean(np.array(verdicts) == True) > 0.95  # noqa: E712
    assert np.median(counts) <= 8


def test_answers_that_favour_neither_model_end_the_test():
    assert not is_futile([TIE] * 4, 0.1, 8)
    assert is_futile([TIE] * 8, 0.1, 8)
    assert not is_futile([TIE] * 8, 0.8, 8)
    assert not is_futile([WIN, *[TIE] * 20], 0.1, 8)


def test_a_verdict_is_withdrawn_once_its_lead_is_gone():
    assert paired_test([WIN] * 5 + [LOSS] * 4, 0.5).is_better is True
    assert paired_test([WIN] * 5 + [LOSS] * 5, 0.5).is_better is None


@given(OUTCOMES, st.floats(0.01, 1))
def test_it_treats_both_models_alike_and_never_goes_against_the_count(outcomes, differing):
    tally, mirrored = (paired_test([sign * each for each in outcomes], differing) for sign in (1, -1))
    assert mirrored.is_better == (None if tally.is_better is None else not tally.is_better)
    assert tally.is_better is None or tally.is_better == (tally.lead > 0)
