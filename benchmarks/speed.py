"""The time of the published methods in acclimate, beside the usual ways to write them in plain.py.

Usage: OMP_NUM_THREADS=1 python benchmarks/speed.py OFFICE31 [--images 128]

With a ResNet-50 at seed 0, it times SHOT with ELR and `auto` from amazon to webcam with a warm cache, and a cold
`adapt` from webcam to amazon. The baselines, and an epoch of SHOT or DANN through the whole network, are timed on a
random sample of so many images, and extrapolated where a row says so. It needs skada: pip install 'skada[deep]'.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import acclimate
from acclimate._engine.loop import Loop
from acclimate._host import keep_freed_memory

BACKBONE = "timm/resnet50.a1_in1k"
parser = argparse.ArgumentParser()
parser.add_argument("office31", type=Path)
parser.add_argument("--images", type=int, default=128, help="the sample that baselines and whole networks are timed on")
arguments = parser.parse_args()
amazon, webcam, sample = arguments.office31 / "amazon", arguments.office31 / "webcam", arguments.images


def write_sample(domain: Path, table: Path, count: int) -> Path:
    paths = sorted(domain.resolve().rglob("*.jpg"))
    classes = sorted({path.parent.name for path in paths})
    chosen = random.Random(0).sample(paths, min(count, len(paths)))
    table.write_text("".join(f"{path} {classes.index(path.parent.name)}\n" for path in chosen))
    return table


def plain(name: str, *tables: Path) -> object:
    command = [sys.executable, Path(__file__).with_name("plain.py"), name, BACKBONE, *tables]
    return json.loads(subprocess.check_output(command, text=True).splitlines()[-1])


def command_seconds(*words: object, **environment: str) -> float:
    started = time.perf_counter()
    command = [sys.executable, "-m", "acclimate", *map(str, words)]
    subprocess.run(command, env=os.environ | environment, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - started


def epoch_seconds(model: acclimate.Model, images: Path, **options: object) -> float:
    """One epoch of the loop, with its own labelling pass, as any epoch after the first has."""
    run, seconds = Loop.run, []

    def timed(loop: Loop, title: str, *_: object, **__: object) -> object:
        started = time.perf_counter()
        record = run(loop, title)
        seconds.append(time.perf_counter() - started)
        return record

    Loop.run = timed
    acclimate.adapt(model, images, epochs=1, settings={"loop.min_steps": 0}, **options)
    Loop.run = run
    return seconds[0]


def report(what: str, ours: float, theirs: float | None = None) -> None:
    versus = f"{theirs:.4g} s | {theirs / ours:.1f}×" if theirs else " | "
    print(f"| {what} | {ours:.3g} s | {versus} |", flush=True)


keep_freed_memory()  # As the command does.
with tempfile.TemporaryDirectory() as name:
    scratch, total = Path(name), len(list(amazon.rglob("*.jpg")))
    shot = ["--method", "shot", "--with", "elr", "--tune", "head"]
    print("| job | acclimate | baseline | speed-up |\n|---|---|---|---|")
    report("`--help`", min(command_seconds("--help") for _ in range(3)))
    on_amazon = acclimate.train(amazon, backbone=BACKBONE)
    for title, options in (("shot+elr", {"method": "shot", "plugins": ["elr"]}), ("auto", {})):
        for attempt in ("filling", "warm"):
            started = time.perf_counter()
            acclimate.adapt(on_amazon, webcam, scratch / f"{title}-{attempt}", **options)
        report(f"{title}, amazon → webcam, warm cache, after imports", time.perf_counter() - started)

    model = acclimate.train(webcam, scratch / "model", backbone=BACKBONE)
    cold = command_seconds("adapt", scratch / "model", amazon, "-o", scratch / "cold", *shot, ACCLIMATE_CACHE=name)
    target, source = (write_sample(domain, scratch / f"{domain.name}.txt", sample) for domain in (amazon, webcam))
    doubled = min(2 * sample, total)
    forward = plain("forward", write_sample(amazon, scratch / "forward.txt", doubled)) * total / doubled
    report("cold `adapt` on amazon, against one forward pass (extrapolated)", cold, forward)
    epoch = plain("shot", target)
    report("the same, against 15 plain epochs (extrapolated)", cold, 15 * sum(epoch.values()) * total / sample)
    ours = epoch_seconds(model, target, method="shot", plugins=["elr"], tune="all")
    report(f"a SHOT epoch of {sample} images, `--tune all`", ours, sum(epoch.values()))
    report("the same, leaving out the plain loop's scoring pass", ours, epoch["labelling"] + epoch["training"])

    target, source = (write_sample(domain, scratch / f"{domain.name}.txt", sample // 2) for domain in (amazon, webcam))
    skada = plain("skada", target, source)
    for tune in ("all", "head"):
        ours = epoch_seconds(model, target, method="dann", source=source, tune=tune)
        report(f"a DANN epoch of {sample // 2} + {sample // 2} images, `--tune {tune}`, against skada", ours, skada)
