"""What `adapt --find` learns, and what its model keeps."""

import csv
import json
import re

import numpy as np
import onnxruntime
import pytest
import torch
from reasons import reasons_of
from support import linear_model, notes_of, parts, shape_images, tiny_transformer
from torch.nn import functional

import acclimate
from acclimate._data.images import open_images
from acclimate._frozen.teacher import Teacher
from acclimate._runs.search import SearchQuestions


def found(model, labelled, **options):
    return acclimate.evaluate(model, labelled, **options).detection


def searched(run, points, labels, rounds=6):
    """The rows that the run asks about, eight at a time."""
    images, questions, asked = open_images(points), SearchQuestions(run._result), []
    for _ in range(rounds):
        heard = {images.hashes[index]: int(labels[images.rows[index]]) for index in asked}
        asked += [each.index for each in questions.next(heard, 8)]
    return images.rows[asked]


def test_with_no_labels_it_catches_more_within_the_rate(line):
    before, after = found(line.model, line.later, find="0"), found(line.run.model, line.later)
    assert before.false_alarms > 0.3
    assert after.false_alarms <= 0.05
    assert after.recall > before.recall_at_rate + 0.15
    assert line.run.decision == "adopt"
    assert line.run.unreliable
    assert "Only labels can tell how many" in line.run.verdict
    assert (line.run.model.find, line.run.model.false_alarms, line.model.find) == (["0"], 0.05, [])


def test_a_search_meets_the_finds_and_learns_their_new_look(line):
    usual = line.source[0][line.source[1] == 0].mean(0)
    change = 4 * np.eye(96, dtype=np.float32)[0] - usual / 2
    (points, labels), later = ((each + np.outer(kind == 0, change), kind) for each, kind in (line.target, line.later))
    first = acclimate.adapt(line.model, points, source=line.source, find="0")
    rows = searched(first, points, labels)
    assert len(set(rows)) == 48
    assert (labels[rows] == 0).sum() >= 24
    run = acclimate.adapt(line.model, points, source=line.source, find="0", labelled=(points[rows], labels[rows]))
    after = found(run.model, later)
    assert after.recall > max(0.9, found(first.model, later).recall + 0.2)
    assert after.false_alarms < 0.06
    assert not run.unreliable
    assert run.details["find"]["found"] == (labels[rows] == 0).sum()


def test_a_target_without_the_class_keeps_to_the_rate(line):
    run = acclimate.adapt(line.model, parts(600, seed=3, defects=0, site=2)[0], source=line.source, find="0")
    assert 0.02 < found(run.model, line.later).false_alarms < 0.065


def test_a_model_whose_ranking_is_best_is_kept_with_a_threshold():
    model = linear_model(*parts(2000, seed=0, defects=0.5))
    run, later = acclimate.adapt(model, parts(60, seed=1)[0], find="0", false_alarms="10%"), parts(1000, 2, 0.5)
    assert run.decision == "keep"
    assert "Your model has a new threshold" in run.verdict
    assert found(run.model, later).roc_auc == pytest.approx(found(model, later, find="0").roc_auc)
    # It was fitted to none of them, so it can be kept again.
    assert acclimate.adapt(run.model, parts(60, seed=1)[0]).decision == "keep"


def test_the_other_classes_keep_their_labels_and_two_can_be_sought():
    source, (points, _) = parts(600, 0, 0.25, kinds=4), parts(600, 1, site=2, kinds=4)
    model, later = linear_model(*source), parts(1500, 2, 0.25, site=2, kinds=4)
    recalls = acclimate.evaluate(acclimate.adapt(model, points, source=source, find="0").model, later).per_class
    assert min(recalls.values()) > 0.78 > max(acclimate.evaluate(model, later).per_class[name] for name in "123")

    points, labels = parts(1500, 1, 0.02, site=2, kinds=4)
    is_kept = (labels != 3) | (np.arange(1500) < 90)
    run = acclimate.adapt(model, points[is_kept], source=source, find=["3", "0"], false_alarms=0.1)
    both = acclimate.evaluate(run.model, later)
    assert run.model.find == ["0", "3"]
    assert both.detection.false_alarms < 0.1
    assert min(both.per_class["0"], both.per_class["3"]) > 0.7


def test_the_next_day_keeps_the_class_and_the_rate_and_adds_up(line):
    model = acclimate.threshold(line.run.model, false_alarms="2%")
    run = acclimate.adapt(model, parts(20, seed=4, site=2)[0])
    assert (run.model.find, run.model.false_alarms) == (["0"], 0.02)
    assert reasons_of(run)["recalled"]["images"] == 600
    assert found(run.model, line.later).false_alarms < 0.02
    # Its scores of the earlier images are fitted ones, so its own ranking is no candidate.
    assert [row["name"] for row in run.details["candidates"]] == ["new ranking"]
    assert not acclimate.adapt(model, line.target[0], method="tent", epochs=1).model.find


