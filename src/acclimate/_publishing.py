"""Replacing many files of a folder in one step, while the user's other files in it stay as they are.

While a change is under way, `.unfinished/current` holds one whole version of the files: the old one until a single
rename, and the new one after it. The folder's own files are symbolic links into it for that moment, so any program sees
one version. A file that cannot be such a link is replaced before that rename, and put back if the change fails.
acclimate's own readers see one version even then, since they look in `current` first.
"""

import json
import os
import shutil
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from acclimate._errors import UsageError
from acclimate._files import (
    SCRATCH,
    copy_permissions,
    copy_status,
    destination,
    errors_naming,
    file_identity,
    remove,
    sync_file,
    sync_folder,
    write_json,
)

# The hidden folder of a job, and the folder in it that holds the new files.
WORK = ".unfinished"
STAGING = "staging"
# Also in the hidden folder: the version that counts, the old files, and the list of the names that change.
_CURRENT = "current"
_OLD = "old"
_NAMES = "changing.json"
# Tells the folder in which a change began from a copy of it.
_ORIGIN = "origin"
# Each is written anew with every version of a model or a run.
_MARKERS = ("run.json", "model.json")
_RESULT = "result.npz"
_BLOCK_BYTES = 2**20

# The size and the time of each file that tells one version of a folder from the next.
Version = tuple[tuple[int, int], ...]
T = TypeVar("T")


def publish(folder: Path, replaced: Iterable[str]) -> None:
    """Make the staged files the folder's. Those of `replaced` that are not staged go.

    The caller holds the lock, and calls `settle` afterwards, which after a failure brings the old version back.
    """
    work = folder / WORK
    staging = work / STAGING
    current = work / _CURRENT
    old = work / _OLD
    staged = {file.relative_to(staging).as_posix() for file in staging.rglob("[!.]*") if file.is_file()}
    present = {name for name in (*replaced, *staged) if (folder / name).exists()}
    # The markers come last, and the folder's own after those of the models in it.
    names = sorted(staged | present, key=lambda name: (name in _MARKERS, name.endswith(_MARKERS), name))

    # Put both versions safely on the disk.
    for name in staged:
        _prepare(staging / name, folder / name)
    remove(old)
    old.mkdir()
    for name in present:
        second_name(folder / name, old / name)
    _sync_folders(staging, staged)
    _sync_folders(old, present)
    write_json(work / _ORIGIN, _origin(folder))
    write_json(work / _NAMES, names)

    # From here, `current` is the old version.
    has_links = _has_links(work)
    if has_links:
        _link(current, old, work)
    else:
        old.rename(current)
    _sync_folders(folder, [f"{WORK}/{_CURRENT}"])

    # Make each file a link into `current` or, where it cannot be one, the new file.
    for name in names:
        if has_links and _target(folder, name) == folder / name:
            _link(folder / name, current / name, work)
        else:
            _put(staging, folder, name)
    _sync_folders(folder, names)

    # The one rename, after which the new version counts.
    if has_links:
        _link(current, staging, work)
    else:
        current.rename(old)
    sync_folder(work)
    sync_folder(folder.absolute().parent)


def is_changing(folder: Path) -> bool:
    """Whether the folder is being published, or a crash cut that short."""
    return (folder / WORK / _CURRENT).exists()


def settle(folder: Path) -> None:
    """Put plain files of the current version in the folder, after `publish` or a crash. The caller holds the lock."""
    work = folder / WORK
    current = work / _CURRENT
    if not current.exists():
        return
    names = json.loads((work / _NAMES).read_bytes())
    _refuse_foreign_names(folder, names)
    for name in names:
        _put(current, folder, name)
    _sync_folders(folder, names)
    if current.is_symlink():
        current.unlink()
    else:
        remove(work / _OLD)
        current.rename(work / _OLD)
    sync_folder(work)


def _origin(folder: Path) -> list[str | int]:
    return [str(folder.resolve()), folder.stat().st_ino]


def _refuse_foreign_names(folder: Path, names: Iterable[str]) -> None:
    """A folder that came from elsewhere must not make us write outside it, by its list of names or by its links."""
    origin = folder / WORK / _ORIGIN
    if origin.is_file() and json.loads(origin.read_bytes()) == _origin(folder):
        return
    for name in names:
        if not _target(folder, name).parent.resolve().is_relative_to(folder.resolve()):
            raise UsageError(
                f"{folder} was copied while it was being written, and {name} in it leads out of the folder. Copy it "
                "again from where it was made."
            )


def second_name(file: Path, name: Path) -> None:
    """Give a file a second name: a hard link, which takes no room, or else a copy."""
    name.parent.mkdir(parents=True, exist_ok=True)
    try:
        os.link(file.resolve(), name)
    except OSError:
        _copy(file, name)


