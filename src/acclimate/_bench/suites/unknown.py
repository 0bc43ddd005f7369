"""`bench unknown`: open-set adaptation, on targets with images of no known class and on the same targets without.

ROOT has office31/, which gets its usual split into 10 known and 11 unknown classes. Or it has field/SET/DOMAIN/CLASS,
with a domain's images of other classes in field-unknown/SET/DOMAIN/CLASS. It may have both.

For each pair and seed, it reports the H-score of `adapt --unknown`, and the share that is rejected where no image is
unknown. `--labels N --unseen SHARE` adds what N true answers teach, on that share of the target: the H-score, and the
recall of new classes once they are named.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import permutations, product

import numpy as np

from acclimate import Model, UsageError
from acclimate._bench.answers import one_by_one, questions_of
from acclimate._bench.cases import Task, refuse_unknown_pairs
from acclimate._bench.datasets import DATASETS, FIELD, FIELD_UNKNOWN, find_domains, find_fields
from acclimate._bench.image_sets import Labelled, of_classes, with_new_classes_of, with_rest_unknown
from acclimate._bench.networks import with_new_classes
from acclimate._bench.replay import save_truth
from acclimate._bench.runner import Cell, Runner
from acclimate._bench.scores import h_score, recalls
from acclimate._bench.suite import Benchmark, Findings, Options, Suite, check_plain_auto
from acclimate._bench.tables import Record, grouped, markdown_table, mean_figure
from acclimate._bench.variants import Variant
from acclimate._progress import muted

# Office-31's usual split. The last 11 of the other classes are the unknown ones.
_OFFICE_KNOWN = "back_pack bike calculator headphones keyboard laptop_computer monitor mouse mug projector".split()  # noqa: SIM905
_OFFICE_UNKNOWN = 11
_LEFT_OUT_CLASSES = 3
_ROWS = ("auto:unknown=yes",)
_MEASURES = {
    "h_score": "H-score",
    "unseen": "H-score, unseen images",
    "rejected": "% rejected with no unknowns",
    "answered": "with answers: H-score",
    "named": "recall of the unknown kinds, once named",
    "left_out": "recall of a class that was left out, once named",
    "left_in": "recall of the other classes then",
}


@dataclass(frozen=True)
class _Pair:
    """A pair of domains.

    Attributes:
        part: Its folder in the root.
        domains: As `--pair` gives them.
        strangers: The target's images of other classes.
    """

    part: str
    dataset: str
    domains: str
    name: str
    source: Labelled
    target: Labelled
    strangers: Labelled | None

    def task_on(self, target: Labelled) -> Task:
        return Task(self.name, self.source, target.images, target, self.source)


def _check(options: Options) -> None:
    check_plain_auto(options)
    if options.labels and (len(options.labels) > 1 or not options.unseen):
        raise UsageError("`bench unknown` takes one number for --labels, and needs --unseen to score the result.")


def _open_pairs(benchmark: Benchmark) -> list[_Pair]:
    if len(benchmark.variants) > 1 or not benchmark.variants[0].arguments["unknown"]:
        raise UsageError(
            "`bench unknown` runs a single method, which must have unknown=yes, as in --method auto:unknown=yes."
        )
    root = benchmark.options.root
    pairs: list[_Pair] = []
    if (root / FIELD).is_dir():
        pairs += _field_pairs(benchmark)
    if (root / "office31").is_dir():
        pairs += _office_pairs(benchmark)
    if not pairs:
        raise UsageError(
            f"`bench unknown` found no data in {root}. It needs office31/, or field/ with field-unknown/ beside it."
        )
    wanted = benchmark.options.pairs
    refuse_unknown_pairs(wanted, [pair.domains for pair in pairs])
    return [pair for pair in pairs if pair.domains in wanted or not wanted]


def _field_pairs(benchmark: Benchmark) -> Iterator[_Pair]:
    root = benchmark.options.root
    for dataset, domains in find_fields(root / FIELD).items():
        for first, second in permutations(domains, 2):
            source = benchmark.read(domains[first].path)
            others = root / FIELD_UNKNOWN / dataset / second
            strangers = benchmark.read.whole(others) if others.is_dir() else None
            target = benchmark.read(domains[second].path).matched_to(source.classes)
            name = f"{dataset}: {first} → {second}"
            yield _Pair(FIELD, dataset, f"{first}:{second}", name, source, target, strangers)


def _office_pairs(benchmark: Benchmark) -> Iterator[_Pair]:
    domains = find_domains(DATASETS["office31"], benchmark.options.root / "office31")
    for first, second in permutations(domains, 2):
        source = of_classes(benchmark.read(domains[first].path), _OFFICE_KNOWN)
        whole = benchmark.read(domains[second].path)
        target = of_classes(whole, _OFFICE_KNOWN)
        unknown = sorted(set(whole.classes) - set(_OFFICE_KNOWN))[-_OFFICE_UNKNOWN:]
        strangers = of_classes(whole, unknown)
        yield _Pair("office31", "office31", f"{first}:{second}", f"{first} → {second}", source, target, strangers)


def _run(benchmark: Benchmark, pairs: list[_Pair]) -> Findings:
    backbones = benchmark.backbone_by_part
    runners = {part: benchmark.runner(backbone) for part, backbone in backbones.items()}
    records = [
        _scored(runners[pair.part], pair, benchmark.variants[0], seed, benchmark.options)
        for seed, pair in product(benchmark.options.seeds, pairs)
    ]
    used = list(dict.fromkeys(backbones[pair.part] for pair in pairs))
    return Findings({"backbone": backbones, "rows": [], "cases": records}, _table(records), used)


def _scored(runner: Runner, pair: _Pair, variant: Variant, seed: int, options: Options) -> Record:
    """A pair's record, with each of the `_MEASURES` that its images and the options allow."""
    known = len(pair.source.classes)
    record: Record = {"case": pair.name, "dataset": pair.dataset, "part": pair.part, "seed": seed, "pools": []}

    def cell_of(task: Task) -> Cell:
        cell = runner.cell(task, variant, seed)
        save_truth(runner.folder / str(cell["pool"]), with_rest_unknown(task.target, known))
        record["pools"].append(str(cell["pool"]))
        return cell

    clean = pair.task_on(pair.target)
    record["rejected"] = 100 * float((cell_of(clean)["predicted"] == known).mean())
    if not pair.strangers:
        return record

    mixed = pair.task_on(with_new_classes_of(pair.target, pair.strangers))
    if options.unseen:
        mixed = mixed.with_unseen(options.unseen, seed)
    cell = cell_of(mixed)
    record["h_score"] = h_score(cell["predicted"], mixed.target.labels, known)
    if mixed.unseen:
        record["unseen"] = h_score(cell["unseen"], mixed.unseen.labels, known)
    if options.labels:
        clean = clean.with_unseen(options.unseen, seed)
        with muted():
            record |= _with_answers(runner, clean, mixed, variant, seed, options.labels[0])
    return record


