"""How long the labelling page takes to choose the next question, and to update the model, with a warm cache.

Usage: OMP_NUM_THREADS=1 python benchmarks/labelling.py SOURCE TARGET

Each has a folder for each class. A ResNet-18's head is trained on the first and adapted to the second, at seed 0. The
true labels then answer 48 questions, through the page's `Session` with no browser, and the run is updated.
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import acclimate
from acclimate._label.recording import Change, Changes
from acclimate._label.session import Session
from acclimate._label.updating import update

ANSWERS = 48
parser = argparse.ArgumentParser()
parser.add_argument("source", type=Path)
parser.add_argument("target", type=Path)
arguments = parser.parse_args()

with tempfile.TemporaryDirectory() as name:
    run = Path(name)
    acclimate.adapt(acclimate.train(arguments.source, backbone="timm/resnet18.a1_in1k"), arguments.target, run)
    session, seconds = Session(run), []
    state, paths = session.state(), session.run.pictures.paths
    for _ in range(ANSWERS):
        image, started = state["teach"]["queue"][0]["id"], time.perf_counter()
        session.record(Changes(mode="teach", changes=[Change(image=image, label=Path(paths[image]).parent.name)]))
        state = session.state()
        seconds.append(time.perf_counter() - started)
    print(f"saving an answer and choosing again: {statistics.median(seconds):.3f} s, at most {max(seconds):.3f} s")
    started = time.perf_counter()
    update(session.run, None, "auto")
    print(f"an update with {ANSWERS} labels on {len(paths)} images: {time.perf_counter() - started:.1f} s")