def _copy(file: Path, name: Path) -> None:
    """Copy a file with its time, which is a part of a folder's version."""
    shutil.copyfile(file, name)
    sync_file(name)
    copy_status(file, name)


def _prepare(staged: Path, path: Path) -> None:
    """Give a file the permissions of the one that it replaces. A new file of a model takes those of `model.json`."""
    status = staged.stat()
    if status.st_nlink == 1 and os.access(staged, os.W_OK):
        # Another library may have written it.
        sync_file(staged)
    candidates = [path, *map(path.with_name, _MARKERS)]
    template = next((file for file in candidates if file.is_file()), None)
    if template is None:
        return
    if status.st_nlink > 1:
        wanted = template.stat()
        if (status.st_mode, status.st_uid, status.st_gid) == (wanted.st_mode, wanted.st_uid, wanted.st_gid):
            return
        # The other models that share this file keep their permissions.
        _copy(staged, _scratch(staged))
        _scratch(staged).replace(staged)
    copy_permissions(template, staged)


def _put(version: Path, folder: Path, name: str) -> None:
    """Make a file of the folder what it is in `version`. One that is so already is left, since it may be open."""
    path = folder / name
    target = _target(folder, name)
    scratch = _scratch(target)
    with errors_naming(path):
        remove(scratch)
        if not (version / name).exists():
            path.unlink(missing_ok=True)
            with suppress(OSError):
                path.parent.rmdir()
        elif target.is_symlink() or not _are_equal(version / name, target):
            second_name(version / name, scratch)
            scratch.replace(target)
            if target != path:
                sync_folder(target.parent)


def _target(folder: Path, name: str) -> Path:
    """Where a file is written. The user's link is followed, unless that would change a part of another model or run."""
    path = folder / name
    if not path.is_symlink() or WORK in path.readlink().parts:
        return path
    target = destination(path)
    is_of_another = target.name == path.name and any(target.with_name(marker).exists() for marker in _MARKERS)
    return path if is_of_another else target


def _are_equal(file: Path, other: Path) -> bool:
    """Whether two files have the same content. `filecmp` remembers its answers by times, which some disks round."""
    if not other.is_file() or file.stat().st_size != other.stat().st_size:
        return False
    if file_identity(file) == file_identity(other):
        return True
    with file.open("rb") as first, other.open("rb") as second:
        return all(block == second.read(_BLOCK_BYTES) for block in iter(lambda: first.read(_BLOCK_BYTES), b""))


def _scratch(path: Path) -> Path:
    """A scratch name beside the file, which a link may have put on another disk."""
    return path.with_name(f"{SCRATCH}{path.name}")


def _sync_folders(folder: Path, names: Iterable[str]) -> None:
    """Sync a folder, and each folder in it that holds one of these files."""
    for place in {folder, *((folder / name).parent for name in names)}:
        sync_folder(place)


def _has_links(work: Path) -> bool:
    """Whether symbolic links can be made and swapped in this folder."""
    probe = _scratch(work / _CURRENT)
    remove(probe)
    # Windows cannot replace a link to a folder in one step.
    if os.name == "posix":
        with suppress(OSError):
            probe.symlink_to(_OLD)
    return probe.is_symlink()


def _link(path: Path, target: Path, work: Path) -> None:
    """Replace `path` with a link to `target`. The link is relative, so that the folder may be moved or copied."""
    scratch = _scratch(path)
    with errors_naming(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        remove(scratch)
        absolute_target = work.resolve() / target.relative_to(work)
        scratch.symlink_to(os.path.relpath(absolute_target, path.parent.resolve()))
        scratch.replace(path)


def whole_place(path: Path) -> Path:
    """Where a folder, or a folder in it such as a RUN's `model`, is whole at this moment."""
    for place in (path / WORK / _CURRENT, path.parent / WORK / _CURRENT / path.name):
        if place.is_dir():
            return place
    return path


def version_of(path: Path) -> Version:
    """A value that differs once the folder has been published again."""
    found = []
    place = whole_place(path)
    # The page rewrites run.json with what it measures, which makes no new version.
    markers = (_RESULT, "model.json") if (place / _RESULT).exists() else _MARKERS
    for marker in markers:
        with suppress(OSError):
            status = (place / marker).stat()
            found.append((status.st_size, status.st_mtime_ns))
    return tuple(found)


def read_whole(path: Path, read: Callable[[Path], T]) -> T:
    """Call `read` with the place of the folder's files, and again if they changed under it."""
    while True:
        place = whole_place(path)
        version = version_of(path)
        try:
            found = read(place)
        except (UsageError, OSError):
            if _is_unchanged(path, place, version):
                raise
        else:
            if _is_unchanged(path, place, version):
                return found


def _is_unchanged(path: Path, place: Path, version: Version) -> bool:
    return whole_place(path) == place and version_of(path) == version
