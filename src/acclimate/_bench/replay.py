"""Deciding again from the pools that a benchmark saved, with no network and no image."""

import io
import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from acclimate._auto.deciding import decide
from acclimate._auto.pool import MODEL, Pool
from acclimate._auto.proposals import propose
from acclimate._data.labels import Labelled
from acclimate._files import write_bytes
from acclimate._result import UNCHANGED, Result


@dataclass(frozen=True)
class SavedCase:
    """`truth` has a class for each row of the pool, or -1 where an image is not scored."""

    record: dict[str, Any]
    pool: Pool
    truth: np.ndarray

    def accuracy(self, probabilities: Any) -> float:
        scored = self.truth >= 0
        return 100 * float((np.asarray(probabilities).argmax(1) == self.truth)[scored].mean())


def save_truth(path: Path, target: Labelled) -> None:
    """The labels go in a file beside the pool, so that nothing which decides is ever handed them."""
    labels = dict(zip(target.images.hashes, target.labels.tolist(), strict=True))
    content = io.BytesIO()
    np.save(content, np.array([labels.get(row.tobytes(), -1) for row in Result.load(path).pool["hashes"]]))
    write_bytes(path.with_suffix(".truth.npy"), content.getvalue())


def saved_case(path: Path, record: dict[str, Any]) -> SavedCase:
    arrays = {name: values for name, values in Result.load(path).pool.items() if name != "hashes"}
    return SavedCase(record, Pool.from_arrays(arrays), np.load(path.with_suffix(".truth.npy")))


def saved_cases(folder: Path, row: str = "auto") -> Iterator[SavedCase]:
    for record in json.loads((folder / "results.json").read_bytes())["cases"]:
        if "file" in record["pools"].get(row, ()):
            yield saved_case(folder / record["pools"][row]["file"], record)


def replayed(case: SavedCase) -> tuple[str, dict[str, float]]:
    """The candidate that today's code chooses, and each one's accuracy before any teaching."""
    candidates = propose(case.pool)
    labellings = {UNCHANGED: case.pool.opinions[MODEL]} | {each.name: each.probabilities for each in candidates}
    ranked = decide(case.pool, candidates).ranked
    return ranked[0].name if ranked else UNCHANGED, {name: case.accuracy(each) for name, each in labellings.items()}
