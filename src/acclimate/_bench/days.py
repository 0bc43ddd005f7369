"""`bench days`: one model adapted again and again, beside the first model adapted afresh each day."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from acclimate._bench.harm import Case
from acclimate._bench.runner import Runner
from acclimate._bench.tables import markdown_table
from acclimate._bench.variants import Variant
from acclimate._data.labels import Labelled
from acclimate._progress import muted

_DAYS = ("new site", "new site again", "other shares", "new site", "first site")
_HELD_OUT, _TAIL_RATIO = 0.25, 10


def run_days(
    runner: Runner, cases: Sequence[tuple[int, Case]], variants: Sequence[Variant]
) -> tuple[list[dict[str, Any]], str]:
    records: list[dict[str, Any]] = []
    for seed, case in cases:
        training, first_site = case.task.training.split(_HELD_OUT, seed)
        batches, accuracy = [*_new_site(case.task.target, seed), first_site], {}
        for variant in variants:
            with muted():
                first = runner.profiled(replace(case.task, training=training), variant.arguments["teacher"], seed)
                chain = [first]
                for batch in batches:
                    chain.append(runner.adapted(chain[-1], batch.images, variant, seed).model)
                afresh = [runner.adapted(first, batch.images, variant, seed).model for batch in batches]
            rows = {
                "never adapted": [first] * len(batches),
                f"{variant.title}, afresh": afresh,
                f"{variant.title}, day after day": chain[1:],
            }
            for title, models in rows.items():
                pairs = zip(models, batches, strict=True)
                accuracy[title] = [
                    100 * float((runner.predicted(model, batch.images) == batch.labels).mean())
                    for model, batch in pairs
                ]
        records.append({"case": case.task.name, "seed": seed, "accuracy": accuracy})
    means = {title: np.mean([record["accuracy"][title] for record in records], 0) for title in records[0]["accuracy"]}
    header = ["model", *(f"{number}: {day}" for number, day in enumerate(_DAYS, 1))]
    return records, markdown_table(header, ([title, *(f"{each:.1f}" for each in row)] for title, row in means.items()))


def _new_site(target: Labelled, seed: int) -> list[Labelled]:
    """Four batches with no image in common. The third is thinned to a long tail."""
    generator = np.random.default_rng(seed)
    batches = [target.subset(rows) for rows in np.array_split(np.arange(len(target)), 4)]
    kept = generator.permutation(np.geomspace(1, 1 / _TAIL_RATIO, len(target.classes)))[batches[2].labels]
    batches[2] = batches[2].subset(np.flatnonzero(generator.random(len(kept)) < kept))
    return batches
