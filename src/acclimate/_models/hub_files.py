"""Where a pretrained model's files are: in a folder, in Hugging Face's cache, or on the hub.

A name on the hub may end in `@REVISION`. Without that, it means a pinned revision, or else `main`.
"""

import json
import os
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, TypeVar

from acclimate._defaults import PINNED_REVISIONS
from acclimate._errors import UsageError, first_line
from acclimate._models.tensor_files import refuse_half_copied
from acclimate._progress import say

_WEIGHTS_FILES = ("model.safetensors", "pytorch_model.bin")
T = TypeVar("T")


class NoProcessorError(UsageError):
    """A transformers model was saved without its image processor."""


@dataclass(frozen=True)
class Place:
    """A folder, or a repository on the hub with its `revision`."""

    name: str
    revision: str | None = None

    @classmethod
    def of(cls, given: str) -> Self:
        """The place that a folder, a hub name or a timm model's name means.

        Raises ValueError for a bare name that timm does not know.
        """
        # Unlike pathlib's, this leaves the rest of the name as it was typed.
        folder = os.path.expanduser(given)  # noqa: PTH111
        if Path(folder).is_dir():
            return cls(folder)
        name, _, revision = given.partition("@")
        repository = name if "/" in name else _timm_repository(name)
        return cls(repository, revision or PINNED_REVISIONS.get(repository, "main"))

    def file(self, name: str) -> Path:
        """The path of one of the model's files, which is downloaded if need be."""
        from huggingface_hub import hf_hub_download

        if not self.revision:
            return Path(self.name, name)
        return Path(hf_hub_download(self.name, name, revision=self.revision))

    def read_json(self, name: str) -> dict[str, Any]:
        return json.loads(self.file(name).read_bytes())

    def folder_with(self, *names: str) -> str:
        """A folder on this computer, with the model's config.json and any of these files that the model has."""
        from huggingface_hub.errors import EntryNotFoundError

        for name in names:
            with suppress(EntryNotFoundError):
                self.file(name)
        return str(self.file("config.json").parent)

    def nearby(self, needed: str = "config.json") -> Path | None:
        """The folder itself, or the cache's copy if it has that file."""
        from huggingface_hub import try_to_load_from_cache

        if self.revision is None:
            return Path(self.name)
        cached = try_to_load_from_cache(self.name, needed, revision=self.revision)
        return Path(cached).parent if isinstance(cached, str) else None


def _timm_repository(name: str) -> str:
    import timm

    if not timm.is_model(name):
        raise ValueError("it is neither a folder nor a timm model")
    return str(timm.get_pretrained_cfg(name, allow_unregistered=False).hf_hub_id)


def is_hub_name(source: object) -> bool:
    """Whether something that is not on this disk may be on the hub."""
    is_like_one = re.fullmatch(r"\w[\w.-]*/\w[\w.-]*(@[\w.-]+)?", str(source))
    return bool(is_like_one) and not Path(str(source)).parent.exists()


def from_nearest_copy(place: Place, load: Callable[[Place], T], needed: str = "config.json") -> T:
    """Call `load` with a folder, or with the hub. A model that is cached whole needs no network."""
    if place.revision is None:
        for file in Path(place.name).glob("*.safetensors"):
            refuse_half_copied(file)
        return load(place)
    if cached := place.nearby(needed):
        try:
            return load(Place(str(cached)))
        except Exception as error:
            # Unless the model itself is at fault, an earlier download stopped short, and the hub has the rest.
            if isinstance(error, UsageError | MemoryError) and not isinstance(error, NoProcessorError):
                raise
    _check_on_hub(place)
    _announce_download(place)
    return load(place)


def _check_on_hub(place: Place) -> None:
    """Raise an error unless the hub has the model. This fails at once, where a download would retry for long."""
    from huggingface_hub import errors, get_hf_file_metadata, hf_hub_url

    try:
        get_hf_file_metadata(hf_hub_url(place.name, "config.json", revision=place.revision))
    except errors.GatedRepoError:
        raise UsageError(
            f"{place.name} is a gated model. Accept its terms at https://huggingface.co/{place.name}, and log in with "
            "`hf auth login`."
        ) from None
    except errors.RepositoryNotFoundError:
        raise UsageError(
            f"The hub shows no model called {place.name}. Check the spelling. If it is private, log in with "
            "`hf auth login`."
        ) from None
    except errors.RevisionNotFoundError:
        raise UsageError(f"The hub has no revision {place.revision} of {place.name}.") from None
    except Exception as error:
        raise OSError(f"this computer has no whole copy, and the hub did not give it: {first_line(error)}") from None


def _announce_download(place: Place) -> None:
    from huggingface_hub import hf_hub_download

    if any(map(place.nearby, _WEIGHTS_FILES)):
        return
    for file in _WEIGHTS_FILES:
        with suppress(OSError):
            size = hf_hub_download(place.name, file, revision=place.revision, dry_run=True).file_size
            if size:
                say(f"Downloading {place.name} ({size / 1e6:,.0f} MB). This happens once.")
                return


def files_of(name: str) -> list[Path]:
    """The files of this computer's copy of a model, if it has one."""
    with suppress(ValueError):
        if folder := Place.of(name).nearby():
            return sorted(filter(Path.is_file, folder.iterdir()))
    return []


def stamp_of(name: str) -> str:
    """A text that changes whenever this computer's copy of a model does, and costs no reading of it."""
    stamps = ((str(file.resolve()), file.stat().st_size, file.stat().st_mtime_ns) for file in files_of(name))
    return str([name.partition("@")[0], *stamps])


def on_the_hub(name: str) -> Place | None:
    """The repository that a name means.

    None for a folder, and for a bare name that is not timm's, such as that of acclimate's own small network.
    """
    with suppress(ValueError):
        place = Place.of(name)
        if place.revision:
            return place
    return None


def exact_name(name: str) -> str:
    """A name that will always mean this computer's copy of a model from the hub. A folder has no better one."""
    place = on_the_hub(name)
    if place and (snapshot := place.nearby()):
        return f"{place.name}@{snapshot.name}"
    return name


def cached_revisions(place: Place) -> list[str]:
    """The revisions of a repository whose weights this computer has, beginning with the one that `place` means."""
    from huggingface_hub import constants

    snapshots = Path(constants.HF_HUB_CACHE, f"models--{place.name.replace('/', '--')}", "snapshots")
    whole = {file.parent for name in _WEIGHTS_FILES for file in snapshots.glob(f"*/{name}")}
    meant = place.nearby()
    return [folder.name for folder in sorted(whole, key=lambda folder: (folder != meant, folder))]
