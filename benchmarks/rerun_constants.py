"""Set the constants that no replay reaches with one field left out, by running `bench` again at other values.

Usage: python benchmarks/rerun_constants.py DATA/field RESULTS_FOLDER old-site|teaching...

Each constant of a group is tried at two other values with the rest fixed. Each value is a whole `bench field` with a
ResNet-18 at seed 0, so this is slow. `old-site` scores the target and the held-out source, and `teaching` the target
and a fifth of it that is never adapted to. The folder's `predictions` are deleted before each run.
"""

import argparse
import shutil
from pathlib import Path

import numpy as np
from left_out import best_value, set_to, shipped_value

import acclimate

# For each group: the row that is run, the columns that are scored, and the other values.
GROUPS = {
    "old-site": (
        "auto:keep-source=yes",
        ("accuracy", "source"),
        {"_adapt.auto.head._PENALTY": (0.006, 0.06)},
    ),
    "teaching": (
        "auto",
        ("accuracy", "unseen"),
        {
            "_adapt.auto.head._POWER_WITHOUT": (0.0, -1.0),
            "_core.space._SHARPNESS": (1, 4),
            "_core.space._NOISE": (0.1, 1),
            "_frozen.near_duplicates._FEATURE_DISTANCE": (0.03, 0.12),
            "_frozen.near_duplicates._PIXEL_DISTANCE": (0.05, 0.2),
        },
    ),
}
parser = argparse.ArgumentParser()
parser.add_argument("root", type=Path)
parser.add_argument("folder", type=Path)
parser.add_argument("groups", nargs="+", choices=GROUPS)
arguments = parser.parse_args()


def scores(row: str, columns: tuple[str, ...], values: dict[str, float]) -> tuple[np.ndarray, np.ndarray]:
    """Each pair's field, and its score in each column."""
    # The source models are kept. A finished cell would be reused, since no file has changed.
    shutil.rmtree(arguments.folder / "predictions", ignore_errors=True)
    options = {"backbone": "timm/resnet18.a1_in1k", "tune": "head", "unseen": 0.2 * ("unseen" in columns)}
    with set_to(values):
        found = acclimate.bench("field", arguments.root, arguments.folder, methods=[row], seeds=[0], **options)
    pairs = found.results["rows"][1]["tasks"]
    fields = [pair.partition(":")[0] for pair in pairs]
    return np.array(fields), np.array([[pair["columns"][column] for column in columns] for pair in pairs.values()])


for row, columns, others in (GROUPS[group] for group in arguments.groups):
    fields, shipped = scores(row, columns, {})
    print(f"{row}, {' and '.join(columns)}. Shipped: {shipped.mean(0).round(1)}")
    for name, values in others.items():
        tried = {shipped_value(name): shipped} | {value: scores(row, columns, {name: value})[1] for value in values}
        best = {field: best_value(tried, fields == field, np.mean) for field in fields.tolist()}
        left_out = np.array([tried[best[field]][place] for place, field in enumerate(fields)])
        means = {value: rows.mean(0).round(1).tolist() for value, rows in tried.items()}
        print(
            f"{name}: {means}\n  chosen without each field: {best}\n  left out: {left_out.mean(0).round(1)}", flush=True
        )
