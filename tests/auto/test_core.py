"""Each part of `auto`'s rule, on evidence that was made to turn on it."""

import math
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional

from acclimate._adapt.auto.batch_norm import _is_sounder
from acclimate._adapt.auto.head import WeightedTargets
from acclimate._bench.replay import SavedCase
from acclimate._core.config import CONFIG
from acclimate._core.deciding import Doubt, decide
from acclimate._core.estimating import class_recalls, estimate
from acclimate._core.evidence import EVERY_SPACE, Evidence, Opinion
from acclimate._core.hypotheses import Assumption, Hypothesis
from acclimate._core.logistic import Examples
from acclimate._core.space import Space
from acclimate._core.voting import debiased_vote, refined_labelling, weights_of
from acclimate._groups import each_alone
from acclimate._models.profile import Profile
from acclimate._result import StoredEvidence
from acclimate._runs.questions import Questions
from acclimate._sites.replay import moved_source

COUNT = 180
TRUTH, OTHER = torch.arange(COUNT) % 3, torch.arange(COUNT) // 3 % 3
ALL_FIRST = torch.zeros(COUNT, dtype=torch.long)


def noise(seed, width=3):
    return torch.randn(COUNT, width, generator=torch.Generator().manual_seed(seed))


def saying(labels, strength=4.0, seed=0):
    return strength * functional.one_hot(labels, 3) + 0.1 * noise(seed)


def leaning(by=8.0, seed=0):
    """Right about how the images differ, but with everything pushed towards class 0."""
    return saying(TRUTH, seed=seed) + torch.tensor([by, 0, 0])


# Tight groups that are the classes, and classes that are no more than a faint direction.
GROUPS = Space(functional.pad(saying(TRUTH), (0, 5)) + 0.3 * noise(1, 8))
FAINT = Space(torch.cat([saying(TRUTH, 2), noise(1, 20)], 1))
FAINTER = Space(torch.cat([saying(TRUTH, 2), noise(1, 60)], 1))


def evidence_of(
    model, profile=None, namer=None, space=FAINT, error=0.05, shifts=(2.0, 2.0), model_space="model", **more
):
    opinions = [Opinion("model", model, model_space, shifts[0], error)]
    opinions += [] if profile is None else [Opinion("profile", profile, "teacher", shifts[1], 0.05)]
    opinions += [] if namer is None else [Opinion("namer", namer, "namer")]
    return Evidence(tuple(opinions), space, **more)


def with_labels(evidence, rows, truth):
    return replace(evidence, label_rows=rows, labels=truth[rows])


def share_saying(scores, labels):
    return float((scores.argmax(1) == labels).float().mean())


@pytest.mark.parametrize(
    ("evidence", "outcome", "doubts", "rests_on"),
    [
        pytest.param(evidence_of(leaning(), saying(TRUTH)), "adopt", [], None, id="better under both"),
        pytest.param(evidence_of(saying(TRUTH), saying(TRUTH)), "keep", [], None, id="no gain"),
        pytest.param(
            evidence_of(noise(3), saying(TRUTH), error=0.6), "unsure", [Doubt.MODEL_GUESSES], None, id="guessing"
        ),
        pytest.param(
            evidence_of(saying(OTHER), saying(TRUTH)), "unsure", [Doubt.OPINIONS_DISAGREE], None, id="at odds"
        ),
        pytest.param(
            evidence_of(leaning(), leaning()), "unsure", [Doubt.SHARES_MAY_DIFFER], Assumption.USUAL, id="all lean"
        ),
        pytest.param(evidence_of(leaning(), leaning(20), saying(TRUTH)), "adopt", [], Assumption.USUAL, id="backed"),
        pytest.param(evidence_of(leaning(), leaning(), space=GROUPS), "adopt", [], None, id="clear groups"),
        pytest.param(evidence_of(leaning(), leaning(), prior=torch.ones(3) / 3), "adopt", [], None, id="stated shares"),
        pytest.param(evidence_of(leaning(), leaning(), shifts=(0, 0)), "keep", [], None, id="no shift"),
        pytest.param(
            evidence_of(saying(OTHER), saying(TRUTH), shifts=(math.inf, 0)), "adopt", [], None, id="back home"
        ),
        pytest.param(
            evidence_of(leaning(), space=FAINTER), "unsure", [Doubt.SHARES_MAY_DIFFER], Assumption.USUAL, id="alone"
        ),
        pytest.param(evidence_of(leaning(), space=GROUPS), "adopt", [], None, id="alone, with clear groups"),
    ],
)
def test_the_decision_and_what_it_rests_on(evidence, outcome, doubts, rests_on):
    decision = decide(evidence)
    assert (decision.outcome, list(decision.doubts)) == (outcome, doubts)
    assert (decision.rests_on and decision.rests_on.assumes) == rests_on
    if outcome == "adopt":
        assert share_saying(decision.probabilities, TRUTH) > 0.9
        assert decision.is_unreliable(0.9, is_adopted=True) == (rests_on is not None)


