import json

import numpy as np
import pytest
import torch
from reasons import reasons_of, view_of
from sklearn.metrics import cohen_kappa_score
from support import accuracy, blobs, linear_model
from torch import nn

import acclimate
from acclimate._core.space import kappa
from acclimate._data.images import open_images
from acclimate._frozen.near_duplicates import scenes
from acclimate._report.status import Action


def by_stain(count, seed, is_target):
    """Two classes, and two far tighter groups that mean nothing. In the source the groups follow the classes."""
    generator = np.random.default_rng(seed)
    labels, points = np.arange(count) % 2, 0.4 * generator.standard_normal((count, 16))
    stain = (
        generator.integers(0, 2, count) if is_target else np.where(generator.random(count) < 0.7, labels, 1 - labels)
    )
    points[:, :4] += 0.8 * labels[:, None] + 0.8 * is_target
    points[:, 10:] += 2 * is_target
    points[:, 4:10] += 3 * stain[:, None]
    return points.astype(np.float32), labels


def test_kappa_is_scikit_learns():
    first, noise = torch.randn(2, 200, 5, generator=torch.Generator().manual_seed(0))
    assert kappa(first, first + noise) == pytest.approx(cohen_kappa_score(first.argmax(1), (first + noise).argmax(1)))


def test_tight_groups_are_not_taken_for_classes():
    source, target = by_stain(400, 0, False), by_stain(400, 1, True)
    model = linear_model(*source)
    run = acclimate.adapt(model, target[0], source=source, prior="source", epochs=3)
    assert accuracy(model, target) < 0.7
    assert accuracy(run.model, target) > 0.85


def test_the_estimate_follows_the_accuracy(gaussians):
    run = acclimate.adapt(gaussians.model, gaussians.target[0], source=gaussians.source)
    truth = {"before": accuracy(gaussians.model, gaussians.target), "after": accuracy(run.model, gaussians.target)}
    assert truth["after"] > truth["before"] + 0.2
    assert run.estimated_accuracy == pytest.approx(truth, abs=0.1)
    assert run.decision == "adopt"
    assert not run.unreliable
    later = run.model.predict(blobs(400, seed=9, shift=1)[0])
    assert later.confidences.mean() == pytest.approx(run.estimated_accuracy["after"], abs=0.02)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("has_source", [True, False])
def test_a_random_network_never_gets_a_plain_use_it(seed, has_source, gaussians):
    torch.manual_seed(seed)
    model = acclimate.wrap(nn.Linear(16, 4), classes=range(4))
    run = acclimate.adapt(model, gaussians.target[0], source=gaussians.source if has_source else None, epochs=3)
    assert view_of(run).advice.action is not Action.TAKE
    assert run.decision != "adopt" or run.unreliable


def test_when_unsure_the_run_holds_the_users_model_and_a_best_guess(gaussians, tmp_path):
    torch.manual_seed(0)
    model, points = acclimate.wrap(nn.Linear(16, 4), classes=range(4)), gaussians.target[0]
    run = acclimate.adapt(model, points, tmp_path, source=gaussians.source, epochs=3)
    record = json.loads((tmp_path / "run.json").read_text())
    assert (
        record["decision"],
        record["unreliable"],
    ) == ("unsure", True)
    kept, guess = (acclimate.load(tmp_path / name, module=nn.Linear(16, 4)) for name in ("model", "best-guess"))
    np.testing.assert_array_equal(kept.predict(points).probabilities, model.predict(points).probabilities)
    assert guess.predict(points).labels == run.best_guess.predict(points).labels != kept.predict(points).labels
    acclimate.adapt(gaussians.model, points, tmp_path, force=True)
    assert not (tmp_path / "best-guess").exists()


@pytest.mark.parametrize("shares", [(0.1, 0.6, 0.3, 0), (0.4, 0.1, 0.2, 0.3)])
def test_the_prior_binds(shares, gaussians):
    # The classes overlap, so that the images alone cannot settle the shares.
    points = gaussians.target[0] + np.random.default_rng(0).normal(0, 1.5, (240, 16)).astype(np.float32)
    run = acclimate.adapt(gaussians.model, points, prior=dict(enumerate(shares)))
    found = np.bincount(np.array(run.predictions.labels, dtype=int), minlength=4) / len(points)
    assert found == pytest.approx(shares, abs=0.06)


def test_tuning_past_the_budget_is_announced(shapes, capsys):
    options = {"teacher": None, "tune": "all", "epochs": 1}
    run = acclimate.adapt(shapes.model, shapes.target, budget=0, **options)
    assert "over the budget" in capsys.readouterr().err
    assert "over-budget" in reasons_of(run)
    assert {"over-budget", "small-budget"}.isdisjoint(
        reasons_of(acclimate.adapt(shapes.model, shapes.target, **options))
    )


def test_near_identical_frames_are_one_scene_and_look_alikes_are_not():
    generator = np.random.default_rng(0)
    scene = np.concatenate([np.arange(30), np.repeat([3, 7], 10)])
    pixels = generator.integers(20, 230, (30, 24, 24, 3))[scene] + generator.integers(-3, 4, (50, 24, 24, 3))
    images = open_images(pixels.astype(np.uint8))
    # The network sees five scenes at a time as the same.
    features = torch.eye(6)[scene[images.rows] // 5] + 0.01 * torch.randn(50, 6)
    first = scenes(images, features).numpy()
    assert len(set(first)) == 30
    assert (scene[images.rows][first] == scene[images.rows]).all()
