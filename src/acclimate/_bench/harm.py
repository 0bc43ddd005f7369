"""How often a method makes the model worse."""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from acclimate._analysis.metrics import per_class_accuracy
from acclimate._bench.confirming import confirming_table, trials
from acclimate._bench.datasets import DATASETS
from acclimate._bench.harm_cases import SKEWED
from acclimate._bench.replay import candidate_accuracies, save_truth, saved_case
from acclimate._bench.runner import Cell
from acclimate._bench.tables import SOURCE_ONLY, Record, markdown_table
from acclimate._bench.tasks import Case, Task
from acclimate._result import UNCHANGED
from acclimate._runs.confirming import Disagreements
from acclimate._runs.result_file import read_result

BAD_HARM = 5


def is_harm(before: float, after: float, images: int) -> bool:
    return before - after > max(1, 100 / images) + 1e-9


def accuracies(cell: Mapping[str, np.ndarray], task: Task, model: str = "") -> tuple[float, float]:
    """The accuracy and the balanced accuracy, in %, on the later images if there are any.

    Each class's recall is weighed by its share of the target. So all the later images serve a skewed target too.
    """
    scored, predicted = task.unseen or task.target, cell[model + ("unseen" if task.unseen else "predicted")]
    counts = np.bincount(task.target.labels, minlength=len(task.target.classes))
    recalls = {label: recall for label, recall in per_class_accuracy(predicted, scored.labels).items() if counts[label]}
    if not recalls:
        return accuracies(cell, Task(task.name, task.training, task.images, task.target), model)
    values = 100 * np.array(list(recalls.values()))
    return float(np.average(values, weights=counts[list(recalls)])), float(values.mean())


def score_case(case: Case, seed: int, cells: dict[str, Cell], folder: Path) -> Record:
    task, scores = case.task, {title: accuracies(cell, case.task) for title, cell in cells.items()}
    seen = {title: 100 * float((cell["predicted"] == task.target.labels).mean()) for title, cell in cells.items()}
    scored = int(np.isin(task.unseen.labels, task.target.labels).sum()) if task.unseen else 0
    scored = scored or len(task.target)
    record: Record = {
        "case": task.name,
        "dataset": case.dataset,
        "scenario": case.scenario,
        "seed": seed,
        "images": scored,
        "accuracy": {title: both[0] for title, both in scores.items()},
        "balanced_accuracy": {title: both[1] for title, both in scores.items()},
        "seen_accuracy": seen,
        "harmed": [title for title, both in scores.items() if is_harm(scores[SOURCE_ONLY][0], both[0], scored)],
        "pools": {},
    }
    for title, cell in cells.items():
        if "said" not in cell:
            continue
        # A target too small to search has no pool.
        pool: dict[str, Any] = json.loads(str(cell["said"])) | {"accuracy": {UNCHANGED: seen[SOURCE_ONLY]}}
        for model in ("best_guess", "teacher_model"):
            if f"{model}/predicted" in cell:
                pool[model] = accuracies(cell, task, f"{model}/")[0]
        if "pool" in cell:
            pool["file"] = file = str(cell["pool"])
            save_truth(folder / file, task.target)
            result = read_result(folder / file)[0]
            pool["trials"] = trials(result, task.target)
            pool["asks_of_teacher"] = Disagreements(result).judge(None).teacher is not None
            pool["accuracy"] = candidate_accuracies(saved_case(folder / file, record))
        record["pools"][title] = pool
    return record


def titles_of(records: Sequence[Record]) -> list[str]:
    return list(dict.fromkeys(title for case in records for title in case["accuracy"]))


def gains(title: str, cases: Sequence[Record], measure: str = "accuracy") -> np.ndarray:
    """Over the source model, in the cases where this row was run."""
    return np.array([case[measure][title] - case[measure][SOURCE_ONLY] for case in cases if title in case[measure]])


