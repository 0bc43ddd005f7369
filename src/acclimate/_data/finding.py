"""Finding the image files in a folder as people really leave it."""

import os
import re
from pathlib import Path

from acclimate._data.decode import IMAGE_SUFFIXES

_CLUTTER = {"__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN"}


def is_image_name(name: str) -> bool:
    return Path(name).suffix.lower() in IMAGE_SUFFIXES


def natural_key(text: str) -> list[tuple[int, int, str]]:
    """Sort "2" before "10"."""
    return [(0, int(part), part) if part.isdecimal() else (1, 0, part) for part in re.split(r"(\d+)", text)]


def entries(folder: Path) -> tuple[list[Path], list[Path]]:
    """The subfolders and image files directly inside, without hidden files and system clutter."""
    with os.scandir(folder) as scan:
        found = [entry for entry in scan if not entry.name.startswith(".") and entry.name not in _CLUTTER]
    found.sort(key=lambda entry: natural_key(entry.name))
    # Unlike DirEntry.is_dir, this is False for a link that points at itself.
    is_folder = [os.path.isdir(entry) for entry in found]  # noqa: PTH112
    folders = [Path(entry) for entry, flag in zip(found, is_folder, strict=True) if flag]
    files = [Path(entry) for entry, flag in zip(found, is_folder, strict=True) if not flag]
    return folders, [file for file in files if is_image_name(file.name)]


def find_images(folder: Path) -> list[Path]:
    """Every image at any depth. Links are followed, but no folder is read twice and none leads back up."""
    seen = {*folder.resolve().parents, *(parent.resolve() for parent in folder.absolute().parents)}
    seen.discard(folder.resolve())
    found, waiting = [], [folder]
    while waiting:
        current = waiting.pop()
        if current.resolve() not in seen:
            seen.add(current.resolve())
            folders, files = entries(current)
            found += files
            waiting += reversed(folders)
    return found
