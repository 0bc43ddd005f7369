"""The predictor beside the bare network, and the teacher and the namer beside plain torch fp32, in one run.

Usage: python benchmarks/serving.py LABELLED_FOLDER
"""

import argparse
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import timm
import torch
import transformers

import acclimate
from acclimate._data.images import open_images
from acclimate._engine.activations import Encoder
from acclimate._engine.precision import fastest_precision
from acclimate._engine.runtime import get_runtime
from acclimate._host import keep_freed_memory
from acclimate._models.hub import fetch, fetch_image_text
from acclimate._models.trunk import Trunk

BACKBONE, TEACHER, NAMER = "timm/resnet18.a1_in1k", "facebook/dinov2-small", "google/siglip-base-patch16-224"
CALLS, IMAGES, ROUNDS = 1000, 48, 3
parser = argparse.ArgumentParser()
parser.add_argument("folder", type=Path)
folder = parser.parse_args().folder
paths = sorted(path for path in folder.rglob("*") if path.is_file())
torch.set_grad_enabled(False)


def seconds(job: Callable[..., object], *arguments: object) -> float:
    started = time.perf_counter()
    job(*arguments)
    return time.perf_counter() - started


model, bare = acclimate.load(BACKBONE), timm.create_model(f"hf-hub:{BACKBONE}", pretrained=True).eval()
one, eight = torch.randn(1, 3, 224, 224), torch.randn(8, 3, 224, 224)
pairs = [(seconds(model.predict, paths[call % len(paths)]), seconds(bare, one)) for call in range(CALLS)]
for title, part in (("the first 50 calls", pairs[:50]), (f"the last 50 of {CALLS}", pairs[-50:])):
    ours, theirs = (1000 * statistics.median(times) for times in zip(*part, strict=True))
    print(f"one file, {title}: {ours:.1f} ms; the bare network: {theirs:.1f} ms; {ours / theirs:.2f}×")
ours, theirs = seconds(model.predict, paths[:IMAGES]), sum(seconds(bare, eight) for _ in range(IMAGES // 8))
print(f"{IMAGES} files: {ours:.2f} s; the bare network: {theirs:.2f} s; {ours / theirs:.2f}×")


def from_files(precision: str, name: str) -> tuple[float, torch.Tensor]:
    """The time that a frozen network takes to fill an empty cache, once it is loaded, and its features."""
    found = fetch(name) if name == TEACHER else fetch_image_text(name).vision
    trunk, images = Trunk(found.network, found.architecture), open_images(paths[:IMAGES])
    encoder = Encoder(trunk, found.preprocessing, "head", get_runtime("cpu"), images, True, precision)
    with tempfile.TemporaryDirectory() as os.environ["ACCLIMATE_CACHE"]:
        return seconds(encoder.activations, images), encoder.activations(images)[torch.arange(IMAGES)]


# As the command does. It helps plain torch too.
keep_freed_memory()
for name in (TEACHER, NAMER):
    plain = transformers.AutoModel.from_pretrained(name).eval()
    plain = getattr(plain, "vision_model", plain)
    plain(eight)
    features = {}
    for precision in dict.fromkeys(("fp32", fastest_precision(get_runtime("cpu")))):
        rates, ratios = [], []
        for _ in range(ROUNDS):
            baseline = sum(seconds(plain, eight) for _ in range(IMAGES // 8))
            taken, features[precision] = from_files(precision, name)
            rates.append(IMAGES / taken)
            ratios.append(baseline / taken)
        cosine = torch.cosine_similarity(features[precision], features["fp32"]).min()
        print(
            f"{name} in {precision}, from files: {statistics.median(rates):.1f} images a second; "
            f"{statistics.median(ratios):.2f}× plain torch fp32 with no decoding; least cosine {cosine:.4f}"
        )
