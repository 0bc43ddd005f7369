import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from reasons import reasons_of
from sklearn.metrics import silhouette_score
from support import accuracy, blobs, shape_images, tiny_transformer
from torch.nn import functional

import acclimate
from acclimate._adapt.auto import batch_norm as statistics
from acclimate._adapt.auto.depth import affordable_depth
from acclimate._core import deciding
from acclimate._core.space import silhouette
from acclimate._data.images import open_images
from acclimate._fitting.workbench import Workbench
from acclimate._frozen import near_duplicates as duplicates
from acclimate._frozen.teacher import Teacher


@given(seed=st.integers(0, 1000), classes=st.integers(2, 9))
def test_the_silhouette_is_scikit_learns(seed, classes):
    unit = functional.normalize(torch.randn(25, 4, generator=torch.Generator().manual_seed(seed)))
    labels = (torch.arange(25) ** 2 + seed) % classes * 3
    assert silhouette(unit, labels) == pytest.approx(silhouette_score(unit, labels, metric="cosine"), abs=1e-4)


def test_a_shift_is_undone_with_no_options(gaussians):
    run = acclimate.adapt(gaussians.model, gaussians.target[0])
    assert accuracy(run.model, blobs(400, seed=9, shift=1)) > 0.95
    assert (run.decision, run.confirmed) == ("adopt", None)
    assert [row["name"] for row in run.details["candidates"]] == ["unchanged", "usual shares"]


def test_with_no_shift_the_model_comes_back_unchanged_with_the_reason(gaussians):
    points = blobs(200, seed=5)[0]
    run = acclimate.adapt(gaussians.model, points)
    np.testing.assert_array_equal(run.predictions.probabilities, gaussians.model.predict(points).probabilities)
    assert run.decision == "keep"
    assert run._result.candidates[-1].outcome == "not-better"


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("counts", [(200, 0, 0, 0), (0, 100, 100, 0), (160, 50, 20, 8), (5, 5, 5, 5)])
def test_skewed_and_tiny_targets_are_not_harmed(counts, seed, gaussians):
    points, labels = blobs(800, seed=seed, shift=0.7)
    rows = np.concatenate([np.flatnonzero(labels == label)[:count] for label, count in enumerate(counts)])
    target = points[rows], labels[rows]
    assert (
        accuracy(acclimate.adapt(gaussians.model, target[0], seed=seed).model, target)
        >= accuracy(gaussians.model, target) - 0.01
    )


def test_labels_veto_a_change_that_looks_good_without_them(gaussians):
    points, labels = gaussians.target
    said = np.array(gaussians.model.predict(points).labels).astype(int)
    # Here the labels side with the source model, against the clusters.
    disputed = np.flatnonzero(said != labels)[:12]
    run = acclimate.adapt(gaussians.model, points, labelled=(points[disputed], said[disputed]))
    assert run.details["settings"]["chosen"] == "unchanged"
    assert run.details["candidates"][0]["labelled_right"] == 12


def test_an_option_that_auto_has_no_use_for_is_refused(gaussians):
    with pytest.raises(acclimate.UsageError, match="utep"):
        acclimate.adapt(gaussians.model, gaussians.target[0], settings={"utep.bias": 0})


def test_a_large_target_is_searched_on_a_sample(gaussians, monkeypatch):
    monkeypatch.setattr("acclimate._adapt.auto.gathering._SAMPLE", 120)
    run = acclimate.adapt(gaussians.model, gaussians.target[0])
    assert reasons_of(run)["sampled"] == {"searched": 120, "images": 240}
    assert len(run.predictions) == 240
    assert accuracy(run.model, gaussians.target) > 0.95


@pytest.mark.parametrize("informed", [True, False])
def test_a_good_teacher_is_distilled_and_a_useless_one_is_set_aside(informed, shapes, tmp_path, monkeypatch):
    tiny_transformer(tmp_path / "teacher", "dinov2")
    (images, labels), real = shape_images(90, seed=4, shifted=True), Teacher.features

    def features(self, seen, student):
        noise = torch.randn(real(self, seen, student).shape, generator=torch.Generator().manual_seed(0))
        return noise + 9 * informed * functional.one_hot(torch.from_numpy(labels[seen.rows]), noise.shape[1])

    monkeypatch.setattr(Teacher, "features", features)
    run = acclimate.adapt(shapes.model, images, tmp_path / "run", teacher=tmp_path / "teacher")
    assert ("teacher-unsuited" in reasons_of(run)) != informed
    assert accuracy(tmp_path / "run", (images, labels)) > 0.9 > accuracy(shapes.model, (images, labels))
    adapted, original = (acclimate.load(each)._classifier.state_dict() for each in (tmp_path / "run", shapes.model))
    assert {key: value.shape for key, value in adapted.items()} == {key: value.shape for key, value in original.items()}


def test_depth_follows_the_budget(shapes):
    encoder = Workbench("cpu").encoder(acclimate.load(shapes.model)._classifier, "head", open_images(shapes.target))
    depths = [affordable_depth(encoder, 5000, minutes) for minutes in (0, 0.02, 5)]
    assert [depth and depth.tune for depth in depths] == [None, "head", "all"]


@pytest.mark.parametrize(("budget", "tries"), [(0, False), (5, True)])
def test_a_large_shift_is_tuned_deeper_when_the_budget_allows(budget, tries, shapes, monkeypatch):
    monkeypatch.setattr(deciding, "_LARGE_SHIFT", 0.1)
    monkeypatch.setattr(duplicates, "_FEATURE_DISTANCE", 0)
    target = shape_images(210, seed=4, shifted=True)
    kept = acclimate.adapt(shapes.model, target[0], teacher=None, budget=budget)
    assert kept.model._classifier.trunk.fingerprint() == acclimate.load(shapes.model)._classifier.trunk.fingerprint()
    assert "trunk-kept" in reasons_of(kept)
    run = acclimate.adapt(shapes.model, target[0], teacher=None, budget=budget, keep_source=False)
    first_layers = [next(model._classifier.trunk.parameters()) for model in (run.model, kept.model)]
    assert torch.equal(*first_layers) != tries
    assert ("restated" in reasons_of(run)) == tries
    assert ("small-budget" in reasons_of(run)) != tries
    assert accuracy(run.model, target) > accuracy(shapes.model, target) + 0.25


def test_cached_statistics_are_those_that_were_computed(shapes, empty_cache, monkeypatch):
    model, images = acclimate.load(shapes.model)._classifier, open_images(shapes.target)
    computed = statistics.with_target_statistics(Workbench("cpu"), model, images)
    other = statistics.with_target_statistics(Workbench("cpu"), model, open_images(shapes.source))
    monkeypatch.setattr(statistics, "reestimate_statistics", None)
    cached = statistics.with_target_statistics(Workbench("cpu"), model, images)
    assert cached.fingerprint == computed.fingerprint not in (model.fingerprint, other.fingerprint)


def test_one_batch_previews_what_new_statistics_do(shapes, empty_cache, monkeypatch):
    model, images, workbench = acclimate.load(shapes.model)._classifier, open_images(shapes.target), Workbench("cpu")
    preview = statistics.logits_on_own_statistics(workbench, model, images)
    renewed = statistics.with_target_statistics(workbench, model, images)
    before, after = (workbench.forward_pass(each, images).logits[: len(preview)] for each in (model, renewed))
    assert (preview - after).abs().mean() < (before - after).abs().mean() / 3
    monkeypatch.setattr(statistics, "reestimate_statistics", None)
    assert torch.equal(statistics.logits_on_own_statistics(workbench, model, images), preview)
