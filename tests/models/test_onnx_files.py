"""Other people's ONNX files: what they state, and what their graphs show."""

import json
import os
import shlex
import subprocess

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper, parser
from support import SHAPES

import acclimate

WEIGHTS = np.array([[3, -1, 0], [0, 2, -2], [-1, 0, 4]], np.float32)
COLOURS = np.array([[255, 0, 0], [0, 255, 0], [51, 102, 204]], np.uint8)
PICTURES = np.tile(COLOURS[:, None, None], (1, 8, 8, 1))
MEAN, STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])


def graph(
    folder, metadata=(), first="Identity(x)", last="y = Identity(z)", shape="n,3,8,8", out="float[n,k] y", **more
):
    """A linear layer on a picture's mean colour."""
    axes = "[1, 2]" if shape.endswith("3") else "[2, 3]"
    model = parser.parse_model(
        f"""<ir_version: 8, opset_import: ["": 13, "ai.onnx.ml": 1]> net (float[{shape}] x) => ({out}) {{
            a = {first}  b = ReduceMean<axes = {axes}, keepdims = 0>(a)  z = MatMul(b, w)  {last} }}"""
    )
    constants = {"w": WEIGHTS} | more
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(each), name) for name, each in constants.items())
    onnx.helper.set_model_props(model, dict(metadata))
    onnx.save(model, folder / "a.onnx")
    return folder / "a.onnx"


def assert_sees(model, inputs):
    odds = np.exp((logits := inputs @ WEIGHTS) - logits.max(1, keepdims=True))
    np.testing.assert_allclose(model.predict(PICTURES).probabilities, odds / odds.sum(1, keepdims=True), atol=1e-4)


@pytest.mark.parametrize(
    ("metadata", "inputs"),
    [
        ({"Image.BitmapPixelFormat": "Bgr8", "Image.NominalPixelRange": "Normalized_0_1"}, COLOURS[:, ::-1] / 255),
        ({"image.nominalpixelrange": "normalized_1_1"}, COLOURS / 127.5 - 1),
        ({"Image.NominalPixelRange": "NominalRange_0_255"}, COLOURS * 1.0),
        ({"author": "Ultralytics", "task": "classify"}, COLOURS / 255),
        ({"mean": "[127.5, 127.5, 127.5]", "std": "(51, 51, 51)"}, (COLOURS - 127.5) / 51),
        ({"model_info mean_values": "10 20 30", "model_info scale_values": "50 50 50"}, (COLOURS - [10, 20, 30]) / 50),
        (
            {"mean": "unknown", "std": "", "preprocessing": "see the manual", "classes": "3"},
            (COLOURS / 255 - MEAN) / STD,
        ),
    ],
)
def test_the_stated_scaling_is_taken(metadata, inputs, tmp_path):
    assert_sees(acclimate.import_model(graph(tmp_path, metadata), classes=SHAPES), inputs)


def test_each_setting_is_printed_with_its_origin(tmp_path, capsys):
    file = graph(tmp_path, {"Image.BitmapPixelFormat": "Bgr8", "Image.NominalPixelRange": "Normalized_0_1"})
    assert_sees(acclimate.import_model(file, classes=SHAPES, std=[2]), COLOURS[:, ::-1] / 510)
    lines = {line.split()[0]: line for line in capsys.readouterr().err.splitlines()}
    assert lines["--bgr"].endswith("Image.BitmapPixelFormat")
    assert lines["--mean"].endswith("Image.NominalPixelRange")
    assert lines["--std"].endswith("given")
    assert "a guess" in lines["--interpolation"]


def test_an_ultralytics_file_needs_no_import_and_refuses_another_order(tmp_path):
    stated = {"author": "Ultralytics", "task": "classify", "names": "{0: 'c', 1: 'a', 2: 'b'}", "imgsz": "[32, 32]"}
    model = acclimate.load(file := graph(tmp_path, stated, shape="n,3,h,w"))
    assert model.classes == ["c", "a", "b"]
    assert model.preprocessing == acclimate.Preprocessing(size=32, resize=32)
    with pytest.raises(acclimate.UsageError, match=r"(?s)another order.*: c, a, b.*check_order=false"):
        acclimate.import_model(file, classes=["a", "b", "c"])
    insisted = acclimate.import_model(file, classes=["a", "b", "c"], arch_options={"check_order": False})
    assert insisted.classes == ["a", "b", "c"]


