"""`bench drift`: false alarms on held-out images of a model's own site, and shifts found at the other site.

ROOT is laid out as SET/DOMAIN/CLASS. For each pair and seed, a model with a profile is trained on 60% of the source.
`drift` is then asked about batches of the rest (random, skewed, and with bursts of near-duplicates) and of the target.
Its estimates of the accuracy and of the commonest class's share are scored too. Nothing is adapted.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from acclimate import Drift
from acclimate._bench.cases import Case
from acclimate._bench.image_sets import Labelled, at_most, in_bursts
from acclimate._bench.suite import Benchmark, Findings, Suite, check_plain_auto, open_fields
from acclimate._bench.tables import Record, figure, grouped, markdown_table
from acclimate._progress import muted

_HELD_OUT = 0.4
_BATCH = 50
_DRAWS = 10
_SKEW = 0.9
_RECORDED = ("drifted", "shift", "threshold", "unusual_share", "only_shares_moved", "estimated_accuracy")


def _run(benchmark: Benchmark, cases: list[Case]) -> Findings:
    runner = benchmark.runner()
    teacher = benchmark.options.teacher
    records = []
    for case in cases:
        training, same = case.task.training.split(_HELD_OUT, case.seed)
        with muted():
            model = runner.profiled(replace(case.task, training=training), teacher, case.seed)
        for kind, batch in _batches(same, case.task.target, case.seed):
            found = runner.drift(model, batch.images, teacher)
            accuracy = float((runner.networks.predicted(model, batch.images) == batch.labels).mean())
            record = {"case": case.task.name, "dataset": case.dataset, "batch": kind, "accuracy": accuracy}
            records.append(record | {key: getattr(found, key) for key in _RECORDED} | _share_scores(found, batch))
    return Findings.of_cases(benchmark.backbone, records, _table(records))


def _batches(same: Labelled, other: Labelled, seed: int) -> Iterator[tuple[str, Labelled]]:
    """Each batch that `drift` is asked about, with its kind."""
    generator = np.random.default_rng(seed)
    for _ in range(_DRAWS):
        yield f"same site, {_BATCH} images", same.subset(generator.permutation(len(same))[:_BATCH])
        yield f"other site, {_BATCH} images", other.subset(generator.permutation(len(other))[:_BATCH])
    yield "same site, all held-out images", same
    counts = np.bincount(same.labels)
    yield "same site, one class", same.subset(np.flatnonzero(same.labels == counts.argmax()))
    for label in np.flatnonzero(counts >= _SKEW * _BATCH):
        own = generator.permutation(np.flatnonzero(same.labels == label))
        rest = generator.permutation(np.flatnonzero(same.labels != label))
        count = round(_SKEW * _BATCH)
        yield f"same site, {_SKEW:.0%} of one class", same.subset(np.append(own[:count], rest[: _BATCH - count]))
    yield "same site, bursts", in_bursts(at_most(same, _BATCH), seed)
    yield "other site, all images", other


def _share_scores(found: Drift, batch: Labelled) -> Record:
    """How well the share of the batch's commonest class was estimated. That is the one that an owner reads."""
    if not found.share_intervals:
        return {"share_error": None, "is_share_in_interval": None}
    counts = np.bincount(batch.labels)
    name = batch.classes[counts.argmax()]
    share = counts.max() / len(batch)
    low, high = found.share_intervals[name]
    return {"share_error": abs(found.shares[name][1] - share), "is_share_in_interval": bool(low <= share <= high)}


def _table(records: Sequence[Record]) -> str:
    by_kind = grouped(records, "batch")
    header = ["batch", "batches", "drift", "cannot tell", "only shares"]
    header += ["estimate's error", "share's error", "% in its interval"]
    return markdown_table(header, ([kind, *_cells(by_kind[kind])] for kind in sorted(by_kind, reverse=True)))


def _cells(batches: Sequence[Record]) -> list[str]:
    judged = [batch for batch in batches if batch["drifted"] is not None]
    with_shares = [batch for batch in batches if batch["share_error"] is not None]
    return [
        str(len(batches)),
        str(sum(batch["drifted"] is True for batch in batches)),
        str(len(batches) - len(judged)),
        str(sum(batch["only_shares_moved"] for batch in batches)),
        _mean_percent([abs(batch["estimated_accuracy"] - batch["accuracy"]) for batch in judged]),
        _mean_percent([batch["share_error"] for batch in with_shares]),
        _mean_percent([batch["is_share_in_interval"] for batch in with_shares]),
    ]


def _mean_percent(shares: Sequence[float]) -> str:
    return figure(100 * float(np.mean(shares))) if shares else ""


SUITE: Suite[list[Case]] = Suite(open_fields, _run, check=check_plain_auto)
