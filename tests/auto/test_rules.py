"""Each of `auto`'s rules, on a pool that was made to turn on it."""

from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
from torch.nn import functional

import acclimate
from acclimate._auto import teaching
from acclimate._auto.deciding import decide
from acclimate._auto.evidence import Evidence
from acclimate._auto.gathering import _is_sounder
from acclimate._auto.judge import GroupingJudge, SupportJudge, with_labels
from acclimate._auto.pool import MODEL, NAMER, PROFILE, PROFILE_AS_IS, Pool
from acclimate._auto.proposals import Candidate, propose
from acclimate._auto.regroup import relearned
from acclimate._auto.rule import RULE
from acclimate._auto.space import Space
from acclimate._auto.vote import vote

COUNT = 180
TRUTH, OTHER = torch.arange(COUNT) % 3, torch.arange(COUNT) // 3 % 3
ALL_FIRST = torch.zeros(COUNT, dtype=torch.long)
RECORD = {"held_out_error": 0.05}


def noise(seed, width=3):
    return torch.randn(COUNT, width, generator=torch.Generator().manual_seed(seed))


def saying(labels, strength=4.0, seed=0):
    return strength * functional.one_hot(labels, 3) + 0.1 * noise(seed)


def leaning(by=8.0, seed=0):
    """Right about how the images differ, but with everything pushed towards class 0."""
    return saying(TRUTH, seed=seed) + torch.tensor([by, 0, 0])


# Tight groups that are the classes, or that are the classes crossed with something else.
GROUPS = Space(functional.pad(saying(TRUTH), (0, 5)) + 0.3 * noise(1, 8))
CROSSED = Space(torch.cat([saying(TRUTH), saying(OTHER, seed=1)], 1) + 0.3 * noise(1, 6))


def pool_of(model, profile=None, as_is=None, namer=None, space=GROUPS, **facts):
    opinions = {MODEL: model, PROFILE: profile, PROFILE_AS_IS: profile if as_is is None else as_is, NAMER: namer}
    opinions = {name: logits for name, logits in opinions.items() if logits is not None}
    return Pool(opinions, space, facts={"shift": 2.0} | facts)


def decided(pool):
    return decide(pool, propose(pool))


def codes(reasons):
    return [reason.code for reason in reasons]


def share_saying(logits, labels):
    return float((logits.argmax(1) == labels).float().mean())


@pytest.mark.parametrize(
    ("pool", "outcome", "reasons"),
    [
        (pool_of(leaning(), saying(TRUTH), **RECORD), "adopt", []),
        (pool_of(saying(TRUTH), saying(TRUTH), **RECORD), "keep", []),
        (pool_of(0.05 * noise(3), saying(TRUTH)), "unsure", ["model-guesses"]),
        (pool_of(saying(OTHER), saying(TRUTH), space=CROSSED, **RECORD), "unsure", ["opinions-disagree"]),
        (pool_of(leaning(), saying(TRUTH), leaning(), **RECORD), "unsure", ["shares-may-differ"]),
        (pool_of(leaning(), saying(TRUTH), leaning(), same_space=1, **RECORD), "adopt", ["shares-assumed"]),
        (
            pool_of(leaning(), saying(TRUTH), namer=saying(ALL_FIRST), space=CROSSED, **RECORD),
            "unsure",
            ["shares-may-differ"],
        ),
        (replace(pool_of(leaning(), saying(TRUTH), leaning(), **RECORD), prior=torch.ones(3) / 3), "adopt", []),
        (
            pool_of(saying(OTHER), saying(TRUTH), space=CROSSED, shift=0.01, model_shift=2, profile_error=0.05),
            "adopt",
            [],
        ),
    ],
    ids=["gain", "no gain", "guessing", "at odds", "a shared lean", "one view", "the namer's lean", "a prior", "home"],
)
def test_the_decision_and_its_reasons(pool, outcome, reasons):
    decision = decided(pool)
    assert (decision.outcome, codes([*decision.doubts, *decision.cautions])) == (outcome, reasons)
    if outcome == "adopt":
        assert share_saying(decision.ranked[0].probabilities, TRUTH) > 0.95
        assert decision.is_unreliable(decision.ranked[0].predicted) == bool(reasons)


def test_with_no_second_opinion_only_clear_groups_are_adopted():
    model = 0.6 * saying(TRUTH, 3) + noise(4)
    assert decided(pool_of(model, **RECORD)).outcome == "adopt"
    loose = Space(functional.pad(saying(OTHER, 1.3), (0, 9)) + 0.6 * noise(5, 12))
    unclear = decided(pool_of(0.3 * noise(6), space=loose, **RECORD))
    assert (unclear.outcome, codes(unclear.doubts), unclear.ranked[0].name) == (
        "unsure",
        ["unclear-groups"],
        "debiased",
    )


def test_a_poor_estimate_or_a_model_that_knows_nothing_is_unreliable():
    sound = decided(pool_of(leaning(), saying(TRUTH), **RECORD))
    assert sound.is_unreliable(ALL_FIRST) and not sound.is_unreliable(TRUTH)
    assert decided(pool_of(leaning(), saying(TRUTH), source_accuracy=0.4, **RECORD)).is_unreliable(TRUTH)


def test_two_readers_of_one_space_vouch_less_for_each_other():
    model, profile = saying(torch.where(OTHER == 0, OTHER, TRUTH)), saying(TRUTH)
    apart, together = (
        Evidence(pool_of(model, profile, space=CROSSED, same_space=flag), profile.softmax(1), RULE) for flag in (0, 1)
    )
    assert apart.corroboration == pytest.approx(2 / 3, abs=0.02)
    assert together.corroboration == pytest.approx(apart.corroboration**2)
    assert together.accuracy_of(TRUTH) < apart.accuracy_of(TRUTH) - 0.05


