"""The harm suite: targets as skewed, small and dirty as real ones, and how often a method makes the model worse."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import permutations
from pathlib import Path
from typing import Any

import numpy as np

from acclimate._bench.bursts import in_bursts
from acclimate._bench.datasets import FIELD
from acclimate._bench.replay import candidate_accuracies, save_truth, saved_case
from acclimate._bench.runner import Cell
from acclimate._bench.tables import SOURCE_ONLY, markdown_table
from acclimate._bench.tasks import Task
from acclimate._data.images import Images
from acclimate._data.labels import Labelled
from acclimate._models.architectures import SMALL_CNN
from acclimate._result import UNCHANGED

# The source models under test. Adaptation itself gets the same defaults in every case.
HARM_BACKBONES = {
    "office31": "timm/resnet50.a1_in1k",
    "pacs": "timm/resnet18.a1_in1k",
    "digits": SMALL_CNN,
    FIELD: "timm/resnet18.a1_in1k",
}
_SKEWED = ("long tail", "a third of the classes", "three classes")
_TAIL_RATIO = 20
_TINY = 50
_BAD_HARM = 5
_NO_SHIFT_SHARE = 0.3


@dataclass(frozen=True)
class Case:
    dataset: str
    scenario: str
    task: Task


def make_cases(
    dataset: str, domains: dict[str, Labelled], foreign: Mapping[str, Images], seed: int, in_full: bool
) -> Iterator[Case]:
    """`in_full` adds bursts, and an untrained source model, to every pair."""
    prefix = f"{dataset}: " if in_full else ""
    for number, (source_name, target_name) in enumerate(permutations(domains, 2)):
        source = domains[source_name]
        target = domains[target_name].matched_to(source.classes)
        generator = np.random.default_rng([seed, number])

        def case(scenario: str, part: Labelled, images: Images | None = None) -> Case:
            name = f"{prefix}{source_name} → {target_name}, {scenario}"  # noqa: B023
            task = Task(name, source, images or part.images, part, source)  # noqa: B023
            return Case(dataset, scenario, replace(task, is_untrained=scenario == "untrained model"))

        scenarios = _scenarios(target, generator)
        # With few classes, these would repeat the whole target.
        yield from (
            case(name, target.subset(rows))
            for name, rows in scenarios.items()
            if name == "whole" or len(rows) < len(target) or not in_full
        )
        others = foreign[target_name]
        yield case(
            "a tenth foreign",
            target,
            target.images.joined(others.subset(generator.permutation(len(others))[: len(target) // 9])),
        )
        if in_full:
            yield case("bursts", in_bursts(target, seed))
            yield case("untrained model", target)
    for name, domain in domains.items():
        training, rest = domain.split(_NO_SHIFT_SHARE, seed)
        yield Case(dataset, "no shift", Task(f"{prefix}{name}, no shift", training, rest.images, rest, training))


def _scenarios(target: Labelled, generator: np.random.Generator) -> dict[str, np.ndarray]:
    classes = np.unique(target.labels)

    def some_classes(count: int) -> np.ndarray:
        return np.flatnonzero(np.isin(target.labels, generator.permutation(classes)[:count]))

    members = [
        generator.permutation(np.flatnonzero(target.labels == label)) for label in generator.permutation(classes)
    ]
    sizes = np.median([len(rows) for rows in members]) * np.geomspace(1, 1 / _TAIL_RATIO, len(classes))
    return {
        "whole": np.arange(len(target)),
        "long tail": np.concatenate([rows[: max(1, round(size))] for rows, size in zip(members, sizes, strict=True)]),
        "a third of the classes": some_classes(max(2 if len(classes) > 2 else 1, round(len(classes) / 3))),
        "three classes": some_classes(3),
        f"{_TINY} images": generator.permutation(len(target))[:_TINY],
    }


def is_harm(before: float, after: float, images: int) -> bool:
    return before - after > max(1, 100 / images) + 1e-9


def score_case(case: Case, seed: int, cells: dict[str, Cell], folder: Path) -> dict[str, Any]:
    labels = case.task.target.labels
    accuracy = {title: 100 * float((cell["predicted"] == labels).mean()) for title, cell in cells.items()}
    record: dict[str, Any] = {
        "case": case.task.name,
        "dataset": case.dataset,
        "scenario": case.scenario,
        "seed": seed,
        "images": len(labels),
        "accuracy": accuracy,
        "harmed": [title for title, value in accuracy.items() if is_harm(accuracy[SOURCE_ONLY], value, len(labels))],
        "pools": {},
    }
    for title, cell in cells.items():
        if "said" not in cell:
            continue
        # A target too small to search has no pool.
        pool: dict[str, Any] = json.loads(str(cell["said"])) | {"accuracy": {UNCHANGED: accuracy[SOURCE_ONLY]}}
        if "best_guess" in cell:
            pool["best_guess"] = 100 * float((cell["best_guess"] == labels).mean())
        if "pool" in cell:
            pool["file"] = file = str(cell["pool"])
            save_truth(folder / file, case.task.target)
            pool["accuracy"] = candidate_accuracies(saved_case(folder / file, record))
        record["pools"][title] = pool
    return record


def summarise_harm(records: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    def gains(title: str, cases: Sequence[dict[str, Any]]) -> list[float]:
        return [case["accuracy"][title] - case["accuracy"][SOURCE_ONLY] for case in cases]

    skewed = [case for case in records if case["dataset"] == "office31" and case["scenario"] in _SKEWED]
    rows = []
    for title in list(records[0]["accuracy"])[1:]:
        gaps = [
            max(case["pools"][title]["accuracy"].values()) - case["accuracy"][title]
            for case in records
            if title in case["pools"]
        ]
        rows.append(
            {
                "method": title,
                "cases": len(records),
                "harmed": sum(title in case["harmed"] for case in records),
                "badly_harmed": sum(gain < -_BAD_HARM for gain in gains(title, records)),
                "worst_change": min(gains(title, records)),
                "mean_gain": float(np.mean(gains(title, records))),
                "skewed_office31_gain": float(np.mean(gains(title, skewed))) if skewed else None,
                "oracle_gap": float(np.mean(gaps)) if gaps else None,
            }
        )
    return rows


def harm_overview(rows: Sequence[dict[str, Any]]) -> str:
    figures = ("worst_change", "mean_gain", "skewed_office31_gain", "oracle_gap")
    overview = markdown_table(
        [
            "method",
            "cases harmed",
            f"by over {_BAD_HARM} points",
            "worst change",
            "mean gain",
            "gain on skewed Office-31",
            "gap to the pool's oracle",
        ],
        (
            [
                row["method"],
                f"{row['harmed']} of {row['cases']}",
                str(row["badly_harmed"]),
                *("" if row[key] is None else f"{row[key]:.1f}" for key in figures),
            ]
            for row in rows
        ),
    )
    rule = "A case is harmed if it ends more than one point, and more than one image, under its source model."
    return f"{overview}\n{rule}\n"


def harm_tables(rows: Sequence[dict[str, Any]], records: Sequence[dict[str, Any]]) -> str:
    titles = list(records[0]["accuracy"])

    def means(key: str) -> Iterator[list[str]]:
        for group in dict.fromkeys(case[key] for case in records):
            cases = [case for case in records if case[key] == group]
            yield [
                group,
                str(len(cases)),
                *(f"{np.mean([case['accuracy'][title] for case in cases]):.1f}" for title in titles),
            ]

    by_group = markdown_table(["target", "cases", *titles], [*means("scenario"), *means("dataset")])
    each = markdown_table(
        ["case", "seed", "images", *titles],
        (
            [case["case"], str(case["seed"]), str(case["images"])]
            + [f"{case['accuracy'][title]:.1f}" + " (harmed)" * (title in case["harmed"]) for title in titles]
            for case in records
        ),
    )
    return f"{harm_overview(rows)}\n{by_group}\n{each}"
