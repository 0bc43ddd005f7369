"""`bench find`: how much of a rare class is caught on later images, at the threshold that the model ships with.

ROOT is laid out as SET/DOMAIN/CLASS, and `--find` names the class to seek in each set. `--tune` and `--epochs` are the
source model's. For each pair and seed, three quarters of the target are thinned until that class is 5% of them, and
again 1%. `adapt --find` runs on those with no labels, and with 48 true answers that it asks for eight at a time.

It reports the recall and the false alarms on the target's other images, beside a logistic head with 48 random labels.
Where the model catches over half, it also asks whether `drift` notices the class rise to a quarter of a batch.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from acclimate import Model, UsageError, threshold
from acclimate._bench.answers import searched
from acclimate._bench.cases import LATER_SHARE, Case, Task
from acclimate._bench.image_sets import Labelled
from acclimate._bench.networks import DEFAULT_RATE
from acclimate._bench.runner import Runner
from acclimate._bench.suite import Benchmark, Findings, Suite, check_plain_auto, open_fields
from acclimate._bench.tables import Record, figure, grouped, markdown_table
from acclimate._bench.variants import Variant
from acclimate._errors import listing
from acclimate._groups import folds_of, joined
from acclimate._progress import muted, say

USUAL_SHARE = 0.05
LABELS = 48
AT_A_TIME = 8
_RARER_SHARE = 0.01
_LOW_RATE = 0.01
_FOLDS = 4
# The batches that `drift` is asked about, and the sought class's share of one in a surge.
_BATCH = 100
_DRAWS = 3
_SURGE = 0.25
_RECORDED = ("surged", "drifted", "sought_share", "sought_interval")
_NOTE = (
    "The recall on later images in %, with the false alarms in brackets. The source model has no threshold, so its "
    "figures are those of its own labels."
)


@dataclass(frozen=True)
class RareCase:
    """A task whose target is thinned out until the `sought` classes have this `share` of it."""

    dataset: str
    task: Task
    sought: list[str]
    share: float
    seed: int

    @property
    def later(self) -> Labelled:
        """The images that are scored: a quarter of the target, and all the sought ones that were thinned out."""
        assert self.task.unseen
        return self.task.unseen

    def is_sought(self, data: Labelled) -> np.ndarray:
        return np.isin(data.classes, self.sought)[data.labels]


def _open_cases(benchmark: Benchmark) -> list[RareCase]:
    variants = benchmark.variants
    if len(variants) > 1 or not variants[0].spec.is_auto or variants[0].black_box:
        raise UsageError("`bench find` runs only auto, once. Give at most one --method, such as auto:namer=none.")
    return list(rare_cases(open_fields(benchmark), benchmark.options.find, (USUAL_SHARE, _RARER_SHARE)))


def rare_cases(cases: Sequence[Case], find: Sequence[str], shares: Sequence[float]) -> Iterator[RareCase]:
    """Each case that has a class to `find`, at each of the shares."""
    known = {name for case in cases for name in case.task.training.classes}
    if not find or not known.issuperset(find):
        raise UsageError(
            f"`bench find` needs --find with the rare class of each set, from: {listing(sorted(known), 50)}."
        )
    for case in cases:
        target = case.task.target
        sought = [name for name in target.classes if name in find]
        if not sought:
            continue
        seen, _ = target.split(LATER_SHARE, case.seed)
        is_rare = np.isin(seen.classes, sought)[seen.labels]
        common = np.flatnonzero(~is_rare)
        rare = np.random.default_rng(case.seed).permutation(np.flatnonzero(is_rare))
        for share in shares:
            thinned = seen.subset(np.append(common, rare[: max(1, round(len(common) * share / (1 - share)))]))
            task = replace(case.task.on(thinned), unseen=target.without(thinned.images))
            yield RareCase(case.dataset, task, sought, share, case.seed)


def _run(benchmark: Benchmark, cases: list[RareCase]) -> Findings:
    runner = benchmark.runner(source_epochs=benchmark.options.request.epochs)
    records = []
    for case in cases:
        with muted():
            records.append(_scored(runner, case, benchmark.variants[0]))
        say(f"{case.task.name}, {case.share:.0%} rare, seed {case.seed}")
    return Findings.of_cases(benchmark.backbone, records, _tables(records))


def _scored(runner: Runner, case: RareCase, variant: Variant) -> Record:
    """A case's record: the `rows` of figures before and after labels, and the `batches` that `drift` then watched."""
    task = case.task
    teacher = variant.teacher
    source = runner.profiled(task, teacher, case.seed) if variant.has_profile else runner.source(task, case.seed)
    # --tune and --epochs were for the source model.
    adapted = partial(runner.adapted, source, task.images, variant, case.seed, find=case.sought, tune=None, epochs=None)
    first = adapted()
    second = adapted(labelled=task.target.subset(searched(first, task.target, LABELS, AT_A_TIME)))

    def figures(model: Model) -> Record:
        return _figures(runner.networks.alarms(model, case.later.images, source, teacher, case.sought), case)

    rows = {"the source model": figures(source), "by hand, with 48 random labels": _by_hand(runner, source, case)}
    for labels, run in (("no labels", first), (f"{LABELS} labels", second)):
        recommended = run.teacher_model if run.teacher_model and run.recommended == "teacher-model" else run.model
        models = {"own architecture": run.model, "teacher-model": run.teacher_model, "recommended model": recommended}
        for name, model in models.items():
            if model is None:
                continue
            row = figures(model) | {"decision": run.decision, "unreliable": run.unreliable}
            # A target can have too few images for so low a rate.
            with suppress(UsageError):
                row["at_low_rate"] = figures(threshold(model, false_alarms=_LOW_RATE))
            rows[f"{labels}, {name}"] = row

    batches = []
    if case.share == USUAL_SHARE and rows[f"{LABELS} labels, own architecture"]["recall"] > 50:
        for share, batch in _batches(case):
            found = runner.drift(second.model, batch.images, teacher)
            batches.append({"share": share, "images": len(batch)} | {key: getattr(found, key) for key in _RECORDED})
    facts = {"case": task.name, "dataset": case.dataset, "share": case.share, "seed": case.seed}
    return facts | {"rows": rows, "batches": batches}


