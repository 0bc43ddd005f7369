"""Reading the model folders of earlier releases. No other file of this package knows how they differed.

`storage` turns here by the `format_version` in `model.json`. The files themselves are never changed.

Format 1 grew under one number, so a folder may lack any of these:

- `pixels`, which says how deep images are read;
- checksums, steps and a file of sites. The last site is then a part of the profile's file;
- the targets, weights and opinions of each site's sample, and which of its labels were given in bulk.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from acclimate._data.reading import UNRECORDED_PIXELS
from acclimate._models.folder_format import SITES_FILE, WEIGHTS_FILE, checksum
from acclimate._models.lineage import HistoryStep, short_id
from acclimate._models.memory_files import Manifest, memory_from, read_file, read_profiles, verified
from acclimate._models.profile import Profile
from acclimate._models.profile_file import SITE_PART, signed
from acclimate._models.sample import NO_TARGET
from acclimate._models.sites import Memory, Site, Status
from acclimate._models.sites_file import sites_from
from acclimate._models.tensor_files import from_bytes, refuse_half_copied


def record_from_format_1(record: dict[str, Any], folder: Path) -> dict[str, Any]:
    """The content of `model.json`, with all that it has today."""
    pixels = UNRECORDED_PIXELS.model_dump(mode="json")
    record = {"pixels": pixels, "checksums": {}, "has_profile": False, "steps": [], **record}
    if WEIGHTS_FILE not in record["checksums"]:
        weights = read_file(folder / WEIGHTS_FILE)
        refuse_half_copied(folder / WEIGHTS_FILE)
        record["checksums"] = record["checksums"] | {WEIGHTS_FILE: checksum(weights)}
    return record


def memory_from_format_1(folder: Path, manifest: Manifest, classes: Sequence[str], training: Any) -> Memory:
    """A model's sites, steps and profiles, as `read_memory` gives them for today's format."""
    weights = manifest.checksums[WEIGHTS_FILE]

    def with_checksums(tensors: dict[str, Tensor], facts: dict[str, Any]) -> dict[str, Any]:
        return facts if "checksum" in facts else signed(tensors, facts, weights)

    profiles = read_profiles(folder, manifest, classes, with_checksums)
    if not manifest.steps:
        memory = _from_before_sites(profiles.parts.get(SITE_PART), weights, training or {})
        return memory_from(memory.sites, memory.steps, profiles)
    sites = Memory().sites
    if SITES_FILE in manifest.checksums:
        tensors, records = from_bytes(verified(folder / SITES_FILE, manifest))
        for number, record in enumerate(records):
            _complete_site(tensors, f"{number}.", record)
        sites = sites_from(tensors, records, classes)
    return memory_from(sites, [_upgraded_step(step) for step in manifest.steps], profiles)


def _upgraded_step(step: HistoryStep) -> HistoryStep:
    if not step.spec:
        return step
    return step.model_copy(update={"spec": arguments_from_format_1(step.spec)})


def _complete_site(tensors: dict[str, Tensor], prefix: str, record: dict[str, Any]) -> None:
    """Add what a site's entries in the file of sites may lack."""
    record.setdefault("opinions", [])
    tensors.setdefault(f"{prefix}bulk", tensors[f"{prefix}labelled"][:0])
    classes = tensors[f"{prefix}classes"]
    if record["status"] == Status.SEEN:
        tensors.setdefault(f"{prefix}targets", torch.full_like(classes, NO_TARGET))
        tensors.setdefault(f"{prefix}weights", torch.zeros(len(classes)))
    else:
        # The model was adapted to this site, so its classes there stand for the targets.
        tensors.setdefault(f"{prefix}targets", classes)
        tensors.setdefault(f"{prefix}weights", torch.ones(len(classes)))


def _from_before_sites(last_site: Profile | None, weights: str, training: Mapping[str, Any]) -> Memory:
    """Such a model knows at most one site, which it stored even if the run left it unchanged."""
    step = HistoryStep(id=short_id(weights), action="import", images=training.get("images"))
    memory = Memory()
    was_adapted = bool(training.get("trained_on", {}).get("unlabelled"))
    if was_adapted:
        step = step.model_copy(update={"action": "adapt"})
        memory = memory.with_site(replace(memory.source, status=Status.LEFT))
    elif "held_out_accuracy" in training:
        measurements = {"held_out_accuracy": training["held_out_accuracy"]}
        step = step.model_copy(update={"action": "train", "measurements": measurements})
    if last_site:
        site = Site(
            key=short_id(checksum(last_site.mean.numpy().tobytes())),
            name=memory.unused_name,
            status=Status.SERVED if was_adapted else Status.SEEN,
            profiles=(last_site,),
            accuracy=last_site.validation.accuracy,
        )
        memory = memory.with_site(site)
        if was_adapted:
            step = step.model_copy(update={"site": site.name})
    return memory.with_step(step)


def arguments_from_format_1(arguments: dict[str, Any]) -> dict[str, Any]:
    """Upgrade the arguments of `adapt`. A `keep_source` of false only meant that the flag was not given."""
    return arguments | {"keep_source": arguments.get("keep_source") or None}
