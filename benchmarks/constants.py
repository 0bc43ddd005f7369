"""Set each constant of `auto`'s rule with one data set left out, and score the result on that data set.

Usage: python benchmarks/constants.py RESULTS_FOLDER...

The folders are those of `bench harm`, or of any other `bench` with an auto row. Each constant is tried at three
values with the others fixed. A point that is lost counts three times as much as one that is gained.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np

from acclimate._auto.pool import PROFILE
from acclimate._auto.rule import RULE, Rule
from acclimate._bench.harm import is_harm
from acclimate._bench.replay import SavedCase, replayed, saved_cases
from acclimate._bench.tables import markdown_table

OF_THE_ESTIMATE = {"accuracy_floor": (0.55, 0.75), "accuracy_slope": (0.3, 0.5)}
OTHER_VALUES = {
    name: (value / 2, value * 2) for name, value in vars(RULE).items() if "unknown" not in name
} | OF_THE_ESTIMATE
OTHER_VALUES |= {"neighbour_share": (0.5, 0.85), "unanimous": (0.9, 0.99), "steady_groups": (0.65, 0.85)}
parser = argparse.ArgumentParser()
parser.add_argument("folders", type=Path, nargs="+")
cases = [case for folder in parser.parse_args().folders for case in saved_cases(folder)]
datasets = np.array([case.record["dataset"] for case in cases])


def outcomes(rule: Rule, some: list[SavedCase]) -> np.ndarray:
    """For each case: the gain, whether it is harmed, and the estimate's error where one would be shown."""
    rows = []
    for case in some:
        found = replayed(case, rule)
        error = np.abs(np.subtract(found.estimates, (found.before, found.after))).mean()
        harmed = is_harm(found.before, found.after, case.record["images"])
        rows.append([found.after - found.before, harmed, error if PROFILE in case.pool.opinions else np.nan])
    return np.array(rows)


def merit(name: str, rows: np.ndarray) -> float:
    return -np.nanmean(rows[:, 2]) if name in OF_THE_ESTIMATE else np.minimum(rows[:, 0], 3 * rows[:, 0]).mean()


def cells(rows: np.ndarray) -> list[str]:
    return [f"{rows[:, 0].mean():.1f}", f"{rows[:, 1].sum():.0f}", f"{np.nanmean(rows[:, 2]):.1f}"]


shipped = outcomes(RULE, cases)
tried = {
    name: {getattr(RULE, name): shipped} | {value: outcomes(replace(RULE, **{name: value}), cases) for value in values}
    for name, values in OTHER_VALUES.items()
}
left_out, lines = shipped.copy(), []
for dataset in dict.fromkeys(datasets):
    is_out = datasets == dataset
    best = {name: max(found, key=lambda value: merit(name, found[value][~is_out])) for name, found in tried.items()}
    left_out[is_out] = outcomes(Rule(**best), [case for case, out in zip(cases, is_out, strict=True) if out])
    lines.append([dataset, str(is_out.sum()), *cells(shipped[is_out]), *cells(left_out[is_out])])
    print(f"Without {dataset}:", {name: value for name, value in best.items() if value != getattr(RULE, name)})
lines.append(["all", str(len(cases)), *cells(shipped), *cells(left_out)])
measures = [f"{title}, {how}" for how in ("shipped", "left out") for title in ("gain", "harmed", "estimate's error")]
print(markdown_table(["data set", "cases", *measures], lines))
