"""Set each constant of `auto`'s core with one data set left out, and score the result on that data set.

Usage: python benchmarks/constants.py RESULTS_FOLDER [--labels N] [--only CONSTANT...]

The folder is that of `bench harm`, such as results/harm-labels from accuracy.sh. Its saved evidence is decided again,
with no network. Each constant is tried at two other values with the rest fixed. It scores the pseudo-labels of the
images that were adapted to, before a model is trained on them. A point that is lost counts twice as much as one that is
gained, and whole targets count as much as all the others together. With `--labels`, it takes the runs with that many
labels, and the labels' constants.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
from left_out import best_value

from acclimate._bench.cases import WHOLE
from acclimate._bench.records import BAD_HARM
from acclimate._bench.replay import SavedCase, replayed, saved_cases
from acclimate._bench.tables import markdown_table
from acclimate._core.config import CONFIG

# The keys are fields of CONFIG.
OTHER_VALUES = {
    "model_trust": (0.15, 0.6),
    "target_spread": (0.03, 0.3),
    "record_power": (0, 1),
    "least_correlation": (0.02, 0.2),
    "small_shift": (0.08, 0.3),
    "skew_weight": (0.15, 0.6),
    "dominance_power": (2, 8),
    "neighbours": (5, 15),
    "whitening_power": (0.2, 0.5),
    "neighbour_share": (0.4, 0.8),
    "sharpness": (3, 8),
    "ridge_weight": (0.35, 1.4),
    "usual_chance": (0.7, 0.9),
    "clear_groups": (0.2, 0.45),
    "noise": (1, 4),
    "least_backing": (0.05, 0.4),
    "least_agreement": (0.05, 0.2),
    "least_skill": (0.12, 0.5),
}
OTHER_VALUES_FOR_LABELS = {
    "label_noise": (0.2, 0.8),
    "label_sharpness": (0.75, 3),
    "group_weight": (0.1, 0.9),
    "weight_spread": (0.12, 0.5),
    "enough_labels": (4, 16),
}
parser = argparse.ArgumentParser()
parser.add_argument("folder", type=Path)
parser.add_argument("--labels", type=int)
parser.add_argument("--only", nargs="+", choices=OTHER_VALUES | OTHER_VALUES_FOR_LABELS)
arguments = parser.parse_args()
names = arguments.only or (OTHER_VALUES_FOR_LABELS if arguments.labels else OTHER_VALUES)
others = OTHER_VALUES | OTHER_VALUES_FOR_LABELS
cases = list(saved_cases(arguments.folder, f"auto, {arguments.labels} labels" if arguments.labels else "auto"))
datasets = np.array([case.record["dataset"] for case in cases])


def outcomes(values: dict[str, float], some: list[SavedCase]) -> np.ndarray:
    """For each case: the gain, whether it is marked unreliable, and whether the target is whole."""
    rows = []
    for case in some:
        outcome = replayed(case, replace(CONFIG, **values))
        rows.append([outcome.after - outcome.before, outcome.unreliable, case.record["scenario"] == WHOLE])
    return np.array(rows)


def merit(rows: np.ndarray) -> float:
    gains = np.minimum(rows[:, 0], 2 * rows[:, 0])
    return sum(gains[rows[:, 2] == is_whole].mean() for is_whole in np.unique(rows[:, 2]))


def cells(rows: np.ndarray) -> list[str]:
    is_harmed = rows[:, 0] < -BAD_HARM
    return [f"{rows[:, 0].mean():.1f}", str(is_harmed.sum()), str((is_harmed & (rows[:, 1] == 0)).sum())]


shipped = outcomes({}, cases)
tried = {
    name: {getattr(CONFIG, name): shipped} | {value: outcomes({name: value}, cases) for value in others[name]}
    for name in names
}
left_out, lines = shipped.copy(), []
for dataset in dict.fromkeys(datasets.tolist()):
    is_out = datasets == dataset
    best = {name: best_value(found, is_out, merit) for name, found in tried.items()}
    best = {name: value for name, value in best.items() if value != getattr(CONFIG, name)}
    left_out[is_out] = outcomes(best, [case for case, out in zip(cases, is_out, strict=True) if out])
    lines.append([dataset, str(is_out.sum()), *cells(shipped[is_out]), *cells(left_out[is_out])])
    print(f"Without {dataset}:", best)
for title, some in (("whole targets", shipped[:, 2] == 1), ("all", shipped[:, 2] >= 0)):
    lines.append([title, str(some.sum()), *cells(shipped[some]), *cells(left_out[some])])
measures = [f"{title}, {how}" for how in ("shipped", "left out") for title in ("gain", "harmed", "of them unmarked")]
print(markdown_table(["data set", "cases", *measures], lines))