def test_custom_visions_steps(tmp_path):
    steps = {"TargetHeight": "12", "TargetWidth": "12", "CropHeight": "8", "CropWidth": "8", "ResizeMethod": "Stretch"}
    steps |= {"NormalizeMean": "[0.0, 0.0, 0.0]", "NormalizeStd": "[1.0, 1.0, 1.0]"}
    stated = {f"CustomVision.Preprocess.{key}": value for key, value in steps.items()}
    stated |= {"Image.NominalPixelRange": "NominalRange_0_255"}
    (tmp_path / "metadata_properties.json").write_text(json.dumps(stated))
    expected = acclimate.Preprocessing(size=8, resize=12, squash=True, std=[1 / 255] * 3)
    assert acclimate.import_model(graph(tmp_path), classes=SHAPES).preprocessing == expected


def test_the_processor_beside_a_graph_whose_axes_are_all_named(tmp_path):
    processor = {"image_processor_type": "ViTImageProcessor", "size": {"height": 12, "width": 12}}
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(processor))
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "vit", "id2label": dict(enumerate(SHAPES))}))
    model = acclimate.import_model(graph(tmp_path, shape="n,c,h,w"))
    assert model.classes == SHAPES
    assert model.preprocessing.size == 12
    assert_sees(model, COLOURS / 127.5 - 1)
    (tmp_path / "preprocessor_config.json").write_text(json.dumps({"size": {"longest_edge": 12}}))
    assert acclimate.import_model(tmp_path / "a.onnx").preprocessing.size == 224


@pytest.mark.parametrize(
    ("first", "factor", "inputs"),
    [
        ("Mul(f, x)", 1 / 255, COLOURS / 255),
        ("Div(x, f)", 127.5, COLOURS / 127.5),
        ("Div(x, f)", 0.25, COLOURS / 63.75),
    ],
)
def test_a_graph_that_scales_its_own_pixels(first, factor, inputs, tmp_path):
    file = graph(tmp_path, first=first, shape="n,8,8,3", f=np.float32(factor))
    assert_sees(acclimate.import_model(file, classes=SHAPES), inputs)


def test_scores_in_a_map(tmp_path):
    last = 'p = Softmax(z)  y = ai.onnx.ml.ZipMap<classlabels_strings = ["c", "a", "b"]>(p)'
    model = acclimate.import_model(graph(tmp_path, last=last, out="seq(map(string, float)) y"), mean=[0], std=[1])
    assert model.classes == ["c", "a", "b"]
    assert_sees(model, COLOURS / 255)


@pytest.mark.parametrize(("ending", "outputs"), [("Sigmoid", 1), ("Softmax", 100)])
def test_quantised_probabilities_are_onnxruntimes(ending, outputs, tmp_path):
    weights = np.random.default_rng(0).normal(0, 0.3, (3, outputs)).astype(np.float32)
    weights[:, 0] = [5.5, -1, 2]
    last = f"p = {ending}(z)  q = QuantizeLinear(p, step, zero)  y = DequantizeLinear(q, step, zero)"
    file = graph(tmp_path, last=last, w=weights, step=np.float32(1 / 255), zero=np.uint8(0))
    (theirs,) = onnxruntime.InferenceSession(file).run(None, {"x": PICTURES.transpose(0, 3, 1, 2) / np.float32(255)})
    model = acclimate.import_model(file, classes=[f"c{n}" for n in range(max(2, outputs))], mean=[0], std=[1])
    np.testing.assert_allclose(model.predict(PICTURES).probabilities[:, -outputs:], theirs, atol=0.02)


@pytest.mark.parametrize(
    "made",
    [{"last": "y = Sigmoid(z)"}, {"metadata": {"CustomVision.Postprocess.Method": "ClassificationMultiLabel"}}],
)
def test_a_multi_label_graph_is_refused_unless_it_is_said_not_to_be(made, tmp_path):
    with pytest.raises(acclimate.UsageError, match=r"(?s)multi-label.*multi_label=false"):
        acclimate.import_model(file := graph(tmp_path, **made), classes=SHAPES)
    model = acclimate.import_model(file, classes=SHAPES, mean=[0], std=[1], arch_options={"multi_label": False})
    assert model.predict(PICTURES).probabilities.argmax(1).tolist() == (COLOURS @ WEIGHTS).argmax(1).tolist()


def test_a_detector_is_named(tmp_path):
    with pytest.raises(acclimate.UsageError, match="its task is 'detect'"):
        acclimate.import_model(graph(tmp_path, {"author": "Ultralytics", "task": "detect"}), classes=SHAPES)


def test_one_output_too_many_may_be_a_background_class(tmp_path):
    with pytest.raises(acclimate.UsageError, match=r"3 outputs, and 2 classes.*`background` before"):
        acclimate.import_model(graph(tmp_path), classes=["a", "b"])


PLAIN = {"classes": SHAPES, "mean": [0], "std": [1]}
CONSTANTS = {"one": [1], "two": [2], "three": [3], "hundred": np.float32(100)}


