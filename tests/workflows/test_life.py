"""What happens to a model once it is adapted: confidence, unknown images, drift and the old site."""

import json

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image
from reasons import reasons_of, view_of
from support import SHAPES, accuracy, blobs, linear_model, shape_images, tiny_transformer, write_folders

import acclimate
from acclimate._analysis.drift import movement
from acclimate._analysis.metrics import calibration_error, h_score
from acclimate._frozen.profiling import own_space
from acclimate._frozen.teacher import Teacher
from acclimate._models.profile import OWN, described
from acclimate._models.sites import Memory


def noisy(count, seed, shift):
    points, labels = blobs(count, seed, shift)
    return points + np.random.default_rng(seed).normal(shift, 1.1, points.shape).astype(np.float32), labels


def with_strangers(count, seed):
    """A fifth of the points form two groups of their own."""
    points, labels = blobs(count, seed, shift=0.5, classes=10)
    points, labels = points[labels < 5], labels[labels < 5]
    points[labels == 4] += 3 * (np.eye(16)[12] - np.eye(16)[4]) * (np.arange(count // 10) % 2)[:, None]
    return points, np.where(labels < 4, labels.astype(str), "(unknown)")


def test_the_measures_by_hand():
    confidences, right = np.array([0.95, 0.95, 0.55, 0.55]), np.array([True, False, True, True])
    assert calibration_error(confidences, right) == pytest.approx(0.45)
    assert h_score(np.array([0, 0, 0, 1, 2, 0]), np.array([0, 0, 1, 1, 2, 2]), 2) == pytest.approx(0.6)


@pytest.mark.parametrize("labels", [0, 40])
def test_an_adapted_model_is_calibrated_and_so_are_its_exports(labels, tmp_path):
    source, (points, truth), fresh = noisy(400, 0, 0), noisy(400, 1, 1), noisy(2000, 2, 1)
    labelled = (points[:labels], truth[:labels]) if labels else None
    given = {"labelled": labelled} if labels else {"prior": "source"}
    run = acclimate.adapt(linear_model(*source), points, tmp_path, source=source, epochs=6, **given)
    said = run.model.predict(fresh[0])
    right = np.array(said.labels, dtype=int) == fresh[1]
    assert run.decision == "adopt"
    assert right.mean() < 0.9
    assert calibration_error(said.confidences, right) < 0.15
    exported = run.model.unwrap()(torch.from_numpy(fresh[0])).softmax(1).detach()
    np.testing.assert_allclose(exported, said.probabilities, atol=1e-4)
    assert view_of(run).has_expected_accuracy


def test_unknowns_are_labelled_on_new_images_and_only_with_the_flag(gaussians):
    target, fresh = with_strangers(600, seed=1), with_strangers(600, seed=2)
    plain, run = (
        acclimate.adapt(gaussians.model, target[0], source=gaussians.source, unknown=flag, epochs=4)
        for flag in (False, True)
    )
    assert "seem-unknown" in reasons_of(plain)
    assert "(unknown)" not in plain.predictions.labels
    assert acclimate.evaluate(plain, fresh).h_score == 0
    assert acclimate.evaluate(run, fresh, against=plain).h_score > 0.9
    assert run.model.classes[-1] == "(unknown)"
    again = acclimate.adapt(run, fresh[0], source=gaussians.source, epochs=4)
    assert acclimate.evaluate(again, target).h_score > 0.9


def test_with_no_unknowns_few_are_rejected(gaussians):
    run = acclimate.adapt(gaussians.model, gaussians.source[0], unknown=True)
    assert np.mean(np.array(run.model.predict(blobs(400, seed=5)[0]).labels) == "(unknown)") <= 0.05
    assert run.decision == "adopt"
    assert run.model.classes[-1] == "(unknown)"


def test_labels_teach_what_is_unknown(gaussians):
    points, labels = (
        gaussians.target[0],
        np.where(gaussians.target[1] == 3, "(unknown)", gaussians.target[1].astype(str)),
    )
    run = acclimate.adapt(gaussians.model, points, labelled=(points[:16], labels[:16]), unknown=True)
    assert acclimate.evaluate(run, (points[16:], labels[16:])).h_score > 0.9


def test_a_blank_frame_is_unknown_in_the_saved_model_and_its_export(shapes, cli, tmp_path):
    noise = np.random.default_rng(3).integers(0, 256, (12, 24, 24, 3), dtype=np.uint8)
    np.savez(tmp_path / "target.npz", images=np.concatenate([shape_images(90, seed=2)[0], noise]))
    cli("adapt", shapes.model, tmp_path / "target.npz", "-o", tmp_path / "run", "--unknown", "--teacher", "none")
    Image.new("RGB", (40, 30), (9, 9, 9)).save(tmp_path / "blank.png")
    assert ",(unknown)," in cli("predict", tmp_path / "run", tmp_path / "blank.png").out
    assert accuracy(tmp_path / "run", shapes.source) > 0.85
    assert 'data-group="1"' in (tmp_path / "run/report.html").read_text("utf-8")
    assert "the last is (unknown)" in cli("export", tmp_path / "run", "-o", tmp_path / "model.onnx").err
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    classes = json.loads(session.get_modelmeta().custom_metadata_map["classes"])
    assert classes[session.run(None, {"images": np.full((1, 3, 16, 16), -1, np.float32)})[0].argmax()] == "(unknown)"
    assert (
        "needs --method auto"
        in cli("adapt", shapes.model, shapes.target, "-o", tmp_path / "x", "--unknown", "--method", "shot").err
    )


def test_a_transformers_export_names_the_unknown_class(shapes, tmp_path):
    tiny_transformer(tmp_path / "given")
    run = acclimate.adapt(tmp_path / "given", shapes.target, tmp_path / "run", unknown=True, teacher=None, epochs=1)
    saved = tmp_path / "run" / ("best-guess" if run.best_guess else "model")
    again = acclimate.load(acclimate.export(saved, tmp_path / "out"))
    assert again.classes == [*SHAPES, "(unknown)"]
    expected = acclimate.predict(saved, shapes.target).probabilities
    np.testing.assert_allclose(again.predict(shapes.target).probabilities, expected, atol=1e-4)


@pytest.fixture(scope="module")
def site():
    points, labels = map(torch.from_numpy, blobs(400, seed=0))
    return described(points, labels, 4, "", "")


def batch(count, seed, move=0.0):
    return torch.from_numpy(blobs(count, seed)[0]) + move * torch.eye(16)[9]


def test_drift_is_found_and_false_alarms_are_rare(site):
    assert np.mean([movement(site, batch(50, seed)).has_drifted is not False for seed in range(1, 61)]) <= 0.05
    assert all(movement(site, batch(50, seed, move=1.2)).has_drifted for seed in range(1, 21))
    # A test of significance alone would fire here.
    assert movement(site, batch(2000, 1, move=0.15)).has_drifted is False


def test_bursts_shares_and_few_images(site):
    bursts = batch(3, 2).repeat(100, 1) + 0.01 * torch.randn(300, 16, generator=torch.Generator().manual_seed(0))
    assert movement(site, torch.cat([batch(40, 1), bursts])).has_drifted is False
    assert movement(site, bursts).has_drifted is None
    assert movement(site, batch(5, 1, move=9)).has_drifted is None
    assert movement(site, bursts + 5 * torch.eye(16)[9]).has_drifted
    one_class = movement(site, batch(400, 1)[::4])
    assert (one_class.has_drifted, one_class.have_shares_moved) == (False, True)
    assert not movement(site, batch(100, 1)).have_shares_moved


@pytest.fixture
def profiled(shapes, tmp_path, monkeypatch):
    """The teacher sees a picture's pixels, at a small size."""

    def features(self, images, student):
        small = [np.asarray(images.picture(index).resize((6, 6))) for index in range(len(images))]
        return torch.tensor(np.stack(small)).flatten(1) / 64 - 1

    tiny_transformer(tmp_path / "teacher", "dinov2")
    monkeypatch.setattr(Teacher, "features", features)
    monkeypatch.setattr("acclimate._analysis.drift._SAME_SCENE", 0.001)
    acclimate.profile(shapes.model, shapes.source, tmp_path / "model", teacher=tmp_path / "teacher")
    return tmp_path / "model"


@pytest.mark.parametrize("method", ["auto", "shot"])
@pytest.mark.usefixtures("brief_teaching")
def test_the_command_compares_with_the_last_site(method, profiled, shapes, cli, tmp_path):
    same = write_folders(tmp_path / "same", *shape_images(45, seed=7))
    moved = write_folders(tmp_path / "moved", *shape_images(45, seed=8, shifted=True))
    Image.new("RGB", (24, 24), "red").save(same / "odd.png")
    calm, alarmed = cli("drift", profiled, same), cli("drift", profiled, moved, "--json")
    assert (calm.code, alarmed.code) == (0, 3)
    assert calm.out.splitlines()[4].endswith("odd.png")
    assert "1 of the 46 images checked (2%) is blank" in calm.out
    assert json.loads(alarmed.out)["drifted"] is True
    assert list(json.loads(alarmed.out)["shares"]) == SHAPES
    acclimate.adapt(profiled, shapes.target, tmp_path / "run", method=method, teacher=tmp_path / "teacher", namer=None)
    assert [cli("drift", tmp_path / "run", images).code for images in (same, moved)] == [3 * (method != "auto"), 0]
    few = cli("drift", profiled, same / "odd.png")
    assert few.code == 2
    assert few.out.startswith("Cannot tell")
    assert f"acclimate profile {shapes.model} SOURCE -o" in cli("drift", shapes.model, same).err


@pytest.mark.parametrize("has_images", [True, False])
def test_one_model_keeps_both_sites(has_images):
    def far(count, seed):
        """The shift puts class 1 where the source had class 0, apart from one telltale feature."""
        points, labels = blobs(count, seed)
        return points + np.float32(4 * (np.eye(16)[0] - np.eye(16)[1]) + 3 * np.eye(16)[9]), labels

    source, target = blobs(240, seed=0), far(240, 1)
    model = linear_model(*source)
    made = described(*map(torch.from_numpy, source), 4, OWN, own_space(model._classifier))
    model = acclimate.Model(model._classifier, memory=Memory().with_profiles([made]))
    options = {"source": source if has_images else None, "labelled": (target[0][:12], target[1][:12]), "epochs": 5}
    plain, both = (acclimate.adapt(model, target[0], keep_source=flag, **options) for flag in (False, None))
    forgot = accuracy(plain, blobs(400, seed=2))
    assert forgot < 0.9
    assert reasons_of(plain)["site-lost"] == {"site": "source"}
    assert plain.details["source_accuracy" if has_images else "source_estimate"]["after"] == pytest.approx(
        forgot, abs=0.08
    )
    assert min(accuracy(both, blobs(400, seed=2)), accuracy(both, far(400, 3))) > 0.95


@pytest.mark.parametrize("option", [{"tune": "all"}, {"method": "shot"}])
def test_asking_to_keep_the_source_refuses_what_would_give_it_up(option, gaussians):
    with pytest.raises(acclimate.UsageError, match="--keep-source"):
        acclimate.adapt(gaussians.model, gaussians.target[0], keep_source=True, **option)


@pytest.mark.parametrize(
    ("suite", "line"),
    [
        ("unknown", "| cells: a → b |"),
        ("drift", "| other site, 50 images | 10 | 10 |"),
        ("days", "| auto | camera |"),
        ("batches", "| cells: a → b, auto |"),
    ],
)
@pytest.mark.usefixtures("brief_teaching")
def test_the_benchmarks_of_a_models_life(suite, line, profiled, short_source_training, tmp_path):
    for seed, name in enumerate("ab"):
        write_folders(tmp_path / "field/cells" / name, *shape_images(60, seed, shifted=seed))
    write_folders(tmp_path / "field-unknown/cells/b", np.zeros((1, 24, 24, 3), np.uint8), [0])
    options = {"backbone": "small-cnn", "image_size": 8, "tune": "head", "epochs": 2, "seeds": [0], "namer": "none"}
    options["teacher"] = str(tmp_path / "teacher")
    root, pairs = (tmp_path, []) if suite == "unknown" else (tmp_path / "field", ["a:b"])
    assert line in acclimate.bench(suite, root, tmp_path / "out", pairs=pairs, **options).markdown


def test_the_unknown_benchmark_scores_what_answers_teach(profiled, short_source_training, tmp_path, cli, monkeypatch):
    monkeypatch.setattr("acclimate._bench.suites.unknown._LEFT_OUT_CLASSES", 1)
    for seed, name in enumerate("ab"):
        write_folders(tmp_path / "field/cells" / name, *shape_images(60, seed))
    red = np.random.default_rng(0).normal((200, 30, 30), 20, (20, 24, 24, 3)).clip(0, 255).astype(np.uint8)
    write_folders(tmp_path / "field-unknown/cells/b", red, [0] * 20, ["red"])
    command = ["bench", "unknown", tmp_path, "-o", tmp_path / "out", "--backbone", "small-cnn", "--image-size", 8]
    command += ["--epochs", 2, "--seeds", 0, "--teacher", tmp_path / "teacher", "--namer", "none", "--labels", 16]
    assert "needs --unseen" in cli(*command).err
    shown = cli(*command, "--unseen", 0.2)
    with_red, without = json.loads((tmp_path / "out/results.json").read_text())["cases"]
    # The source has neither the red images nor the class that is left out, so only the answers can teach them.
    assert min(with_red[measure] for measure in ("answered", "named", "left_out", "left_in")) > 70
    assert "answered" not in without
    assert "with answers: H-score" in shown.out


def test_an_adapted_model_finds_its_way_back_to_the_first_site(profiled, shapes, tmp_path):
    options = {"teacher": tmp_path / "teacher", "namer": None, "epochs": 5}
    pixels, labels = shape_images(60, seed=1, shifted=True)
    # Labels that swap two classes stand in for a site that the model cannot serve together with the first.
    swapped = pixels, np.array([1, 0, 2])[labels]
    away = acclimate.adapt(profiled, pixels, labelled=swapped, **options | {"epochs": 30, "tune": "all"}).model
    home = shape_images(60, seed=9)
    back = acclimate.adapt(away, home[0], **options)
    assert accuracy(away, home) < 0.7
    assert back.decision == "adopt"
    assert accuracy(back, home) > 0.85
