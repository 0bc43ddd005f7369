"""Set each constant of proposing and deciding with one data set left out, and score the result on that data set.

Usage: python benchmarks/constants.py RESULTS_FOLDER...

The folders are those of `bench harm`, or of any other `bench` with an auto row. Each constant is tried at three
values with the others fixed. A point that is lost counts three times as much as one that is gained.
"""

import argparse
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from left_out import best_value, set_to, shipped_value

from acclimate._auto.pool import PROFILE
from acclimate._auto.rule import RULE
from acclimate._auto.space import Space
from acclimate._bench.harm import is_harm
from acclimate._bench.replay import SavedCase, replayed, saved_cases
from acclimate._bench.tables import markdown_table

OF_THE_ESTIMATE = {"accuracy_floor": (0.55, 0.75), "accuracy_slope": (0.3, 0.5)}
OTHER_VALUES = {
    name: (value / 2, value * 2) for name, value in vars(RULE).items() if "unknown" not in name
} | OF_THE_ESTIMATE
OTHER_VALUES |= {"neighbour_share": (0.5, 0.85), "unanimous": (0.9, 0.99), "steady_groups": (0.65, 0.85)}
HALVED_AND_DOUBLED = {
    "deciding": ["_KIN"],
    "evidence": ["_GUESSING", "_MODEST", "_MANY"],
    "judge": ["_PRICE", "_SMALL_CLASS_PRICE", "_NOISE", "_SMALL_CLASS_NOISE", "_LOST_BELOW", "_LOST_PRICE"],
    "logits": ["_SOFTENED_SCALE"],
    "regroup": ["_FEW_PER_CLASS"],
    "space": ["_WHITENING_POWER"],
    "vote": ["_MOST_MODEL_FAVOUR"],
}
SHIPPED = vars(RULE).copy()
for name in (f"_auto.{module}.{name}" for module, names in HALVED_AND_DOUBLED.items() for name in names):
    OTHER_VALUES[name] = shipped_value(name) / 2, shipped_value(name) * 2
OTHER_VALUES |= {"_auto.logits._SUREST": (0.9, 0.99), "_auto.regroup._RELEARNING_ROUNDS": (1, 4)}
SHIPPED |= {name: shipped_value(name) for name in OTHER_VALUES if name not in SHIPPED}
parser = argparse.ArgumentParser()
parser.add_argument("folders", type=Path, nargs="+")
cases = [case for folder in parser.parse_args().folders for case in saved_cases(folder)]
datasets = np.array([case.record["dataset"] for case in cases])


def outcomes(values: dict[str, float], some: list[SavedCase]) -> np.ndarray:
    """For each case: the gain, whether it is harmed, and the estimate's error where one would be shown."""
    rule, rows = replace(RULE, **{name: value for name, value in values.items() if "." not in name}), []
    for case in some:
        if any("space" in name for name in values):
            # A space keeps its views once they are made.
            case = replace(case, pool=replace(case.pool, space=Space(case.pool.space.features)))
        with set_to({name: value for name, value in values.items() if "." in name}):
            found = replayed(case, rule)
        error = np.abs(np.subtract(found.estimates, (found.before, found.after))).mean()
        harmed = is_harm(found.before, found.after, case.record["images"])
        rows.append([found.after - found.before, harmed, error if PROFILE in case.pool.opinions else np.nan])
    return np.array(rows)


def merit(name: str, rows: np.ndarray) -> float:
    return -np.nanmean(rows[:, 2]) if name in OF_THE_ESTIMATE else np.minimum(rows[:, 0], 3 * rows[:, 0]).mean()


def cells(rows: np.ndarray) -> list[str]:
    return [f"{rows[:, 0].mean():.1f}", f"{rows[:, 1].sum():.0f}", f"{np.nanmean(rows[:, 2]):.1f}"]


shipped = outcomes({}, cases)
tried = {
    name: {SHIPPED[name]: shipped} | {value: outcomes({name: value}, cases) for value in values}
    for name, values in OTHER_VALUES.items()
}
left_out, lines = shipped.copy(), []
for dataset in dict.fromkeys(datasets):
    is_out = datasets == dataset
    best = {name: best_value(found, is_out, partial(merit, name)) for name, found in tried.items()}
    best = {name: value for name, value in best.items() if value != SHIPPED[name]}
    left_out[is_out] = outcomes(best, [case for case, out in zip(cases, is_out, strict=True) if out])
    lines.append([dataset, str(is_out.sum()), *cells(shipped[is_out]), *cells(left_out[is_out])])
    print(f"Without {dataset}:", best)
lines.append(["all", str(len(cases)), *cells(shipped), *cells(left_out)])
measures = [f"{title}, {how}" for how in ("shipped", "left out") for title in ("gain", "harmed", "estimate's error")]
print(markdown_table(["data set", "cases", *measures], lines))
