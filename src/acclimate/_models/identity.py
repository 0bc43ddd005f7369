"""Reading the ID that an export carries, so that a model which comes back is known as the same one."""

import json
import warnings
from contextlib import suppress
from pathlib import Path

import torch
from safetensors import safe_open

from acclimate._models.lineage import ID_KEY, HistoryStep
from acclimate._models.sites import Memory


def memory_of_export(path: Path) -> Memory:
    """The memory of a model that is opened from elsewhere: one step if acclimate exported it, and otherwise none."""
    stated = None
    # A file that cannot be read is for its importer to explain.
    with suppress(Exception), warnings.catch_warnings(action="ignore"):
        stated = _stated(path)[ID_KEY]
    if not isinstance(stated, str):
        return Memory()
    return Memory(steps=(HistoryStep(id=stated, action="export"),))


def _stated(path: Path) -> dict[str, object]:
    """The metadata in which each kind of export has its ID."""
    suffix = path.suffix.lower()
    if path.is_dir():
        return dict(json.loads((path / "config.json").read_bytes()))
    if suffix == ".safetensors":
        with safe_open(path, "pt") as file:
            return dict(file.metadata())
    if suffix == ".onnx":
        import onnx

        return {entry.key: entry.value for entry in onnx.load(path, load_external_data=False).metadata_props}
    return dict(torch.load(path, map_location="cpu", weights_only=True, mmap=True)._metadata[ID_KEY])
