"""`threshold --accuracy`, and the `review` column from a model to its exports and its deployment."""

import json
import shutil

import numpy as np
import pytest
from cameras import class_of, day, fill_in, pictures
from PIL import Image
from support import blobs, linear_model

import acclimate
from acclimate import UsageError
from acclimate._api.threshold import accuracy_trade
from acclimate._data.tables.answers import CHECK_FILE, Answer
from acclimate._models.alarm import Alarm
from acclimate._runs.folder import RunFolder


@pytest.fixture(scope="module")
def assured(original, tmp_path_factory):
    """The original, with a threshold at its source."""
    folder = tmp_path_factory.mktemp("assured") / "model"
    acclimate.threshold(original, folder, accuracy="90%", labelled=pictures("usual", seed=20, count=150))
    return folder


def reviews(model, look, count=60):
    return acclimate.predict(model, pictures(look, seed=30, count=count)[0]).review


def answer_check(folder, label_of=class_of, count=None):
    """Answer the first questions of a run's check. `label_of` is given each image's name."""
    run = RunFolder.open(folder)
    names = {run.result.ids[row]: name for name, row in run.request.listed}
    asked = run.record.kind.sample.to_ask(run.answers())[:count]
    run.edit_answers(CHECK_FILE, lambda _: [Answer(0, names[key], label_of(names[key]), key) for key in asked])


@pytest.fixture(scope="module")
def _adapted(assured, tmp_path_factory):
    root = tmp_path_factory.mktemp("adapted")
    images = day(root / "images", "washed", seed=1, count=120)
    taught = pictures("washed", seed=2)
    acclimate.adapt(assured, images, root / "run", labelled=taught, site="dock", teacher="none", namer="none", budget=0)
    return root


@pytest.fixture
def run(_adapted, tmp_path):
    return shutil.copytree(_adapted / "run", tmp_path / "run")


def test_the_command_gives_predict_a_last_column(original, cli, tmp_path):
    images = day(tmp_path / "images", "usual", seed=20, count=90)
    # The name that any owner might give a table.
    table = tmp_path / "labels.csv"
    table.write_text("path,label\n" + "".join(f"{file},{class_of(file)}\n" for file in images.iterdir()))
    done = cli("threshold", original, "--accuracy", "85%", "--labelled", table, "-o", tmp_path / "model")
    assert "99%  takes about" in done.out
    day(images, "blue", seed=1, count=3)
    for _ in range(2):
        assert cli("predict", tmp_path / "model", images, "--top-k", 2, "-o", tmp_path / "out.csv").code == 0
    header, *rows = (tmp_path / "out.csv").read_text().splitlines()
    assert header.endswith("confidence_2,review")
    assert {row.rpartition(",")[2] for row in rows} == {"true", "false"}
    assert "85% accuracy" in cli("history", tmp_path / "model").out


def test_only_a_model_with_the_column_has_the_new_format(original, assured):
    versions = [json.loads((model / "model.json").read_text())["format_version"] for model in (original, assured)]
    assert versions == [2, 3]
    assert reviews(original, "usual", count=3) is None


def test_the_sites_own_images_are_automatic_and_accurate(assured):
    pixels, labels = pictures("usual", seed=30)
    predictions = acclimate.predict(assured, pixels)
    automatic = ~predictions.review
    assert automatic.mean() > 0.7
    assert np.mean(predictions[automatic].labels == labels[automatic]) >= 0.9
    assert not predictions[automatic].review.any()


@pytest.mark.parametrize("look", ["washed", "blue", "black"])
def test_another_sites_images_go_to_review(assured, look):
    assert reviews(assured, look).all()


def test_an_images_answer_does_not_depend_on_its_batch(assured):
    model = acclimate.load(assured)
    mixed = np.concatenate([pictures("usual", seed=30, count=6)[0], pictures("blue", seed=30, count=30)[0]])
    assert model.predict(mixed).review[:6].tolist() == [model.predict(one).review[0] for one in mixed[:6]]


