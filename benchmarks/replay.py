"""Try the present rule for deciding on the pools that `bench` saved.

Usage: python benchmarks/replay.py RESULTS_FOLDER [--row auto] [--without OPINION]...

It scores the labelling that would be taught. A full run scores the model that has learned them.
"""

import argparse
import time
from pathlib import Path

import numpy as np

from acclimate._bench.records import BAD_HARM
from acclimate._bench.replay import replayed, saved_cases

parser = argparse.ArgumentParser()
parser.add_argument("folder", type=Path)
parser.add_argument("--row", default="auto")
parser.add_argument("--without", action="append", default=[], choices=["profile", "namer"])
arguments = parser.parse_args()

started = time.perf_counter()
outcomes = []
harmed = 0
for case in saved_cases(arguments.folder, arguments.row):
    outcome = replayed(case.without(*arguments.without))
    outcomes.append(outcome)
    harmed += outcome.before - outcome.after > BAD_HARM
    print(f"{case.record['case']:60} {outcome.before:5.1f} → {outcome.after:5.1f}  {outcome.decision}")
before, after = np.array([(outcome.before, outcome.after) for outcome in outcomes]).T
print(f"Mean {before.mean():.1f} → {after.mean():.1f}")
print(f"{harmed} of {len(after)} harmed by over {BAD_HARM} points, worst change {min(after - before):.1f}")
marked = np.array([outcome.unreliable for outcome in outcomes])
print(f"{marked.sum()} marked unreliable, {marked[before - after > BAD_HARM].sum()} of them among the harmed")
print(f"{time.perf_counter() - started:.0f} s")
