"""Where the activation cache lives, how large it is, and trimming or clearing it.

It is as private as the images. By each one's content hash it holds features, a grey thumbnail and, where a backbone
is tuned from its input, the resized picture itself.
"""

import math
import os
import shutil
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from platformdirs import user_cache_path

from acclimate._errors import UsageError

_DEFAULT_GB = 10


@dataclass(frozen=True)
class CacheInfo:
    """The cache's folder, its size in bytes, and the size that it is trimmed to."""

    path: Path
    bytes: int
    limit: int


class _Entry(NamedTuple):
    last_used: int
    size: int
    file: Path


def activations_folder() -> Path:
    """The cache's folder. It has one of its own, so that clearing never touches anything else under ACCLIMATE_CACHE."""
    root = os.environ.get("ACCLIMATE_CACHE") or user_cache_path("acclimate")
    return Path(root).expanduser() / "activations-v2"


def _untrusted_folder() -> Path:
    """The cache of version 1, which is only deleted: it may hold one picture's outputs under another's hash."""
    return activations_folder().with_name("activations-v1")


def cache_limit() -> int:
    """The size in bytes that the cache is trimmed to, from ACCLIMATE_CACHE_GB."""
    given = os.environ.get("ACCLIMATE_CACHE_GB") or _DEFAULT_GB
    with suppress(ValueError):
        if 0 <= float(given) < math.inf:
            return round(float(given) * 10**9)
    raise UsageError(f"ACCLIMATE_CACHE_GB must be a number of gigabytes, such as 10 or 0.5, not {given!r}.")


def _entries(folder: Path) -> list[_Entry]:
    """A cache's files, starting with the one that was used longest ago."""
    found = []
    for file in folder.glob("*/*"):
        # Another run may be trimming too, and the file may be another user's.
        with suppress(OSError):
            status = file.stat()
            found.append(_Entry(status.st_mtime_ns, status.st_size, file))
    return sorted(found)


def _remove_untrusted() -> None:
    # It may be a link to a larger disk.
    for part in _untrusted_folder().glob("*"):
        shutil.rmtree(part, ignore_errors=True)
    with suppress(OSError):
        _untrusted_folder().rmdir()


def trim_cache(in_use: Collection[Path]) -> None:
    """Delete the entries that were used longest ago, until the rest fit. A run that misses one computes it again."""
    _remove_untrusted()
    entries = _entries(activations_folder())
    excess = sum(entry.size for entry in entries) - cache_limit()
    for _, size, file in entries:
        if excess <= 0:
            break
        # Any other name is a shard that is still being written.
        if file.suffix == ".safetensors" and file not in in_use:
            with suppress(OSError):
                file.unlink(missing_ok=True)
                excess -= size


def cache_info() -> CacheInfo:
    """Say where the cache of frozen networks' outputs is, how much it holds, and its limit."""
    entries = _entries(activations_folder()) + _entries(_untrusted_folder())
    return CacheInfo(path=activations_folder(), bytes=sum(entry.size for entry in entries), limit=cache_limit())


def clear_cache() -> CacheInfo:
    """Delete the activation cache, and say what it held. Models and runs do not depend on it."""
    info = cache_info()
    _remove_untrusted()
    if info.path.exists():
        shutil.rmtree(info.path)
    return info
