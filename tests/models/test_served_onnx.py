"""An export that holds its preprocessing, run by onnxruntime alone."""

import runpy
from functools import partial
from pathlib import Path

import imagecodecs
import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from onnxruntime import quantization
from onnxruntime.transformers.float16 import convert_float_to_float16
from PIL import Image
from support import SHAPES
from torch import nn

import acclimate
from acclimate._data.images import open_images
from acclimate._data.preprocessing import input_shape
from acclimate._data.reading import ReadingRules
from acclimate._data.tensors import canvas, centre
from acclimate._models.alarm import Alarm, SiteScores
from acclimate._models.onnx_preprocessing import add_preprocessing, as_served
from acclimate._models.probes import probe_pictures

SIDES = st.integers(1, 12)


def picture(height, width):
    """Its greys leave room for a filter's overshoot, which Pillow's releases clip after different passes."""
    return np.random.default_rng(height).integers(48, 208, size=(height, width, 3), dtype=np.uint8)


@st.composite
def preprocessings(draw):
    size, channels = draw(st.one_of(SIDES, st.tuples(SIDES, SIDES))), draw(st.sampled_from([1, 3]))
    height, width = (size, size) if isinstance(size, int) else size
    box = st.tuples(st.integers(height, height + 5), st.integers(width, width + 5))
    fit = draw(st.sampled_from([{}, {"squash": True}, {"pad": (0, 0, 0)}, {"pad": (9, 114, 250)}]))
    return acclimate.Preprocessing(
        **fit,
        size=size,
        resize=draw(st.one_of(st.none(), st.integers(min(height, width), min(height, width) + 5), box)),
        interpolation=draw(st.sampled_from(["nearest", "bilinear", "bicubic", "lanczos", "box", "hamming"])),
        mean=(0.1, 0.5, 0.7)[:channels],
        std=(0.2, 0.3, 0.4)[:channels],
        **{name: draw(st.booleans()) for name in ("bgr", "floor_crop")},
    )


@settings(max_examples=60)
@given(preprocessings(), st.integers(2, 70), st.integers(5, 70))
def test_the_graph_prepares_a_picture_as_pillow_does(preprocessing, height, width):
    shape = ",".join(map(str, (len(preprocessing.mean), *input_shape(preprocessing))))
    model = onnx.parser.parse_model(
        f'<ir_version: 8, opset_import: ["": 18]> net (float[batch,{shape}] preprocessed) => (float[batch,k] logits)'
        "{ logits = Flatten(preprocessed) }"
    )
    add_preprocessing(model, preprocessing)
    model.graph.output[0].CopyFrom(onnx.helper.make_empty_tensor_value_info("preprocessed"))
    pixels = picture(height, width)
    session = onnxruntime.InferenceSession(model.SerializeToString())
    (made,) = session.run(None, {"images": pixels[None]})
    expected = centre(canvas(open_images([Image.fromarray(pixels)]), 0, preprocessing)[None], preprocessing).numpy()
    levels = np.abs(made - expected) * 255 * np.array(preprocessing.std)[:, None, None]
    # Pillow's releases differ in the order of their two passes, and each pass rounds.
    assert made.shape == expected.shape
    assert levels.max() < (0.01 if preprocessing.interpolation == "nearest" else 2.01)
    (again,) = session.run(None, {"images": np.ascontiguousarray(as_served(expected, preprocessing))})
    np.testing.assert_allclose(again, expected, atol=1e-5)


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """A model, and its file."""
    torch.manual_seed(0)
    steps = acclimate.Preprocessing(
        size=12, resize=15, pad=(9, 114, 250), interpolation="bicubic", std=(0.1, 0.2, 0.3), bgr=True
    )
    network = nn.Sequential(nn.Conv2d(3, 2, 3), nn.Flatten(), nn.Linear(200, 4))
    classifier = acclimate.wrap(network, [*SHAPES, "(unknown)"], preprocessing=steps)._classifier
    alarm = Alarm(classes=("down",), false_alarms=0.05, sites={"a": SiteScores(others=np.linspace(-2, 1, 99))})
    model = acclimate.Model(classifier.with_alarm(alarm))
    return model, acclimate.export(model, tmp_path_factory.mktemp("served") / "a.onnx", with_preprocessing=True)


def test_it_answers_as_predict_does_and_opens_again(served, tmp_path, cli):
    model, file = served
    session, steps = onnxruntime.InferenceSession(file), model.preprocessing
    onnx.checker.check_model(file, full_check=True)
    pictures = [picture(*shape) for shape in [(12, 12), (9, 40), (301, 77), (480, 640)]]
    expected = model.predict(list(map(Image.fromarray, pictures))).probabilities
    for pixels, probabilities in zip(pictures, expected, strict=True):
        (found,) = session.run(["probabilities"], {"images": np.stack([pixels, pixels])})
        np.testing.assert_allclose(found, [probabilities] * 2, atol=3e-3)

    again = acclimate.load(file)
    assert (again.classes, again.find, again.preprocessing, again.id) == (model.classes, ["down"], steps, model.id)
    np.testing.assert_allclose(again.predict(list(map(Image.fromarray, pictures))).probabilities, expected, atol=1e-4)
    refused = cli("export", file, "-o", tmp_path / "a.pt", "--with-preprocessing")
    assert refused.code == 2
    assert "End the name in .onnx" in refused.err


