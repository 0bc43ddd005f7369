"""Finding the image files in a folder as people really leave it."""

import os
import re
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

from acclimate._data.pixels import decode
from acclimate._data.pixels.left_out import say_left_out
from acclimate._data.pixels.system_folders import system_folders
from acclimate._data.wording import spoken
from acclimate._errors import listing
from acclimate._progress import say

_CLUTTER = {"Thumbs.db", "desktop.ini"}


def _suffix(name: str) -> str:
    """A name's extension, in lower case. A downloaded file may keep its address's query, as in `cat.jpg?w=640`."""
    own = Path(name).suffix.lower()
    return own if own in decode.IMAGE_SUFFIXES else Path(name.partition("?")[0]).suffix.lower()


def is_image_name(name: str) -> bool:
    return _suffix(name) in decode.IMAGE_SUFFIXES


def is_image_file(path: Path) -> bool:
    return is_image_name(path.name) or decode.is_dicom_image(path)


def natural_key(text: str) -> list[tuple[int, int, str]]:
    """A key that sorts "2" before "10"."""
    return [(0, int(part), part) if part.isdecimal() else (1, 0, part) for part in re.split(r"(\d+)", text)]


def _is_read(file: Path) -> bool:
    if not is_image_name(file.name):
        return decode.is_dicom_image(file)
    return decode.READS_DICOM or _suffix(file.name) not in decode.DICOM_SUFFIXES


def _contents(folder: Path, classes: Collection[str] = ()) -> tuple[list[Path], list[Path], list[Path]]:
    """The user's subfolders, the files, and the subfolders that a system keeps."""
    with os.scandir(folder) as listed:
        found = sorted(listed, key=lambda entry: natural_key(entry.name))
    folders = []
    files = []
    for entry in found:
        # Unlike DirEntry.is_dir, this is False for a link that points at itself.
        if os.path.isdir(entry):  # noqa: PTH112
            folders.append(Path(entry))
        elif not entry.name.startswith(".") and entry.name not in _CLUTTER:
            files.append(Path(entry))
    kept = system_folders(folders, classes)
    return [inner for inner in folders if inner not in kept], files, sorted(kept)


def entries(folder: Path, classes: Collection[str] = ()) -> tuple[list[Path], list[Path]]:
    """The subfolders and image files directly inside, without hidden files and system clutter."""
    folders, files, _ = _contents(folder, classes)
    return folders, list(filter(_is_read, files))


@dataclass(frozen=True)
class Contents:
    """All that is in a folder, at any depth."""

    folder: Path
    images: list[Path] = field(default_factory=list)
    other_files: list[Path] = field(default_factory=list)
    system_folders: list[Path] = field(default_factory=list)

    def say_left_out(self) -> None:
        """Tell the user which folders and files are not read."""
        if names := dict.fromkeys(folder.name for folder in self.system_folders):
            say(f"Leaving out hidden and system folders in {spoken(self.folder)}: {listing(names)}.")
        say_left_out(self.folder, self.other_files, has_images=bool(self.images))


def scan(folder: Path, depth: float = float("inf"), classes: Collection[str] = ()) -> Contents:
    """List a folder's images and other files, down to `depth` folders below.

    Links are followed, but no folder is read twice and none leads back up. `classes` are a model's, whose folders a
    mere mark in the name does not rule out.
    """
    seen = {*folder.resolve().parents, *(parent.resolve() for parent in folder.absolute().parents)}
    seen.discard(folder.resolve())
    contents = Contents(folder)
    waiting = [(folder, 0)]
    while waiting:
        current, level = waiting.pop()
        if current.resolve() in seen:
            continue
        seen.add(current.resolve())
        folders, files, kept = _contents(current, classes)
        for file in files:
            if _is_read(file):
                contents.images.append(file)
            else:
                contents.other_files.append(file)
        contents.system_folders.extend(kept)
        if level < depth:
            waiting += [(inner, level + 1) for inner in reversed(folders)]
    return contents


def find_images(folder: Path, depth: float = float("inf")) -> list[Path]:
    return scan(folder, depth).images
