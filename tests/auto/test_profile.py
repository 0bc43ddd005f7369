import dataclasses
import shutil

import numpy as np
import pytest
import torch
from reasons import reasons_of
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from support import SHAPES, blobs, shape_images, tiny_transformer

import acclimate
from acclimate._adapt.auto.opinions import lda_opinion
from acclimate._models.profile import Profile
from acclimate._models.profile_file import profiles_as_bytes


@pytest.fixture(scope="module")
def teacher(tmp_path_factory):
    folder = tmp_path_factory.mktemp("teacher")
    tiny_transformer(folder, "dinov2")
    return folder


def test_a_profile_classifies_as_scikit_learns_shrunk_discriminant_does():
    points, labels = map(torch.from_numpy, blobs(400, seed=0))
    points = points @ torch.randn(16, 16, generator=torch.Generator().manual_seed(0))
    made = Profile.of(points, labels, 4, "", "")
    standard = made.standardised(points)

    class Shrunk:
        def fit(self, rows):
            plain = np.cov(rows.T, bias=True)
            self.covariance_ = plain + plain.trace() / 16 * np.eye(16)

    expected = LinearDiscriminantAnalysis("lsqr", covariance_estimator=Shrunk()).fit(standard, labels)
    np.testing.assert_allclose(made.logits(standard).softmax(1), expected.predict_proba(standard), atol=1e-3)


def test_drawn_features_are_like_the_source_whichever_way_its_axes_point():
    torch.manual_seed(0)
    labels = torch.arange(600) % 2
    features = torch.randn(600, 6) @ torch.randn(6, 6) + 3 * labels[:, None]
    profile = Profile.of(features, labels, 2, "teacher", "space")
    drawn, classes = profile.drawn(40_000, seed=0)
    torch.testing.assert_close(drawn.T.cov(), features.T.cov(), atol=0.3, rtol=0)
    torch.testing.assert_close(drawn[classes == 1].mean(0), features[labels == 1].mean(0), atol=0.1, rtol=0)
    signs = torch.tensor([1.0, -1, -1, 1, -1, 1])
    turned = {"axes": profile.axes * signs, "class_means": profile.class_means * signs}
    flipped = dataclasses.replace(profile, covariance=signs[:, None] * profile.covariance * signs, **turned)
    torch.testing.assert_close(flipped.drawn(40_000, seed=0)[0], drawn, atol=1e-3, rtol=0)


def test_a_change_of_shares_is_no_shift_but_a_move_is():
    points, labels = map(torch.from_numpy, blobs(800, seed=0))
    made = Profile.of(points, labels, 4, "", "")
    assert made.shift(points[labels == 0]) < 0.02
    assert made.shift(points + 2 * torch.eye(16)[9]) > 0.5


@pytest.mark.parametrize(("width", "classes"), [(1536, 3), (384, 25_000)])
def test_a_profile_stays_under_ten_megabytes(width, classes):
    made = Profile.of(torch.randn(600, width), torch.arange(600) % classes, classes, "", "")
    parts = dict.fromkeys(("source", "own", "site"), made)
    assert len(profiles_as_bytes(parts, [str(number) for number in range(classes)], "")) < 10e6


def test_train_makes_one_unless_told_not_to_or_offline(shapes, teacher, cli, tmp_path, monkeypatch):
    train = ("train", shapes.source, "--backbone", "small-cnn", "--image-size", 16, "--epochs", 1, "-o")
    offline = cli(*train, tmp_path / "offline")
    assert offline.code == 0
    assert "Made no profile" in offline.err
    monkeypatch.setattr("acclimate._api.train.DEFAULT_TEACHER", str(teacher))
    cli(*train, tmp_path / "with"), cli(*train, tmp_path / "without", "--no-profile")
    assert [acclimate.load(tmp_path / name).has_profile for name in ("offline", "with", "without")] == [0, 1, 0]


