"""Set the constants for unknown images with one data set left out, and score the result on that data set.

Usage: python benchmarks/unknown_constants.py RESULTS_FOLDER

The folder is that of `bench unknown`, such as results/unknown from accuracy.sh. Its saved evidence is judged again with
no network, at every combination of three values of four constants. It scores the pseudo-labels, before a model is
trained on them. The best H-score wins, less 5 for each point rejected over 5% on a target with no unknowns.
"""

import argparse
import json
from itertools import product
from pathlib import Path

import numpy as np
from left_out import set_to, shipped_value

from acclimate._analysis.metrics import h_score
from acclimate._bench.replay import saved_case
from acclimate._core.deciding import decide
from acclimate._core.unknown import find_unknowns

# Each constant, with the values that are tried. The shipped one must be among them.
CONSTANTS = {
    "_core.unknown._LEAST_TYPICALITY": (0.25, 0.35, 0.45),
    "_core.unknown._DOUBT": (0, 0.25, 0.5),
    "_core.unknown._ODD_SHARE": (0.05, 0.1, 0.2),
    "_core.unknown._DOUBTFUL_SHARE": (0.02, 0.035, 0.05),
}
parser = argparse.ArgumentParser()
parser.add_argument("folder", type=Path)
folder = parser.parse_args().folder
records = json.loads((folder / "results.json").read_bytes())["cases"]
cases = [saved_case(folder / file, record) for record in records for file in record["pools"]]
labels = [decide(case.evidence).predicted.numpy() for case in cases]
datasets = np.array([case.record["dataset"] for case in cases])


def outcomes(*values: float) -> np.ndarray:
    """For each case, the H-score if it has unknowns, and the share rejected if it has none."""
    rows = []
    for case, known in zip(cases, labels, strict=True):
        with set_to(dict(zip(CONSTANTS, values, strict=True))):
            rejected = find_unknowns(case.evidence).rejected.numpy()
        score = h_score(
            np.where(rejected, case.evidence.class_count, known)[case.rows], case.truth, case.evidence.class_count
        )
        rows.append([np.nan, 100 * rejected.mean()] if score is None else [100 * score, np.nan])
    return np.array(rows)


def merit(rows: np.ndarray) -> float:
    return np.nanmean(rows[:, 0]) - 5 * np.nansum(np.maximum(0, rows[:, 1] - 5))


tried = {values: outcomes(*values) for values in product(*CONSTANTS.values())}
shipped = tried[tuple(map(shipped_value, CONSTANTS))]
left_out = shipped.copy()
for dataset in dict.fromkeys(datasets):
    best = max(tried, key=lambda values: merit(tried[values][datasets != dataset]))
    left_out[datasets == dataset] = tried[best][datasets == dataset]
    print(f"Without {dataset}: {best}")
for title, rows in (("shipped", shipped), ("left out", left_out)):
    office, fields = (np.nanmean(rows[(datasets == "office31") == is_office, 0]) for is_office in (True, False))
    print(f"{title}: H-score {office:.1f} on Office-31, {fields:.1f} on the fields")
    print(f"{title}: with no unknowns, {np.nanmean(rows[:, 1]):.1f}% rejected, at most {np.nanmax(rows[:, 1]):.1f}%")