def test_one_opinions_word_against_the_models_is_marked_until_something_bears_it_out():
    model = saying(torch.where(torch.arange(COUNT) % 5 < 3, OTHER, TRUTH))
    alone = evidence_of(model, saying(TRUTH))
    borne_out = [
        evidence_of(model, saying(TRUTH), saying(TRUTH, seed=1)),
        evidence_of(model, saying(TRUTH), shifts=(2.0, 0.0)),
        with_labels(alone, torch.arange(12), TRUTH),
    ]
    decisions = [decide(evidence) for evidence in (alone, *borne_out)]
    assert {decision.outcome for decision in decisions} == {"adopt"}
    assert [decision.is_unreliable(0.9, is_adopted=True) for decision in decisions] == [True, False, False, False]


@settings(max_examples=20)
@given(seed=st.integers(0, 999), lean=st.floats(0, 12), other_lean=st.floats(-6, 12), blur=st.floats(0, 3))
def test_what_is_worse_under_a_hypothesis_is_never_plainly_recommended(seed, lean, other_lean, blur):
    evidence = evidence_of(leaning(lean) + blur * noise(seed), leaning(other_lean) + blur * noise(seed + 1))
    decision, rows = decide(evidence), torch.arange(COUNT)
    if decision.outcome == "adopt" and not decision.is_unreliable(0.9, is_adopted=True):
        for beliefs in (each.probabilities for each in decision.hypotheses):
            assert beliefs[rows, decision.predicted].mean() >= beliefs[rows, evidence.model.logits.argmax(1)].mean()
    found = decision.estimate(decision.predicted)
    assert 0 <= found.low <= found.value <= found.high <= 1


def test_a_few_images_form_no_clear_groups():
    evidence = evidence_of(leaning(), leaning(), space=GROUPS)
    assert [len(decide(evidence.subset(torch.arange(count))).hypotheses) for count in (6, 18)] == [2, 1]


def test_an_opinion_that_the_core_has_never_heard_of_counts():
    evidence = evidence_of(saying(TRUTH, 1) + noise(2), saying(TRUTH, 1) + noise(3), space=Space(noise(4, 20)))
    more = evidence.with_opinions(Opinion("an oracle", saying(TRUTH), "its own"))
    assert share_saying(decide(more).probabilities, TRUTH) > share_saying(decide(evidence).probabilities, TRUTH) + 0.15


def test_evidence_without_the_profile_keeps_no_trace_of_it():
    measured = {"usual_shares": torch.ones(3) / 3, "likeness": torch.ones(COUNT), "source_accuracy": torch.tensor(0.3)}
    full = evidence_of(leaning(), saying(TRUTH), saying(TRUTH), **measured)
    never = evidence_of(leaning(), None, saying(TRUTH), shifts=(math.inf, 0))
    cut = SavedCase({}, Evidence.from_arrays(full.arrays()), None, None).without("profile").evidence
    np.testing.assert_equal(cut.arrays(), never.arrays())


