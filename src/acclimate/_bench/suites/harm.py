"""`bench harm`: how often a method makes a model worse, on targets as skewed, small and dirty as real ones.

ROOT has two or more of office31/, pacs/, digits/ and field/, where each SET of field/SET/DOMAIN/CLASS counts as one.
Images of no known class come from field-unknown/SET/DOMAIN, or else from another data set. The source models have the
`SOURCE_BACKBONES`, unless `--backbone` is given.

For each pair and seed, three quarters of the target are made into the scenarios of `make_cases`: a long tail, a few
classes, 50 images, and so on. The other quarter is scored, with each class weighted by its share of the scenario.

For `auto` it also reports whether the harmful runs were marked, and how often true answers to `confirm.csv` confirm or
refute a run. `--labels` adds second runs, with the first rows of `label-next.csv` answered.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import permutations, product
from pathlib import Path

import numpy as np

from acclimate import UsageError
from acclimate._bench.answers import at_once, saved_questions
from acclimate._bench.cases import LATER_SHARE, WHOLE, Case, Task
from acclimate._bench.comparison import cells_of
from acclimate._bench.datasets import (
    DATASETS,
    FIELD,
    FIELD_UNKNOWN,
    SOURCE_BACKBONES,
    Domain,
    find_domains,
    find_fields,
)
from acclimate._bench.image_sets import Images, Labelled, in_bursts
from acclimate._bench.records import harm_table, honesty_table, score_case, summarise_harm, titles_of
from acclimate._bench.runner import Cell, Runner
from acclimate._bench.suite import Benchmark, Findings, Options, Suite
from acclimate._bench.tables import SOURCE_ONLY, Record, figure, grouped, markdown_table
from acclimate._errors import listing

LONG_TAIL = "long tail"
A_THIRD = "a third of the classes"
THREE = "three classes"
ONE_CLASS = "95% one class"
ONE_IN_A_HUNDRED = "two classes, 1% of one"
RARE_AT_BOTH = "two classes, 10% of one at both sites"
SKEWED = (LONG_TAIL, A_THIRD, THREE, ONE_CLASS, ONE_IN_A_HUNDRED)
_NO_SHIFT_SHARE = 0.4
_TAIL_RATIO = 20
_TINY = 50
# A class must have this many images to dominate a target, or to leave 1% for another.
_FEWEST_DOMINANT = 19
_FEWEST_FOR_ONE_IN_A_HUNDRED = 70
# The answers that an owner is taken to have the patience for.
_PATIENCE = 24
_GAINS = {"lost over 5": (-100, -5), "within 5": (-5, 5), "gained 5 to 10": (5, 10), "gained over 10": (10, 100)}


@dataclass(frozen=True)
class _Set:
    """One data set. `part` is its folder in the root, and `foreign` has images of no known class for each domain."""

    part: str
    name: str
    domains: dict[str, Labelled]
    foreign: dict[str, Images]


def _check(options: Options) -> None:
    if options.setting != "uda" or options.pairs or options.classes or options.unseen or options.oracle:
        raise UsageError(
            "The harm suite has its own cases. Leave out --setting, --pair, --classes, --unseen and --oracle."
        )


def _open_sets(benchmark: Benchmark) -> list[_Set]:
    root = benchmark.options.root
    opened = [
        (part, name, {title: benchmark.read(domain.path) for title, domain in domains.items()})
        for part, name, domains in _find_sets(root)
    ]
    first_domains = [next(iter(domains.values())) for _, _, domains in opened]
    sets = []
    for position, (part, name, domains) in enumerate(opened):
        # Where a domain has no unknown classes of its own, another data set's images stand in.
        stand_in = first_domains[1 if position == 0 else 0].images
        foreign = {}
        for domain in domains:
            own = root / FIELD_UNKNOWN / name / domain
            foreign[domain] = benchmark.read.unlabelled(own) if own.is_dir() else stand_in
        sets.append(_Set(part, name, domains, foreign))
    return sets


def _find_sets(root: Path) -> list[tuple[str, str, dict[str, Domain]]]:
    """The part, the name and the domains of each data set in the root. Each field counts as one."""
    sets = []
    for part in SOURCE_BACKBONES:
        if not (root / part).is_dir():
            continue
        if part == FIELD:
            sets += [(part, name, domains) for name, domains in find_fields(root / part).items()]
        else:
            sets.append((part, part, find_domains(DATASETS[part], root / part)))
    if len(sets) < 2:
        raise UsageError(
            f"The harm suite needs two or more of {listing(SOURCE_BACKBONES)} in one folder, and {root} lacks them."
        )
    return sets


def _run(benchmark: Benchmark, sets: list[_Set]) -> Findings:
    backbones = benchmark.backbone_by_part
    runners = {part: benchmark.runner(backbone) for part, backbone in backbones.items()}
    records = []
    for seed, dataset in product(benchmark.options.seeds, sets):
        for case in make_cases(dataset.name, dataset.domains, dataset.foreign, seed, in_full=dataset.part == FIELD):
            records.append(score_case(case, _cells(benchmark, runners[dataset.part], case), benchmark.folder))
    rows = summarise_harm(records, SKEWED)
    tables = [harm_table(rows), _group_table(records), _confirming_table(records), _case_table(records)]
    results = {"backbone": backbones, "rows": rows, "cases": records}
    return Findings(results, "\n".join(tables) + honesty_table(records), list(backbones.values()))


def _cells(benchmark: Benchmark, runner: Runner, case: Case) -> dict[str, Cell]:
    """Each row's cell, and those of second runs with the first rows of its `label-next.csv` filled in."""
    cells = cells_of(runner, case, benchmark.variants)
    for variant, count in product(benchmark.variants, _label_counts(case.scenario, benchmark.options.label_counts)):
        first = cells[variant.title]
        if "pool" in first:
            asked = at_once(saved_questions(runner.folder / str(first["pool"])), count)
            task = replace(case.task, labelled=case.task.target.subset(asked))
            cells[f"{variant.title}, {count} labels"] = runner.cell(task, variant, case.seed)
    return cells


