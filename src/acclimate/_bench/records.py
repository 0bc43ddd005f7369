"""Each case's record, and what the records say of a method: how often it harms a model, and whether it says so."""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from acclimate._bench.answers import confirming_of
from acclimate._bench.cases import WHOLE, Case, Task
from acclimate._bench.datasets import DATASETS
from acclimate._bench.replay import candidate_accuracies, save_truth, saved_case
from acclimate._bench.runner import Cell
from acclimate._bench.scores import accuracy, later_accuracies
from acclimate._bench.tables import SOURCE_ONLY, Record, Row, count_of, figure, markdown_table

# In points of accuracy.
BAD_HARM = 5
_LARGE_GAIN = 10
# In % right.
_POOR = 50
_GOOD = 85


def score_case(case: Case, cells: dict[str, Cell], folder: Path) -> Record:
    """A case's entry in results.json, from each row's cell. `pools` has the runs that judged their own result."""
    task = case.task
    scores = {title: later_accuracies(cell, task) for title, cell in cells.items()}
    plain = {title: score for title, (score, _) in scores.items()}
    images = _scored_images(task)
    record: Record = {
        "case": task.name,
        "dataset": case.dataset,
        "scenario": case.scenario,
        "seed": case.seed,
        "images": images,
        "accuracy": plain,
        "balanced_accuracy": {title: balanced for title, (_, balanced) in scores.items()},
        "seen_accuracy": {title: accuracy(cell["predicted"], task.target.labels) for title, cell in cells.items()},
        "harmed": [title for title, score in plain.items() if _is_harm(plain[SOURCE_ONLY], score, images)],
    }
    record["pools"] = {
        title: _judged_run(cell, task, record, folder) for title, cell in cells.items() if "said" in cell
    }
    return record


def _scored_images(task: Task) -> int:
    later = int(np.isin(task.unseen.labels, task.target.labels).sum()) if task.unseen else 0
    return later or len(task.target)


def _is_harm(before: float, after: float, images: int) -> bool:
    return before - after > max(1, 100 / images) + 1e-9


def _judged_run(cell: Cell, task: Task, record: Record, folder: Path) -> Record:
    """What a run said of itself, beside the accuracy of each model and labelling that it could have chosen."""
    run: Record = json.loads(str(cell["said"])) | {"accuracy": {"unchanged": record["seen_accuracy"][SOURCE_ONLY]}}
    for model in ("best_guess", "teacher_model"):
        if f"{model}/predicted" in cell:
            run[model], _ = later_accuracies(cell, task, f"{model}/")
    # A target too small to search has no evidence.
    if "pool" in cell:
        run["file"] = str(cell["pool"])
        path = folder / run["file"]
        save_truth(path, task.target)
        run |= confirming_of(path, task.target)
        run["accuracy"] = candidate_accuracies(saved_case(path, record))
    return run


def titles_of(records: Sequence[Record], part: str = "accuracy") -> list[str]:
    """The rows that have an entry in this part of any record."""
    return list(dict.fromkeys(title for case in records for title in case[part]))


def summarise_harm(records: Sequence[Record], skewed_scenarios: Sequence[str] = ()) -> list[Row]:
    """For each row, how often and how badly it made the source model worse."""
    skewed = [case for case in records if case["scenario"] in skewed_scenarios]
    skewed_office = [case for case in skewed if case["dataset"] == "office31"]
    skewed_fields = [case for case in skewed if case["dataset"] not in DATASETS]
    rows = []
    for title in titles_of(records)[1:]:
        gaps = [
            max(case["pools"][title]["accuracy"].values()) - case["seen_accuracy"][title]
            for case in records
            if title in case["pools"]
        ]
        gains = _gains(title, records)
        balanced_gains = _gains(title, records, "balanced_accuracy")
        field_gains = _gains(title, skewed_fields)
        rows.append(
            {
                "method": title,
                "cases": len(gains),
                "harmed": sum(title in case["harmed"] for case in records),
                "badly_harmed": int((gains < -BAD_HARM).sum()),
                "worst_change": float(gains.min()),
                "mean_gain": _mean(gains),
                "badly_harmed_balanced": int((balanced_gains < -BAD_HARM).sum()),
                "mean_gain_balanced": _mean(balanced_gains),
                "skewed_field_cases": len(field_gains),
                "skewed_field_badly_harmed": int((field_gains < -BAD_HARM).sum()),
                "skewed_field_gain": _mean(field_gains),
                "skewed_office31_gain": _mean(_gains(title, skewed_office)),
                "oracle_gap": _mean(np.array(gaps)),
            }
        )
    return rows