def test_each_site_has_its_own_threshold():
    model = linear_model(*blobs(240, seed=0))

    def at(site, seed):
        points, labels = blobs(200, seed)
        points[:, 10] += 9 * site
        return points, labels

    for site, accuracy in [(0, 0.8), (1, 0.9), (0, 0.95)]:
        model = acclimate.threshold(model, accuracy=accuracy, labelled=at(site, seed=1))
    assert [found.accuracy for found in model.thresholds] == [0.9, 0.95]
    assert [model.predict(at(site, seed=2)[0]).review.mean().round() for site in range(3)] == [0, 0, 1]


@pytest.mark.parametrize("with_preprocessing", [False, True])
def test_an_onnx_file_gives_the_same_review(assured, tmp_path, with_preprocessing):
    file = acclimate.export(assured, tmp_path / "model.onnx", with_preprocessing=with_preprocessing)
    for look in ("usual", "washed"):
        assert reviews(file, look).tolist() == reviews(assured, look).tolist()


def test_an_onnx_file_takes_a_threshold_of_its_own(original, tmp_path):
    file = acclimate.export(original, tmp_path / "model.onnx")
    model = acclimate.threshold(file, accuracy=0.9, labelled=pictures("usual", seed=20, count=150))
    served = acclimate.deploy(model, tmp_path / "line").path / "current/model.onnx"
    assert reviews(served, "usual").mean() < 0.3
    assert reviews(served, "washed").all()


def test_int8_is_refused(assured, tmp_path):
    with pytest.raises(UsageError, match="would not hold"):
        acclimate.export(assured, tmp_path / "model.onnx", int8=True)


def test_a_new_or_bare_model_sends_every_image_to_review(assured, run, tmp_path):
    merged = acclimate.select_classes(assured, rename={"down": "slant"})
    for model in (run, merged, acclimate.export(assured, tmp_path / "bare", bare=True)):
        assert reviews(model, "usual", count=9).all()
    assert reviews(run / "unadapted-model", "usual").tolist() == reviews(assured, "usual").tolist()


def test_too_few_labels_write_nothing_and_say_how_many_more(run, tmp_path):
    answer_check(run, count=10)
    with pytest.raises(UsageError, match=r"about \d+ more labels.*10 labels so far"):
        acclimate.threshold(run, tmp_path / "model", accuracy=0.8)
    assert not (tmp_path / "model").exists()


def test_the_check_sets_a_threshold_at_the_runs_site(run, tmp_path):
    answer_check(run)
    model = acclimate.threshold(run, tmp_path / "model", accuracy=0.8)
    assert model.thresholds[0].site == "dock"
    assert model.thresholds[0].trade == accuracy_trade(run)
    assert reviews(model, "washed").mean() < 0.4
    assert reviews(model, "usual").all()
    again = acclimate.threshold(tmp_path / "model", accuracy=0.7)
    assert [found.accuracy for found in again.thresholds] == [0.7]


def test_skipped_images_count_as_mistakes(run):
    answer_check(run, lambda name: "" if class_of(name) == "down" else class_of(name))
    assert accuracy_trade(run)[0].confidence is None


def test_the_check_serves_once_its_images_are_gone(run, _adapted):
    answer_check(run)
    with_images = acclimate.threshold(run, accuracy=0.8)
    moved = (_adapted / "images").rename(_adapted / "moved")
    try:
        without = acclimate.threshold(run, accuracy=0.8)
    finally:
        moved.rename(_adapted / "images")
    assert without._classifier.review.rules[0].test.pixels is None
    assert without.thresholds[0].confidence == pytest.approx(with_images.thresholds[0].confidence, abs=0.1)


def test_images_that_the_model_has_learned_from_are_left_out(run, _adapted):
    files = sorted((_adapted / "images").iterdir())
    model = acclimate.threshold(run, accuracy=0.8, labelled=(files, list(map(class_of, files))))
    assert model.thresholds[0].labels <= 40


