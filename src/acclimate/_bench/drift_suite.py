"""`bench drift`: false alarms on held-out images of a model's own site, and shifts found on the other."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from acclimate._api.drift import Drift, drift
from acclimate._bench.bursts import in_bursts
from acclimate._bench.runner import Runner
from acclimate._bench.tables import markdown_table
from acclimate._bench.tasks import Case
from acclimate._data.labels.labelled import Labelled
from acclimate._progress import muted

_HELD_OUT, _BATCH, _DRAWS = 0.4, 50, 10
_SKEW = 0.9
_RECORDED = ("drifted", "shift", "threshold", "unusual_share", "only_shares_moved", "estimated_accuracy")


def run_drift(
    runner: Runner, cases: Sequence[tuple[int, Case]], teacher: str, device: str
) -> tuple[list[dict[str, Any]], str]:
    records: list[dict[str, Any]] = []
    loaded: Any = runner.teacher(teacher)
    for seed, case in cases:
        training, same = case.task.training.split(_HELD_OUT, seed)
        with muted():
            model = runner.profiled(replace(case.task, training=training), teacher, seed)
        for kind, batch in _batches(same, case.task.target, seed):
            found = drift(model, batch.images, teacher=loaded, device=device)
            accuracy = float((runner.predicted(model, batch.images) == batch.labels).mean())
            record = {"case": case.task.name, "dataset": case.dataset, "batch": kind, "accuracy": accuracy}
            records.append(record | {key: getattr(found, key) for key in _RECORDED} | _share_scores(found, batch))
    return records, _table(records)


def _share_scores(found: Drift, batch: Labelled) -> dict[str, Any]:
    """For the batch's commonest class, whose share is the one that an owner reads."""
    if not found.share_intervals:
        return {"share_error": None, "is_share_in_interval": None}
    counts = np.bincount(batch.labels)
    name, share = batch.classes[counts.argmax()], counts.max() / len(batch)
    low, high = found.share_intervals[name]
    # An interval never quite reaches a share of 1, so half an image is allowed.
    is_inside = low - 0.5 / len(batch) <= share <= high + 0.5 / len(batch)
    return {"share_error": abs(found.shares[name][1] - share), "is_share_in_interval": bool(is_inside)}


def _batches(same: Labelled, other: Labelled, seed: int) -> Iterator[tuple[str, Labelled]]:
    generator = np.random.default_rng(seed)
    for _ in range(_DRAWS):
        yield f"same site, {_BATCH} images", same.subset(generator.permutation(len(same))[:_BATCH])
        yield f"other site, {_BATCH} images", other.subset(generator.permutation(len(other))[:_BATCH])
    yield "same site, all held-out images", same
    yield "same site, one class", same.subset(np.flatnonzero(same.labels == np.bincount(same.labels).argmax()))
    for label in np.flatnonzero(np.bincount(same.labels) >= _SKEW * _BATCH):
        own, rest = (generator.permutation(np.flatnonzero((same.labels == label) == each)) for each in (True, False))
        count = round(_SKEW * _BATCH)
        yield f"same site, {_SKEW:.0%} of one class", same.subset(np.append(own[:count], rest[: _BATCH - count]))
    yield "same site, bursts", in_bursts(same.subset(np.arange(min(len(same), _BATCH))), seed)
    yield "other site, all images", other


def _table(records: Sequence[dict[str, Any]]) -> str:
    lines = []
    for kind in sorted({record["batch"] for record in records}, reverse=True):
        some = [record for record in records if record["batch"] == kind]
        errors = [abs(each["estimated_accuracy"] - each["accuracy"]) for each in some if each["drifted"] is not None]
        counts = [sum(each["drifted"] is verdict for each in some) for verdict in (True, None)]
        counts.append(sum(each["only_shares_moved"] for each in some))
        quiet = [each for each in some if each["share_error"] is not None]
        means = [errors, *([each[key] for each in quiet] for key in ("share_error", "is_share_in_interval"))]
        figures = [f"{100 * np.mean(values):.1f}" if values else "" for values in means]
        lines.append([kind, str(len(some)), *map(str, counts), *figures])
    verdicts = ["batch", "batches", "drift", "cannot tell", "only shares"]
    return markdown_table([*verdicts, "estimate's error", "share's error", "% in its interval"], lines)
