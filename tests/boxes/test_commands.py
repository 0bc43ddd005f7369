"""The commands on boxes: the same answers as for their crops, tables that name them, and their own format back."""

import csv
import io
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from box_files import FORMATS, as_coco, as_table, as_voc, as_yolo, coco, megadetector, write, write_frames
from PIL import Image
from support import SHAPES, give, updated

import acclimate
from acclimate import Reading, UsageError
from acclimate._adapt.opening import _target_and_opinion
from acclimate._data import images
from acclimate._data.labels.labelled import open_labelled
from acclimate._data.places import Place
from acclimate._data.reading import ReadingRules
from acclimate._label.session import Session
from acclimate._loading.load import is_detections

ALONE = {"teacher": None, "namer": None, "device": "cpu"}


@pytest.fixture(scope="module")
def model(shapes):
    return acclimate.load(shapes.model)


def renamed(model, *classes):
    return acclimate.Model(model._classifier.changed(classes=list(classes)))


def rows_of(table):
    with table.open() as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize("written", FORMATS)
def test_boxes_get_the_predictions_of_their_crops(written, model, frames, truth, tmp_path):
    crops = [tmp_path / f"{number}.png" for number in range(len(truth))]
    for crop, box in zip(crops, truth, strict=True):
        Image.open(frames / box.frame).crop(box.box).save(crop)
    found = model.predict(frames, reading=Reading(boxes=written(tmp_path, truth)))
    assert np.array_equal(found.probabilities, model.predict(crops).probabilities)
    assert found.boxes == [box.box for box in truth]
    assert [path for path, _, _ in found] == [str(frames / box.frame) for box in truth]


def test_the_table_has_each_box_after_its_frame(cli, shapes, frames, truth, tmp_path):
    boxes = write(tmp_path / "t.csv", "path,x1,y1,x2,y2\nf0.png,-2.5,5,27,28\n")
    header, row = cli("predict", shapes.model, frames, "--boxes", boxes).out.splitlines()
    assert header == "path,x1,y1,x2,y2,label,confidence"
    assert row.startswith(f"{frames / 'f0.png'},-2.5,5,27,28,")


def test_frames_with_no_boxes_give_an_empty_table(model, frames, truth):
    assert model.predict(frames, reading=Reading(boxes=[])).to_csv() == "path,x1,y1,x2,y2,label,confidence\n"


def test_many_boxes_are_streamed_in_their_order(model, frames, truth, decodes, monkeypatch):
    monkeypatch.setattr(images, "_STREAMED_BOXES", 4)
    mixed = [*truth[:4], *truth[8:16], *truth[4:8], *truth[16:]]
    batches = model.stream(as_table(frames, mixed))
    boxes = next(batches).boxes
    assert len(decodes) == 2
    boxes += [box for batch in batches for box in batch.boxes]
    assert boxes == [box.box for box in mixed]
    assert len(decodes) == 3


def test_a_missing_frame_stops_a_stream_before_it_begins(model, frames, truth, monkeypatch):
    monkeypatch.setattr(images, "_STREAMED_BOXES", 4)
    (frames / "f2.png").unlink()
    with pytest.raises(UsageError, match="no such frame"):
        next(model.stream(as_table(frames, truth)))


@pytest.mark.parametrize("written", FORMATS)
def test_the_boxes_are_written_back_with_the_models_classes(written, model, frames, truth, tmp_path):
    boxes = written(tmp_path, truth)
    output = boxes.with_stem("corrected")
    reading = Reading(boxes=boxes)
    dropping = renamed(model, "slant", "new", "(unknown)")
    found = acclimate.predict(dropping, frames, write_boxes=output, reading=reading)
    kept = [(Place(path, box).name, label) for (path, label, _), box in zip(found, found.boxes, strict=True)]
    data = open_labelled(frames, rules=ReadingRules(Reading(boxes=output)))
    read_back = [(data.images.names[row], data.classes[data.labels[row]]) for row in data.images.given_order]
    assert set(found.labels) == set(dropping.classes)
    assert read_back == [pair for pair in kept if pair[1] != "(unknown)"]
    with pytest.raises(UsageError, match="--force"):
        acclimate.predict(dropping, frames, write_boxes=output, reading=reading)
    with pytest.raises(UsageError, match="is an input"):
        acclimate.predict(dropping, frames, write_boxes=boxes, reading=reading, force=True)