def test_the_estimate_and_its_range_by_hand():
    usual, moved = (torch.tensor([[share, 1 - share]]).expand(100, 2) for share in (0.9, 0.4))
    both = [Hypothesis(Assumption.USUAL, usual, 0.75), Hypothesis(Assumption.MOVED, moved, 0.25)]
    config = replace(CONFIG, belief_power=0.5, few_classes_power=3, range_width=0.2)
    found = estimate(torch.zeros(100, dtype=torch.long), torch.arange(100), both, 0.5, config)
    # The power is 2, so the two accuracies are 0.81 and 0.16. The margin is 0.2 · 0.25 + 0.1, beyond halfway to each.
    assert (found.value, found.low, found.high) == pytest.approx((0.6475, 0.25375, 0.87875), abs=1e-4)
    recalls = class_recalls(torch.tensor([0, 0, 1]), torch.tensor([[1.0, 0], [0.5, 0.5], [0.5, 0.5]]))
    assert recalls.tolist() == pytest.approx([0.75, 0.5])


def test_with_labels_a_poor_models_estimate_stays_poor():
    labelled = [Hypothesis(Assumption.LABELLED, torch.tensor([[0.81, 0.19]]).expand(100, 2))]
    config, rows = replace(CONFIG, labelled_belief_power=0.5), torch.arange(100)
    right, wrong = (estimate(torch.full((100,), label), rows, labelled, 0, config).value for label in (0, 1))
    assert (right, wrong) == pytest.approx((0.9, 0.19 / 0.9))


def test_the_range_is_wide_where_the_hypotheses_differ():
    agreed, disputed = (decide(evidence_of(each, each)) for each in (saying(TRUTH), leaning()))
    narrow, wide = (each.estimate(TRUTH) for each in (agreed, disputed))
    assert narrow.high - narrow.low < 0.16
    assert wide.high - wide.low > 0.35


@pytest.mark.parametrize("shared", ["teacher", EVERY_SPACE])
def test_opinions_that_share_their_mistakes_vouch_less_for_each_other(shared):
    model = saying(torch.where(OTHER == 0, OTHER, TRUTH))
    apart, together = (decide(evidence_of(model, saying(TRUTH), model_space=space)) for space in ("model", shared))
    assert 0.5 < 1 - apart.uncertainty < 0.95
    assert 1 - together.uncertainty == pytest.approx((1 - apart.uncertainty) ** 2)


@pytest.mark.parametrize("truth", [TRUTH, ALL_FIRST], ids=["the usual shares", "moved shares"])
def test_the_first_questions_are_disputed_and_a_dozen_answers_settle_the_shares(truth):
    evidence, hashes = (
        evidence_of(leaning(), leaning()),
        np.random.default_rng(0).integers(0, 256, (COUNT, 32), dtype=np.uint8),
    )
    result = SimpleNamespace(
        evidence=StoredEvidence(evidence.arrays() | {"hashes": hashes, "rows": np.arange(COUNT)}), hashes=hashes
    )
    result.held_out_rows = None
    result.row_groups = each_alone(COUNT)
    asked = torch.tensor([question.index for question in Questions(result).next({}, 12)])
    assert (TRUTH[asked[:8]] != 0).all()
    decision = decide(with_labels(evidence, asked, truth))
    assert decision.outcome == ("adopt" if truth is TRUTH else "keep")
    assert not decision.doubts
    assert decision.rests_on is None


def test_two_labels_do_not_settle_them():
    assert decide(with_labels(evidence_of(leaning(), leaning()), torch.arange(1, 3), TRUTH)).outcome == "unsure"


def test_labels_of_one_class_leave_the_others_their_likeliest_images():
    rare = torch.where(torch.arange(COUNT) < 8, 1 + torch.arange(COUNT) % 2, 0)
    evidence = evidence_of(saying(rare, 3) + noise(5), saying(rare, 3) + noise(6), space=Space(noise(7, 20)))
    labelled = with_labels(evidence, torch.arange(100, 124), rare)
    kept, given_up = (decide(labelled, replace(CONFIG, unseen_labels=count)).predicted for count in (2, 0))
    assert (kept[:8] == rare[:8]).sum() >= 6 > (given_up[:8] == rare[:8]).sum()
    assert (kept[8:] == 0).float().mean() > 0.9


