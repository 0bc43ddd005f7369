"""A model is a function of its original and of the evidence of all its sites."""

import json
import shutil

import numpy as np
import pytest
import torch
from reasons import reasons_of
from support import accuracy, blobs, grainy, linear_model, shape_images, tiny_transformer

import acclimate
from acclimate._loading.originals import original_of
from acclimate._result import Reason

LAYER = torch.nn.Linear(16, 4)


def seen_by(number, count, seed):
    """Each camera pushes the images towards another class, and shows in a feature of its own."""
    points, labels = blobs(count, seed)
    move = 2.8 * np.eye(16)[number] + 3 * np.eye(16)[8 + number]
    return points + np.float32(move if number else 0), labels


SOURCE = seen_by(0, 240, 0)
MODEL = linear_model(*SOURCE)


def adapted(model, number, seed=1, **options):
    return acclimate.adapt(model, seen_by(number, 160, seed)[0], source=SOURCE, prior="uniform", **options)


def test_two_cameras_in_turn_are_both_served_and_so_is_the_source():
    model = MODEL
    assert max(accuracy(model, seen_by(number, 400, 99)) for number in (1, 2)) < 0.8
    for night in range(3):
        for number in (1, 2):
            model = adapted(model, number, seed=10 * night + number).model
            served = range(3) if night or number == 2 else range(2)
            assert min(accuracy(model, seen_by(each, 400, 99)) for each in served) > 0.93
    assert [site["status"] for site in acclimate.history(model).sites] == ["served"] * 3


def test_the_order_of_the_sites_does_not_matter():
    one, other = adapted(adapted(MODEL, 1), 2, seed=2), adapted(adapted(MODEL, 2, seed=2), 1)
    later = np.concatenate([seen_by(number, 200, 99)[0] for number in range(4)])
    assert np.mean(np.array(one.model.predict(later).labels) == other.model.predict(later).labels) > 0.99


@pytest.mark.parametrize("has_source", [True, False])
def test_adapting_again_to_the_same_images_changes_nothing(has_source, tmp_path):
    noise = np.random.default_rng(0).normal(0, 0.8, (160, 16)).astype(np.float32)
    points = seen_by(1, 160, 1)[0] + noise
    options = {"source": SOURCE if has_source else None, "prior": "uniform"}
    first = run = acclimate.adapt(MODEL, points, tmp_path / "0", **options)
    assert first.decision == "adopt"
    for day in range(1, 4):
        run = acclimate.adapt(acclimate.load(run.path, module=LAYER), points, tmp_path / str(day), **options)
        np.testing.assert_array_equal(run.predictions.probabilities, first.predictions.probabilities)
        assert run.unreliable == first.unreliable
        if has_source:
            assert set(run.estimated_accuracy.values()) == {first.estimated_accuracy["after"]}


def test_labels_give_the_same_model_whether_or_not_it_was_adapted_before():
    points, labels = seen_by(1, 160, 1)
    labelled = points[:12], np.array([1, 0, 2, 3])[labels[:12]]
    direct, in_steps = (adapted(start, 1, labelled=labelled).model for start in (MODEL, adapted(MODEL, 1)))
    later = seen_by(1, 400, 99)[0]
    np.testing.assert_allclose(direct.predict(later).probabilities, in_steps.predict(later).probabilities, atol=1e-3)


def test_the_original_travels_with_the_model_and_alone_has_a_vote(tmp_path):
    run = adapted(adapted(MODEL, 1), 2)
    run.model.save(tmp_path)
    copy = acclimate.load(tmp_path, module=LAYER)
    assert original_of(copy).fingerprint == MODEL._classifier.fingerprint
    votes = [adapted(start, 3)._result.evidence.arrays["opinions/model"] for start in (copy, MODEL)]
    np.testing.assert_allclose(*votes, atol=1e-5)


def test_with_no_profile_the_originals_head_keeps_much_of_the_source_and_the_run_says_so():
    points = seen_by(1, 160, 1)[0]
    kept, alone = (acclimate.adapt(MODEL, points, prior="uniform", keep_source=flag) for flag in (None, False))
    later = seen_by(0, 400, 99)
    assert accuracy(kept, later) > accuracy(alone, later) + 0.05
    assert accuracy(kept, seen_by(1, 400, 99)) > 0.93
    assert "source-not-kept" in reasons_of(kept)
    assert "source-not-kept" not in reasons_of(alone)


