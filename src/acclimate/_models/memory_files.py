"""Writing and reading a model's `Memory` in its folder, and the checksums that tie the folder's files together."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import BaseModel
from safetensors import SafetensorError
from torch import Tensor

from acclimate._errors import UsageError, first_line
from acclimate._files import write_bytes
from acclimate._models.appearance import Appearance
from acclimate._models.folder_format import PROFILE_FILE, SITES_FILE, WEIGHTS_FILE, checksum
from acclimate._models.lineage import HistoryStep
from acclimate._models.profile import OWN, PATCHES, Profile
from acclimate._models.profile_file import (
    OWN_PART,
    PATCHES_PART,
    SITE_PART,
    TEACHERS_PART,
    StoredProfiles,
    check_profile_file,
    profiles_as_bytes,
    profiles_from,
)
from acclimate._models.sites import Memory, Site
from acclimate._models.sites_file import sites_as_bytes, sites_from
from acclimate._models.tensor_files import from_bytes
from acclimate._progress import say

_COPY_AGAIN = "If the model was copied, copy the whole folder again."


class Manifest(BaseModel):
    """The part of `model.json` that lists the folder's other files, and the model's history."""

    checksums: dict[str, str]
    has_profile: bool
    steps: list[HistoryStep]


def read_file(path: Path) -> bytes:
    """The content of a file that the model needs. Raises ValueError if it is missing."""
    if not path.is_file():
        raise ValueError(f"it has no {path.name}. {_COPY_AGAIN}")
    return path.read_bytes()


def verified(path: Path, manifest: Manifest) -> bytes:
    """The content of a file that the manifest lists. Raises ValueError if it is missing or has changed."""
    content = read_file(path)
    if checksum(content) != manifest.checksums.get(path.name):
        raise ValueError(f"{path.name} does not match its checksum. {_COPY_AGAIN}")
    return content


def write_memory(folder: Path, memory: Memory, classes: Sequence[str], weight_files: Mapping[str, str]) -> Manifest:
    """Write a model's profiles and sites. `weight_files` has the checksum of each file of weights, by its name."""
    checksums = dict(weight_files)
    source = memory.source
    if memory.profile:
        content = profiles_as_bytes(_as_parts(source.profiles), classes, weight_files[WEIGHTS_FILE], source.appearance)
        write_bytes(folder / PROFILE_FILE, content)
    if len(memory.sites) > 1 or source.sample or source.labels or not source.is_served:
        content = sites_as_bytes(memory.sites)
        write_bytes(folder / SITES_FILE, content)
        checksums[SITES_FILE] = checksum(content)
    return Manifest(checksums=checksums, has_profile=memory.profile is not None, steps=list(memory.steps))


def add_profiles(
    folder: Path, profiles: Sequence[Profile], classes: Sequence[str], appearance: Appearance | None = None
) -> None:
    """Replace the source's profiles and appearance in a stored model, and change nothing else."""
    path = folder / PROFILE_FILE
    parts = _as_parts(profiles)
    if path.exists():
        stored = profiles_from(*from_bytes(path.read_bytes()), classes).parts
        if SITE_PART in stored:
            parts[SITE_PART] = stored[SITE_PART]
    weights = checksum((folder / WEIGHTS_FILE).read_bytes())
    write_bytes(path, profiles_as_bytes(parts, classes, weights, appearance))


def _as_parts(profiles: Sequence[Profile]) -> dict[str, Profile]:
    parts = {OWN: OWN_PART, PATCHES: PATCHES_PART}
    return {parts.get(profile.teacher, TEACHERS_PART): profile for profile in profiles}


def read_memory(folder: Path, manifest: Manifest, classes: Sequence[str]) -> Memory:
    """A model's sites, steps and profiles."""
    profiles = read_profiles(folder, manifest, classes)
    sites = Memory().sites
    if SITES_FILE in manifest.checksums:
        tensors, records = from_bytes(verified(folder / SITES_FILE, manifest))
        sites = sites_from(tensors, records, classes)
    return memory_from(sites, manifest.steps, profiles)


def memory_from(sites: Sequence[Site], steps: Sequence[HistoryStep], profiles: StoredProfiles) -> Memory:
    """Join what three files hold."""
    of_source = [profiles.parts[part] for part in (TEACHERS_PART, OWN_PART, PATCHES_PART) if part in profiles.parts]
    return Memory(tuple(sites), tuple(steps)).with_source(of_source, profiles.appearance)


def read_profiles(
    folder: Path,
    manifest: Manifest,
    classes: Sequence[str],
    upgrade: Callable[[dict[str, Tensor], dict[str, Any]], dict[str, Any]] | None = None,
) -> StoredProfiles:
    """The content of a model's profile file, if it has one. `upgrade` brings the file's facts up to date."""
    path = folder / PROFILE_FILE
    if not path.exists():
        if manifest.has_profile:
            say(f"{folder} has lost its {PROFILE_FILE}. Unless you deleted that, copy the whole folder again.")
        return StoredProfiles()
    try:
        tensors, facts = from_bytes(path.read_bytes())
        if upgrade:
            facts = upgrade(tensors, facts)
        check_profile_file(tensors, facts, classes, manifest.checksums[WEIGHTS_FILE])
        return profiles_from(tensors, facts, classes)
    except (OSError, SafetensorError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise UsageError(
            f"{path} is damaged: {first_line(error)}\n"
            "If the model was copied, copy it again. Or delete this file, and `acclimate profile` makes a new one."
        ) from None