def _gains(title: str, cases: Sequence[Record], measure: str = "accuracy") -> np.ndarray:
    """A row's gains over the source model, in the cases where it was run."""
    return np.array([case[measure][title] - case[measure][SOURCE_ONLY] for case in cases if title in case[measure]])


def _mean(values: np.ndarray) -> float | None:
    return float(values.mean()) if len(values) else None


def harm_table(rows: Sequence[Row]) -> str:
    """The rows of `summarise_harm`, laid out."""
    header = ["method", "cases harmed", f"by over {BAD_HARM} points", "worst change", "mean gain"]
    header += [f"balanced: harmed by over {BAD_HARM}", "balanced: mean gain"]
    has_skewed = any(row["skewed_field_cases"] for row in rows)
    if has_skewed:
        header += [f"skewed fields: harmed by over {BAD_HARM}", "skewed fields: mean gain"]
    lines = []
    for row in rows:
        line = [row["method"], f"{row['harmed']} of {row['cases']}", str(row["badly_harmed"])]
        line += [figure(row["worst_change"]), figure(row["mean_gain"])]
        line += [str(row["badly_harmed_balanced"]), figure(row["mean_gain_balanced"])]
        if has_skewed:
            line.append(f"{row['skewed_field_badly_harmed']} of {row['skewed_field_cases']}")
            line.append(figure(row["skewed_field_gain"]))
        lines.append(line)
    rule = "A case is harmed if it ends more than one point, and more than one image, under its source model."
    return f"{markdown_table(header, lines)}\n{rule}\n"


def honesty_table(records: Sequence[Record]) -> str:
    """Whether what `auto` said of its results was true. It is empty where no row judged its own result."""
    lines = []
    for title in titles_of(records, "pools"):
        cases = [case for case in records if title in case["pools"]]
        lines.append([title, *_decision_cells(title, cases), *_estimate_cells(title, cases)])
    header = [
        "method",
        "adopt, keep, unsure",
        f"harmed by over {BAD_HARM} and not marked",
        f"under {_POOR}% and marked",
        f"gained {_LARGE_GAIN} to over {_GOOD}%, yet marked or refused",
        "estimate's error before, after",
        "its excess",
        "in the range",
        "its width on whole targets",
    ]
    return f"\n{markdown_table(header, lines)}" if lines else ""


def _decision_cells(title: str, cases: Sequence[Record]) -> list[str]:
    """How often a row took each decision, and whether it marked the right results as unreliable."""
    harmed_unmarked = []
    poor_marked = []
    good_doubted = []
    for case in cases:
        before = case["accuracy"][SOURCE_ONLY]
        after = case["accuracy"][title]
        said = case["pools"][title]
        harmed_unmarked.append(before - after > BAD_HARM and not said["unreliable"])
        if after < _POOR:
            poor_marked.append(said["unreliable"])
        # The result that a run offers is its best guess, where it adopted nothing.
        offered = said.get("best_guess", after)
        if offered > _GOOD and offered - before >= _LARGE_GAIN:
            good_doubted.append(said["unreliable"] or said["decision"] != "adopt")
    decisions = [case["pools"][title]["decision"] for case in cases]
    counts = ", ".join(str(decisions.count(kind)) for kind in ("adopt", "keep", "unsure"))
    return [counts, count_of(harmed_unmarked), count_of(poor_marked), count_of(good_doubted)]


def _estimate_cells(title: str, cases: Sequence[Record]) -> list[str]:
    """How far a row's estimates of the accuracy were out, and how often its range held the truth."""
    excesses = []
    in_range = []
    widths = []
    for case in cases:
        before = case["accuracy"][SOURCE_ONLY]
        after = case["accuracy"][title]
        said = case["pools"][title]
        if estimate := said["estimated_accuracy"]:
            excesses.append([100 * estimate["before"] - before, 100 * estimate["after"] - after])
        if said.get("accuracy_range"):
            low, high = 100 * np.array(said["accuracy_range"]["after"])
            in_range.append(bool(low <= after <= high))
            if case["scenario"] == WHOLE:
                widths.append(high - low)
    error = ", ".join(map(figure, np.abs(excesses).mean(0))) if excesses else ""
    excess = ", ".join(map(figure, np.mean(excesses, 0))) if excesses else ""
    return [error, excess, count_of(in_range), figure(_mean(np.array(widths)))]