def summarise_harm(records: Sequence[Record]) -> list[Record]:
    def mean(values: np.ndarray) -> float | None:
        return float(values.mean()) if len(values) else None

    skewed = [case for case in records if case["scenario"] in SKEWED]
    office, fields = (
        [case for case in skewed if case["dataset"] == "office31"],
        [case for case in skewed if case["dataset"] not in DATASETS],
    )
    rows = []
    for title in titles_of(records)[1:]:
        gaps = [
            max(case["pools"][title]["accuracy"].values()) - case["seen_accuracy"][title]
            for case in records
            if title in case["pools"]
        ]
        gained, balanced = gains(title, records), gains(title, records, "balanced_accuracy")
        rows.append(
            {
                "method": title,
                "cases": len(gained),
                "harmed": sum(title in case["harmed"] for case in records),
                "badly_harmed": int((gained < -BAD_HARM).sum()),
                "worst_change": float(gained.min()),
                "mean_gain": mean(gained),
                "badly_harmed_balanced": int((balanced < -BAD_HARM).sum()),
                "mean_gain_balanced": mean(balanced),
                "skewed_field_cases": len(gains(title, fields)),
                "skewed_field_badly_harmed": int((gains(title, fields) < -BAD_HARM).sum()),
                "skewed_field_gain": mean(gains(title, fields)),
                "skewed_office31_gain": mean(gains(title, office)),
                "oracle_gap": mean(np.array(gaps)),
            }
        )
    return rows


def harm_overview(rows: Sequence[Record]) -> str:
    def figure(value: float | None) -> str:
        return "" if value is None else f"{value:.1f}"

    columns = {
        "method": lambda row: row["method"],
        "cases harmed": lambda row: f"{row['harmed']} of {row['cases']}",
        f"by over {BAD_HARM} points": lambda row: str(row["badly_harmed"]),
        "worst change": lambda row: figure(row["worst_change"]),
        "mean gain": lambda row: figure(row["mean_gain"]),
        f"balanced: harmed by over {BAD_HARM}": lambda row: str(row["badly_harmed_balanced"]),
        "balanced: mean gain": lambda row: figure(row["mean_gain_balanced"]),
    }
    if any(row["skewed_field_cases"] for row in rows):
        harmed = "{skewed_field_badly_harmed} of {skewed_field_cases}"
        columns[f"skewed fields: harmed by over {BAD_HARM}"] = lambda row: harmed.format(**row)
        columns["skewed fields: mean gain"] = lambda row: figure(row["skewed_field_gain"])
    overview = markdown_table(list(columns), ([cell(row) for cell in columns.values()] for row in rows))
    rule = "A case is harmed if it ends more than one point, and more than one image, under its source model."
    return f"{overview}\n{rule}\n"


def harm_tables(rows: Sequence[Record], records: Sequence[Record]) -> str:
    titles = titles_of(records)

    def shown(title: str, cases: Sequence[Record]) -> str:
        if not all(title in case["accuracy"] for case in cases):
            return ""
        means = (np.mean([case[measure][title] for case in cases]) for measure in ("accuracy", "balanced_accuracy"))
        return "{:.1f} ({:.1f})".format(*means)

    def groups(key: str) -> Iterator[list[str]]:
        for group in dict.fromkeys(case[key] for case in records):
            cases = [case for case in records if case[key] == group]
            yield [group, str(len(cases)), *(shown(title, cases) for title in titles)]

    by_group = markdown_table(["target", "cases", *titles], [*groups("scenario"), *groups("dataset")])
    each = markdown_table(
        ["case", "seed", "images", *titles],
        (
            [case["case"], str(case["seed"]), str(case["images"])]
            + [shown(title, [case]) + " harmed" * (title in case["harmed"]) for title in titles]
            for case in records
        ),
    )
    note = "The accuracy on later images in %, with the balanced accuracy in brackets."
    return f"{harm_overview(rows)}\n{by_group}\n{note}\n\n{confirming_table(records)}\n{each}"
