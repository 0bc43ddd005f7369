"""The view's advice and figures, on results that are written out by hand."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from acclimate import Reading
from acclimate._analysis.checks import Alarms, FindCheck, Judgement
from acclimate._analysis.strata import Figure
from acclimate._report.check_wording import advice_to_find
from acclimate._report.page import render_report
from acclimate._report.status import Action
from acclimate._result import Reason, Result, SearchResult, StoredEvidence, TeacherResult
from acclimate._runs.answers import Answers
from acclimate._runs.check import RandomSample
from acclimate._runs.record import RunRecord
from acclimate._runs.spec import RunSpec

CLASSES, COUNT = ["glass", "metal", "plastic"], 180
TRUTH = np.arange(COUNT) % 3
DETAILS = {"model_name": "sorter", "site": "depot", "date": "2026-01-02", "labels": 0}


def result_of(before, after, **facts):
    hashes = np.random.default_rng(0).integers(0, 256, (COUNT, 32), dtype=np.uint8)
    before, after = (0.02 + 0.94 * np.eye(3)[each] for each in (before, after))
    neighbours, evidence = (
        np.zeros((COUNT, 1), dtype=int),
        {"labels": np.zeros(0), "hashes": hashes, "rows": np.arange(COUNT)},
    )
    return Result(
        CLASSES,
        hashes,
        before,
        after,
        after,
        neighbours,
        np.ones(3) / 3,
        True,
        "labels",
        [],
        evidence=StoredEvidence(evidence),
        **facts,
    )


def viewed(result, answered=COUNT, truth=None, given=None):
    sample = list(RandomSample(result).reserved.items())[:answered]
    checked = {key: truth or CLASSES[TRUTH[row]] for key, row in sample}
    answers = replace(Answers.none(), given=given or {}, checked=checked)
    return RunRecord.of(result, DETAILS).view(Path("/my runs/one"), answers)


WRONG = (TRUTH + 1) % 3


@pytest.mark.parametrize(
    ("before", "after", "answered", "words", "action"),
    [
        (WRONG, TRUTH, 0, "unconfirmed", Action.CONFIRM),
        (WRONG, TRUTH, 3, "unconfirmed", Action.CONFIRM),
        (WRONG, TRUTH, 20, "Confirmed", Action.TAKE),
        (TRUTH, WRONG, 20, "Refuted", Action.KEEP_ORIGINAL),
        (WRONG, np.where(np.arange(COUNT) % 3, WRONG, TRUTH), 60, "still poor", Action.TEACH),
        (WRONG, np.where(np.arange(COUNT) % 2, TRUTH, WRONG), 20, "yours here.", Action.CHECK),
        (TRUTH, TRUTH, 20, "no image is left", Action.CHECK),
        (TRUTH, TRUTH, 60, "no image is left", Action.TEACH),
    ],
)
def test_only_answers_make_a_model_better_and_the_advice_says_what_to_do(before, after, answered, words, action):
    view = viewed(result_of(before, after, estimates={"before": 0.5, "after": 0.9}), answered)
    assert words in view.advice.headline
    assert view.advice.action is action
    assert ("Measured" in view.advice.figure) == (answered >= 10)
    assert "stimate" not in view.verdict
    assert "'/my runs/one" in view.next_step


@pytest.mark.parametrize("seed", range(10))
def test_fifty_answers_of_the_check_settle_a_gain_of_23_points(seed):
    # The original is right on 57% and the adapted model on 80%. They differ on a third of the images.
    chance = np.random.default_rng(seed).permutation(COUNT) / COUNT
    before, after = np.where(chance < 0.57, TRUTH, WRONG), np.where((chance > 0.04) & (chance < 0.84), TRUTH, WRONG)
    assert viewed(result_of(before, after), 50).status.judgement.confirmed


@pytest.mark.parametrize("seed", range(5))
def test_skipping_the_hard_images_widens_the_range_until_it_holds_the_truth(seed):
    is_right = np.random.default_rng(seed).permutation(COUNT) < 120
    result = result_of(WRONG, np.where(is_right, TRUTH, WRONG))
    sample = RandomSample(result).reserved
    checked = {key: CLASSES[TRUTH[row]] if is_right[row] else "" for key, row in sample.items()}
    view = RunRecord.of(result, DETAILS).view(Path("run"), replace(Answers.none(), checked=checked))
    check = view.status.check
    assert check.after.value == 1
    assert check.after.interval[0] < 2 / 3
    assert check.difference.interval[0] < 2 / 3
    assert f"the {list(checked.values()).count('')} that you skipped" in view.advice.figure


def test_a_run_with_nothing_left_to_ask_sends_nobody_to_an_empty_screen():
    result = result_of(WRONG, WRONG, decision="keep")
    reserved = RandomSample(result).reserved
    given = {key: "glass" for key in result.ids if key not in reserved}
    result = replace(result, answered=list(given), answers=given)
    assert viewed(result, given=given).advice.action is Action.ADAPT


@pytest.mark.parametrize(
    ("recall", "action"),
    [
        (Figure(0.3, (0.04, 0.85)), Action.CHECK),
        (Figure(0.6, (0.04, 0.85)), Action.CHECK),
        (Figure(0.2, (0.1, 0.4)), Action.TEACH),
        (Figure(0.8, (0.6, 0.9)), Action.TAKE),
    ],
)
def test_the_verdict_on_a_search_follows_the_range_of_its_recall(recall, action):
    alarms = Alarms(recall, Figure(0.04, (0.01, 0.1)))
    result = result_of(WRONG, TRUTH, find=SearchResult(["metal"], 0.05, 0, 0, 0, COUNT, np.zeros(COUNT), []))
    advice = advice_to_find(
        result, Judgement(None, None, False, None, (), (), frozenset()), FindCheck(20, 5, 0, alarms, alarms)
    )
    assert advice.action is action
    assert ("misses most" in advice.headline) == (action is Action.TEACH)


def test_a_class_that_loses_is_named_in_the_headline():
    view = viewed(result_of(np.full(COUNT, 2), np.where(TRUTH == 2, 0, TRUTH)))
    assert view.verdict.splitlines()[0].endswith("lose accuracy on “plastic”.")


def test_a_class_that_does_badly_is_named_with_what_it_is_taken_for():
    view = viewed(result_of(WRONG, np.where(TRUTH == 2, 0, TRUTH)))
    plastics = sum(TRUTH[row] == 2 for row in RandomSample(view.result).reserved.values())
    assert view.weaknesses == [
        f"It does badly on “plastic”: it finds 0 of the {plastics} that you checked, "
        "and most often mistakes it for “glass”."
    ]


def test_a_class_that_was_answered_but_is_never_predicted_is_named():
    view = viewed(result_of(WRONG, TRUTH % 2, answers={"a": "plastic", "b": "glass"}), 0)
    assert [each.split(" from")[0] for each in view.weaknesses] == ["It has not learned “plastic”"]


def test_images_of_no_class_count_against_the_model_and_are_counted_once():
    facts = {"unknown": np.arange(COUNT) < 45, "reasons": [Reason("seem-unknown", {"share": 0.25})]}
    result = result_of(WRONG, TRUTH, expected=np.full(COUNT, 0.96), **facts)
    view = viewed(result, 0)
    assert view.confidences[4].expected == pytest.approx(0.96 * 0.75)
    assert "45 images seem" in view.verdict
    assert not view.warnings
    assert viewed(result, 20, truth="(unknown)").status.check.after.value == 0


def test_an_answer_that_is_new_changed_or_taken_back_makes_it_out_of_date():
    first, second, third, fourth = result_of(TRUTH, TRUTH).ids[:4]
    used = dict.fromkeys((first, second, third), "glass")
    result = result_of(WRONG, TRUTH, answered=list(used), answers=used)
    assert not viewed(result, 0, given=used | {fourth: ""}).staleness
    view = viewed(result, 0, given={first: "glass", second: "metal", fourth: "glass"})
    assert "3 newer answers" in view.staleness
    assert view.advice.action is Action.UPDATE


def test_no_accuracy_is_expected_of_the_surer_images_where_none_is_estimated_of_all():
    for estimates in ({}, {"before": 0.5, "after": 0.9}):
        view = viewed(result_of(WRONG, TRUTH, expected=np.full(COUNT, 0.96), estimates=estimates), 0)
        assert ("Expected accuracy" in render_report(view, "")) == bool(estimates)


def with_teacher(said, is_expected_better):
    costs = {"work": 3.0, "megabytes": 88, "own_megabytes": 45, "backbone": "large"}
    facts = {"can_replace": True, "is_expected_better": is_expected_better, **costs}
    return {"teacher": TeacherResult(**facts, predicted=said)}


@pytest.mark.parametrize(
    ("adapted", "teacher", "is_expected", "at_first", "confirmed", "at_last"),
    [
        (TRUTH, TRUTH, True, "teacher-model", True, "teacher-model"),
        (TRUTH, TRUTH, False, "model", True, "model"),
        (TRUTH, WRONG, True, "teacher-model", True, "model"),
        (WRONG, TRUTH, False, "model", True, "teacher-model"),
        (WRONG, WRONG, True, "teacher-model", False, "model"),
    ],
)
def test_the_answers_choose_between_the_two_new_models(adapted, teacher, is_expected, at_first, confirmed, at_last):
    result = result_of(
        np.where(np.arange(COUNT) % 2, TRUTH, (TRUTH + 2) % 3), adapted, **with_teacher(teacher, is_expected)
    )
    before, after = viewed(result, 0), viewed(result)
    assert (before.recommended, before.status.judgement.confirmed) == (at_first, None)
    assert (after.recommended, after.status.judgement.confirmed) == (at_last, confirmed)
    assert f"one/{at_last}" in after.serving_command(after.recommended)


def test_a_model_on_the_teacher_is_offered_after_keep_too():
    view = viewed(result_of(WRONG, WRONG, decision="keep", **with_teacher(TRUTH, True)), 0)
    assert (view.recommended, view.advice.action) == ("teacher-model", Action.CONFIRM)


def test_a_command_has_the_reading_options_that_applied_to_the_runs_images(tmp_path):
    reading = Reading(pixel_range=(-1000, 400.5), page="max", boxes=tmp_path, split="test", path_column="of labels")
    images = RunSpec(reading=reading).given_images(tmp_path, {"pixel_range", "page", "split"})
    pixels = ["--pixel-range", "-1000,400.5", "--page", "max"]
    assert images.same_again == [str(tmp_path), *pixels, "--split", "test", "--boxes", str(tmp_path)]
    assert images.more == ["MORE_IMAGES", *pixels, "--boxes", "MORE_BOXES"]
