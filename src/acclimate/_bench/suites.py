"""Running a whole benchmark: every pair of a data set, or every case of the harm suite."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from acclimate._bench.datasets import DATASETS, Dataset, find_domains
from acclimate._bench.harm import make_cases, score_case
from acclimate._bench.runner import Runner
from acclimate._bench.tables import SOURCE_ONLY, score_cell
from acclimate._bench.tasks import Task, at_most, make_task, with_unseen
from acclimate._bench.variants import Variant
from acclimate._data.labels import Labelled, open_labelled, open_some_classes
from acclimate._errors import UsageError, listing

Scores = dict[str, dict[str, list[dict[str, float]]]]


@dataclass(frozen=True)
class Reader:
    """Reads each domain once."""

    classes: Sequence[str]
    max_images: int | None
    skip_bad: bool
    _read: dict[Path, Labelled] = field(default_factory=dict)

    def __call__(self, path: Path) -> Labelled:
        if path not in self._read:
            if self.classes:
                data = open_some_classes(path, self.classes, self.skip_bad)
            else:
                data = open_labelled(path, skip_bad=self.skip_bad)
            self._read[path] = at_most(data, self.max_images)
        return self._read[path]


def chosen_pairs(dataset: Dataset, domains: list[str], given: Sequence[str], setting: str) -> list[tuple[str, str]]:
    available = {f"{source}:{target}": (source, target) for source, target in dataset.pairs(domains)}
    if unknown := [pair for pair in given if pair not in available]:
        raise UsageError(f"Unknown pair {unknown[0]!r}. Choose from: {listing(available, 30)}.")
    pairs = [available[pair] for pair in dict.fromkeys(given or available)]
    return list(dict.fromkeys((target, target) for _, target in pairs)) if setting == "ssl" else pairs


def pair_task(
    pair: tuple[str, str],
    domains: dict[str, tuple[Path, Path | None]],
    read: Reader,
    setting: str,
    unseen: float,
    seed: int,
) -> Task:
    source = read(domains[pair[0]][0])
    target_path, test_path = domains[pair[1]]
    name = pair[1] if setting == "ssl" else " → ".join(pair)
    task = make_task(name, source, read(target_path).matched_to(source.classes), setting, seed)
    if unseen:
        task = with_unseen(task, unseen, seed)
    elif test_path:
        task = replace(task, unseen=read(test_path).matched_to(source.classes))
    if not task.target:
        raise UsageError(f"{pair[1]} is too small for this setting: no images are left to score.")
    return task


def run_pairs(
    runner: Runner,
    tasks: Sequence[tuple[int, Task]],
    variants: Sequence[Variant],
    per_class_mean: bool,
    oracle: bool,
    gates: bool,
) -> Scores:
    """Each row's scores for each task, in order of seed."""
    scores: Scores = {title: {} for title in (SOURCE_ONLY, *(variant.title for variant in variants))}
    # Rows that share a source model run together, so that it is loaded once.
    ordered = [None, *sorted(variants, key=lambda variant: variant.uses_gates)]
    for seed, task in tasks:
        for variant in ordered:
            scored = score_cell(runner.cell(task, variant, seed, oracle, gates), task, per_class_mean)
            scores[variant.title if variant else SOURCE_ONLY].setdefault(task.name, []).append(scored)
    return scores


def run_harm(
    root: Path, read: Reader, runners: dict[str, Runner], variants: list[Variant], seeds: list[int]
) -> list[dict[str, Any]]:
    if absent := [part for part in runners if not (root / part).is_dir()]:
        raise UsageError(
            f"The harm suite reads {listing(runners)} from one folder, and {root} lacks {listing(absent)}."
        )
    data = {
        part: {name: read(path) for name, (path, _) in find_domains(DATASETS[part], root / part).items()}
        for part in runners
    }
    records = []
    for seed in seeds:
        for part, runner in runners.items():
            foreign = next(iter(data["pacs" if part == "office31" else "office31"].values()))
            for case in make_cases(part, data[part], foreign, seed):
                cells = {SOURCE_ONLY: runner.cell(case.task, None, seed)}
                cells |= {variant.title: runner.cell(case.task, variant, seed) for variant in variants}
                records.append(score_case(case, seed, cells))
    return records
