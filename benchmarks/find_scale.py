"""The time, the memory, the cache and the disk that `--find` takes, on a tenth of some images and on all of them.

Usage: OMP_NUM_THREADS=1 python benchmarks/find_scale.py MODEL CLASS FOLDER...

MODEL has a profile, and CLASS is the one of its classes to seek. The images are all the files under the folders. Each
size runs in a new process, with no namer and no labels. Run it twice for the times with a warm cache. The teacher's
share of the cache is that of the files which hold these images.
"""

import argparse
import multiprocessing
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import acclimate
from acclimate._data.images import open_images
from acclimate._defaults import DEFAULT_TEACHER
from acclimate._engine.runtime import get_runtime
from acclimate._frozen.teacher import Teacher
from acclimate._host import keep_freed_memory


def measure(model: Path, sought: str, files: list[Path]) -> str:
    keep_freed_memory()  # As the command does.
    with tempfile.TemporaryDirectory() as folder:
        started = time.perf_counter()
        acclimate.adapt(model, files, folder, find=sought, namer=None)
        seconds = time.perf_counter() - started
        stored = Path(folder, "result.npz").stat().st_size
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    teacher = Teacher(DEFAULT_TEACHER, get_runtime("cpu"))
    teacher.features_with_patches(open_images(files), acclimate.load(model)._classifier)
    cached = sum(shard.stat().st_size for cache in teacher._caches.values() for shard in cache.shards)
    return f"| {len(files):,} | {seconds:.0f} s | {peak / 1e9:.1f} GB | {cached / 1e6:.1f} MB | {stored / 1e6:.0f} MB |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("model", type=Path)
    parser.add_argument("sought")
    parser.add_argument("folders", type=Path, nargs="+")
    arguments = parser.parse_args()
    every = [path for folder in arguments.folders for path in sorted(folder.rglob("*")) if path.is_file()]
    print("| images | time | peak memory | the teacher's cache | result.npz |\n|---|---|---|---|---|")
    # A new process for each measurement, so that each peak is its own.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        for count in (len(every) // 10, len(every)):
            print(pool.submit(measure, arguments.model, arguments.sought, every[:count]).result(), flush=True)
