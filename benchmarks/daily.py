"""The daily commands, from start-up to their end, beside those of another commit.

Usage: python benchmarks/daily.py COMMIT SOURCE TARGET [--rounds N] [--job NAME]...

SOURCE is a labelled folder, and TARGET a folder of 500 images or more. Each version trains its own ResNet-18 on a
sample of the source. The large photos are 60 of the target's, enlarged and given a camera's grain. `--find` seeks
the first class. The times and the ratios are the medians of the rounds. baseline.py is timed once, on the same sample
of the source and the same 500 images.
"""

import argparse
import compileall
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

REPOSITORY, BACKBONE = Path(__file__).parents[1], "timm/resnet18.a1_in1k"
# A short job's time varies the most, so its best is taken.
TRIES = {"warm": 3, "predict": 3}
JOBS = {
    "cold": "a cold `auto` on 500 images",
    "warm": "the same, with a warm cache",
    "find": "a cold `--find` on those images",
    "photos": "a cold `auto` on 60 photos of 12 megapixels",
    "predict": "`predict` on one file",
}
parser = argparse.ArgumentParser()
parser.add_argument("commit")
parser.add_argument("source", type=Path)
parser.add_argument("target", type=Path)
parser.add_argument("--rounds", type=int, default=1)
parser.add_argument("--job", action="append", choices=JOBS, help="Time only this job.")
arguments = parser.parse_args()
jobs = [job for job in JOBS if job in (arguments.job or JOBS)]


def sample(folder: Path, count: int) -> list[Path]:
    return random.Random(0).sample(sorted(path for path in folder.rglob("*") if path.is_file()), count)


def make_inputs(work: Path) -> None:
    for name, folder, count in (("source", arguments.source, 150), ("images", arguments.target, 500)):
        for path in sample(folder, count):
            (copy := work / name / path.relative_to(folder)).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(path, copy)
    (work / "photos").mkdir()
    grain = np.random.default_rng(0).integers(-6, 7, (3000, 4000, 1), dtype=np.int16)
    for number, path in enumerate(sample(arguments.target, 60)):
        pixels = np.asarray(Image.open(path).convert("RGB").resize((4000, 3000), Image.Resampling.BILINEAR)) + grain
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(work / "photos" / f"{number}.jpg", quality=90)


def seconds(code: Path, cache: Path, *command: object) -> float:
    environment = os.environ | {"PYTHONPATH": str(code / "src"), "ACCLIMATE_CACHE": str(cache)}
    started = time.perf_counter()
    subprocess.run(
        [sys.executable, "-m", "acclimate", *map(str, command)], env=environment, check=True, capture_output=True
    )
    return time.perf_counter() - started


def timed(job: str, code: Path, model: Path, work: Path, cache: Path) -> float:
    if job == "predict":
        return seconds(code, cache, "predict", model, sample(work / "images", 1)[0])
    with tempfile.TemporaryDirectory(dir=work) as output:
        images = work / ("photos" if job == "photos" else "images")
        options = ["--find", min(path.name for path in (work / "source").iterdir())] if job == "find" else []
        return seconds(code, cache, "adapt", model, images, "-o", Path(output, "run"), *options)


def one_round(versions: dict[Path, Path], work: Path) -> dict[str, np.ndarray]:
    """Each job's time in each version. The versions take turns, so that a slow spell of the machine meets both."""
    with tempfile.TemporaryDirectory(dir=work) as caches:

        def in_turn(job: str) -> list[float]:
            # Only the warm job may find anything in its cache.
            cache = Path(caches, "cold" if job == "warm" else job)
            return [timed(job, code, model, work, cache / model.name) for code, model in versions.items()]

        return {job: np.min([in_turn(job) for _ in range(TRIES.get(job, 1))], axis=0) for job in jobs}


with tempfile.TemporaryDirectory() as name:
    work = Path(name)
    make_inputs(work)
    subprocess.run(["git", "archive", "-o", work / "old.tar", arguments.commit, "src"], cwd=REPOSITORY, check=True)
    shutil.unpack_archive(work / "old.tar", work / "old")
    versions = {work / "old": work / "old-model", REPOSITORY: work / "new-model"}
    for code, model in versions.items():
        # As an install does. Under PYTHONDONTWRITEBYTECODE, every command would compile the source again.
        compileall.compile_dir(code / "src", quiet=1)
        seconds(code, work / "cache", "train", work / "source", "--backbone", BACKBONE, "-o", model)
    rounds = [one_round(versions, work) for _ in range(arguments.rounds)]
    started = time.perf_counter()
    baseline = [sys.executable, Path(__file__).with_name("baseline.py"), work / "source", work / "images"]
    subprocess.run(baseline, check=True, capture_output=True)
    baseline_seconds = time.perf_counter() - started

print(f"| job | {arguments.commit} | now | ratio |\n|---|---|---|---|")
for job in jobs:
    times = np.array([each[job] for each in rounds])
    (old, new), ratios = np.median(times, axis=0), times[:, 1] / times[:, 0]
    print(f"| {JOBS[job]} | {old:.1f} s | {new:.1f} s | {np.median(ratios):.2f} |")
print(f"| the baseline, on those 500 images | | {baseline_seconds:.1f} s | |")
