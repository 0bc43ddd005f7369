"""The time of `Model.predict` on files, beside the bare timm network on ready tensors.

Usage: OMP_NUM_THREADS=1 python benchmarks/serving.py FOLDER

Both are ResNet-18 with its ImageNet head. They take turns for 1,000 calls on one image, which shows whether a
long-lived model slows down, and then run 48 images. Only acclimate's times include reading and preparing the files.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import timm
import torch

import acclimate

BACKBONE = "timm/resnet18.a1_in1k"
CALLS, IMAGES = 1000, 48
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