def test_without_a_profile_the_ranking_does_not_wander_from_day_to_day(line):
    model = line.run.model
    for day in range(5):
        model = acclimate.adapt(model, parts(200, 50 + day, site=2)[0]).model
    assert found(model, line.later).recall > found(line.run.model, line.later).recall - 0.1


def test_what_could_mislead_gets_a_warning(line):
    surge = acclimate.adapt(line.run.model, parts(300, 9, 0.3, site=2)[0])
    assert "score like the class" in surge.warnings[0]
    assert not acclimate.adapt(line.run.model, parts(300, 9, site=2)[0]).warnings
    library = acclimate.adapt(line.model, line.target[0], source=line.source, find="0", labelled=parts(60, 77, 0.5))
    assert library.unreliable
    assert "60 labelled images are not among" in library.warnings[0]
    assert "was made to find “0”" in acclimate.adapt(line.run.model, line.target[0], find="1").warnings[0]


def test_an_export_does_not_set_a_threshold_on_its_own_fitted_scores(line):
    bare = acclimate.Model(line.run.model._classifier.changed(alarm=line.run.model._classifier.alarm.bare))
    assert [row["name"] for row in acclimate.adapt(bare, line.target[0]).details["candidates"]] == ["new ranking"]


def test_copies_count_once_and_the_advice_can_be_followed(line, tmp_path):
    with pytest.raises(acclimate.UsageError, match=r"there are 3\. Adapt to more images\.$"):
        acclimate.adapt(line.model, np.repeat(line.target[0][-3:], 20, 0), find="0")
    copies = np.repeat(line.target[0][-19:], 2, 0)
    with pytest.raises(acclimate.UsageError, match=r"--false-alarms 5\.7%"):
        acclimate.adapt(line.model, copies, tmp_path, find="0")
    assert acclimate.adapt(line.model, copies, tmp_path, find="0", false_alarms="5.7%").model.find == ["0"]


def test_the_rate_changes_without_images_and_changes_back(line):
    looser = acclimate.threshold(line.run.model, false_alarms=0.2)
    assert 0.1 < found(looser, line.later).false_alarms < 0.22
    back = acclimate.threshold(looser, false_alarms=0.05).predict(line.later[0])
    assert back.scores == pytest.approx(line.run.model.predict(line.later[0]).scores, abs=1e-3)
    with pytest.raises(acclimate.UsageError, match="needs 1,099 distinct images"):
        acclimate.threshold(looser, false_alarms="0.1%")
    with pytest.raises(acclimate.UsageError, match="has no threshold"):
        acclimate.threshold(line.model, false_alarms=0.1)


def test_one_threshold_serves_every_site(line):
    other, later = parts(400, seed=5, site=-2)[0], parts(2000, 6, 0.25, site=-2)
    alone, both = (
        acclimate.adapt(line.run.model, other, source=line.source, keep_source=keep) for keep in (False, None)
    )
    assert found(alone.model, line.later).false_alarms > 0.2
    assert reasons_of(alone)["threshold-not-elsewhere"] == {"sites": "“source”, “site-1”"}
    for images in (line.later, later, parts(2000, 7, 0.25)):
        assert found(both.model, images).false_alarms < 0.06
        assert found(both.model, images).recall > 0.35
    assert {site["status"] for site in acclimate.history(both.model).sites} == {"served"}


def test_a_find_is_not_called_unknown(line):
    run = acclimate.adapt(line.model, line.target[0], source=line.source, find="0", unknown=True)
    assert run.model.classes[-1] == "(unknown)"
    assert run.model.find == ["0"]
    assert found(run.model, line.later).recall > found(line.run.model, line.later).recall - 0.03


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"find": "crack"}, "no class 'crack'"),
        ({"find": ["0", "1"]}, "names every class"),
        ({"false_alarms": 0.1}, "goes with --find"),
        ({"find": "0", "method": "shot"}, "--find needs --method auto"),
        ({"find": "0", "tune": "all"}, "works only with --tune head"),
        ({"find": "0", "false_alarms": "0.1%"}, "needs 1,099 distinct images"),
    ],
)
def test_what_cannot_be_done_is_refused(line, arguments, message, tmp_path):
    with pytest.raises(acclimate.UsageError, match=message):
        acclimate.adapt(line.model, line.target[0], tmp_path / "run", **arguments)
    assert not (tmp_path / "run").exists()