def _with_answers(
    runner: Runner, clean: Task, mixed: Task, variant: Variant, seed: int, count: int
) -> dict[str, float]:
    """What `count` answers on the page teach about classes that the source lacks, scored on the unseen images."""
    answered = _AnsweredRun(runner, mixed, variant, seed, count)
    scores = {"answered": answered.h_score(), "named": answered.recalls()[0]}
    left_out = [_AnsweredRun(runner, task, variant, seed, count).recalls() for task in _without_a_class(clean)]
    if left_out:
        scores["left_out"], scores["left_in"] = np.mean(left_out, axis=0).tolist()
    return scores


class _AnsweredRun:
    """A plain run, and the answers to its questions. The task's target has the source's classes, and then others."""

    def __init__(self, runner: Runner, task: Task, variant: Variant, seed: int, count: int) -> None:
        assert task.unseen
        self._runner = runner
        self._task = task
        self._variant = variant
        self._seed = seed
        self._later = task.unseen
        self._model = runner.profiled(task, variant.teacher, seed)
        self._known = len(self._model.classes)
        first = runner.adapted(self._model, task.images, variant, seed, unknown=False)
        self._answers = task.target.subset(one_by_one(questions_of(first), task.target, count))

    def h_score(self) -> float:
        """The H-score, with every other class answered as "none of these"."""
        predicted = self._predicted(self._model, with_rest_unknown(self._answers, self._known), unknown=True)
        return h_score(predicted, self._later.labels, self._known)

    def recalls(self) -> tuple[float, float]:
        """The mean recall of the other classes once they are named, and that of the source's.

        A class that was never asked about has 0.
        """
        classes = self._answers.classes
        added = [classes[label] for label in np.unique(self._answers.labels) if label >= self._known]
        model = with_new_classes(self._model, added) if added else self._model
        places = np.array([classes.index(name) for name in model.classes])
        predicted = places[self._predicted(model, self._answers.matched_to(model.classes), unknown=False)]
        by_class = recalls(predicted, self._later.labels)
        new = [recall for label, recall in by_class.items() if label >= self._known]
        old = [recall for label, recall in by_class.items() if label < self._known]
        return float(np.mean(new)), float(np.mean(old))

    def _predicted(self, model: Model, answers: Labelled, unknown: bool) -> np.ndarray:
        run = self._runner.adapted(
            model, self._task.images, self._variant, self._seed, labelled=answers, unknown=unknown
        )
        return self._runner.networks.predicted(run.model, self._later.images)


def _without_a_class(task: Task) -> Iterator[Task]:
    """The task with one class left out of its source, for a few classes across the list."""
    classes = task.training.classes
    if len(classes) <= 2:
        return
    assert task.unseen is not None
    for place in np.unique(np.linspace(0, len(classes) - 1, _LEFT_OUT_CLASSES).astype(int)):
        rest = [name for name in classes if name != classes[place]]
        source = of_classes(task.training, rest)
        target = task.target.matched_to([*rest, classes[place]])
        unseen = task.unseen.matched_to(target.classes)
        yield replace(task, training=source, source=source, target=target, unseen=unseen)


def _table(records: Sequence[Record]) -> str:
    measures = {key: title for key, title in _MEASURES.items() if any(key in record for record in records)}

    def line(title: str, some: Sequence[Record]) -> list[str]:
        return [title, *(mean_figure([record[key] for record in some if key in record]) for key in measures)]

    lines = [line(name, some) for name, some in grouped(records, "case").items()]
    lines += [line(f"**{part}, mean**", some) for part, some in grouped(records, "part").items()]
    return markdown_table(["pair", *measures.values()], lines)


SUITE: Suite[list[_Pair]] = Suite(
    _open_pairs, _run, rows=_ROWS, rows_with_labels=_ROWS, check=_check, takes_labels=True
)