def test_a_large_picture_gets_the_models_answer(served):
    """`predict` averages its blocks first. Its last ones are short, and so count for more."""
    model, file = served
    pixels = np.zeros((1921, 1984, 3), np.uint8)
    pixels[:, 1000:] = 90
    pixels[-1] = pixels[:, -1] = 255
    expected = model.predict(pixels).probabilities
    (alone,) = onnxruntime.InferenceSession(file).run(None, {"images": pixels[None]})
    np.testing.assert_allclose(alone, expected, atol=1e-4)
    np.testing.assert_allclose(acclimate.predict(file, pixels).probabilities, expected, atol=1e-5)


def test_it_has_no_path_of_the_computer_that_wrote_it(served):
    _, file = served
    assert Path(acclimate.__file__).parent.as_posix().encode() not in file.read_bytes().replace(b"\\", b"/")


def test_a_model_with_no_input_size_is_refused(tmp_path):
    with pytest.raises(acclimate.UsageError, match="needs an input size"):
        acclimate.export(acclimate.wrap(nn.Linear(4, 3), SHAPES), tmp_path / "a.onnx", with_preprocessing=True)


VARIED = [np.asarray(each) for shape in [(20, 20), (14, 45), (90, 40)] for each in probe_pictures(*shape)]


class Calibration(quantization.CalibrationDataReader):
    def __init__(self):
        self.batches = ({"images": pixels[None]} for pixels in VARIED)

    def get_next(self):
        return next(self.batches, None)


def in_float16(file, new, **options):
    onnx.save(convert_float_to_float16(onnx.load(file), **options), new)


def optimised(file, new):
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(new)
    onnxruntime.InferenceSession(file, options)


def without_value_info(file, new):
    model = onnx.load(file)
    model.graph.ClearField("value_info")
    onnx.save(model, new)


# Seven bits, since whole bytes overflow on a processor without VNNI.
quantised = partial(quantization.quantize_static, reduce_range=True)
REWRITES = {
    "quantised": (lambda file, new: quantised(file, new, Calibration()), 0.1),
    "quantised operators": (
        lambda file, new: quantised(
            file, new, Calibration(), quantization.QuantFormat.QOperator, activation_type=quantization.QuantType.QUInt8
        ),
        0.1,
    ),
    "dynamically quantised": (partial(quantization.quantize_dynamic, weight_type=quantization.QuantType.QUInt8), 0.1),
    "float16": (in_float16, 0.01),
    "float16 inside": (partial(in_float16, keep_io_types=True), 0.01),
    "optimised": (optimised, 1e-3),
    "no value_info": (without_value_info, 1e-3),
}


@pytest.mark.parametrize("tool", REWRITES)
def test_it_works_after_onnxruntimes_tools(tool, served, tmp_path):
    (model, file), (rewrite, tolerance) = served, REWRITES[tool]
    rewrite(file, new := tmp_path / "new.onnx")
    session, pictures = onnxruntime.InferenceSession(new), list(map(Image.fromarray, VARIED))
    alone = np.concatenate([session.run(None, {"images": pixels[None]})[0] for pixels in VARIED])
    np.testing.assert_allclose(alone, model.predict(pictures).probabilities, atol=tolerance)
    np.testing.assert_allclose(acclimate.load(new).predict(pictures).probabilities, alone, atol=0.01)


@pytest.mark.parametrize("bands", [1, 2, 3, 4])
@pytest.mark.parametrize(("white", "pixel_range"), [(255, None), (4095, None), (65535, None), (9000, (1000, 9000))])
def test_the_examples_decoding_gives_the_pixels_that_predict_sees(bands, white, pixel_range, tmp_path):
    names = runpy.run_path(str(Path(__file__).parents[2] / "examples/run_onnx.py"))
    kind = np.uint8 if white == 255 else np.uint16
    samples = np.random.default_rng(0).integers(white, size=(20, 30, bands), dtype=kind)
    if bands in (2, 4):
        samples[..., -1] = np.iinfo(kind).max * (np.arange(30) % 3 / 2)
    (file := tmp_path / "a.png").write_bytes(imagecodecs.png_encode(samples))
    seen = open_images(file, ReadingRules(acclimate.Reading(pixel_range=pixel_range))).picture(0)
    np.testing.assert_allclose(names["decoded"](file, pixel_range), np.asarray(seen, int), atol=1)