def test_a_run_suggests_it_only_for_a_rare_class(line):
    rare, even = (acclimate.adapt(line.model, parts(200, 8, share)[0], source=line.source) for share in (0.05, 0.5))
    assert "adapt with `--find 0`" in notes_of(rare)
    assert "--find" not in notes_of(even)


def test_every_way_out_keeps_the_threshold(shapes, cli, tmp_path):
    run, table = tmp_path / "run", tmp_path / "sorted.csv"
    made = cli("adapt", shapes.model, shapes.target, "-o", run, "--find", "slant", "--teacher", "none", "--json")
    assert json.loads(made.out)["find"]["classes"] == ["slant"]
    assert 'id="trade"' in (run / "report.html").read_text("utf-8")
    assert cli("threshold", run, "--false-alarms", "30%", "-o", tmp_path / "loose").code == 0
    model = acclimate.load(tmp_path / "loose")
    assert "30% false alarms" in cli("history", tmp_path / "loose").out

    assert cli("predict", tmp_path / "loose", shapes.target, "--sort", "-o", table).code == 0
    rows = list(csv.DictReader(table.read_text().splitlines()))
    scores = [float(row["score"]) for row in rows]
    assert scores == sorted(scores, reverse=True)
    assert 10 < sum(score > 0 for score in scores) < 25
    assert all((row["label"] == "slant") == (score > 0) for row, score in zip(rows, scores, strict=True))
    assert cli("predict", shapes.model, shapes.target, "--sort").code == 2

    expected = model.predict(shapes.target).labels
    for copy in (acclimate.export(model, tmp_path / "m.onnx"), acclimate.export(model, tmp_path / "bare", bare=True)):
        opened = acclimate.load(copy)
        assert opened.predict(shapes.target).labels == expected
        assert (opened.find, opened.false_alarms) == (
            ["slant"],
            0.3,
        )
        with pytest.raises(acclimate.UsageError, match="lacks the scores"):
            acclimate.threshold(opened, false_alarms=0.1)
    stated = onnxruntime.InferenceSession(tmp_path / "m.onnx").get_modelmeta().custom_metadata_map["find"]
    assert json.loads(stated) == {"classes": ["slant"], "false_alarms": 0.3}
    assert acclimate.select_classes(model, rename={"slant": "crack"}).find == ["crack"]
    assert acclimate.select_classes(model, keep=["slant", "down"]).find == []
    student = acclimate.adapt(tmp_path / "m.onnx", shapes.target, backbone="small-cnn", teacher=None)
    assert student.decision == "adopt"
    assert student.model.false_alarms == 0.3


def test_the_models_own_training_images_get_a_warning(shapes):
    run = acclimate.adapt(
        shapes.model, shapes.source, source=shapes.source, teacher=None, find="slant", false_alarms=0.2
    )
    assert "was trained on some of these images" in run.warnings[0]


def test_merged_classes_take_a_threshold():
    model = acclimate.select_classes(linear_model(*parts(2000, 0, 0.25, kinds=4)), rename={"0": "bad", "3": "bad"})
    points = parts(300, seed=1, defects=0, kinds=3)[0]
    run = acclimate.adapt(model, points, find="bad", false_alarms=0.2)
    assert 0.12 < np.mean(np.array(run.model.predict(parts(1000, 2, 0, kinds=3)[0]).labels) == "bad") < 0.24


def test_a_model_on_the_teacher_is_recommended_where_it_catches_more(shapes, tmp_path, monkeypatch):
    tiny_transformer(tmp_path / "teacher", "vit")
    images, real = shape_images(120, seed=4)[0], Teacher.features
    # Only the teacher can see which images are the finds.
    labels = np.where(np.random.default_rng(0).permutation(120) < 8, 2, 0)
    by_hash = dict(zip(open_images(images).hashes, labels[open_images(images).rows].tolist(), strict=True))

    def features(self, seen, student):
        plain = real(self, seen, student)
        return plain + 30 * functional.one_hot(torch.tensor([by_hash[key] for key in seen.hashes]), plain.shape[1])

    monkeypatch.setattr(Teacher, "features", features)
    monkeypatch.setattr("acclimate._adapt.auto.gathering._suits", lambda *_: True)
    rows = np.argsort(-labels, kind="stable")[:24]
    arguments = {"teacher": tmp_path / "teacher", "namer": None, "labelled": (images[rows], labels[rows])}
    run = acclimate.adapt(shapes.model, images, tmp_path / "run", find="slant", keep_source=False, **arguments)
    assert run.unreliable
    assert "Do not rely on it yet" in run.verdict
    assert re.search(r"It catches [67] of the 7 finds\.", notes_of(run))
    assert acclimate.load(tmp_path / "run/teacher-model").find == ["slant"]
    assert run.recommended == "teacher-model"