def _figures(is_alarm: np.ndarray, case: RareCase) -> Record:
    is_sought = case.is_sought(case.later)
    return {"recall": 100 * float(is_alarm[is_sought].mean()), "false_alarms": 100 * float(is_alarm[~is_sought].mean())}


def _by_hand(runner: Runner, source: Model, case: RareCase) -> Record:
    """What an owner would do: a new head on the source and some random labels, and a threshold from their ROC curve."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import PredefinedSplit, cross_val_predict
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    task = case.task
    given = task.target.subset(np.random.default_rng(case.seed).permutation(len(task.target))[:LABELS])
    features = np.concatenate([runner.networks.features(source, part.images) for part in (task.training, given)])
    labels = np.concatenate([case.is_sought(part) for part in (task.training, given)])
    head = make_pipeline(StandardScaler(), LogisticRegression(C=0.01))
    folds = PredefinedSplit(folds_of(joined([task.training.groups, given.groups]), _FOLDS))
    out_of_fold = cross_val_predict(head, features, labels, cv=folds, method="decision_function")[-len(given) :]
    others = np.sort(out_of_fold[~case.is_sought(given)])
    scores = head.fit(features, labels).decision_function(runner.networks.features(source, case.later.images))

    def figures_at(rate: float) -> Record:
        """At the lowest threshold on that curve that keeps to the rate."""
        return _figures(scores > others[-1 - int(rate * len(others))], case)

    return figures_at(DEFAULT_RATE) | {"at_low_rate": figures_at(_LOW_RATE)}


def _batches(case: RareCase) -> Iterator[tuple[float, Labelled]]:
    """Batches of later images, with the usual share of the sought class and in a surge. Few images make small ones."""
    generator = np.random.default_rng(case.seed)
    is_sought = case.is_sought(case.later)
    for share in (case.share, _SURGE) * _DRAWS:
        rare = generator.permutation(np.flatnonzero(is_sought))
        common = generator.permutation(np.flatnonzero(~is_sought))[: round(_BATCH * (1 - share))]
        yield share, case.later.subset(np.append(common, rare[: round(len(common) * share / (1 - share))]))


def _tables(records: Sequence[Record]) -> str:
    by_share = grouped(records, "share")
    usual = by_share[USUAL_SHARE]
    titles = list(records[0]["rows"])
    pairs = [
        [name, *(_cell(_rows(cases, title)) for title in titles)] for name, cases in grouped(usual, "case").items()
    ]
    means = _mean_table(titles, usual, by_share[_RARER_SHARE])
    batches = [batch for case in usual for batch in case["batches"]]
    return f"{means}\n{_NOTE}\n\n{markdown_table(['pair', *titles], pairs)}{_drift_table(batches)}"


def _mean_table(titles: Sequence[str], usual: Sequence[Record], rarer: Sequence[Record]) -> str:
    lines = []
    for title in titles:
        by_pair = [_rows(cases, title) for cases in grouped(usual, "case").values()]
        worst = max(_mean(rows, "false_alarms") for rows in by_pair)
        at_low_rate = [row["at_low_rate"] for row in _rows(usual, title) if "at_low_rate" in row]
        lines.append([title, _cell(_rows(usual, title)), figure(worst), _cell(_rows(rarer, title)), _cell(at_low_rate)])
    header = [
        "",
        f"{USUAL_SHARE:.0%} rare, {DEFAULT_RATE:.0%} allowed",
        "the most false alarms of a pair",
        f"{_RARER_SHARE:.0%} rare, {DEFAULT_RATE:.0%} allowed",
        f"{USUAL_SHARE:.0%} rare, {_LOW_RATE:.0%} allowed",
    ]
    return markdown_table(header, lines)


def _rows(cases: Sequence[Record], title: str) -> list[Record]:
    return [case["rows"][title] for case in cases]


def _mean(rows: Sequence[Record], key: str) -> float:
    return float(np.mean([row[key] for row in rows]))


def _cell(rows: Sequence[Record]) -> str:
    return f"{_mean(rows, 'recall'):.1f} ({_mean(rows, 'false_alarms'):.1f})" if rows else ""


def _drift_table(batches: Sequence[Record]) -> str:
    lines = []
    for share, own in grouped(batches, "share").items():
        intervals = [batch["sought_interval"] for batch in own if batch["sought_interval"]]
        counts = [
            len(own),
            sum(batch["surged"] for batch in own),
            sum(bool(batch["drifted"]) for batch in own),
            sum(low <= share <= high for low, high in intervals),
        ]
        lines.append([f"{share:.0%}", *map(str, counts)])
    header = ["`drift` on a share of", "batches", "much commoner", "drift", "the interval held the share"]
    return f"\n{markdown_table(header, lines)}" if lines else ""


SUITE: Suite[list[RareCase]] = Suite(_open_cases, _run, rows=("auto",), check=check_plain_auto, takes_find=True)
