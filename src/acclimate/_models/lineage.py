"""How a model was made: its steps, such as each adaptation, and short hashes of the images it learned from."""

import base64
import hashlib
import json
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from typing import Any

import numpy as np
from pydantic import BaseModel, ConfigDict, NonNegativeInt

# Where an export states the ID of its model.
ID_KEY = "acclimate_model_id"
MOST_STEPS = 1000
_SHORT_HASH_BYTES = 6
# Hashes are random, so the lowest are a fair sample of a larger set.
_MOST_HASHES = 20_000


class HistoryStep(BaseModel):
    """One step in a model's history.

    Attributes:
        id: The ID of the model that the step made.
        action: "train", "import", "adapt" or "classes", or "export" for a model that has left its history behind.
        date: None where it is not known.
        parent_folder: Where the parent was read from, to find it again.
        run_folder: Where the step's own RUN was written, for the same purpose.
        labels: How many of the site's labels the step used.
        measurements: Accuracies from 0 to 1: estimated, held out or measured by the check.
        spec: For an adaptation, all that was asked for.
    """

    model_config = ConfigDict(frozen=True)

    id: str
    action: str
    date: str | None = None
    parent: str | None = None
    parent_folder: str | None = None
    run_folder: str | None = None
    site: str | None = None
    images: NonNegativeInt | None = None
    labels: NonNegativeInt = 0
    decision: str | None = None
    measurements: dict[str, Any] = {}
    spec: dict[str, Any] | None = None


def new_step(action: str, made: object, parent: HistoryStep | None = None, **facts: Any) -> HistoryStep:
    """Record a step. Its ID depends on what was `made` and on the parent, so the same work gives the same one."""
    parent_id = parent.id if parent else None
    identity = hashlib.sha256(json.dumps([made, parent_id], sort_keys=True).encode()).hexdigest()
    date = datetime.now(UTC).isoformat(timespec="seconds")
    return HistoryStep(id=short_id(identity), action=action, date=date, parent=parent_id, **facts)


def weights_hash(name: str, weights: Iterable[tuple[str, tuple[int, ...], np.ndarray]]) -> str:
    """Hash a network by its `name`, and each weight's key, shape and bytes. Model IDs and the cache depend on this."""
    digest = hashlib.sha256(name.encode())
    for key, shape, content in weights:
        digest.update(f"{key}{shape}".encode())
        digest.update(content.data)
    return digest.hexdigest()


def short_id(checksum: str) -> str:
    return checksum[:12]


def with_images(training: Mapping[str, Any] | None, **kinds: Iterable[bytes]) -> dict[str, Any]:
    """A record that holds the images of `training` and these, which are `labelled` or `unlabelled`."""
    packed = {}
    for kind, hashes in kinds.items():
        keys = _known(training, kind) | {key[:_SHORT_HASH_BYTES] for key in hashes}
        packed[kind] = base64.b64encode(b"".join(sorted(keys)[:_MOST_HASHES])).decode()
    return {"trained_on": packed}


def count_known(training: Mapping[str, Any] | None, kind: str, hashes: Iterable[bytes]) -> int:
    return int(are_known(training, kind, hashes).sum())


def are_known(training: Mapping[str, Any] | None, kind: str, hashes: Iterable[bytes]) -> np.ndarray:
    """Which of these images the record of training holds as `labelled`, or as `unlabelled`."""
    known = _known(training, kind)
    return np.array([key[:_SHORT_HASH_BYTES] in known for key in hashes], dtype=bool)


def _known(training: Mapping[str, Any] | None, kind: str) -> set[bytes]:
    packed = base64.b64decode((training or {}).get("trained_on", {}).get(kind, ""))
    return {packed[start : start + _SHORT_HASH_BYTES] for start in range(0, len(packed), _SHORT_HASH_BYTES)}
