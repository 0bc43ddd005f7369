"""What a release stored must open in every later one. Never write format-1/ or format-1-runs/ again."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import acclimate


def test_a_model_of_format_1_opens():
    model = acclimate.load(Path(__file__).with_name("format-1"))
    logits = model(torch.linspace(-1, 1, 768).view(1, 3, 16, 16))
    assert logits[0].tolist() == pytest.approx([-0.09024, 0.06403, -0.07025], abs=1e-4)
    assert (model.classes, model.preprocessing.size) == (["across", "down", "slant"], 16)


def plain_job():
    """A model and images whose bytes are the same on every machine."""
    layer = torch.nn.Linear(4, 4)
    layer.load_state_dict({"weight": torch.eye(4), "bias": torch.zeros(4)})
    points = (np.arange(160).reshape(40, 4) * 37 % 23 / 8 - 1).astype(np.float32)
    return acclimate.wrap(layer, classes="abcd"), points


def test_a_run_of_format_1_opens():
    model = acclimate.load(Path(__file__).with_name("format-1-runs") / "finished", module=torch.nn.Linear(4, 4))
    stored = (Path(__file__).with_name("format-1-runs") / "finished/predictions.csv").read_text().splitlines()[1:]
    assert model.predict(plain_job()[1]).labels == [line.split(",")[1] for line in stored]


@pytest.mark.parametrize("method", ["shot", "auto"])
def test_an_unfinished_run_of_format_1_resumes(method, tmp_path, capsys):
    shutil.copytree(Path(__file__).with_name("format-1-runs") / method, tmp_path / ".unfinished")
    acclimate.adapt(*plain_job(), tmp_path, method=method, device="cpu")
    assert "resuming at step 20" in capsys.readouterr().err