@pytest.mark.parametrize(
    ("last", "out"),
    [
        ("p = Softmax(z)  y, i = TopK(p, three)", "float[n,k] y, int64[n,k] i"),
        ("t, i = TopK(z, two)  y = Softmax(t)", "int64[n,k] i, float[n,k] y"),
        ("p = Softmax(z)  y = ReduceMax<axes = [1]>(p)  i = ArgMax<axis = 1>(p)", "float[n,k] y, int64[n,k] i"),
        ("p = Softmax(z)  t, i = TopK(p, one)  y = Mul(t, hundred)", "float[n,k] y"),
        ("t, i = TopK(z, three)  u = Add(t, t)  y = Identity(z)", "float[n,k] u, float[n,k] y"),
    ],
    ids=["sorted", "the best two", "a confidence", "a percentage", "beside the scores"],
)
def test_scores_are_taken_from_before_their_ranking(last, out, tmp_path):
    assert_sees(acclimate.import_model(graph(tmp_path, last=last, out=out, **CONSTANTS), **PLAIN), COLOURS / 255)


def test_the_confidence_of_two_classes_is_no_single_logit(tmp_path):
    file = graph(tmp_path, last="p = Softmax(z)  y = ReduceMax<axes = [1]>(p)", w=WEIGHTS[:, :2])
    assert acclimate.import_model(file, **PLAIN | {"classes": ["a", "b"]}).predict(PICTURES[:2]).labels == ["a", "b"]


@pytest.mark.parametrize(
    ("last", "message"),
    [
        ("t, i = TopK(z, three)  y = Add(t, t)", "always come sorted"),
        ("t, i = TopK(z, two)  y = Add(t, t)", "always come sorted"),
        ("y, i = TopK<largest = 0>(z, three)", "always come sorted"),
        ("t, i = TopK(z, three)  y = GatherElements<axis = 1>(z, i)", "always come sorted"),
        ("noise = RandomNormalLike(z)  y = Add(z, noise)", "another answer each time"),
        ("kept = RandomUniformLike(z)  c = Mul(z, kept)  y = Softmax(c)", "another answer each time"),
        ("m = ReduceMax<axes = [0]>(z)  c = Sub(z, m)  y = Add(z, c)", "depends on the other images"),
        ("y = Softmax<axis = 0>(z)", "not over the batch"),
    ],
)
def test_answers_that_cannot_be_right_are_refused(last, message, tmp_path):
    with pytest.raises(acclimate.UsageError, match=message):
        acclimate.import_model(graph(tmp_path, last=last, **CONSTANTS), **PLAIN)


def test_training_mode_is_named_even_where_no_batch_can_show_it(tmp_path):
    first = "Identity(c)  c, m, v, sm, sv = BatchNormalization(x, ones, ones, ones, ones)"
    with pytest.raises(acclimate.UsageError, match="exported in training mode"):
        acclimate.import_model(graph(tmp_path, first=first, shape="1,3,8,8", ones=np.ones(3, "f")), **PLAIN)


@pytest.mark.parametrize(
    ("last", "lead"),
    [
        ("y = Add(z, lead)", 9000),
        ("c = Add(z, lead)  y = Softmax(c)", 9000),
        ("c = Add(z, lead)  y = Min(c, hundred)", 20),
    ],
)
def test_a_model_that_is_always_sure_of_its_first_class_is_not_taken_for_sorted(last, lead, tmp_path):
    file = graph(tmp_path, last=last, lead=np.array([lead, 0, -lead], "f"), **CONSTANTS)
    assert acclimate.import_model(file, **PLAIN).predict(PICTURES).labels == SHAPES[:1] * 3


@pytest.mark.parametrize(
    ("last", "shape"),
    [
        ("y = Reshape(z, to_one)", "n,3,8,8"),
        ("y = Reshape(z, to_four)", "n,3,8,8"),
        ("y = Gather(z, zero)", "n,3,8,8"),
        ("y = Identity(z)", "2,3,8,8"),
    ],
    ids=["one inside", "four inside", "answers only the first", "two stated"],
)
def test_a_graph_is_run_in_the_batches_that_it_takes(last, shape, tmp_path):
    file = graph(tmp_path, last=last, shape=shape, to_one=[1, 3], to_four=[4, 3], zero=[0])
    acclimate.import_model(file, tmp_path / "model", **PLAIN)
    assert_sees(acclimate.load(tmp_path / "model"), COLOURS / 255)