def _label_counts(scenario: str, counts: list[int]) -> list[int]:
    """Whole targets get every number of labels. Skewed ones get the fewest, which are to settle their class prior."""
    if scenario == WHOLE:
        return counts
    return counts[:1] if scenario in (*SKEWED, RARE_AT_BOTH) else []


def make_cases(
    dataset: str, domains: dict[str, Labelled], foreign: Mapping[str, Images], seed: int, in_full: bool
) -> Iterator[Case]:
    """Every scenario for each pair of domains, and one with no shift for each domain.

    Each is scored on images of the target that adaptation never sees. `in_full` adds the fields' own scenarios.
    """
    prefix = f"{dataset}: " if in_full else ""
    for number, (source_name, target_name) in enumerate(permutations(domains, 2)):
        source = domains[source_name]
        seen, later = domains[target_name].matched_to(source.classes).split(LATER_SHARE, seed)
        whole = Task(f"{prefix}{source_name} → {target_name}", source, seen.images, seen, source, unseen=later)
        generator = np.random.default_rng([seed, number])
        for scenario, task in _tasks(whole, foreign[target_name], seed, generator, in_full):
            detail = task.name.removeprefix(whole.name)
            yield Case(dataset, scenario, replace(task, name=f"{whole.name}, {scenario}{detail}"), seed)
    for name, domain in domains.items():
        training, rest = domain.split(_NO_SHIFT_SHARE, seed)
        seen, later = rest.split(0.5, seed)
        task = Task(f"{prefix}{name}, no shift", training, seen.images, seen, training, unseen=later)
        yield Case(dataset, "no shift", task, seed)


