"""Time, peak memory and accuracy against the number of images, for `predict`, SHOT and NRC with ELR, and `auto`.

Usage: OMP_NUM_THREADS=1 python benchmarks/scale.py [--epochs 15] [--sizes 5500 55000 550000]

The inputs are synthetic 256-wide features at seed 0: twelve Gaussian classes, all shifted from where a linear head
expects them. No network runs. Each measurement has a process of its own, and leaves out the imports.
"""

import argparse
import multiprocessing
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import torch

import acclimate
from acclimate import adapt
from acclimate._host import keep_freed_memory

WIDTH, CLASSES = 256, 12


def measure(job: str, count: int, epochs: int) -> str:
    keep_freed_memory()  # As the command does.
    generator = np.random.default_rng(0)
    centres = 0.25 * generator.standard_normal((CLASSES, WIDTH), dtype=np.float32)
    labels = generator.integers(CLASSES, size=count)
    features = generator.standard_normal((count, WIDTH), dtype=np.float32)
    for label, centre in enumerate(centres):
        features[labels == label] += centre + 0.7 * centres[0]
    head = torch.nn.Linear(WIDTH, CLASSES)
    head.load_state_dict({"weight": torch.tensor(centres) / 3, "bias": torch.zeros(CLASSES)})
    model = acclimate.wrap(head, classes=range(CLASSES))
    adapt(model, features[:64], method="shot", epochs=1)  # So that no import is timed.

    started = time.perf_counter()
    options = {} if job == "auto" else {"method": job, "plugins": ["elr"], "epochs": epochs}
    predictions = model.predict(features) if job == "predict" else adapt(model, features, **options).predictions
    seconds = time.perf_counter() - started
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return f"{seconds:.2f} s, {peak / 1e9:.1f} GB, {(predictions.probabilities.argmax(1) == labels).mean():.0%}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--epochs", type=int, default=15)
    parser.add_argument("--sizes", type=int, nargs="+", default=[5500, 55_000, 550_000])
    arguments = parser.parse_args()
    print("| job |", *(f"{size:,} |" for size in arguments.sizes), "\n" + "|---" * (1 + len(arguments.sizes)) + "|")
    # A new process for each measurement, so that each peak is its own.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        for job in ("predict", "shot", "nrc", "auto"):
            cells = [pool.submit(measure, job, size, arguments.epochs).result() for size in arguments.sizes]
            print(f"| {job} |", *(f"{cell} |" for cell in cells), flush=True)
