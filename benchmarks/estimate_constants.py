"""Set the constants of `auto`'s estimate with one data set left out, and score the result on that data set.

Usage: python benchmarks/estimate_constants.py RESULTS_FOLDER

The folder is that of `bench harm --labels 12 48`, such as results/harm-labels from accuracy.sh. Each model's accuracy
is estimated again from the predictions that its run saved, and compared with its accuracy on later images. Each
constant is tried at four other values. The powers are set by the mean squared error, and the range's width by the
interval score of an 85% interval (Gneiting and Raftery, 2007).
"""

import argparse
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from left_out import best_value

from acclimate._bench.cases import WHOLE
from acclimate._bench.replay import SavedCase, saved_cases
from acclimate._bench.tables import markdown_table
from acclimate._core.config import CONFIG
from acclimate._core.deciding import decide
from acclimate._core.estimating import estimate
from acclimate._runs.result_file import read_result

ROWS = ("auto", "auto, 12 labels", "auto, 48 labels")
MISSED_SHARE = 0.15
parser = argparse.ArgumentParser()
parser.add_argument("folder", type=Path)
arguments = parser.parse_args()


class Estimated:
    """What one run based its estimate on: its model's predictions for the held-out images."""

    def __init__(self, case: SavedCase, row: str) -> None:
        said, decision = case.record["pools"][row], decide(case.evidence)
        self.record, self.row, self.later = case.record, row, case.record["accuracy"][row]
        self.hypotheses, self.uncertainty = decision.hypotheses, decision.uncertainty
        result = read_result(arguments.folder / said["file"])[0]
        checked = result.held_out_rows if len(result.held_out_rows) else np.arange(len(result.hashes))
        rows, first = np.unique(case.rows[checked], return_index=True)
        self.predicted, self.rows = torch.from_numpy(result.after[checked[first]]).argmax(1), torch.from_numpy(rows)

    def excesses(self, values: dict[str, float]) -> np.ndarray:
        """How far the estimate and the two ends of its range lie above the later accuracy, in points."""
        found = estimate(self.predicted, self.rows, self.hypotheses, self.uncertainty, replace(CONFIG, **values))
        return 100 * np.array([found.value, found.low, found.high]) - self.later


def closeness(excesses: np.ndarray) -> float:
    return -np.square(excesses[:, 0]).mean()


def interval_merit(excesses: np.ndarray) -> float:
    _, low, high = excesses.T
    return -(high - low + 2 / MISSED_SHARE * (low.clip(min=0) - high.clip(max=0))).mean()


# The keys are fields of CONFIG.
OTHER_VALUES: dict[str, tuple[tuple[float, ...], Callable[[np.ndarray], float]]] = {
    "belief_power": ((0.3, 0.4, 0.6, 0.7), closeness),
    "few_classes_power": ((1.2, 1.5, 2.1, 2.4), closeness),
    "labelled_belief_power": ((0.3, 0.4, 0.6, 0.7), closeness),
    "range_width": ((0.15, 0.2, 0.27, 0.32), interval_merit),
}
runs = [Estimated(case, row) for row in ROWS for case in saved_cases(arguments.folder, row)]
datasets, rows = np.array([run.record["dataset"] for run in runs]), np.array([run.row for run in runs])
is_whole = np.array([run.record["scenario"] == WHOLE for run in runs])


def excesses(values: dict[str, float]) -> np.ndarray:
    return np.array([run.excesses(values) for run in runs])


def cells(found: np.ndarray, is_scored: np.ndarray) -> list[str]:
    value, low, high = found[is_scored].T
    held, width = 100 * ((low <= 0) & (high >= 0)).mean(), (high - low)[is_whole[is_scored]].mean()
    return [f"{figure:.1f}" for figure in (np.abs(value).mean(), value.mean(), held, width)]


shipped = excesses({})
tried = {
    name: {getattr(CONFIG, name): shipped} | {value: excesses({name: value}) for value in values}
    for name, (values, _) in OTHER_VALUES.items()
}
left_out = shipped.copy()
for dataset in dict.fromkeys(datasets.tolist()):
    is_out = datasets == dataset
    best = {name: best_value(tried[name], is_out, merit) for name, (_, merit) in OTHER_VALUES.items()}
    left_out[is_out] = excesses(best)[is_out]
    print(f"Without {dataset}:", best)
lines = [
    [row, how, *cells(found, rows == row)]
    for row in ROWS
    for how, found in (("shipped", shipped), ("left out", left_out))
]
print(markdown_table(["row", "constants", "error", "excess", "% in the range", "its width on whole targets"], lines))
