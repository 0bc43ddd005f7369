"""`predict` from a deployment or an ONNX file: it imports no torch, and gives what the model gives in torch."""

import json
import shutil
import subprocess
import sys

import numpy as np
import onnx
import pytest
from box_files import as_yolo, write_frames
from cameras import day, pictures
from clips import write_clip
from onnx import TensorProto, helper, numpy_helper

import acclimate
from acclimate import Preprocessing, UsageError
from acclimate._data.images import open_images
from acclimate._data.preprocessing import canvas_array, input_array
from acclimate._data.tensors import canvas, centre
from acclimate._loading.predicting import onnx_classifier
from acclimate._models.alarm import Alarm, SiteScores

PIXELS = np.concatenate([pictures(look, seed=7, count=9)[0] for look in ("usual", "washed")])
RUN_COMMANDS = """
import json, sys
from acclimate._cli import app
from acclimate._serve.models import open_served
for arguments in json.loads(sys.argv[1]):
    app(["predict", *arguments], standalone_mode=False)
    open_served(arguments[0])
assert "torch" not in sys.modules
"""


def write_foreign(path, outputs, ending, is_rounded=False):
    """A linear classifier of 8 x 8 pictures with their channels last, which takes two at a time."""
    weights = np.random.default_rng(0).normal(0, 0.1, (8 * 8 * 3, outputs)).astype(np.float32)
    nodes = [
        helper.make_node("Flatten", ["x"], ["flat"]),
        helper.make_node("MatMul", ["flat", "weights"], ["scores"]),
        helper.make_node(ending, ["scores"], ["exact" if is_rounded else "y"]),
    ]
    if is_rounded:
        nodes += [
            helper.make_node("Constant", [], ["step"], value_float=1 / 255),
            helper.make_node("QuantizeLinear", ["exact", "step"], ["levels"]),
            helper.make_node("DequantizeLinear", ["levels", "step"], ["y"]),
        ]
    given = helper.make_tensor_value_info("x", TensorProto.FLOAT, [2, 8, 8, 3])
    answer = helper.make_tensor_value_info("y", TensorProto.FLOAT, [2, outputs])
    graph = helper.make_graph(nodes, "linear", [given], [answer], [numpy_helper.from_array(weights, "weights")])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9)
    helper.set_model_props(model, {"names": json.dumps(list("abc")[: max(2, outputs)]), "mean": "0.5", "std": "0.5"})
    onnx.save(model, path)
    return acclimate.import_model(path)


@pytest.fixture(scope="module")
def served(original, tmp_path_factory):
    """For each kind of file or deployment: its path, and the model that it was made from."""
    root = tmp_path_factory.mktemp("served")
    plain = acclimate.load(original)
    assured = acclimate.threshold(original, accuracy="90%", labelled=pictures("usual", seed=20, count=150))
    scores = SiteScores(others=tuple(np.linspace(-9, 1, 40)))
    alarm = Alarm(classes=(plain.classes[0],), false_alarms=0.1, sites={"site": scores})
    finding = acclimate.Model(plain._classifier.with_alarm(alarm))
    softmax = acclimate.select_classes(write_foreign(root / "softmax.onnx", 3, "Softmax"), keep=["c", "a"])
    sigmoid = write_foreign(root / "sigmoid.onnx", 1, "Sigmoid")
    rounded = write_foreign(root / "rounded.onnx", 3, "Softmax", is_rounded=True)
    merged = acclimate.select_classes(rounded, root / "imported", rename={"c": "a"})

    made = {"review": assured, "find": finding, "softmax": softmax, "sigmoid": sigmoid, "merged": merged}
    found = {name: (acclimate.deploy(model, root / name).path, model) for name, model in made.items()}
    found["current"] = root / "review/current", assured
    found["find file"] = root / "find/current/model.onnx", finding
    found["pixels"] = acclimate.export(assured, root / "pixels.onnx", with_preprocessing=True), assured
    graph = onnx.load(root / "review/current/model.onnx")
    onnx.save(graph, root / "split.onnx", save_as_external_data=True, location="split.onnx.data")
    found["external data"] = root / "split.onnx", assured
    graph = onnx.load(root / "pixels.onnx")
    graph.metadata_props.add(key="onnx.infer", value="onnxruntime.quant")
    onnx.save(graph, root / "rewritten.onnx")
    found["rewritten export"] = root / "rewritten.onnx", assured
    found["imported"] = root / "imported", merged
    for name, file in (("foreign", "sigmoid.onnx"), ("foreign rounded", "rounded.onnx")):
        found[name] = root / file, acclimate.load(root / file)
    return found