def test_coco_keeps_its_ids_and_all_that_was_not_read(model, frames, truth, tmp_path):
    content = coco(truth)
    content["annotations"][0]["iscrowd"] = 1
    boxes = write(tmp_path / "a.json", content)
    acclimate.predict(renamed(model, "slant", "new", "down"), boxes, write_boxes=tmp_path / "b.json")
    written = json.loads((tmp_path / "b.json").read_text())
    assert written["categories"] == [*content["categories"], {"id": 9, "name": "new"}]
    assert written["annotations"][0] == content["annotations"][0]
    assert written | {"annotations": [], "categories": []} == content | {"annotations": [], "categories": []}


def test_species_become_megadetectors_classifications(model, frames, truth, tmp_path):
    content = megadetector([box._replace(label="animal") for box in truth])
    found = acclimate.predict(model, write(tmp_path / "a.json", content), write_boxes=tmp_path / "b.json")
    written = json.loads((tmp_path / "b.json").read_text())
    first = written["images"][0]["detections"][0]
    ((number, confidence),) = first.pop("classifications")
    assert first == content["images"][0]["detections"][0]
    assert written["classification_categories"][number] == found.labels[0]
    assert confidence == pytest.approx(found.confidences[0], abs=1e-4)
    assert written["images"][-1] == {"file": "empty.png", "detections": []}


def test_a_yaml_gains_the_new_classes(model, frames, truth, tmp_path):
    as_yolo(tmp_path, truth, "frames", has_names=False)
    write(frames / "data.yaml", "train: .\nnc: 3\nnames: [across, down, slant]\n")
    acclimate.predict(renamed(model, "slant", "new", "down"), frames / "data.yaml", write_boxes=tmp_path / "out")
    assert (tmp_path / "out/data.yaml").read_text() == "train: .\nnc: 4\nnames:\n- across\n- down\n- slant\n- new\n"
    assert (tmp_path / "out/empty.txt").read_text() == ""


def test_a_table_keeps_its_delimiter_and_both_columns_of_classes(model, frames, truth, tmp_path):
    text = "image;xmin;ymin;xmax;ymax;class;name;score\nf0.png;-0,5;5;27;28;4;cat;90\nempty.png;;;;;;;\n"
    (found,) = acclimate.predict(model, write(frames / "a.csv", text), write_boxes=tmp_path / "b.csv")
    corrected = text.replace("4;cat;90", f"5;{found.label};{100 * round(found.confidence, 4):g}")
    assert (tmp_path / "b.csv").read_text() == corrected


def test_no_table_replaces_a_box_file_or_a_frame_without_boxes(model, frames, truth, tmp_path):
    boxes = as_table(tmp_path, truth)
    for output in (boxes, frames / "empty.png"):
        with pytest.raises(UsageError, match="is an input"):
            acclimate.predict(model, frames, output, force=True, reading=Reading(boxes=boxes))
    with pytest.raises(UsageError, match="is an input"):
        model.predict(frames, reading=Reading(boxes=boxes)).save(boxes, force=True)


def opinion_of(detections, frames, classes=None):
    """The detector's classes, and its class and confidence for each box."""
    target, opinion = _target_and_opinion(detections, frames, classes, ReadingRules(), is_detections(detections))
    rows = [np.exp(opinion.logits[target.hashes[row]]) for row in target.given_order]
    return opinion.classes, [(opinion.classes[row.argmax()], round(float(row.max()), 2)) for row in rows]


@pytest.mark.parametrize("written", FORMATS)
def test_detections_serve_as_a_table_of_predictions(written, frames, truth, tmp_path):
    confidence = 0.8 if written in (as_coco, as_voc) else 0.9
    assert opinion_of(written(tmp_path, truth), frames) == (SHAPES, [(box.label, confidence) for box in truth])
    of_one = written(tmp_path / "one", [box._replace(label="down") for box in truth])
    assert opinion_of(of_one, frames) == (["down", "(unknown)"], [("down", {0.8: 0.8, 0.9: 0.95}[confidence])] * 24)


def test_classes_name_a_detectors_numbers(frames, truth, tmp_path):
    _, said = opinion_of(as_yolo(tmp_path, truth, has_names=False), frames, [*SHAPES, "other"])
    assert said == [(box.label, 0.9) for box in truth]
    plain = write(tmp_path / "t.csv", "path,x1,y1,x2,y2,track\nf0.png,1,1,9,9,7\nf0.png,2,1,9,9,8")
    assert opinion_of(plain, frames, ["crack"]) == (["crack", "(unknown)"], [("crack", 0.8)] * 2)


