"""Which symbolic links in an output folder may be written through.

A folder may come from anyone, and its files are rewritten without the user naming them. So a link is followed only to
an existing file of its own kind. Any other is removed before the write, and its target stays as it is.
"""

import json
import os
import zipfile
from collections.abc import Callable, Iterable, Mapping
from fnmatch import fnmatch
from pathlib import Path

from acclimate._errors import UsageError
from acclimate._files import destination
from acclimate._models.folder_format import BACKBONE_FILES, MODEL_FILE, PROFILE_FILE, SITES_FILE, WEIGHTS_FILE
from acclimate._progress import say
from acclimate._publishing import WORK

_HEAD_BYTES = 4096

# How to recognise each file, by a pattern of its name. The first that a name matches counts.
Kinds = Mapping[str, Callable[[Path], object]]


def json_with(*keys: str) -> Callable[[Path], bool]:
    """Make a test of whether a file is a JSON object with these keys."""

    def matches(path: Path) -> bool:
        content = json.loads(path.read_bytes())
        return isinstance(content, dict) and content.keys() >= set(keys)

    return matches


def head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_HEAD_BYTES)


def _is_safetensors(path: Path) -> bool:
    # The format starts with eight bytes of length, and then JSON.
    return head(path)[8:9] == b"{"


MODEL_KINDS: Kinds = {
    MODEL_FILE: json_with("format_version", "classes"),
    **dict.fromkeys((WEIGHTS_FILE, BACKBONE_FILES, PROFILE_FILE, SITES_FILE), _is_safetensors),
}


def remove_stray_links(folder: Path, names: Iterable[str], kinds: Kinds = MODEL_KINDS) -> None:
    """Make it safe to write these files of a folder. They are named from there, as `model/model.json`.

    Raises:
        UsageError: Such a link cannot be removed.
    """
    if (folder / WORK).is_symlink():
        remove_link(folder / WORK)
    work = Path(os.path.realpath(folder / WORK))
    for name in names:
        for inner in reversed(Path(name).parents[:-1]):
            if (folder / inner).is_symlink() and not os.path.lexists(folder / inner / MODEL_FILE):
                remove_link(folder / inner)
        path = folder / name
        # While a folder is being replaced, its own files are links into `work`.
        target = destination(path)
        if target != path and not target.is_relative_to(work) and not _is_of_its_kind(path, kinds):
            remove_link(path)


def _is_of_its_kind(link: Path, kinds: Kinds) -> bool:
    for pattern, recognises in kinds.items():
        if fnmatch(link.name, pattern):
            try:
                return bool(recognises(link))
            except (OSError, ValueError, zipfile.BadZipFile):
                return False
    return False


def remove_link(link: Path) -> None:
    """Remove a link that must not be written through, and say so."""
    problem = f"{link} is a link to {str(link.readlink())!r}, which acclimate does not write through"
    try:
        link.unlink()
    except OSError as error:
        raise UsageError(
            f"{problem}. The link cannot be removed: {error.strerror}. Work on a copy of the folder."
        ) from None
    say(f"{problem}. The link is removed, and its target stays as it is.")
