"""One model at several sites, on feature vectors."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from reasons import reasons_of
from support import accuracy, blobs, linear_model

import acclimate
from acclimate._analysis.shares import estimate_shares
from acclimate._frozen.profiling import own_space
from acclimate._models.profile import OWN, described
from acclimate._models.sample import Sample
from acclimate._models.sites import Memory
from acclimate._runs.spec import RunSpec

LAYER = torch.nn.Linear(16, 4)


def at(site, count, seed):
    """Each site puts another class where the source had class 0, apart from one telltale feature."""
    points, labels = blobs(count, seed)
    move = 4 * (np.eye(16)[0] - np.eye(16)[site]) + 3 * np.eye(16)[8 + site]
    return points + np.float32(move if site else 0), labels


def with_own_profile(points, labels):
    model = linear_model(points, labels)
    made = described(*map(torch.from_numpy, (points, labels)), len(model.classes), OWN, own_space(model._classifier))
    return acclimate.Model(model._classifier, memory=Memory().with_profiles([made]))


@pytest.fixture(scope="module")
def model():
    return with_own_profile(*at(0, 240, 0))


def taught(model, place, seed, **options):
    points, labels = at(place, 160, seed)
    return acclimate.adapt(model, points, labelled=(points[:12], labels[:12]), **options)


@pytest.fixture(scope="module")
def both(model):
    return taught(taught(model, 1, 1, site="north", source=at(0, 240, 0)), 2, 2)


def drifts(model, place, **options):
    return acclimate.drift(model, at(place, 60, 50 + place)[0], **options)


def test_every_site_is_kept_and_reported(both, tmp_path):
    assert all(accuracy(both, at(site, 400, 9)) >= 0.95 for site in range(3))
    assert [(row["site"], row["kept"]) for row in both.details["earlier_sites"]] == [("source", True), ("north", True)]
    found = [drifts(both, site) for site in range(4)]
    assert [each.drifted for each in found] == [False, False, False, True]
    assert [each.site for each in found[:3]] == ["source", "north", "site-1"]
    assert drifts(both, 1, site="site-1").drifted
    assert "They resemble “north”" in drifts(both, 1, site="site-1").verdict
    with pytest.raises(acclimate.UsageError, match=r"knows no site 'south'.*'north'"):
        drifts(both, 1, site="south")


def test_with_no_keep_source_the_loss_is_reported_and_the_site_is_no_longer_served(both, tmp_path):
    points, labels = at(3, 160, 3)
    run = acclimate.adapt(both, points, tmp_path, labelled=(points[:40], (labels[:40] + 1) % 4), keep_source=False)
    row = run.details["earlier_sites"][1]
    assert row["before"] > 0.95
    assert row["after"] == pytest.approx(accuracy(run, at(1, 400, 9)), abs=0.1)
    assert row["after"] < 0.6
    assert "<td>north</td>" in (tmp_path / "report.html").read_text("utf-8")
    assert drifts(run, 1).drifted
    assert "has since been adapted away" in drifts(run, 1).verdict
    again = taught(run, 2, 4, keep_source=True)
    assert accuracy(again, at(1, 400, 9)) > 0.8
    assert drifts(again, 1).drifted is False


def test_a_run_that_changes_nothing_serves_no_new_site(model):
    points = at(0, 120, 1)[0] + 3 * np.eye(16, dtype=np.float32)[12]
    run = acclimate.adapt(model, points[:60], site="west", epochs=1)
    assert run.decision == "keep"
    assert acclimate.history(run).sites[1]["status"] == "seen"
    assert acclimate.drift(run, points[60:]).drifted
    assert acclimate.drift(run, points[60:], site="west").drifted
    assert drifts(run, 0).drifted is False


def test_a_run_that_changes_nothing_does_not_move_a_served_site(model, tmp_path):
    (points, labels), nudge = at(1, 600, 1), np.float32(0.54 * np.eye(16)[14])
    first = acclimate.adapt(model, points, labelled=(points[:12], labels[:12]), site="north")
    later = at(1, 200, 7)[0] + nudge
    run = acclimate.adapt(first, at(1, 600, 2)[0] + nudge, tmp_path, site="North", epochs=1)
    assert (run.decision, run.site) == ("keep", "north")
    assert "recalled" in reasons_of(run)
    before, after = (acclimate.drift(each, later) for each in (first, acclimate.load(tmp_path, module=LAYER)))
    assert before.drifted
    assert after.drifted
    assert after.shift == pytest.approx(before.shift, rel=0.01)


def test_drifts_advice_brings_back_a_site_that_was_left_but_not_lost(model):
    points = blobs(160, 1, shift=0.3)[0]
    away = acclimate.adapt(model, points + np.float32(3 * np.eye(16)[9]), method="shot", epochs=1)
    assert "Adapt to it again" in drifts(away, 0).verdict
    home = [acclimate.adapt(away, at(0, 120, 3)[0], keep_source=flag, epochs=1) for flag in (False, None)]
    assert [(run.decision, drifts(run, 0).drifted) for run in home] == [("keep", True), ("keep", False)]
    assert "not-served" in reasons_of(home[0])


def test_another_sites_labels_vouch_for_nothing():
    torch.manual_seed(0)
    guessing, (points, labels) = acclimate.wrap(torch.nn.Linear(16, 4), classes=range(4)), at(1, 120, 1)
    first = acclimate.adapt(guessing, points, labelled=(points[:12], labels[:12]), epochs=3)
    forgetful = acclimate.Model(first.model._classifier)
    noise = np.random.default_rng(0).normal(0, 2, (120, 16)).astype(np.float32)
    runs = [acclimate.adapt(start, noise, epochs=3) for start in (first, forgetful)]
    assert {(run.decision, run.unreliable, run.details["labels"]) for run in runs} == {(runs[1].decision, True, 0)}
    assert reasons_of(runs[0])["labels-elsewhere"] == {"labels": 12, "sites": "site-1"}


def test_sites_are_recognised_named_and_told_apart(model):
    first = taught(model, 1, 1)
    named = acclimate.adapt(first, at(1, 60, 2)[0], site="north", epochs=1)
    assert first.site == "site-1"
    assert reasons_of(named)["site-renamed"]["site"] == "north"
    assert named.details["labels"] == 12
    twin = acclimate.adapt(named, at(1, 60, 3)[0], site="south", epochs=1)
    assert reasons_of(twin)["site-like"]["like"] == "north"
    assert twin.details["labels"] == 0
    changed = acclimate.adapt(named, at(2, 60, 4)[0], site="north", epochs=1)
    assert reasons_of(changed)["site-changed"] == {"site": "north"}
    assert changed.details["labels"] == 12
    assert [row["site"] for row in taught(changed, 3, 6).details["earlier_sites"]] == ["source", "north"]
    assert [(site["name"], site["labels"]) for site in acclimate.history(changed).sites] == [
        ("source", 0),
        ("north", 12),
    ]
    assert acclimate.adapt(changed, at(1, 60, 5)[0], site="north", epochs=1).details["labels"] == 12
    with pytest.raises(acclimate.UsageError, match="--site takes a name"):
        acclimate.adapt(model, at(1, 60, 2)[0], site=" ")


def test_batches_too_small_to_adapt_to_add_up(gaussians):
    model, later = gaussians.model, blobs(400, seed=9, shift=1)
    for day in range(8):
        run = acclimate.adapt(
            model, blobs(8, seed=10 + day, shift=1)[0], site="line", source=gaussians.source, epochs=3
        )
        model = run.model
        assert day or run.decision == "keep"
    assert reasons_of(run)["recalled"]["images"] == 56
    assert accuracy(model, later) > 0.95 > accuracy(gaussians.model, later)


def test_new_labels_overrule_what_earlier_days_taught(model):
    points, labels = at(1, 160, 1)
    first = acclimate.adapt(model, points, labelled=(points[labels > 1][:12], labels[labels > 1][:12]), epochs=5)
    points, labels = at(1, 160, 2)
    swapped = np.array([1, 0, 2, 3])[labels]
    # No one layer can serve both the source and these labels.
    labelled = points[labels < 2][:12], swapped[labels < 2][:12]
    second = acclimate.adapt(first, points, labelled=labelled, keep_source=False)
    later, truth = at(1, 400, 9)
    assert second.details["labels"] == 24
    assert accuracy(second, (later, np.array([1, 0, 2, 3])[truth])) > 0.9


@given(st.lists(st.sets(st.integers(0, 30), min_size=1), min_size=2, max_size=4))
def test_samples_merge_into_their_union_with_the_newest_row_of_each(days):
    merged, expected = Sample.empty(), {}
    for number, day in enumerate(days):
        hashes, values = [bytes([each]) for each in day], torch.tensor([[each, number] for each in day]).float()
        merged = merged.merged(
            Sample.of(hashes, torch.full((len(day),), number), {"both": values, str(number): values})
        )
        expected |= dict.fromkeys(day, number)
    assert merged.features["both"].tolist() == sorted(map(list, expected.items()))
    assert merged.classes.tolist() == [expected[key[0]] for key in merged.hashes]
    assert {key[0] for key in merged.seen_in("0").hashes} == days[0]


def test_what_is_stored_is_bounded(both, monkeypatch):
    monkeypatch.setattr("acclimate._sites.limits.MOST_SITES", 3)
    monkeypatch.setattr("acclimate._sites.limits.MOST_BYTES", 3 * 40 * 32)
    monkeypatch.setattr("acclimate._models.sites.MOST_STEPS", 3)
    run = taught(both, 3, 3)
    found = acclimate.history(run)
    assert [(site["images"], site["labels"]) for site in found.sites[1:]] == [(40, 12)] * 2
    assert "has forgotten “north” and its 12 labels" in " ".join(run.warnings)
    assert [step["site"] for step in found.steps] == [None, "site-1", "site-2"]


def overlapping(count, share, seed):
    generator = np.random.default_rng(seed)
    labels = (generator.random(count) < share).astype(int)
    return (generator.normal(0, 1, (count, 32)) + 2 * np.eye(32)[0] * labels[:, None]).astype(np.float32), labels


def test_drift_gives_the_true_shares_and_an_accuracy_that_follows_them():
    model, (points, labels) = with_own_profile(*overlapping(1000, 0.1, 0)), overlapping(300, 0.93, 1)
    found = acclimate.drift(model, points)
    low, high = found.share_intervals["1"]
    assert found.drifted is False
    assert found.only_shares_moved
    assert "needs no adapting" not in found.verdict
    assert found.shares["1"] == pytest.approx((0.1, 0.93), abs=0.07)
    assert 0.7 < low < labels.mean() < high
    assert accuracy(model, (points, labels)) == pytest.approx(found.estimated_accuracy, abs=0.1)
    assert found.estimated_accuracy < 0.5


def test_the_intervals_of_the_shares_hold_the_truth():
    held = []
    for seed in range(40):
        share, generator = (seed % 4 + 0.5) / 4, np.random.default_rng(seed)
        scores = generator.normal(2.0 * (generator.random(100) < share), 1)
        likelihoods = torch.tensor(np.stack([-(scores**2), -((scores - 2) ** 2)], 1) / 2).float()
        found = estimate_shares(likelihoods, torch.tensor([500, 500]), np.arange(100))
        held.append(found.low[1] <= share <= found.high[1] and found.high[1] - found.low[1] < 0.35)
    assert np.mean(held) >= 0.9


def test_the_interval_of_a_share_reaches_none_and_all():
    found = estimate_shares(torch.tensor([[0.0, -4, -4]] * 50), torch.tensor([100, 100, 100]), np.arange(50))
    assert found.high[0] == 1
    assert found.low[1:].tolist() == [0, 0]


def test_the_frames_of_a_few_clips_give_a_wide_interval_of_a_share():
    likelihoods = torch.tensor([[0.0, -9]] * 100 + [[-9.0, 0]] * 100)
    alone, in_clips = (
        estimate_shares(likelihoods, torch.tensor([500, 500]), np.arange(200) // size) for size in (1, 25)
    )
    assert in_clips.estimate.equal(alone.estimate)
    assert (alone.high - alone.low).max() < 0.2
    assert (in_clips.high - in_clips.low).min() > 0.5


def test_the_spec_survives_json():
    spec = RunSpec("shot", ["elr"], {"elr.beta": 0.5}, "north", prior={"a": 1.0}, reading=acclimate.Reading(page=2))
    assert RunSpec.from_json(json.loads(json.dumps(spec.as_json()))) == spec != replace(spec, site=None)
