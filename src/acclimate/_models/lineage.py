"""The steps that made a model: each training, import, adaptation and change of classes."""

import hashlib
import json
from datetime import UTC, datetime
from typing import Any

from pydantic import BaseModel, ConfigDict, NonNegativeInt

MOST_STEPS = 1000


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


def arguments_from_format_1(arguments: dict[str, Any]) -> dict[str, Any]:
    """Upgrade the arguments of `adapt`. A `keep_source` of false only meant that the flag was not given."""
    return arguments | {"keep_source": arguments.get("keep_source") or None}


def short_id(checksum: str) -> str:
    return checksum[:12]