def test_support_must_pass_the_noise_and_tight_groups_only_refine_the_vote():
    voted = functional.one_hot(TRUTH).float()
    one_wrong = functional.one_hot(TRUTH.index_fill(0, torch.tensor([0]), 1)).float()
    assert SupportJudge(GROUPS, one_wrong, voted, RULE).score(TRUTH) == pytest.approx(
        1 / 180 - 2 / 18000**0.5, abs=1e-6
    )

    blurred = torch.where(torch.arange(COUNT) < 18, (TRUTH + 1) % 3, TRUTH)
    judge = SupportJudge(
        GROUPS,
        saying(ALL_FIRST),
        0.5 * voted + 0.5 * functional.one_hot(blurred) + 1e-3 * functional.one_hot(blurred),
        RULE,
    )
    assert judge.score(TRUTH) > judge.score(blurred) + 0.02


def test_a_tight_group_under_another_name_pays_for_overruling_the_model():
    judge = GroupingJudge(GROUPS, (0.6 * saying(TRUTH, 3) + noise(4)).softmax(1))
    assert judge.score(TRUTH) > max(0, judge.score((TRUTH + 1) % 3) + 0.05) and not judge.is_lost
    assert GroupingJudge(GROUPS, saying(OTHER).softmax(1)).is_lost


def test_labels_add_to_a_score_and_a_veto_takes_it_away():
    assert with_labels(0.1, 4, 12, False) == pytest.approx(0.2)
    assert with_labels(0.9, 0, 12, True) == 0
    pool = pool_of(leaning(), saying(TRUTH), **RECORD)
    rows = torch.arange(12)
    assert decided(replace(pool, label_rows=rows, labels=ALL_FIRST[rows])).outcome == "keep"


def test_the_profile_outvotes_the_model_unless_the_model_was_far_better_on_the_source():
    model, profile = saying(OTHER), saying(TRUTH, seed=1)
    assert share_saying(vote(pool_of(model, profile), RULE), TRUTH) == 1
    margins = [
        vote(pool_of(model, profile, profile_error=error, held_out_error=0.02), RULE).gather(1, OTHER[:, None]).mean()
        for error in (0.02, 0.3)
    ]
    assert margins[1] > 1.5 * margins[0]


def test_the_namer_counts_as_far_as_it_agrees_with_the_rest():
    profile = saying(TRUTH, 1) + 0.6 * noise(7)
    alone, helped, misled = (
        share_saying(vote(pool_of(profile, profile, namer=namer), RULE), TRUTH)
        for namer in (None, saying(TRUTH), saying(OTHER))
    )
    assert helped > alone + 0.1 and misled > alone - 0.1


def test_a_lean_is_bias_after_a_shift_and_the_truth_without_one():
    moved, unmoved = (vote(pool_of(leaning(), saying(TRUTH), leaning(), shift=shift), RULE) for shift in (2, 0))
    assert share_saying(moved, TRUTH) == 1 and share_saying(unmoved, ALL_FIRST) == 1


def test_skew_gives_back_the_class_shares_that_debiasing_takes_away():
    rare = torch.where(torch.arange(COUNT) < 20, 1 + torch.arange(COUNT) % 2, 0)
    pool = pool_of(saying(rare) + noise(8))
    assert share_saying(vote(pool, RULE), rare) > share_saying(vote(pool, replace(RULE, skew_weight=0)), rare) + 0.15


def test_a_student_that_scores_no_better_than_the_model_is_not_adopted(monkeypatch):
    decision = decided(pool_of(leaning(), saying(TRUTH), **RECORD))
    for learned, is_taught in ((leaning(), False), (saying(TRUTH), True)):
        fitted = SimpleNamespace(after=SimpleNamespace(logits=learned))
        monkeypatch.setattr(teaching, "_distilled", lambda *_, fitted=fitted: fitted)
        assert (teaching.teach(None, decision, None).fitted is not None) == is_taught


def test_teaching_sharpens_its_targets_and_weights_the_sure_and_the_labelled():
    lessons = []
    job = SimpleNamespace(
        plan=SimpleNamespace(distillation=lambda *lesson: lessons.append(lesson)), replay=None, fit=lambda *_: None
    )
    gathered = SimpleNamespace(job=job, pool=SimpleNamespace(label_rows=torch.tensor([2])))
    teaching._distilled(gathered, Candidate("vote", torch.tensor([[0.5, 0.5], [0.2, 0.8], [0.6, 0.4]])), None)
    targets, weights = lessons[0]
    assert targets[:2].flatten().tolist() == pytest.approx([0.85, 0.15, 0.3 / 257, 1 - 0.3 / 257])
    assert (weights / weights[0]).tolist() == pytest.approx([1, 1.6, 8])


def test_relearning_finds_a_class_direction_that_neighbours_miss():
    space = Space(torch.cat([saying(TRUTH, 2), noise(9, 30)], 1))
    logits = saying(TRUTH, 1) + noise(10)
    with_it, without = (relearned(space, logits, replace(RULE, relearned_weight=weight)) for weight in (0.7, 0))
    assert share_saying(with_it, TRUTH) > share_saying(without, TRUTH) + 0.02


@pytest.mark.parametrize("profile", [None, saying(TRUTH)])
def test_new_statistics_are_kept_only_if_they_make_the_model_sounder(profile):
    pool = pool_of(saying(TRUTH, 1) + noise(11), profile)
    assert _is_sounder(saying(TRUTH), pool) and not _is_sounder(noise(12), pool)


def test_too_few_images_are_left_alone(gaussians):
    run = acclimate.adapt(gaussians.model, gaussians.target[0][:9])
    assert run.decision == "keep" and "too few to judge" in run.verdict