def test_a_site_with_no_estimate_gets_no_figure_but_its_loss_is_still_named():
    first = acclimate.adapt(MODEL, seen_by(1, 160, 1)[0], prior="uniform", site="north")
    second = acclimate.adapt(first, seen_by(2, 160, 2)[0], prior="uniform", keep_source=False)
    assert second.details["earlier_sites"][1] == {"site": "north", "before": None, "after": None, "kept": False}
    assert accuracy(second, seen_by(1, 400, 99)) < 0.8
    assert Reason("site-lost", {"site": "north"}) in second._result.reasons
    assert second.decision == "adopt"
    assert acclimate.history(second).sites[1]["status"] == "left"


def test_a_small_faultless_source_is_not_taken_for_a_model_that_knows_nothing():
    model = acclimate.Model(
        linear_model(*blobs(48, 0, classes=2))._classifier, {"held_out_accuracy": 1.0, "held_out_images": 4}
    )
    assert acclimate.adapt(model, blobs(120, 1, shift=1.3, classes=2)[0], prior="uniform").decision == "adopt"


@pytest.fixture(scope="module")
def nights(shapes, tmp_path_factory):
    # The random teacher's features in int8 differ between versions of the libraries.
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ACCLIMATE_PRECISION", "fp32")
        return two_nights(shapes, tmp_path_factory.mktemp("nights"))


def two_nights(shapes, root):
    """Two nightly runs with a teacher, the second with (unknown)."""
    tiny_transformer(root / "teacher", "dinov2")
    options = {"teacher": root / "teacher", "namer": None}
    model = acclimate.profile(shapes.model, shapes.source, teacher=root / "teacher")
    for name, shifted in (("first", True), ("second", False)):
        pixels, labels = grainy(*shape_images(60, seed=3, shifted=shifted))
        pixels = pixels if shifted else 255 - pixels
        more = {"site": name, "labelled": (pixels[:24], labels[:24]), "unknown": not shifted}
        model = acclimate.adapt(model, pixels, root / name, **options, **more).path
    return root


def test_the_model_on_the_teacher_knows_every_site_and_unknown(nights):
    model = acclimate.load(nights / "second/teacher-model")
    assert model.classes[-1] == "(unknown)"
    sites = acclimate.history(model).sites
    assert [(site["name"], site["status"], site["labels"]) for site in sites] == [
        ("source", "served", 0),
        ("first", "served", 24),
        ("second", "served", 24),
    ]
    again = acclimate.adapt(model, shape_images(30, seed=5, shifted=True)[0], teacher=None, site="first")
    assert again.details["labels"] == 24


def test_runs_store_each_backbone_once_and_each_model_folder_is_whole(nights, tmp_path):
    files = [file for run in ("first", "second") for file in (nights / run).rglob("backbone-*")]
    assert len(files) >= 8
    assert len({file.stat().st_ino for file in files}) == 2
    pixels = shape_images(6, seed=5)[0]
    for name in ("model", "teacher-model"):
        copy = acclimate.load(shutil.copytree(nights / "second" / name, tmp_path / name))
        assert copy.predict(pixels).labels == acclimate.predict(nights / "second" / name, pixels).labels
    (backbone,) = (tmp_path / "model").glob("backbone-*")
    backbone.write_bytes(backbone.read_bytes()[:-1] + b"x")
    with pytest.raises(acclimate.UsageError, match="does not match its checksum"):
        acclimate.load(tmp_path / "model")


def test_only_the_latest_models_that_updates_replaced_are_kept(labelled_run, camera, update):
    for _ in range(5):
        camera.answer(labelled_run, 1)
        assert not update(labelled_run)["error"]
    kept = sorted(path.parent.name for path in labelled_run.folder.glob("earlier-model*/model.json"))
    assert len(kept) == 3
    assert len(list(labelled_run.folder.glob("earlier-model*"))) == 3
    assert json.loads((labelled_run.folder / "run.json").read_text())["labels"] == 15
