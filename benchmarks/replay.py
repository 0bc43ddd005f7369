"""Try the present proposals and rule for deciding on the pools that `bench harm` or `bench field` saved.

Usage: python benchmarks/replay.py RESULTS_FOLDER [--row auto]

It scores the chosen candidate's labels. A full run scores the model that has learned them.
"""

import argparse
import time
from pathlib import Path

import numpy as np

from acclimate._bench.harm import is_harm
from acclimate._bench.replay import replayed, saved_cases

parser = argparse.ArgumentParser()
parser.add_argument("folder", type=Path)
parser.add_argument("--row", default="auto")
arguments = parser.parse_args()

started, changes, harmed = time.perf_counter(), [], 0
for case in saved_cases(arguments.folder, arguments.row):
    chosen, accuracy = replayed(case)
    before, after = accuracy["unchanged"], accuracy[chosen]
    changes.append(after - before)
    harmed += is_harm(before, after, case.record["images"])
    print(f"{case.record['case']:60} {before:5.1f} → {after:5.1f}  {chosen}")
print(f"{harmed} of {len(changes)} harmed, worst change {min(changes):.1f}, mean gain {np.mean(changes):.1f}")
print(f"{time.perf_counter() - started:.0f} s")
