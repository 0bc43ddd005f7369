"""What a run says of later images, and of the class shares that it assumed."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from reasons import reasons_of
from support import SHAPES, accuracy, blobs, linear_model, shape_images, tiny_transformer
from torch.nn import functional

import acclimate
from acclimate._analysis.checks import check_rows
from acclimate._data.images import open_images
from acclimate._data.tables.answers import CHECK_FILE, AnswerTable
from acclimate._engine.runtime import get_runtime
from acclimate._frozen.teacher import Teacher
from acclimate._report.class_figures import losing_classes
from acclimate._runs.result_file import read_result


def line(count, seed, rare=0.5, move=0.0):
    """Two classes that overlap along one direction. A `move` lowers that feature, and shows in another too."""
    generator = np.random.default_rng(seed)
    labels, points = (np.arange(count) < rare * count).astype(int), generator.standard_normal((count, 16))
    points[:, 0] += 3 * labels - move
    points[:, 8:] += move
    return points.astype(np.float32), labels


@pytest.fixture(scope="module")
def inspection():
    source = line(400, seed=0)
    return linear_model(*source), source


def test_a_target_of_nearly_one_class_is_not_cut_in_half_without_a_word(inspection):
    model, source = inspection
    points, labels = line(400, seed=1, rare=0.01)
    points[:, 8:] += 2
    run = acclimate.adapt(model, points, source=source)
    assert accuracy(run.model, (points, labels)) >= accuracy(model, (points, labels)) > 0.85
    assert run.decision == "unsure"
    assert reasons_of(run)["shares-assumed"]["assumes"] == "usual shares"
    assert run.best_guess is not None
    assert run.confirmed is None


def test_the_shares_of_the_source_settle_it(inspection):
    model, source = inspection
    target, later = line(400, seed=1, move=2), line(400, seed=2, move=2)
    assert acclimate.adapt(model, target[0], source=source).decision == "unsure"
    run = acclimate.adapt(model, target[0], source=source, prior="source")
    assert run.decision == "adopt"
    assert run.details["prior"] == {"0": 0.5, "1": 0.5}
    assert "shares-assumed" not in reasons_of(run)
    assert accuracy(run.model, later) > 0.85 > 0.75 > accuracy(model, later)
    with pytest.raises(acclimate.UsageError, match="does not record them"):
        acclimate.adapt(model, target[0], prior="source")


def test_the_check_and_the_estimate_are_not_flattered_by_a_student_that_memorises(tmp_path):
    def wide(count, seed, shift):
        points, labels = blobs(count, seed, shift)
        extra = 1.5 * np.random.default_rng(seed).standard_normal((count, 300)).astype(np.float32)
        return np.hstack([points, extra]), labels

    source, (points, labels), later = wide(600, 0, 0), wide(90, 1, 2), wide(600, 2, 2)
    model, given = linear_model(*source), {"source": source, "prior": "source"}
    result = acclimate.adapt(model, points, tmp_path, **given)._result
    truth, rows = labels[open_images(points).rows], check_rows(result)
    handed_over = acclimate.load(tmp_path, module=torch.nn.Linear(316, 4))
    sample = handed_over._memory.sites[-1].sample
    assert not sample.only({result.hashes[row].tobytes() for row in rows}).weights.any()
    said = np.array(handed_over.predict(points).labels, dtype=int)[open_images(points).rows]
    for row in rows:
        AnswerTable(tmp_path / CHECK_FILE).put(result.hashes[row].tobytes().hex(), "", str(truth[row]))
    run = acclimate.adapt(model, points, tmp_path, force=True, **given)
    unseen = float((said[rows] == truth[rows]).mean())
    assert run.measured["images"] == 30
    assert run.measured["after"]["value"] == pytest.approx(unseen)
    assert sum(each["images"] for each in run.measured["recall"].values()) == 30
    low, high = run.accuracy_range["after"]
    assert low < run.estimated_accuracy["after"] < min(high, accuracy(run.model, later) + 0.05)
    assert json.loads((tmp_path / "run.json").read_text())["accuracy_range"] == run.accuracy_range


def test_labels_give_each_class_its_recall_and_a_loss_is_named(inspection):
    model, source = inspection
    points, labels = line(400, seed=1, rare=0.04, move=-1.5)
    rows = np.r_[:4, 100:140]
    run = acclimate.adapt(model, points, source=source, labelled=(points[rows], labels[rows]))
    recalls = run.details["estimated_recall"]
    assert recalls["0"]["after"] > recalls["0"]["before"] + 0.2
    assert run.details["labels"] == len(rows)
    assert losing_classes(run._result, {}) == ["1"]
    later = line(400, seed=2, rare=1, move=-1.5)
    assert 0.5 < accuracy(run.model, later) < accuracy(model, later)


@pytest.mark.parametrize("model_can_see_it", [False, True])
def test_a_model_on_the_teacher_is_always_saved_and_recommended_where_it_is_better(
    model_can_see_it, shapes, tmp_path, monkeypatch
):
    tiny_transformer(tmp_path / "teacher", "dinov2")
    (images, labels), real = shape_images(90, seed=4), Teacher.features
    # The teacher sees the classes that the user's labels follow, which may have nothing to do with the pictures.
    labels = labels if model_can_see_it else np.random.default_rng(0).permutation(labels)
    by_hash = dict(zip(open_images(images).hashes, labels[open_images(images).rows].tolist(), strict=True))

    def features(self, seen, student):
        plain = real(self, seen, student)
        return plain + 30 * functional.one_hot(torch.tensor([by_hash[key] for key in seen.hashes]), plain.shape[1])

    monkeypatch.setattr(Teacher, "features", features)
    arguments = {"teacher": tmp_path / "teacher", "namer": None, "labelled": (images[:24], labels[:24])}
    arguments["keep_source"] = False
    monkeypatch.setattr("acclimate._adapt.auto.gathering._suits", lambda *_: True)
    run = acclimate.adapt(shapes.model, images, tmp_path / "run", **arguments)
    assert run.teacher_model.id == acclimate.load(tmp_path / "run/teacher-model").id
    assert (run.recommended, run.confirmed) == ("model" if model_can_see_it else "teacher-model", None)
    if not model_can_see_it:
        saved = acclimate.load(tmp_path / "run/teacher-model")
        seen = Teacher(str(tmp_path / "teacher"), get_runtime("cpu"))
        logits = saved._classifier.logits_from(seen.features(open_images(images), saved._classifier))
        assert logits.argmax(1).tolist() == list(by_hash.values())
        assert len(saved.predict(images[:2])) == 2
        assert saved.id != run.model.id
        assert run.details["teacher_model"]["gain"] > 0.2
        assert run.details["teacher_model"]["work"] > 0
        rows = [
            (path, SHAPES[by_hash[bytes.fromhex(key)]])
            for key, path in read_result(run.path / "result.npz")[1].questions.items()
        ]
        found = acclimate.confirm(run, pd.DataFrame(rows[:10], columns=["path", "label"]))
        assert (found.confirmed, found.recommended) == (True, "teacher-model")
        # With no profile it would lose the source, which the default must keep.
        assert acclimate.adapt(shapes.model, images, **arguments | {"keep_source": None}).recommended == "model"
        acclimate.adapt(shapes.model, images, tmp_path / "run", teacher=None, force=True)
        assert not (tmp_path / "run/teacher-model").exists()


def test_a_class_of_a_few_labelled_images_is_found_among_later_ones():
    def wide(count, seed, rare):
        """With so many features that a few images can be learned by heart."""
        points, labels = line(count, seed, rare)
        return np.hstack([points, np.random.default_rng(seed).standard_normal((count, 48), np.float32)]), labels

    model, (points, labels) = linear_model(*wide(400, 0, 0.5)), wide(150, 1, 0.04)
    points[:, 0] += 1.5

    adapted = acclimate.adapt(model, points, labelled=(points[:100], labels[:100])).model
    for later, truth in (wide(400, 2, share) for share in (0, 1)):
        assert accuracy(adapted, (later + 1.5 * np.eye(64, dtype=np.float32)[0], truth)) > 0.85
