"""Adapting from a model that can only be asked: an ONNX file, or a table of its predictions."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from reasons import reasons_of
from support import SHAPES, accuracy
from torch import nn

import acclimate
from acclimate._adapt import black_box
from acclimate._data.images import open_images
from acclimate._data.labels.opinion_tables import read_opinion
from acclimate._fitting import backbones
from acclimate._loading.originals import original_of
from acclimate._models.architectures import Architecture
from acclimate._models.hub import Pretrained

P = np.array([[0.7, 0.2, 0.1], [0.1, 0.1, 0.8]])
WEIGHTS = np.array([[3, -1, 0], [0, 2, -2], [-1, 0, 4]], np.float32)


def by_colour(path, channels_last, batch, ending, outputs=3):
    """A linear layer on a picture's mean colour."""
    nodes = [
        helper.make_node("ReduceMean", ["x"], ["mean"], axes=[1, 2] if channels_last else [2, 3], keepdims=0),
        helper.make_node("MatMul", ["mean", "w"], ["z"]),
        helper.make_node(ending, ["z"], ["y"]),
    ]
    shapes = {"x": [batch, 8, 8, 3] if channels_last else [batch, 3, 8, 8], "y": [batch, outputs]}
    given, made = ([helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)] for name, shape in shapes.items())
    graph = helper.make_graph(nodes, "net", given, made, [numpy_helper.from_array(WEIGHTS[:, :outputs], "w")])
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8), path)
    return path


@pytest.mark.parametrize(
    ("channels_last", "batch", "ending", "outputs"),
    [(False, "n", "Identity", 3), (True, 2, "Softmax", 3), (False, 1, "Sigmoid", 1), (False, "n", "Identity", 1)],
)
def test_anyones_onnx_file(channels_last, batch, ending, outputs, tmp_path):
    file = by_colour(tmp_path / "a.onnx", channels_last, batch, ending, outputs)
    with pytest.raises(acclimate.UsageError, match=r"acclimate import .*a.onnx --classes"):
        acclimate.load(file)
    with pytest.raises(acclimate.UsageError, match=f"has {outputs} outputs?, and 4 classes"):
        acclimate.import_model(file, classes=list("abcd"))
    acclimate.import_model(file, tmp_path / "model", classes=SHAPES[: max(2, outputs)], mean=[0.5], std=[0.25])
    file.unlink()
    colours = np.array([[255, 0, 0], [0, 255, 0], [51, 102, 204]], np.uint8)
    odds = np.exp((colours / 255 - 0.5) / 0.25 @ WEIGHTS[:, :outputs])
    odds = np.hstack([odds**0, odds]) if outputs == 1 else odds
    found = acclimate.predict(tmp_path / "model", np.tile(colours[:, None, None], (1, 8, 8, 1))).probabilities
    np.testing.assert_allclose(found, odds / odds.sum(1, keepdims=True), atol=1e-5)


@pytest.mark.parametrize("method", ["auto", "shot"])
def test_a_student_beats_the_table_that_it_learned_from(method, gaussians, tmp_path, monkeypatch):
    """The student's backbone passes feature vectors on as they are."""
    plain = Pretrained(nn.Identity(), Architecture(library="custom", name="Identity"), acclimate.Preprocessing())
    monkeypatch.setattr(backbones, "fetch", lambda *_: plain)
    table = tmp_path / "given.csv"
    acclimate.predict(gaussians.model, gaussians.target[0], table, top_k=4)
    run = acclimate.adapt(table, gaussians.target[0], method=method, teacher=None)
    assert run.decision == "adopt"
    assert reasons_of(run)["imitation"] == {"backbone": "Identity"}
    assert accuracy(gaussians.model, gaussians.target) < 0.8 < 0.93 < accuracy(run.model, gaussians.target)
    original = original_of(run.model)
    renamed = original_of(acclimate.select_classes(run.model, rename={"0": "zero"}))
    assert renamed.record.imitates
    assert renamed.fingerprint != original.fingerprint


def test_an_onnx_model_comes_back_as_it_is_unless_a_student_is_adopted(tmp_path, monkeypatch):
    monkeypatch.setitem(black_box._IMITATING, "loop.epochs", 1)
    model = acclimate.import_model(by_colour(tmp_path / "a.onnx", False, "n", "Identity"), classes=SHAPES)
    images = np.random.default_rng(0).integers(256, size=(6, 8, 8, 3), dtype=np.uint8)
    run = acclimate.adapt(model, images, tmp_path / "run", backbone="small-cnn", teacher=None)
    assert run.decision == "keep"
    np.testing.assert_array_equal(
        acclimate.predict(tmp_path / "run", images).probabilities, model.predict(images).probabilities
    )
    taught = acclimate.adapt(model, images, backbone="small-cnn", method="shot", epochs=1).model
    assert taught._classifier.trunk.architecture.name == "small-cnn"


def opinion(text, tmp_path, classes=None):
    np.save(tmp_path / "set.npy", np.arange(2, dtype=np.uint8).repeat(64).reshape(2, 8, 8))
    (tmp_path / "a.csv").write_text(text.replace("A", "set.npy#0").replace("B", "set.npy#1"))
    images = open_images(tmp_path / "set.npy")
    found = read_opinion(tmp_path / "a.csv", images, classes, acclimate.Reading())
    odds = np.exp([found.logits[images.hashes[row]] for row in images.given_order])
    return found.classes, odds / odds.sum(1, keepdims=True)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("path,x,y,z\nB,0.1,0.1,0.8\nA,0.7,0.2,0.1", P),
        ("id;file;x;y;z\n5;A;70;20;10\n6;B;10;10;80", P),
        ("file;x;y;z\nA;0,7;0,2;0,1\nB;0,1;0,1;0,8", P),
        ("path,label,width,prob_x,prob_y,prob_z\nA,x,9,0.7,0.2,0.1\nB,z,9,0.1,0.1,0.8", P),
        ("path,x,y,z\nA,1.9459,0.6931,0\nB,-1,-1,1.0794", P),
        ("path,label,confidence,label_2,confidence_2\nA,x,0.7,y,0.2\nB,z,0.8,x,0.1", P),
        ("path,label\nA,x\nB,z", [[0.8, 0.1, 0.1], [0.1, 0.1, 0.8]]),
        ("path,x,y,z\nA,1,0,0\nB,0,0,1", [[0.8, 0.1, 0.1], [0.1, 0.1, 0.8]]),
    ],
)
def test_tables_of_predictions(text, expected, tmp_path):
    classes, found = opinion(text, tmp_path, None if "y" in text else list("xyz"))
    assert classes == list("xyz")
    np.testing.assert_allclose(found, expected, atol=1e-4)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("path,x,y\nA,0.5,0.5\nB,n/a,0.5\nB,0.5,0.5", "line 3: 'n/a' under `x`"),
        ("path,width,height\nA,640,480\nB,640,480", "neither probabilities nor logits"),
        ("path,label\nA,x\nB,y\nA,y", "lines 2 and 4 differ"),
        ("path,label\nA,xy\nB,Xy", "look like one class"),
        ("path,score\nA,0.25\nB,0.5", "one column of scores"),
        ("path,label\nc.png,x\nd.png,y", "no prediction for 2 of the 2"),
    ],
)
def test_an_unclear_table_of_predictions(text, message, tmp_path):
    with pytest.raises(acclimate.UsageError, match=message):
        opinion(text, tmp_path)
