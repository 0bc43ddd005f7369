"""The harm suite: targets as skewed, small and dirty as real ones, and how often a method makes the model worse."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import permutations
from typing import Any

import numpy as np

from acclimate._bench.runner import Cell
from acclimate._bench.tables import SOURCE_ONLY, markdown_table
from acclimate._bench.tasks import Task
from acclimate._data.labels import Labelled
from acclimate._models.architectures import SMALL_CNN

# The source models under test. Adaptation itself gets the same defaults in every case.
HARM_BACKBONES = {"office31": "timm/resnet50.a1_in1k", "pacs": "timm/resnet18.a1_in1k", "digits": SMALL_CNN}
_SKEWED = ("long tail", "a third of the classes", "three classes")
_TAIL_RATIO = 20
_TINY = 50
_NO_SHIFT_SHARE = 0.3


@dataclass(frozen=True)
class Case:
    dataset: str
    scenario: str
    task: Task


def make_cases(dataset: str, domains: dict[str, Labelled], foreign: Labelled, seed: int) -> Iterator[Case]:
    for number, (source_name, target_name) in enumerate(permutations(domains, 2)):
        source = domains[source_name]
        target = domains[target_name].matched_to(source.classes)
        generator = np.random.default_rng([seed, number])
        for scenario, chosen in _scenarios(target, generator).items():
            part = target.subset(chosen)
            images = part.images
            if scenario == "a tenth foreign":
                images = images.joined(foreign.images.subset(generator.permutation(len(foreign))[: len(part) // 9]))
            yield Case(dataset, scenario, Task(f"{source_name} → {target_name}, {scenario}", source, images, part))
    for name, domain in domains.items():
        training, rest = domain.split(_NO_SHIFT_SHARE, seed)
        yield Case(dataset, "no shift", Task(f"{name}, no shift", training, rest.images, rest))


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
        "a third of the classes": some_classes(max(2, round(len(classes) / 3))),
        "three classes": some_classes(3),
        f"{_TINY} images": generator.permutation(len(target))[:_TINY],
        "a tenth foreign": np.arange(len(target)),
    }


def score_case(case: Case, seed: int, cells: dict[str, Cell]) -> dict[str, Any]:
    labels = case.task.target.labels
    accuracy = {title: 100 * float((cell["predicted"] == labels).mean()) for title, cell in cells.items()}
    allowed = max(1, 100 / len(labels)) + 1e-9
    record: dict[str, Any] = {
        "case": case.task.name,
        "dataset": case.dataset,
        "scenario": case.scenario,
        "seed": seed,
        "images": len(labels),
        "accuracy": accuracy,
        "harmed": [title for title, value in accuracy.items() if accuracy[SOURCE_ONLY] - value > allowed],
        "pools": {},
    }
    for title, cell in cells.items():
        if "pool" in cell:
            pool = dict(
                zip(cell["pool_names"].tolist(), (100 * (cell["pool"] == labels).mean(1)).tolist(), strict=True)
            )
            record["pools"][title] = {"chosen": str(cell["chosen"]), "accuracy": pool}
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
                "worst_change": min(gains(title, records)),
                "mean_gain": float(np.mean(gains(title, records))),
                "skewed_office31_gain": float(np.mean(gains(title, skewed))) if skewed else None,
                "oracle_gap": float(np.mean(gaps)) if gaps else None,
            }
        )
    return rows


def harm_tables(rows: Sequence[dict[str, Any]], records: Sequence[dict[str, Any]]) -> str:
    titles = list(records[0]["accuracy"])
    figures = ("worst_change", "mean_gain", "skewed_office31_gain", "oracle_gap")
    overview = markdown_table(
        ["method", "cases harmed", "worst change", "mean gain", "gain on skewed Office-31", "gap to the pool's oracle"],
        (
            [
                row["method"],
                f"{row['harmed']} of {row['cases']}",
                *("" if row[key] is None else f"{row[key]:.1f}" for key in figures),
            ]
            for row in rows
        ),
    )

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
    rule = "A case is harmed if it ends more than one point, and more than one image, under its source model."
    return f"{overview}\n{rule}\n\n{by_group}\n{each}"
