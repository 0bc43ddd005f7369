"""Deciding again from the pools that a benchmark saved, with no network and no image."""

import io
import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from acclimate._auto.deciding import decide
from acclimate._auto.pool import MODEL, Pool
from acclimate._auto.proposals import propose
from acclimate._auto.rule import RULE, Rule
from acclimate._bench.tables import SOURCE_ONLY
from acclimate._data.labels import Labelled
from acclimate._files import write_bytes
from acclimate._result import ADOPT, UNCHANGED, Result


@dataclass(frozen=True)
class SavedCase:
    """`truth` has a class for each image, or -1 where it is not scored. `rows` has its row in the pool."""

    record: dict[str, Any]
    pool: Pool
    rows: np.ndarray
    truth: np.ndarray

    @property
    def before(self) -> float:
        return float(self.record["seen_accuracy"][SOURCE_ONLY])

    def accuracy(self, probabilities: Any) -> float:
        predicted = np.asarray(probabilities).argmax(1)[self.rows]
        return 100 * float((predicted == self.truth)[self.truth >= 0].mean())

    def without(self, *opinions: str) -> "SavedCase":
        """Also without any whose name begins with one of these."""
        kept = {name: values for name, values in self.pool.opinions.items() if not name.startswith(opinions)}
        return replace(self, pool=replace(self.pool, opinions=kept))


@dataclass(frozen=True)
class Replayed:
    """Accuracies and estimates are in %, and are those of the chosen labels, before any teaching."""

    decision: str
    chosen: str
    unreliable: bool
    before: float
    after: float
    estimates: tuple[float, float]


def save_truth(path: Path, target: Labelled) -> None:
    """The labels go in a file beside the pool, so that nothing which decides is ever handed them."""
    labels = dict(zip(target.images.hashes, target.labels.tolist(), strict=True))
    content = io.BytesIO()
    np.save(content, np.array([labels.get(row.tobytes(), -1) for row in Result.load(path).pool["hashes"]]))
    write_bytes(path.with_suffix(".truth.npy"), content.getvalue())


def saved_case(path: Path, record: dict[str, Any]) -> SavedCase:
    arrays = Result.load(path).pool
    return SavedCase(record, Pool.from_arrays(arrays), arrays["rows"], np.load(path.with_suffix(".truth.npy")))


def saved_cases(folder: Path, row: str = "auto") -> Iterator[SavedCase]:
    for record in json.loads((folder / "results.json").read_bytes())["cases"]:
        if "file" in record["pools"].get(row, ()):
            yield saved_case(folder / record["pools"][row]["file"], record)


def candidate_accuracies(case: SavedCase) -> dict[str, float]:
    return {UNCHANGED: case.before} | {each.name: case.accuracy(each.probabilities) for each in propose(case.pool)}


def replayed(case: SavedCase, rule: Rule = RULE) -> Replayed:
    decision, before = decide(case.pool, propose(case.pool, rule), rule), case.pool.opinions[MODEL]
    chosen, after = UNCHANGED, before
    if decision.outcome == ADOPT:
        chosen, after = decision.ranked[0].name, decision.ranked[0].probabilities
    first, second = (100 * decision.evidence.accuracy_of(each.argmax(1)) for each in (before, after))
    unreliable = decision.is_unreliable(after.argmax(1))
    accuracy = case.before if chosen == UNCHANGED else case.accuracy(after)
    return Replayed(decision.outcome, chosen, unreliable, case.before, accuracy, (first, second))