@pytest.mark.parametrize("annotations", [{}, {"annotations": []}])
def test_results_take_their_names_from_a_coco_file_with_no_annotations(annotations, frames, truth, tmp_path):
    content = coco(truth)
    results = write(tmp_path / "results.json", [found | {"score": 0.9} for found in content.pop("annotations")])
    listed = write(frames / "images.json", content | annotations)
    assert opinion_of(results, listed) == (SHAPES, [(box.label, 0.9) for box in truth])


def test_detections_are_a_model_only_for_adapt(frames, truth, tmp_path, brief_teaching):
    detections = as_yolo(tmp_path, [box._replace(label="down") for box in truth])
    run = acclimate.adapt(detections, frames, backbone="small-cnn", **ALONE)
    assert run.predictions.boxes == [box.box for box in truth]
    with pytest.raises(UsageError, match="only `acclimate adapt` takes"):
        acclimate.predict(detections, frames)


def test_adapting_never_reads_the_targets_classes(model, frames, truth, tmp_path, brief_teaching):
    relabelled = [box._replace(label="down") for box in reversed(truth)]
    runs = [
        acclimate.adapt(model, frames, reading=Reading(boxes=as_coco(tmp_path, boxes)), **ALONE)
        for boxes in (truth, relabelled)
    ]
    assert np.array_equal(runs[0].predictions.probabilities, runs[1].predictions.probabilities[::-1])


def test_a_run_of_boxes_through_its_life(model, frames, tmp_path, decodes, brief_teaching, empty_cache):
    truth = write_frames(frames, 6, shifted=True)
    labels = {(box.frame, *map(str, box.box)): box.label for box in truth}
    boxes = as_voc(tmp_path, truth)
    run = tmp_path / "run"
    few = as_table(tmp_path / "apart", truth[:3])
    acclimate.adapt(model, frames, run, labelled=few, reading=Reading(boxes=boxes, margin=0.1), **ALONE)
    assert len(decodes) == 6
    assert f"--boxes {boxes}" in Session(run).run.view(None).serving_command("model")

    shutil.rmtree(boxes)
    asked = rows_of(run / "confirm.csv")[:3]
    answers = [[*list(row.values())[:5], labels[Path(row["path"]).name, *list(row.values())[1:5]]] for row in asked]
    write(run / "confirm.csv", "path,x1,y1,x2,y2,label\n" + "".join(",".join(row) + "\n" for row in answers))
    assert acclimate.confirm(run).answers == 3
    assert [list(row.values())[:6] for row in rows_of(run / "label-answers.csv")] == answers

    moved = frames.rename(tmp_path / "moved")
    session = Session(run, moved)
    image = session.state()["teach"]["queue"][0]["id"]
    assert Image.open(io.BytesIO(session.run.pictures.png(image, 100))).size == (28, 27)
    give(session, "teach", image, "slant")
    assert updated(session)["error"] == ""
    assert acclimate.load(run).reading.margin == 0.1
    assert list(rows_of(run / "label-next.csv")[0])[:6] == ["path", "x1", "y1", "x2", "y2", "label"]
    assert acclimate.evaluate(run, run / "label-answers.csv").images == 4

    boxes = as_voc(tmp_path, truth, "moved")
    assert acclimate.drift(run, boxes).drifted is False
    assert acclimate.explain(run, as_table(moved, truth[:1]), tmp_path / "why")[0].box == truth[0].box
    with pytest.raises(UsageError, match=r"a margin of 0\.1"):
        acclimate.adapt(run, boxes, reading=Reading(margin=0.2), **ALONE)


def test_a_model_keeps_the_margin_that_it_was_trained_with(frames, truth, tmp_path):
    data = as_voc(tmp_path, truth, "frames")
    options = {"backbone": "small-cnn", "image_size": 16, "epochs": 1, "profile": False}
    acclimate.train(data, tmp_path / "model", reading=Reading(margin=0.25), **options)
    stored, asked, none = (
        acclimate.predict(tmp_path / "model", data, reading=Reading(margin=margin)).probabilities
        for margin in (None, 0.25, 0)
    )
    assert np.array_equal(stored, asked)
    assert not np.array_equal(stored, none)


@pytest.mark.parametrize("option", ["margin", "min_confidence"])
def test_an_option_for_boxes_is_refused_without_them(option, model, shapes):
    with pytest.raises(UsageError, match="matches nothing"):
        acclimate.predict(model, shapes.target, reading=Reading(**{option: 0.5}))