@pytest.mark.parametrize("is_labelled", [True, False])
@pytest.mark.usefixtures("brief_teaching")
def test_a_profile_is_added_in_place_and_travels(is_labelled, shapes, teacher, cli, tmp_path):
    model = shutil.copytree(shapes.model, tmp_path / "model")
    source = shapes.source
    if not is_labelled:
        np.savez(source := tmp_path / "plain.npz", images=shape_images(90, seed=0)[0])
    added = cli("profile", model, source, "-o", model, "--teacher", teacher)
    assert added.code == 0
    assert ("predictions stand in" in added.err) != is_labelled
    assert all((model / file.name).read_bytes() == file.read_bytes() for file in shapes.model.iterdir())
    assert "--force" in cli("profile", model, source, "-o", model, "--teacher", teacher).err

    run = acclimate.adapt(model, shapes.target, tmp_path / "run", teacher=teacher, namer=None)
    assert set(run.estimated_accuracy) == {"before", "after"}
    acclimate.adapt(model, shapes.target, method="shot", epochs=1).model.save(tmp_path / "shot")
    for folder in ("run/model", "shot"):
        assert torch.equal(*(acclimate.load(each)._profile.class_means for each in (tmp_path / folder, model)))


@pytest.mark.usefixtures("brief_teaching")
def test_the_source_makes_a_profile_on_the_spot(shapes, teacher):
    without, given = (
        acclimate.adapt(shapes.model, shapes.target, teacher=teacher, namer=None, source=source, epochs=1)
        for source in (None, shapes.source)
    )
    assert without.estimated_accuracy is None
    assert "no-profile" in reasons_of(without)
    assert given.estimated_accuracy
    assert given.model.has_profile


@pytest.mark.usefixtures("brief_teaching")
def test_a_profile_that_cannot_be_used_says_why(shapes, teacher, tmp_path):
    acclimate.profile(shapes.model, shapes.source, tmp_path, teacher=teacher)
    run = acclimate.adapt(tmp_path, shapes.target, teacher=None)
    assert "other-teacher" in reasons_of(run)
    assert run.model.has_profile
    assert run.model.classes == SHAPES
    (tmp_path / "profile.safetensors").write_bytes((tmp_path / "profile.safetensors").read_bytes()[:100])
    with pytest.raises(acclimate.UsageError, match="safetensors is damaged"):
        acclimate.load(tmp_path)


def test_the_targets_spread_joins_the_covariance_as_the_formula_says():
    features, labels = torch.randn(60, 4, generator=torch.Generator().manual_seed(0)), torch.arange(60) % 2
    profile = Profile.of(features + 2 * labels[:, None], labels, 2, "", "")
    target = features * torch.tensor([5.0, 1, 1, 1])
    source, standard = (
        profile.standardised(features + 2 * labels[:, None]).numpy(),
        profile.standardised(target).numpy(),
    )
    means = np.stack([source[label::2].mean(0) for label in (0, 1)])
    within, own = np.cov((source - means[labels]).T, bias=True), np.cov(standard.T, bias=True)
    covariance = within + within.trace() * (0.1 * own / own.trace() + 2 / 4 * np.eye(4))
    direction = np.linalg.solve(covariance, means[1] - means[0])
    found = profile.log_likelihoods(target, 0.1).diff()[:, 0]
    assert found.numpy() == pytest.approx((standard - means.mean(0)) @ direction, abs=1e-3)


def test_what_varies_widely_at_a_site_does_not_pass_for_a_second_class():
    generator, labels = torch.Generator().manual_seed(0), torch.arange(400) % 2
    profile = Profile.of(
        torch.randn(400, 64, generator=generator) + (torch.arange(64) < 8) * labels[:, None], labels, 2, "", ""
    )
    # Every image is of the first class, and the light moves half of the features that tell the classes apart.
    light = 2 * torch.randn(300, 1, generator=generator) * ((torch.arange(64) >= 4) & (torch.arange(64) < 20))
    target = torch.randn(300, 64, generator=generator) + light
    plain, adjusted = profile.log_likelihoods(target), lda_opinion(profile, target).logits
    assert adjusted.argmax(1).float().mean() < 0.9 * plain.argmax(1).float().mean()
