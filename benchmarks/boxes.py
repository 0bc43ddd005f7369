"""What boxes and video cost, beside still images.

Usage: python benchmarks/boxes.py LABELLED_FOLDER [--only boxes|video] [--frames 4] [--rounds 2] [--seconds 40]

The folder has a folder for each class. Its pictures are shuffled at seed 0, and a ResNet-18's head is trained on 24.
- Boxes: the CPU time of `predict` and of a cold `adapt` with no namer, on 1920 x 1080 JPEG frames with 20 pictures laid
  out in each, and on the same crops as PNG files. It is the least of the rounds, and takes two minutes on one core.
- Video: the peak memory of `acclimate predict`, on Linux, for a clip and for one ten times as long. It takes a minute.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import av
import numpy as np
from PIL import Image

import acclimate

BACKBONE = "timm/resnet18.a1_in1k"
ACROSS, DOWN = 5, 4
FRAME = (1920, 1080)
CLIP = (640, 360)
RATE = 5
# A child's `ru_maxrss` starts at its parent's, so the command reports its own peak.
MEASURED = (
    "import atexit, pathlib; from acclimate._cli import main; "
    "atexit.register(lambda: print(pathlib.Path('/proc/self/status').read_text())); main()"
)
parser = argparse.ArgumentParser()
parser.add_argument("folder", type=Path)
parser.add_argument("--frames", type=int, default=4)
parser.add_argument("--rounds", type=int, default=2)
parser.add_argument("--seconds", type=int, default=40)
parser.add_argument("--only", choices=["boxes", "video"])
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


def time_boxes(model: acclimate.Model, pictures: list[Path], work: Path) -> None:
    write_inputs(pictures, work)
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


def write_clip(path: Path, pictures: list[Path], seconds: int) -> None:
    """Show another picture each second."""
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", rate=RATE, options={"preset": "ultrafast"})
        stream.width, stream.height = CLIP
        for second in range(seconds):
            picture = Image.open(pictures[second % len(pictures)]).convert("RGB").resize(CLIP)
            for _ in range(RATE):
                container.mux(stream.encode(av.VideoFrame.from_image(picture)))
        container.mux(stream.encode())


def measure_video(pictures: list[Path], work: Path) -> None:
    print("| seconds of video | peak memory of `predict` |\n|---|---|")
    for seconds in (options.seconds, 10 * options.seconds):
        write_clip(work / "clip.mp4", pictures, seconds)
        command = [sys.executable, "-c", MEASURED, "predict", "model", "clip.mp4", "-o", "said.csv", "--quiet"]
        status = subprocess.check_output(command, cwd=work, text=True)
        print(f"| {seconds} | {int(status.partition('VmHWM:')[2].split()[0]) / 1024:.0f} MiB |", flush=True)


with tempfile.TemporaryDirectory() as folder:
    work = Path(folder)
    files = sorted(options.folder.glob("*/*"))
    np.random.default_rng(0).shuffle(files)
    labelled = files[-24:], [file.parent.name for file in files[-24:]]
    model = acclimate.train(labelled, work / "model", backbone=BACKBONE, epochs=1, profile=False)
    if options.only != "video":
        time_boxes(model, files, work)
    if options.only != "boxes":
        measure_video(files, work)
