"""The predictor beside the bare network, and the teacher in each precision beside plain fp32, in one run.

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
from acclimate._auto.teacher import Teacher
from acclimate._data.images import open_images
from acclimate._engine.precision import fastest_precision
from acclimate._engine.runtime import get_runtime

BACKBONE, TEACHER, CALLS, IMAGES = "timm/resnet18.a1_in1k", "facebook/dinov2-small", 1000, 96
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

plain = transformers.AutoModel.from_pretrained(TEACHER).eval()
plain(eight)
baseline = sum(seconds(plain, eight) for _ in range(IMAGES // 8))
print(f"the teacher in plain torch fp32, with no decoding: {IMAGES / baseline:.1f} images a second")
images, features = open_images(paths[:IMAGES]), {}
for precision in dict.fromkeys(("fp32", fastest_precision(get_runtime("cpu")), "int8")):
    with tempfile.TemporaryDirectory() as cache:
        os.environ.update(ACCLIMATE_CACHE=cache, ACCLIMATE_PRECISION=precision)
        teacher = Teacher(TEACHER, get_runtime("cpu"))
        taken = seconds(teacher.features, images, model._classifier)
        features[precision] = teacher.features(images, model._classifier)
    cosine = torch.cosine_similarity(features[precision], features["fp32"]).min()
    print(f"{precision}, from files: {IMAGES / taken:.1f} a second; {baseline / taken:.2f}×; least cosine {cosine:.4f}")
