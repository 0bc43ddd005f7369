"""Frames with 20 boxes each, beside the same crops as PNG files: the time of `predict`, and of a cold `adapt`.

Usage: python benchmarks/boxes.py LABELLED_FOLDER
Its pictures are laid out in 1920 x 1080 JPEG frames. It takes about two minutes on one core.
"""

import argparse
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image

import acclimate

BACKBONE = "timm/resnet18.a1_in1k"
ACROSS, DOWN = 5, 4
FRAME = (1920, 1080)
parser = argparse.ArgumentParser()
parser.add_argument("folder", type=Path)
parser.add_argument("--frames", type=int, default=4)
parser.add_argument("--rounds", type=int, default=2)
options = parser.parse_args()


def write_inputs(pictures: list[Path], work: Path) -> None:
    """Write `frames`, `boxes.csv` and `crops`."""
    for folder in ("frames", "crops"):
        (work / folder).mkdir()
    rows = ["path,x1,y1,x2,y2"]
    for number in range(options.frames):
        own = pictures[number * ACROSS * DOWN :][: ACROSS * DOWN]
        frame = Image.open(own[0]).convert("RGB").resize(FRAME)
        boxes = []
        for place, file in enumerate(own):
            picture = Image.open(file).convert("RGB")
            picture.thumbnail((256, 256))
            left = place % ACROSS * FRAME[0] // ACROSS
            top = place // ACROSS * FRAME[1] // DOWN
            frame.paste(picture, (left, top))
            boxes.append((left, top, left + picture.width, top + picture.height))
        frame.save(work / f"frames/{number}.jpg", quality=90)
        with Image.open(work / f"frames/{number}.jpg") as saved:
            for place, box in enumerate(boxes):
                saved.crop(box).save(work / f"crops/{number}-{place}.png")
                rows.append(",".join(map(str, (f"{number}.jpg", *box))))
    (work / "boxes.csv").write_text("\n".join(rows))


def cold_seconds(job: Callable[..., object], model: acclimate.Model, images: Path, **more: object) -> float:
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["ACCLIMATE_CACHE"] = scratch
        started = time.process_time()
        job(model, images, Path(scratch, "result.csv" if job is acclimate.predict else "run"), **more)
        return time.process_time() - started


with tempfile.TemporaryDirectory() as folder:
    work = Path(folder)
    files = sorted(options.folder.glob("*/*"))
    np.random.default_rng(0).shuffle(files)
    write_inputs(files, work)
    labelled = files[-24:], [file.parent.name for file in files[-24:]]
    model = acclimate.train(labelled, backbone=BACKBONE, epochs=1, profile=False)
    reading = acclimate.Reading(boxes=work / "boxes.csv")
    print(f"{options.frames} frames; the least CPU time of {options.rounds} alternating rounds")
    print("| command | boxes | PNG crops | ratio |\n|---|---|---|---|")
    for job, more in ((acclimate.predict, {}), (acclimate.adapt, {"namer": None})):
        rounds = [
            (
                cold_seconds(job, model, work / "frames", reading=reading, **more),
                cold_seconds(job, model, work / "crops", **more),
            )
            for _ in range(options.rounds)
        ]
        of_boxes, of_crops = np.min(rounds, axis=0)
        print(f"| `{job.__name__}` | {of_boxes:.2f} s | {of_crops:.2f} s | {of_boxes / of_crops:.2f} |", flush=True)
