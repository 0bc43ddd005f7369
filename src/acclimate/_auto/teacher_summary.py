"""What a run must know of a teacher to find its features in the cache, so that a warm run need not load it."""

import hashlib
from collections.abc import Callable
from contextlib import suppress

import torch

from acclimate._data.pixels.preprocessing import Preprocessing
from acclimate._engine.cache import CachedOutputs, EvictedError
from acclimate._errors import UsageError
from acclimate._models.hub_files import files_of, stamp_of
from acclimate._records import Stored
from acclimate._version import __version__


class TeacherSummary(Stored):
    space: str
    fingerprint: str
    architecture: str
    patch_size: int | None
    preprocessing: Preprocessing
    is_quantisable: bool


def cached_summary(name: str, summarise: Callable[[], TeacherSummary]) -> TeacherSummary:
    """The cache knows the teacher by its files. `summarise` loads it, and may download them."""

    def key() -> bytes:
        return hashlib.sha256(f"{__version__} {[*TeacherSummary.model_fields]} {stamp_of(name)}".encode()).digest()

    stored = CachedOutputs("teachers")
    with suppress(EvictedError):
        stored.missing([key()])
        return TeacherSummary.model_validate_json(stored.get([key()]).numpy().tobytes())
    summary = summarise()
    # A cache that cannot be written to still serves.
    with suppress(UsageError):
        if files_of(name):
            stored.put([key()], torch.tensor([list(summary.model_dump_json().encode())], dtype=torch.uint8))
    return summary
