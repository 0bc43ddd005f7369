"""A deployment stands wherever a model does, and any kind of model can be kept in one."""

import csv
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from cameras import day, fill_in, labelled_by, pictures
from PIL import Image
from support import SHAPES, accuracy, grainy, shape_images
from torch import nn

import acclimate


@pytest.mark.parametrize(
    "command",
    [
        "predict {line} {images}",
        "drift {line} {images}",
        "explain {line} {images}/across-usual-3-0.png -o {out}",
        "adapt {line} {images} -o {out} --teacher none",
        "export {line} -o {out}.onnx",
        "classes {line}",
        "history {line} --json",
        "confirm {line}",
    ],
)
def test_a_command_takes_it_as_its_model(deployment, cli, tmp_path, command):
    places = {"line": deployment, "images": day(tmp_path / "today", "usual", seed=3), "out": tmp_path / "out"}
    done = cli(*(word.format(**places) for word in command.split()))
    assert done.code == 0, done.err


def test_the_file_that_is_served_is_the_one_measured(deployment, original):
    file = deployment / "current/model.onnx"
    served = onnx.load(file)
    # Its least likely class now wins, while the model beside it stays as it was.
    for node in served.graph.node:
        node.output[:] = ["plain" if name == "logits" else name for name in node.output]
    served.graph.node.append(onnx.helper.make_node("Neg", ["plain"], ["logits"]))
    onnx.save(served, file)
    pixels, labels = data = pictures("usual", seed=3, count=30)
    right = np.mean(np.array(acclimate.predict(deployment, pixels).labels) == labels)
    compared = acclimate.evaluate(original, data, against=deployment / "current")
    assert compared.accuracy > right + 0.5
    assert compared.against.accuracy == right
    assert acclimate.evaluate(deployment, data).accuracy == right
    assert acclimate.diagnose(deployment, pixels, labels=data)["accuracy"] == right


def test_a_deployment_knows_the_images_that_it_was_trained_on(deployment):
    pixels, labels = grainy(*shape_images(150, seed=0))
    assert "was trained on" in acclimate.evaluate(deployment, labelled_by(pixels, labels)).warnings[0]


def test_a_model_with_no_profile_learns_a_camera_and_then_knows_it(original, tmp_path):
    bare = acclimate.export(original, tmp_path / "bare", bare=True)
    line = acclimate.deploy(bare, tmp_path / "line").path
    images = day(tmp_path / "today", "washed", seed=1)
    assert acclimate.update(line, images, site="dock", teacher="none").waiting
    fill_in(line / "confirm.csv")
    assert acclimate.confirm(line).confirmed
    assert acclimate.update(line, images, site="dock").drifted is False


def test_a_cameras_boxes_are_asked_about_in_their_frames(deployment, tmp_path):
    pixels, labels = pictures("washed", seed=1, count=90)
    (tmp_path / "frames").mkdir()
    truth = {}
    for number in range(30):
        Image.fromarray(np.hstack(pixels[3 * number : 3 * number + 3])).save(tmp_path / f"frames/{number}.png")
        truth |= {(f"{number}.png", 24 * place): labels[3 * number + place] for place in range(3)}
    boxes = [{"path": name, "x1": left, "y1": 0, "x2": left + 24, "y2": 24} for name, left in truth]
    assert acclimate.update(deployment, tmp_path / "frames", reading=acclimate.Reading(boxes=boxes)).waiting
    for frame in (tmp_path / "frames").iterdir():
        frame.unlink()

    with (deployment / "confirm.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert Image.open(rows[0]["path"]).size == (72, 24)
    answers = [row | {"label": truth[Path(row["path"]).name, int(row["x1"])]} for row in rows]
    with (deployment / "confirm.csv").open("w", newline="") as file:
        csv.writer(file).writerows([list(rows[0]), *(row.values() for row in answers)])
    assert acclimate.confirm(deployment).confirmed
    assert accuracy(deployment, pictures("washed", seed=9)) > 0.8


def test_an_onnx_file_gives_way_to_a_confirmed_model(original, tmp_path, monkeypatch):
    monkeypatch.setattr("acclimate._adapt.opening.DEFAULT_BACKBONE", str(original.with_name("teacher")))
    deployed = acclimate.deploy(acclimate.export(original, tmp_path / "mine.onnx"), tmp_path / "line")
    acclimate.update(deployed, day(tmp_path / "today", "washed", seed=1), teacher="none")
    fill_in(deployed.path / "confirm.csv")
    assert acclimate.confirm(deployed).confirmed
    assert acclimate.load(deployed).id != deployed.model_id


def test_a_wrapped_module_is_served_without_its_code_and_updated_with_it(tmp_path):
    torch.manual_seed(0)
    module = nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(32, 3))
    model = acclimate.wrap(module, SHAPES, preprocessing=acclimate.Preprocessing(size=16))
    line = acclimate.deploy(model, tmp_path / "line").path
    pixels, labels = pictures("usual", seed=1, count=6)
    assert acclimate.predict(line, pixels).labels == model.predict(pixels).labels
    assert acclimate.evaluate(line, (pixels, labels)) == acclimate.evaluate(model, (pixels, labels))
    assert acclimate.update(line, day(tmp_path / "today", "washed", seed=1), teacher="none", module=module).adapted
