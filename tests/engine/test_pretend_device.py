"""The main jobs on a pretend accelerator."""

from pathlib import Path

import numpy as np
import pytest
import torch
from pretend_device import DEVICE, DeviceError, pretend_device
from support import grainy, shape_images, tiny_image_text, tiny_transformer

import acclimate

pytestmark = pytest.mark.usefixtures("brief_teaching", "empty_cache")
BRIEF = {"epochs": 1, "settings": {"loop.min_steps": 2}}


@pytest.mark.parametrize(
    ("mistake", "refusal"),
    [
        (lambda there: there + torch.ones(2), "mixed devices"),
        (lambda there: torch.nn.Linear(2, 2)(there.exp()), "mixed devices"),
        (lambda there: torch.cat([there[:1], there.cpu()]), "mixed devices"),
        (lambda there: torch.ones(2)[there > 0], "mixed devices"),
        (lambda there: there.softmax(0).numpy(), "numpy"),
        (lambda there: np.asarray(there), "numpy"),
        (lambda there: there.double(), "float64"),
        (lambda _: torch.from_numpy(np.ones(2)).to(DEVICE), "float64"),
    ],
)
def test_the_device_refuses_what_a_real_one_would(mistake, refusal):
    with pretend_device(), pytest.raises(DeviceError, match=refusal):
        mistake(torch.ones(2, device=DEVICE))


@pytest.fixture(scope="module")
def helpers(tmp_path_factory):
    root = tmp_path_factory.mktemp("helpers")
    tiny_transformer(root / "teacher"), tiny_image_text(root / "namer")
    return {"teacher": root / "teacher", "namer": root / "namer"}


@pytest.fixture
def device():
    with pretend_device() as mode:
        yield mode
    assert mode.calls_on_device, "nothing ran on the device"


@pytest.mark.usefixtures("device")
def test_a_model_is_trained_and_served(shapes, helpers, tmp_path):
    model = acclimate.train(shapes.source, tmp_path, backbone="small-cnn", image_size=16, **BRIEF)
    model = acclimate.profile(model, shapes.source, teacher=helpers["teacher"])
    predicted = model.predict(shapes.target, embeddings=True)
    right = [label == Path(path).parent.name for path, label in zip(predicted.paths, predicted.labels, strict=True)]
    assert acclimate.evaluate(model, shapes.target).accuracy == np.mean(right)
    assert acclimate.drift(model, shapes.target).drifted


@pytest.mark.usefixtures("device")
def test_auto(shapes, helpers, tmp_path):
    run = acclimate.adapt(shapes.model, shapes.target, tmp_path, source=shapes.source, unknown=True, **helpers)
    assert run.model.predict(shapes.target).labels == run.predictions.labels


@pytest.mark.usefixtures("device")
@pytest.mark.parametrize(
    ("method", "plugin", "tune"), [("shot", "elr", "all"), ("nrc", "gjs", "head"), ("dann", "utep", "last")]
)
def test_a_named_method(method, plugin, tune, shapes, tmp_path):
    chosen = {"method": method, "plugins": [plugin], "tune": tune}
    run = acclimate.adapt(shapes.model, shapes.target, tmp_path, source=shapes.source, **chosen, **BRIEF)
    assert run.model.predict(shapes.target).labels == run.predictions.labels


@pytest.mark.usefixtures("device")
def test_a_model_that_has_run_on_the_device_is_exported(shapes, helpers, tmp_path):
    model = acclimate.load(helpers["teacher"])
    labels = model.predict(shapes.target).labels
    acclimate.export(model, tmp_path / "weights.pt")
    for name in ("folder", "model.onnx"):
        assert acclimate.predict(acclimate.export(model, tmp_path / name), shapes.target).labels == labels


def test_a_threshold_is_set_in_the_precision_that_serves_it(shapes, helpers):
    images = grainy(*shape_images(60, seed=1, shifted=True))[0]
    search = {"find": "down", "false_alarms": 0.2, "teacher": helpers["teacher"], "namer": None}
    with pretend_device(half_precision=True):
        run = acclimate.adapt(shapes.model, images, **search)
        served = run.model.predict(images)
    np.testing.assert_allclose(served.scores, run.predictions.scores, atol=1e-3)
