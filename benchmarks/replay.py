"""Try today's rule for deciding on the evidence that `bench` saved, with no network and no image.

Usage: python benchmarks/replay.py RESULTS_FOLDER [--row auto] [--without profile|namer]...

The folder is that of `bench harm`, `bench field` or a data set, with a row of `auto`. For each case it prints the
decision, and the accuracy before and after on the images that were adapted to. That is the accuracy of the
pseudo-labels, where a full run scores the model that has learned them. `--without` leaves an opinion out.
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
