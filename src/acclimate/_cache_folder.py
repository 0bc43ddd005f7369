"""Where the activation cache lives, how large it is, and clearing it."""

import os
import shutil
from dataclasses import dataclass
from pathlib import Path

from platformdirs import user_cache_path


@dataclass(frozen=True)
class CacheInfo:
    """The cache's folder, and its size in bytes."""

    path: Path
    bytes: int


def activations_folder() -> Path:
    # A folder of its own, so that clearing never touches anything else under ACCLIMATE_CACHE.
    return Path(os.environ.get("ACCLIMATE_CACHE") or user_cache_path("acclimate")).expanduser() / "activations-v1"


def cache_info() -> CacheInfo:
    """Say where the activation cache is and how much it holds."""
    folder = activations_folder()
    return CacheInfo(folder, sum(file.stat().st_size for file in folder.glob("*/*")))


def clear_cache() -> CacheInfo:
    """Delete the activation cache, and say what it held. Models and runs do not depend on it."""
    info = cache_info()
    if info.path.exists():
        shutil.rmtree(info.path)
    return info