@pytest.mark.parametrize("name", ["label-next.csv", "confirm.csv", CHECK_FILE, "predictions.csv"])
def test_a_runs_own_tables_are_refused(run, name):
    answer_check(run, count=3)
    with pytest.raises(UsageError, match="random sample"):
        acclimate.threshold(run, accuracy=0.8, labelled=run / name)


def test_copies_count_once(original):
    pixels, labels = pictures("usual", seed=20, count=9)
    with pytest.raises(UsageError, match="the 9 labels so far"):
        acclimate.threshold(original, accuracy=0.9, labelled=(pixels.repeat(20, 0), labels.repeat(20)))


def test_the_boxes_of_a_frame_count_once(original, tmp_path):
    pixels, labels = pictures("usual", seed=20, count=60)
    rows = ["path,x1,y1,x2,y2,label"]
    for frame in range(6):
        Image.fromarray(np.hstack(pixels[frame::6])).save(tmp_path / f"{frame}.png")
        rows += [f"{frame}.png,{24 * box},0,{24 * box + 24},24,{name}" for box, name in enumerate(labels[frame::6])]
    (tmp_path / "boxes.csv").write_text("\n".join(rows))
    with pytest.raises(UsageError, match="the 6 labels so far"):
        acclimate.threshold(original, accuracy=0.9, labelled=tmp_path / "boxes.csv")


def test_a_deployment_keeps_its_candidate_and_then_the_column(waiting):
    questions = (waiting / "confirm.csv").read_bytes()
    model = acclimate.threshold(waiting, waiting, accuracy=0.9, labelled=pictures("usual", seed=20, count=150))
    assert acclimate.load(waiting).id == model.id
    assert reviews(waiting / "current/model.onnx", "usual").mean() < 0.3
    assert (waiting / "confirm.csv").read_bytes() == questions

    answer_check(waiting / "run-1")
    fill_in(waiting / "confirm.csv")
    assert acclimate.confirm(waiting).confirmed
    assert reviews(waiting / "current/model.onnx", "usual", count=9).all()

    model = acclimate.threshold(waiting, waiting, accuracy=0.6)
    assert acclimate.confirm(waiting).confirmed
    assert acclimate.load(waiting).id == model.id
    assert reviews(waiting, "washed").mean() < 0.5


def test_deploying_keeps_the_column_and_only_the_model_in_service_takes_a_threshold(original, assured, deployment):
    with pytest.raises(UsageError, match="not the model in service"):
        acclimate.threshold(assured, deployment, accuracy=0.9)
    acclimate.deploy(assured, deployment)
    acclimate.deploy(original, deployment)
    assert reviews(deployment, "usual", count=9).all()


@pytest.mark.parametrize(
    "options", [{}, {"accuracy": 95}, {"accuracy": 0.9, "false_alarms": 0.1}, {"false_alarms": 0.1, "labelled": "x"}]
)
def test_options_that_make_no_sense_are_refused(original, options):
    with pytest.raises(UsageError, match="--accuracy"):
        acclimate.threshold(original, **options)


def test_a_model_that_finds_a_rare_class_is_refused(gaussians):
    model = gaussians.model
    finder = acclimate.Model(model._classifier.changed(alarm=Alarm(classes=model.classes[:1], false_alarms=0.05)))
    with pytest.raises(UsageError, match="--find"):
        acclimate.threshold(finder, accuracy=0.9, labelled=gaussians.source)


def test_a_runs_predictions_send_to_review_what_its_model_does_after_a_switch_too(assured, tmp_path, brief_teaching):
    def column(text):
        return [line.rpartition(",")[2] for line in text.splitlines()]

    images = day(day(tmp_path / "images", "usual", seed=1, count=15), "washed", seed=1, count=15)
    run = acclimate.adapt(assured, images, tmp_path / "run", method="adabn", teacher=None).path
    assert column((run / "predictions.csv").read_text()) == ["review", *["true"] * 30]
    RunFolder.open(run).switch(by_owner=True)
    stored = column((run / "predictions.csv").read_text())
    assert stored == column(acclimate.predict(run, images).to_csv())
    assert set(stored[1:]) == {"true", "false"}
