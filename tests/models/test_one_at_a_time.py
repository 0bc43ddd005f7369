"""Modules that were written for a single image, and fail on a batch."""

import numpy as np
import pytest
import torch
from support import SHAPES, randomise_statistics, shape_images
from torch import nn

import acclimate

PIXELS = shape_images(12, seed=0)[0]
INPUTS = torch.randint(256, (3, 3, 8, 8), generator=torch.Generator().manual_seed(0)) / 255
FLATTENINGS = {
    "one row": lambda maps: maps.view(1, -1),
    "no batch axis": lambda maps: maps.flatten(),
    "only the first image": lambda maps: maps[:1].flatten(1),
}


class Single(nn.Module):
    def __init__(self, flattening="one row"):
        super().__init__()
        torch.manual_seed(0)
        self.body = randomise_statistics(nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.AdaptiveAvgPool2d(2)))
        self.flatten = FLATTENINGS[flattening]
        self.out = nn.Linear(16, 3)

    def forward(self, image):
        return self.out(self.flatten(self.body(image)))


def wrapped(module):
    return acclimate.wrap(module, SHAPES, preprocessing=acclimate.Preprocessing(size=8))


@pytest.mark.parametrize("flattening", FLATTENINGS)
def test_each_image_gets_its_own_answer_also_after_saving(flattening, tmp_path):
    module = Single(flattening).eval()
    expected = torch.stack([module(image).flatten() for image in INPUTS.split(1)]).softmax(1).detach()
    model = wrapped(module)
    model.save(tmp_path / "model")
    for opened in (model, acclimate.load(tmp_path / "model", module=Single(flattening))):
        np.testing.assert_allclose(opened.predict(INPUTS).probabilities, expected, atol=1e-5)
    assert acclimate.export(model, tmp_path / "a.pt").is_file()


@pytest.mark.parametrize("tune", ["last", "all"])
def test_it_is_tuned_and_keeps_its_batch_norm_statistics(tune):
    module = Single()
    run = acclimate.adapt(wrapped(module), PIXELS, method="shot", tune=tune, epochs=1)
    np.testing.assert_allclose(run.predictions.probabilities, run.model.predict(PIXELS).probabilities, atol=1e-4)
    torch.testing.assert_close(run.model.unwrap().body[1].running_var, module.body[1].running_var)


def test_an_onnx_export_names_the_cause(tmp_path):
    with pytest.raises(acclimate.UsageError, match="one image at a time"):
        acclimate.export(wrapped(Single()), tmp_path / "a.onnx")