def test_each_kind_answers_as_its_model_does(served):
    for name, (path, model) in served.items():
        found = acclimate.predict(path, PIXELS, embeddings=True)
        expected = model.predict(PIXELS, embeddings=True)
        assert found._columns == expected._columns, name
        np.testing.assert_allclose(found.probabilities, expected.probabilities, atol=1e-4, err_msg=name)
        np.testing.assert_allclose(found.embeddings, expected.embeddings, atol=1e-3, err_msg=name)
        np.testing.assert_array_equal(found.review, expected.review, err_msg=name)


def test_a_clips_score_uses_the_scores_that_the_deployment_stores(served, tmp_path):
    path, model = served["find"]
    clip = write_clip(tmp_path / "clip.mov", PIXELS[:6])
    expected = acclimate.predict(model, clip, per_clip=True).scores
    np.testing.assert_allclose(acclimate.predict(path, clip, per_clip=True).scores, expected, atol=1e-3)


def test_no_kind_and_no_option_imports_torch(served, tmp_path):
    images = day(tmp_path / "images", "usual", seed=1, count=3)
    (images / "bad.png").write_text("no image")
    boxes = as_yolo(tmp_path, write_frames(tmp_path / "frames", count=1))
    clip = write_clip(tmp_path / "clip.mov", PIXELS[:3])
    np.save(tmp_path / "pixels.npy", PIXELS)
    finding, _ = served["find"]
    commands = [[path, images, "--skip-bad", "--top-k", "2"] for path, _ in served.values()]
    commands += [
        [finding, tmp_path / "pixels.npy", "--sort", "-o", tmp_path / "a.csv", "--embeddings", tmp_path / "a.npy"],
        [finding, tmp_path / "frames", "--boxes", boxes, "--write-boxes", tmp_path / "corrected"],
        [finding, clip, "--per-clip", "--device", "cpu"],
    ]
    arguments = json.dumps(commands, default=str)
    ran = subprocess.run([sys.executable, "-c", RUN_COMMANDS, arguments], capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr


def test_a_batch_of_nothing_but_bad_images_has_embeddings_of_the_same_width(served):
    path, _ = served["review"]
    found = acclimate.predict(path, iter([b"no image"] * 32 + [PIXELS[0]]), embeddings=True, skip_bad=True)
    assert len(found.embeddings) == 1


def test_a_named_gpu_is_not_passed_over(served):
    with pytest.raises(UsageError, match="no cuda:99 device"):
        acclimate.predict(served["review"][0], PIXELS, device="cuda:99")


@pytest.mark.parametrize("name", ["foreign", "foreign rounded", "rewritten export", "imported"])
def test_it_is_served_under_the_id_that_its_model_has(served, name):
    path, model = served[name]
    assert onnx_classifier(path).model_id == model.id


def test_damage_to_an_imported_file_is_noticed(served, tmp_path):
    copy = shutil.copytree(served["imported"][0], tmp_path / "model")
    weights = copy / "weights.safetensors"
    weights.write_bytes(weights.read_bytes().replace(b"linear", b"LINEAR"))
    with pytest.raises(UsageError, match="does not match its checksum"):
        acclimate.predict(copy, PIXELS)


def test_another_models_file_in_a_deployment_is_refused(served, deployment):
    shutil.copy(served["find file"][0], deployment / "current")
    with pytest.raises(UsageError, match="another model's"):
        acclimate.predict(deployment, PIXELS)


@pytest.mark.parametrize(
    "preprocessing",
    [
        Preprocessing(size=12, resize=15, mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225), bgr=True),
        Preprocessing(size=(9, 20), squash=True, mean=(0.3,), std=(0.7,)),
    ],
)
def test_arrays_and_tensors_are_the_same_inputs(preprocessing):
    images = open_images(PIXELS)
    from_array = input_array([canvas_array(images, 0, preprocessing)], preprocessing)
    np.testing.assert_array_equal(from_array, centre(canvas(images, 0, preprocessing)[None], preprocessing))
