"""The ranking, the threshold, the check's intervals and the surge, on plain arrays."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import beta, norm

from acclimate import UsageError
from acclimate._analysis.strata import Strata
from acclimate._analysis.surge import excess_of
from acclimate._core.ranking import OTHER, UNLABELLED, Ranker, RankingConfig, RankingData, cross_fitted
from acclimate._models.alarm import checked_rate, images_needed, umbrella_threshold


def view_of(count, width, labels=None):
    generator = torch.Generator().manual_seed(0)
    features, direction, spread = (torch.randn(rows, width, generator=generator) for rows in (count, 1, width))
    labels = torch.full((count,), UNLABELLED) if labels is None else labels
    return RankingData(
        features, labels, features[:, :1], torch.zeros(count, dtype=torch.long), direction, spread / width**0.5
    )


def test_without_feedback_the_ranking_is_fishers_discriminant():
    view = view_of(50, 6)
    found = Ranker(view, torch.arange(50), RankingConfig(shrinkage=2, feedback=0)).fitted(view.labels)
    points, spread = view.features.numpy(), view.source_spread.numpy()
    covariance = spread.T @ spread + np.cov(points.T, bias=True)
    scores = points @ np.linalg.solve(
        covariance + 2 * covariance.trace() / 6 * np.eye(6), view.source_directions[0].numpy()
    )
    assert found.scores(view)[:, 0].numpy() == pytest.approx((scores - scores.mean()) / scores.std(), abs=1e-4)


def test_feedback_finds_a_rare_group_and_not_a_wide_nuisance():
    view = view_of(30_000, 6)
    view.features[:, 1] *= 5
    view.features[:900, [0, 2]] += 3
    guide = view.features[:, :2] @ torch.tensor([[1.0], [0.1]])
    view = replace(view, source_directions=torch.eye(6)[:1], guide=(guide - guide.mean()) / guide.std())
    known, nuisance, unknown = Ranker(view, torch.arange(30_000)).fitted(view.labels).weight[0, :3]
    assert unknown > 0.15 * known > 5 * abs(nuisance)


def test_labels_that_mean_nothing_do_not_raise_their_own_scores():
    labels = torch.full((100,), OTHER).index_fill(0, torch.arange(20), 0)
    view = view_of(100, 300, labels)
    ranking, unseen = cross_fitted(view)
    assert ranking.scores(view)[:20].mean() > 1 > 0.4 > unseen[:20].mean()


def test_a_site_that_needs_a_higher_threshold_is_lowered_and_the_first_keeps_its_order():
    view = view_of(1000, 20)
    view.sites[500:] = 1
    view.features[500:] *= 2
    view.features[500:, -1] += 30

    def thresholds_of(scores):
        return torch.stack([part.quantile(0.95) for part in scores.split(500)])

    _, shared = cross_fitted(view)
    _, levelled = cross_fitted(view, thresholds_of=thresholds_of)
    assert thresholds_of(shared[:, 0]).diff() > 1
    assert thresholds_of(levelled[:, 0]).diff().abs() < 0.2
    assert np.corrcoef(shared[:500, 0], levelled[:500, 0])[0, 1] > 0.99


def test_the_threshold_is_an_order_statistic():
    # P(Binomial(100, 0.05) < 4) is 0.258, and P(Binomial(100, 0.05) < 5) is 0.436.
    assert umbrella_threshold(np.arange(1, 101), 0.05) == pytest.approx(97, abs=0.01)
    # 0.95²¹ is 0.341, and 0.95²² is 0.324.
    assert (images_needed(0.05), images_needed(0.01)) == (22, 110)
    assert umbrella_threshold(np.zeros(22), 0.05) > 0
    with pytest.raises(UsageError, match=r"needs 22 distinct images.*there are 21.*--false-alarms 5\.1%"):
        umbrella_threshold(np.zeros(21), 0.05)


@given(st.floats(0.002, 0.5), st.integers(0, 2000))
def test_the_threshold_errs_towards_fewer_alarms(rate, more):
    count = images_needed(rate) + more
    place = count - int(umbrella_threshold(np.arange(count), rate))
    # The false alarms of the k-th highest of n scores follow Beta(k, n + 1 − k).
    false_alarms = beta(place, count + 1 - place)
    assert false_alarms.sf(rate) <= 1 / 3 + 1e-9
    assert false_alarms.mean() <= rate


@pytest.mark.parametrize("text", ["5", "0", "100%", "-1%", "nan", "five", "0,05"])
def test_a_rate_is_a_share_or_a_percentage(text):
    assert checked_rate("5%") == checked_rate(" 5 % ") == checked_rate(0.05) == 0.05
    with pytest.raises(UsageError, match=r"such as 0\.05 or 5%"):
        checked_rate(text)


@pytest.mark.parametrize(
    ("images", "share", "separation", "searched", "answers"),
    [(400, 0.05, 2.5, 48, 100), (400, 0.05, 1, 0, 60), (3000, 0.01, 2, 48, 200), (300, 0.05, 3, 24, 300)],
)
def test_the_checks_intervals_hold_the_truth(images, share, separation, searched, answers):
    generator, threshold = np.random.default_rng(0), norm.isf(0.04)
    held, recalls = {True: [], False: []}, []
    for seed in range(100):
        is_sought = generator.random(images) < share
        scores = generator.standard_normal(images) + separation * is_sought - threshold
        known = {int(row): bool(is_sought[row]) for row in np.argsort(-scores)[:searched]}
        strata = Strata.of(scores, known, range(images), seed)
        given = {row: bool(is_sought[row]) for row in strata.order[:answers]}
        for of_sought, truth in ((True, norm.sf(threshold - separation)), (False, 0.04)):
            if figure := strata.alarm_share(given, scores > 0, of_sought):
                held[of_sought].append(figure.interval[0] <= truth <= figure.interval[1])
                recalls += [(figure.value - truth, figure.interval[1] - figure.interval[0])] * of_sought
    assert np.mean(held[True]) >= 0.93
    assert np.mean(held[False]) >= 0.93
    error, width = np.mean(recalls, 0)
    assert abs(error) < 0.15
    assert width < 0.85


def test_with_one_stratum_the_interval_is_clopper_and_pearsons():
    is_alarm = np.arange(10_000) % 4 == 0
    figure = Strata([list(range(10_000)), [], []], {}).alarm_share(dict.fromkeys(range(40), True), is_alarm, True)
    assert figure.value == 0.25
    assert figure.interval == pytest.approx((0.127, 0.412), abs=0.01)


@pytest.mark.parametrize("is_alarm", [False, True])
def test_a_model_that_answers_all_these_images_alike_still_gets_an_interval(is_alarm):
    strata = Strata([list(range(100)), [], []], {})
    figure = strata.alarm_share(dict.fromkeys(range(40), True), np.full(100, is_alarm), True)
    # With 100 of 100, Clopper and Pearson's interval reaches 1 − 0.025^(1/100).
    assert figure.value == is_alarm
    assert figure.interval[1] - figure.interval[0] == pytest.approx(0.036, abs=0.005)


def test_answers_that_were_not_asked_in_turn_do_not_count():
    strata = Strata([[3, 1, 2], [5, 4], []], {})
    assert strata.counted({3: True, 2: True, 5: None, 4: False}) == [{3: True}, {4: False}, {}]


def test_a_surge_is_found_and_sized():
    generator = np.random.default_rng(0)

    def scores(count, share):
        return generator.standard_normal(count) + 2.5 * (np.arange(count) < share * count)

    quiet, surges = ([excess_of(scores(100, share), scores(400, 0.05)) for _ in range(60)] for share in (0.05, 0.25))
    assert np.mean([each.low > 0 for each in quiet]) <= 0.05
    assert np.mean([each.low > 0 for each in surges]) >= 0.9
    assert np.mean([each.low <= 0.2 / 0.95 <= each.high for each in surges]) >= 0.9


def test_skipping_the_finds_that_raise_no_alarm_cannot_narrow_the_recall():
    is_alarm, strata = np.arange(200) % 2 == 0, Strata([list(range(200)), [], []], {})
    answers = {row: True if is_alarm[row] else None for row in range(80)}
    figure = strata.alarm_share(answers, is_alarm, True)
    assert figure.value == 1
    assert figure.interval[0] < 0.5
