"""A model's sites and steps in its folder, and the checksums that tie its files together."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import BaseModel
from safetensors import SafetensorError

from acclimate._data.labels.labelled import known_classes
from acclimate._errors import UsageError, first_line
from acclimate._files import write_bytes
from acclimate._models.lineage import HistoryStep, short_id
from acclimate._models.profile import OWN, Profile
from acclimate._models.profile_file import (
    OWN_PART,
    PROFILE_FILE,
    SITE_PART,
    TEACHERS_PART,
    profiles_as_bytes,
    profiles_from,
)
from acclimate._models.sites import Memory, Site, Status
from acclimate._models.sites_file import SITES_FILE, sites_as_bytes, sites_from
from acclimate._progress import say

MODEL_FILE, WEIGHTS_FILE = "model.json", "weights.safetensors"


class Manifest(BaseModel):
    """A part of `model.json`. An earlier release wrote none of it."""

    checksums: dict[str, str] = {}
    has_profile: bool = False
    steps: list[HistoryStep] = []


def checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def verified(path: Path, manifest: Manifest) -> tuple[bytes, str]:
    """A file's content and its checksum."""
    advice = "If the model was copied, copy the whole folder again."
    if not path.is_file():
        raise ValueError(f"it has no {path.name}. {advice}")
    found = checksum(content := path.read_bytes())
    if manifest.checksums.get(path.name, found) != found:
        raise ValueError(f"{path.name} does not match its checksum. {advice}")
    return content, found


def write_memory(folder: Path, memory: Memory, classes: Sequence[str], weight_files: Mapping[str, str]) -> Manifest:
    """`weight_files` has the checksum of each file of weights, by its name."""
    checksums, source, weights = dict(weight_files), memory.source, weight_files[WEIGHTS_FILE]
    if memory.profile:
        write_bytes(folder / PROFILE_FILE, profiles_as_bytes(_as_parts(source.profiles), classes, weights))
    if len(memory.sites) > 1 or source.sample or source.labels or not source.is_served:
        write_bytes(folder / SITES_FILE, content := sites_as_bytes(memory.sites))
        checksums[SITES_FILE] = checksum(content)
    return Manifest(checksums=checksums, has_profile=memory.profile is not None, steps=list(memory.steps))


def add_profiles(folder: Path, profiles: Sequence[Profile], classes: Sequence[str]) -> None:
    """Write only the profile of a stored model. One of an earlier release keeps its last site there."""
    weights = checksum((folder / WEIGHTS_FILE).read_bytes())
    site = {part: profile for part, profile in _read_parts(folder, classes, weights).items() if part == SITE_PART}
    write_bytes(folder / PROFILE_FILE, profiles_as_bytes(_as_parts(profiles) | site, classes, weights))


def read_memory(folder: Path, manifest: Manifest, classes: Sequence[str], weights: str, training: Any) -> Memory:
    parts = _read_parts(folder, classes, weights)
    if manifest.has_profile and not parts:
        say(f"{folder} has lost its {PROFILE_FILE}. Unless you deleted that, copy the whole folder again.")
    if not manifest.steps:
        memory = _of_an_earlier_release(parts.get(SITE_PART), weights, training or {})
    elif SITES_FILE in manifest.checksums:
        sites = sites_from(verified(folder / SITES_FILE, manifest)[0], len(known_classes(classes)))
        memory = Memory(tuple(sites), tuple(manifest.steps))
    else:
        memory = Memory(steps=tuple(manifest.steps))
    return memory.with_profiles([parts[part] for part in (TEACHERS_PART, OWN_PART) if part in parts])


def _as_parts(profiles: Sequence[Profile]) -> dict[str, Profile]:
    return {OWN_PART if profile.teacher == OWN else TEACHERS_PART: profile for profile in profiles}


def _read_parts(folder: Path, classes: Sequence[str], weights: str) -> dict[str, Profile]:
    path = folder / PROFILE_FILE
    try:
        return profiles_from(path.read_bytes(), classes, weights) if path.exists() else {}
    except (OSError, SafetensorError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise UsageError(
            f"{path} is damaged: {first_line(error)}\n"
            "If the model was copied, copy it again. Or delete this file, and `acclimate profile` makes a new one."
        ) from None


def _of_an_earlier_release(last_site: Profile | None, weights: str, training: Mapping[str, Any]) -> Memory:
    """Such a model knows at most one site, which it stored even if the run left it unchanged."""
    was_adapted = bool(training.get("trained_on", {}).get("unlabelled"))
    action = "adapt" if was_adapted else "train" if "held_out_accuracy" in training else "import"
    held_out = {"held_out_accuracy": training["held_out_accuracy"]} if action == "train" else {}
    step = HistoryStep(id=short_id(weights), action=action, images=training.get("images"), measurements=held_out)
    memory = Memory()
    if was_adapted:
        memory = memory.with_site(replace(memory.source, status=Status.LEFT))
    if last_site:
        key, name = short_id(checksum(last_site.mean.numpy().tobytes())), memory.unused_name
        status, accuracy = Status.SERVED if was_adapted else Status.SEEN, last_site.measured.get("accuracy")
        memory = memory.with_site(Site(key, name, status, (last_site,), accuracy=accuracy))
        step = step.model_copy(update={"site": name}) if was_adapted else step
    return memory.with_step(step)
