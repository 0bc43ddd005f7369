"""What is left undone to save time. The times themselves are for benchmarks/daily.py."""

import json
import subprocess
import sys

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.datasets import load_digits
from support import shape_images, tiny_timm, tiny_transformer, write_folders

import acclimate
from acclimate._analysis.tsne import tsne
from acclimate._data.formats import decode
from acclimate._data.images import open_images
from acclimate._data.pixels import sources
from acclimate._data.tensors import canvas

COMMANDS = """
import json, sys
from acclimate._cli import main
for sys.argv[1:] in json.loads(sys.argv[1]):
    try:
        main()
    except SystemExit as stopped:
        if stopped.code:
            raise
slow = {"onnx", "lightning_fabric", "transformers", "sklearn", "matplotlib"}
print("timm" in sys.modules, sorted(slow & set(sys.modules)))
"""


def test_predicting_and_a_warm_auto_import_only_what_they_need(shapes, tmp_path, cli):
    tiny_timm(tmp_path / "backbone")
    model = acclimate.train(shapes.source, tmp_path / "model", backbone=tmp_path / "backbone", epochs=1, profile=False)
    tiny_transformer(tmp_path / "teacher")
    # With this many images, auto counts the model's operations to see what its budget allows.
    write_folders(tmp_path / "target", *shape_images(201, seed=1, shifted=True))
    image = next(shapes.target.rglob("*.png"))
    adapt = ["adapt", tmp_path / "model", tmp_path / "target", "--teacher", tmp_path / "teacher", "--namer", "none"]
    adapt += ["--epochs", "1", "--budget", "0", "-o"]
    assert cli(*adapt, tmp_path / "cold").code == 0

    commands = json.dumps([[*adapt, tmp_path / "warm"], ["predict", tmp_path / "model", image]], default=str)
    done = subprocess.run([sys.executable, "-c", COMMANDS, commands], capture_output=True, text=True, check=True)
    *_, row, imported = done.stdout.splitlines()
    assert row.split(",")[1] == model.predict(image).labels[0]
    assert imported == "True []"
    assert (tmp_path / "warm/predictions.csv").read_text() == (tmp_path / "cold/predictions.csv").read_text()


@pytest.mark.parametrize("suffix", [".jpg", ".png"])
def test_a_large_photo_is_decoded_once_and_is_the_same_where_it_cannot_be_kept(suffix, tmp_path, monkeypatch):
    coarse = np.random.default_rng(0).integers(0, 256, (30, 40, 3), dtype=np.uint8)
    Image.fromarray(coarse).resize((1800, 1350), Image.Resampling.BICUBIC).save(path := tmp_path / f"a{suffix}")
    reads, read_file = [], decode.read_file
    monkeypatch.setattr(decode, "read_file", lambda *given: reads.append(given) or read_file(*given))

    def inputs():
        images = open_images(path)
        images.picture(0, 64).thumbnail((8, 8))
        return [canvas(images, 0, acclimate.Preprocessing(size=size, squash=True)) for size in (32, 224, 256)]

    kept = inputs()
    assert len(reads) == 1
    monkeypatch.setattr(sources, "_MOST_KEPT_PIXELS", 0)
    assert all(map(torch.equal, kept, inputs()))
    assert len(reads) == 6
    exact = np.asarray(Image.open(path).resize((224, 224), Image.Resampling.BILINEAR), dtype=float)
    assert np.abs(kept[1].permute(1, 2, 0).numpy() - exact).mean() < 1


@pytest.mark.parametrize(("count", "least"), [(600, 0.95), (60, 0.8)])
def test_the_map_keeps_like_images_together(count, least):
    pixels, digits = (each[:count] for each in load_digits(return_X_y=True))
    points = tsne(pixels)
    nearest = np.square(points[:, None] - points).sum(2).argsort(1)[:, 1:4]
    assert (digits[nearest] == digits[:, None]).mean() > least
