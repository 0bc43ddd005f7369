"""What format 1 left in an output folder, in today's terms. No other module of this package knows of that format."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from acclimate._models.folder_format import WEIGHTS_FILE, checksum
from acclimate._models.lineage import short_id

# An unfinished job.


def upgraded_identity(format_version: object, recorded: dict[str, Any], remembered: dict[str, Any]) -> dict[str, Any]:
    """The identity in an unfinished job's record, as it would be written today.

    Format 1 may leave out the parts that the model remembers and the user did not give. They are taken from today's
    job, in `remembered`.
    """
    if format_version == 1:
        return remembered | recorded
    return recorded


def was_half_published(folder: Path, staging: Path, last_name: str) -> bool:
    """Whether a job crashed while it moved its files in one by one. That left some of them, but never the last."""
    return (staging / last_name).exists() and not (folder / last_name).exists()


# A model that records no steps.


def id_without_steps(model: Path) -> str | None:
    """Such a model's ID, which comes from its weights. None if the folder has none."""
    try:
        return short_id(checksum((model / WEIGHTS_FILE).read_bytes()))
    except OSError:
        return None


def had_labels_without_steps(run_details: Mapping[str, Any]) -> bool:
    """Whether such a model learned from labels, which only its RUN's run.json recorded."""
    return "labelled" in run_details.get("inputs", {})