def test_a_dynamically_quantised_file_answers_an_image_alike_in_any_company(tmp_path):
    first = "DequantizeLinear(q, step, zero)  q, step, zero = DynamicQuantizeLinear(x)"
    model, dark = acclimate.import_model(graph(tmp_path, first=first), **PLAIN | {"mean": [0.01]}), PICTURES[2:] // 9
    in_company = model.predict(np.concatenate([dark, PICTURES])).probabilities
    np.testing.assert_array_equal(in_company[:1], model.predict(dark).probabilities)


@pytest.mark.parametrize("width", [1, 2, 5])
def test_one_logit_is_told_from_the_embedding_before_it(width, tmp_path):
    layers = {"w": np.eye(3, width, dtype="f"), "head": np.eye(width, 1, dtype="f") * 2}
    file = graph(tmp_path, last="y = MatMul(z, head)", out="float[n,d] z, float[n,k] y", **layers)
    found = acclimate.import_model(file, **PLAIN | {"classes": ["a", "b"]}).predict(PICTURES).probabilities
    np.testing.assert_allclose(found[:, 1], 1 / (1 + np.exp(COLOURS[:, 0] / -127.5)), atol=1e-5)


def test_of_two_heads_that_fit_the_user_names_one(tmp_path):
    file = graph(tmp_path, last="y = MatMul(b, other)", out="float[n,k] y, float[n,k] z", other=-WEIGHTS)
    with pytest.raises(acclimate.UsageError, match=r"several heads.*y, z.*output=NAME"):
        acclimate.import_model(file, **PLAIN)
    with pytest.raises(acclimate.UsageError, match="no output of floats called 'x'"):
        acclimate.import_model(file, **PLAIN, arch_options={"output": "x"})
    assert_sees(acclimate.import_model(file, **PLAIN, arch_options={"output": "z"}), COLOURS / 255)


def test_a_scaling_that_the_graph_contradicts_needs_a_flag(tmp_path):
    file = graph(tmp_path, {"mean": "0.5", "std": "0.5"}, first="Div(x, f)", f=np.float32(255))
    with pytest.raises(acclimate.UsageError, match=r"(?s)contradict.*divides its pixels by 255.*--mean and --std"):
        acclimate.import_model(file, classes=SHAPES)
    assert_sees(acclimate.import_model(file, classes=SHAPES, mean=[0], std=[1 / 255]), COLOURS / 255)


def test_a_file_of_classes_beside_it_that_its_metadata_contradicts(tmp_path):
    file = graph(tmp_path, {"classes": json.dumps(SHAPES)})
    (beside := tmp_path / "labels.txt").write_text("\n".join(SHAPES[::-1]))
    with pytest.raises(acclimate.UsageError, match=r"(?s)order of its classes.*labels.txt: slant"):
        acclimate.import_model(file)
    with pytest.raises(acclimate.UsageError, match=r"(?s)another order.*given: slant"):
        acclimate.import_model(file, classes=beside)
    assert acclimate.import_model(file, classes=SHAPES).classes == SHAPES
    assert acclimate.import_model(file, classes=beside, arch_options={"check_order": False}).classes == SHAPES[::-1]


@pytest.mark.skipif(os.name != "posix", reason="needs links and cp")
def test_the_advice_for_linked_weights_works(tmp_path):
    (folder := tmp_path / "a $(snapshot)").mkdir()
    onnx.save(onnx.load(graph(tmp_path)), folder / "a.onnx", save_as_external_data=True, location="w", size_threshold=0)
    (folder / "w").symlink_to((folder / "w").rename(tmp_path / "blob"))
    with pytest.raises(acclimate.UsageError, match="is a link") as refusal:
        acclimate.import_model(folder / "a.onnx", **PLAIN)
    subprocess.run(str(refusal.value).splitlines()[-1], shell=True, check=True, cwd=tmp_path)
    assert_sees(acclimate.import_model(tmp_path / "NEW_FOLDER/a.onnx", **PLAIN), COLOURS / 255)


@pytest.mark.parametrize("metadata", [{}, {"classes": json.dumps(SHAPES)}])
def test_a_path_in_a_hint_is_quoted(metadata, tmp_path):
    (folder := tmp_path / "it's $(here)").mkdir()
    with pytest.raises(acclimate.UsageError, match="does not state") as refusal:
        acclimate.load(file := graph(folder, metadata))
    assert shlex.split(str(refusal.value).splitlines()[-1])[:3] == ["acclimate", "import", str(file)]


def test_a_letterbox_that_the_metadata_states_is_taken(tmp_path):
    file = graph(tmp_path, {"model_info resize_type": "fit_to_window_letterbox", "model_info pad_value": "114"})
    steps = acclimate.import_model(file, **PLAIN).preprocessing
    assert (steps.pad, steps.resize) == ((114, 114, 114), None)