def test_an_opinion_counts_for_more_if_it_erred_less_at_home():
    votes = [debiased_vote(evidence_of(saying(OTHER), saying(TRUTH), error=error), CONFIG) for error in (0.05, 0.002)]
    assert share_saying(votes[0], TRUTH) == 1
    assert share_saying(votes[1], OTHER) == 1


def test_a_model_that_was_poor_on_its_source_counts_for_less_even_with_no_held_out_record():
    model, profile = Opinion("model", saying(TRUTH), "model"), Opinion("profile", saying(TRUTH), "teacher", error=0.1)
    weights = weights_of(Evidence((model, profile), FAINT, source_accuracy=torch.tensor(0.6)), CONFIG)
    assert weights[model] / weights[profile] == pytest.approx(0.3 * (0.1 / 0.4) ** 0.5)


def test_the_namer_counts_as_far_as_it_agrees_with_the_rest():
    profile = saying(TRUTH, 1) + 0.6 * noise(7)
    alone, helped, misled = (
        share_saying(debiased_vote(evidence_of(profile, profile, namer), CONFIG), TRUTH)
        for namer in (None, saying(TRUTH), saying(OTHER))
    )
    assert helped > alone + 0.1
    assert misled > alone - 0.1


def test_skew_gives_back_the_class_shares_that_debiasing_takes_away():
    rare = torch.where(torch.arange(COUNT) < 20, 1 + torch.arange(COUNT) % 2, 0)
    votes = [
        debiased_vote(evidence_of(saying(rare) + noise(8)), replace(CONFIG, skew_weight=each)) for each in (0.3, 0)
    ]
    assert share_saying(votes[0], rare) > share_saying(votes[1], rare) + 0.15


def test_the_ridge_regression_finds_a_class_direction_that_neighbours_miss():
    space, logits = Space(torch.cat([saying(TRUTH, 2), noise(9, 30)], 1)), saying(TRUTH, 1) + noise(10)
    with_it, without = (refined_labelling(space, logits, replace(CONFIG, ridge_weight=weight)) for weight in (0.7, 0))
    assert share_saying(with_it, TRUTH) > share_saying(without, TRUTH) + 0.02


def test_targets_weigh_confidence_and_labels_and_even_out_the_classes():
    probabilities = torch.tensor([[0.5, 0.5], [0.2, 0.8], [0.6, 0.4]])
    plain, labelled = (WeightedTargets.of(probabilities, torch.tensor(rows, dtype=torch.long)) for rows in ([], [2]))
    assert plain.classes.tolist() == [0, 1, 0]
    for targets, expected, total in (
        (plain, torch.tensor([0.5 / 6**0.5, 0.8 / 5**0.5, 0.6 / 6**0.5]), 1.9),
        (labelled, torch.tensor([0.5 / 6, 0.8 / 5, 4 / 6]), 5.3),
    ):
        assert targets.weights.tolist() == pytest.approx((total * expected / expected.sum()).tolist())


def test_a_class_that_the_target_lacks_is_drawn_where_the_target_would_have_it():
    features = saying(TRUTH)
    target = features[TRUTH == 0] + 5
    site = Examples(target, ALL_FIRST[: len(target)], torch.ones(len(target)))
    drawn = moved_source(Profile.of(features, TRUTH, 3, "", ""), site, seed=0)
    assert drawn.features[drawn.targets == 2].mean(0).tolist() == pytest.approx([5, 5, 9], abs=0.3)
    assert float(drawn.weights.sum()) == pytest.approx(12)


@pytest.mark.parametrize("profile", [None, saying(TRUTH)])
def test_new_statistics_are_kept_only_if_they_make_the_model_sounder(profile):
    evidence = evidence_of(saying(TRUTH, 1) + noise(11), profile, space=GROUPS)
    assert _is_sounder(saying(TRUTH), evidence)
    assert not _is_sounder(noise(12), evidence)
