"""A stored model must open, and give the same logits, in every later release. Never write format-1/ again."""

from pathlib import Path

import pytest
import torch

import acclimate


def test_a_model_of_format_1_opens():
    model = acclimate.load(Path(__file__).with_name("format-1"))
    logits = model(torch.linspace(-1, 1, 768).view(1, 3, 16, 16))
    assert logits[0].tolist() == pytest.approx([-0.09024, 0.06403, -0.07025], abs=1e-4)
    assert (model.classes, model.preprocessing.size) == (["across", "down", "slant"], 16)