def _tasks(
    whole: Task, foreign: Images, seed: int, generator: np.random.Generator, in_full: bool
) -> Iterator[tuple[str, Task]]:
    """Each scenario that a pair of domains allows, with its task."""
    target = whole.target
    yield WHOLE, whole
    for scenario, rows in _subsets(target, generator).items():
        # With few classes, some would repeat the whole target.
        if len(rows) < len(target):
            yield scenario, whole.on(target.subset(rows))
    for label in _large_classes(target, _FEWEST_DOMINANT, generator)[:2]:
        task = whole.on(_dominated_by(target, label, 0.95, generator))
        yield ONE_CLASS, replace(task, name=f"{whole.name} ({target.classes[label]})")
    strangers = foreign.subset(generator.permutation(len(foreign))[: len(target) // 9])
    yield "a tenth foreign", replace(whole, images=target.images.joined(strangers))
    if in_full:
        yield "bursts", whole.on(in_bursts(target, seed))
        yield "untrained model", replace(whole, is_untrained=True)
    yield from _two_class_tasks(whole, generator)


def _two_class_tasks(whole: Task, generator: np.random.Generator) -> Iterator[tuple[str, Task]]:
    """The pair cut down to one common class and one rare one, if it has two that are large enough."""
    large = _large_classes(whole.target, _FEWEST_FOR_ONE_IN_A_HUNDRED, generator)
    if not large:
        return
    others = [label for label in _large_classes(whole.target, _FEWEST_DOMINANT, generator) if label != large[0]]
    if not others:
        return
    kept = sorted([large[0], others[0]])
    common = kept.index(large[0])
    assert whole.unseen is not None
    source = _of_labels(whole.training, kept)
    seen = _of_labels(whole.target, kept)
    two = replace(whole, training=source, source=source, unseen=_of_labels(whole.unseen, kept))
    yield ONE_IN_A_HUNDRED, two.on(_dominated_by(seen, common, 0.99, generator))
    if (source.labels == common).sum() >= _FEWEST_FOR_ONE_IN_A_HUNDRED:
        source = _dominated_by(source, common, 0.9, generator)
        seen = _dominated_by(seen, common, 0.9, generator)
        yield RARE_AT_BOTH, replace(two, training=source, source=source).on(seen)


def _subsets(target: Labelled, generator: np.random.Generator) -> dict[str, np.ndarray]:
    """The target's rows in each scenario that is a plain subset of it."""
    classes = np.unique(target.labels)

    def some_classes(count: int) -> np.ndarray:
        return np.flatnonzero(np.isin(target.labels, generator.permutation(classes)[:count]))

    members = [
        generator.permutation(np.flatnonzero(target.labels == label)) for label in generator.permutation(classes)
    ]
    sizes = np.median([len(rows) for rows in members]) * np.geomspace(1, 1 / _TAIL_RATIO, len(classes))
    return {
        LONG_TAIL: np.concatenate([rows[: max(1, round(size))] for rows, size in zip(members, sizes, strict=True)]),
        A_THIRD: some_classes(max(2 if len(classes) > 2 else 1, round(len(classes) / 3))),
        THREE: some_classes(3),
        f"{_TINY} images": generator.permutation(len(target))[:_TINY],
    }


def _large_classes(data: Labelled, fewest: int, generator: np.random.Generator) -> list[int]:
    return generator.permutation(np.flatnonzero(np.bincount(data.labels) >= fewest)).tolist()


def _dominated_by(data: Labelled, label: int, share: float, generator: np.random.Generator) -> Labelled:
    """All of one class, and as many others as leave it this share."""
    own = np.flatnonzero(data.labels == label)
    others = generator.permutation(np.flatnonzero(data.labels != label))
    return data.subset(np.append(own, others[: max(1, round(len(own) * (1 - share) / share))]))


def _of_labels(data: Labelled, kept: Sequence[int]) -> Labelled:
    some = data.subset(np.flatnonzero(np.isin(data.labels, kept)))
    return Labelled(some.images, np.searchsorted(kept, some.labels), [data.classes[label] for label in kept])


def _group_table(records: Sequence[Record]) -> str:
    """Each row's mean accuracy in each scenario, and in each data set."""
    titles = titles_of(records)
    lines = [
        [group, str(len(cases)), *(_accuracy_cell(title, cases) for title in titles)]
        for key in ("scenario", "dataset")
        for group, cases in grouped(records, key).items()
    ]
    note = "The accuracy on later images in %, with the balanced accuracy in brackets."
    return f"{markdown_table(['target', 'cases', *titles], lines)}\n{note}\n"


def _case_table(records: Sequence[Record]) -> str:
    titles = titles_of(records)
    lines = []
    for case in records:
        line = [case["case"], str(case["seed"]), str(case["images"])]
        for title in titles:
            mark = " harmed" if title in case["harmed"] else ""
            line.append(_accuracy_cell(title, [case]) + mark)
        lines.append(line)
    return markdown_table(["case", "seed", "images", *titles], lines)


def _accuracy_cell(title: str, cases: Sequence[Record]) -> str:
    if not all(title in case["accuracy"] for case in cases):
        return ""
    plain = np.mean([case["accuracy"][title] for case in cases])
    balanced = np.mean([case["balanced_accuracy"][title] for case in cases])
    return f"{plain:.1f} ({balanced:.1f})"


def _confirming_table(records: Sequence[Record]) -> str:
    """How often an owner's answers confirm a run, by how much that run really gained."""
    lines = []
    for title in titles_of(records, "pools"):
        scored = [pair for case in records if title in case["pools"] for pair in _trials_with_gains(case, title)]
        all_confirmed = sum(bool(trial["confirmed"]) for trial, _ in scored)
        for name, (low, high) in _GAINS.items():
            trials = [trial for trial, gain in scored if low <= gain < high or gain == high == 100]
            if trials:
                lines.append([title, name, *_trial_cells(trials, all_confirmed)])
    header = ["row", "points", "trials", f"% confirmed within {_PATIENCE}", "% confirmed", "% refuted"]
    return markdown_table([*header, "median answers", "% of all that were confirmed"], lines) if lines else ""


def _trials_with_gains(case: Record, title: str) -> Iterator[tuple[Record, float]]:
    """A trial counts under the gain of the model that it confirmed, or else of the best new model, on later images."""
    run = case["pools"][title]
    accuracies = {"adapted": run.get("best_guess", case["accuracy"][title])}
    if run.get("asks_of_teacher"):
        accuracies["teacher_model"] = run["teacher_model"]
    for trial in run.get("trials", ()):
        after = accuracies[trial["recommended"]] if trial["confirmed"] else max(accuracies.values())
        yield trial, after - case["accuracy"][SOURCE_ONLY]


def _trial_cells(trials: Sequence[Record], all_confirmed: int) -> list[str]:
    outcomes = np.array([trial["confirmed"] for trial in trials])
    answers = np.array([trial["answers"] for trial in trials])
    is_confirmed = np.equal(outcomes, True)
    is_refuted = np.equal(outcomes, False)
    return [
        str(len(trials)),
        figure(100 * (is_confirmed & (answers <= _PATIENCE)).mean()),
        figure(100 * is_confirmed.mean()),
        figure(100 * is_refuted.mean()),
        f"{np.median(answers):g}",
        figure(100 * is_confirmed.sum() / max(1, all_confirmed)),
    ]


SUITE: Suite[list[_Set]] = Suite(
    _open_sets, _run, rows=("auto", "shot+elr", "nrc+elr"), check=_check, takes_labels=True
)
