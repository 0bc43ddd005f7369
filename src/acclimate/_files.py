"""Atomic writes, which keep the permissions and the symbolic link of the file that they replace."""

import json
import os
import shutil
import stat
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock

StrPath = str | os.PathLike[str]
# How the name of each scratch file begins.
SCRATCH = ".acclimate-"


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch path that takes `path`'s place only once it is written whole."""
    with scratch_beside(path) as scratch:
        if path.is_file():
            # What replaces a private file is private from its first byte.
            scratch.touch(0o600)
        yield scratch
        move_over(scratch, path)


@contextmanager
def scratch_beside(path: Path) -> Iterator[Path]:
    """Yield a hidden name for a file or a folder that is deleted afterwards, or by the next writer after a kill."""
    folder = destination(path).parent
    lock = folder / f"{SCRATCH}{uuid.uuid4().hex}.lock"
    folder.mkdir(parents=True, exist_ok=True)
    _remove_abandoned_scratch(folder)
    scratch = lock.with_suffix(".tmp")
    with errors_naming(path), passing_lock(lock, seconds_to_wait=-1):
        try:
            yield scratch
        finally:
            remove(scratch)


def _remove_abandoned_scratch(folder: Path) -> None:
    """Delete what killed writers left. A writer that is alive holds its lock."""
    for lock in folder.glob(f"{SCRATCH}*.lock"):
        with suppress(OSError), passing_lock(lock):
            remove(lock.with_suffix(".tmp"))


def move_over(file: Path, path: Path) -> None:
    """Put a finished file in `path`'s place, in a way that outlasts a power cut."""
    sync_file(file)
    if path.is_file():
        copy_permissions(path, file)
    target = destination(path)
    file.replace(target)
    sync_folder(target.parent)


def destination(path: Path) -> Path:
    """The file that a write to `path` replaces, which is a link's target.

    A link to a device is itself replaced. So is one to a read-only file, as DVC and git-annex make into their stores.
    """
    if not path.is_symlink():
        return path
    is_protected = path.exists() and not (path.is_file() and path.stat().st_mode & stat.S_IWUSR)
    return path if is_protected else Path(os.path.realpath(path))


def copy_permissions(template: Path, file: Path) -> None:
    """Give a file another's owner, group, mode and access list. Its content is new, so it does not take the time."""
    copy_status(template, file)
    with suppress(OSError):
        os.utime(file)


def copy_status(template: Path, file: Path) -> None:
    """Give a file another's owner, group, mode, access list and time, as far as this user and this disk allow."""
    wanted = template.stat()
    own = file.stat()
    if (wanted.st_uid, wanted.st_gid) != (own.st_uid, own.st_gid):
        with suppress(OSError):
            # Any member may give a file to the group, but only root to another owner.
            os.chown(file, -1, wanted.st_gid)
            os.chown(file, wanted.st_uid, -1)
    with suppress(OSError):
        shutil.copystat(template, file)


def sync_file(file: Path) -> None:
    """Make a file's content outlast a power cut."""
    # Windows syncs only a file that is open for writing.
    _sync(file, os.O_RDONLY if os.name == "posix" else os.O_RDWR)


def sync_folder(folder: Path) -> None:
    """Make a folder's new names outlast a power cut. Windows and some network drives cannot."""
    with suppress(OSError):
        _sync(folder, os.O_RDONLY)


def _sync(path: Path, flags: int) -> None:
    descriptor = os.open(path, flags)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def passing_lock(file: Path, seconds_to_wait: float = 0) -> Iterator[None]:
    """Hold a lock whose file is deleted with it. The file goes first, or it might be the next holder's by then."""
    with FileLock(file, timeout=seconds_to_wait):
        try:
            yield
        finally:
            # Windows refuses, and there filelock deletes it.
            remove(file)


def remove(path: Path) -> None:
    """Delete a file or a folder of acclimate's own, if that can be done."""
    with suppress(OSError):
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path, ignore_errors=True)
        else:
            path.unlink()


@contextmanager
def errors_naming(path: Path) -> Iterator[None]:
    """Make an error name the file that was being written, where it would name a scratch file or none."""
    try:
        yield
    except OSError as error:
        if error.errno and (error.filename is None or SCRATCH in str(error.filename)):
            raise OSError(error.errno, error.strerror, str(path)) from None
        raise


def normalised(path: StrPath) -> Path:
    """A path from the root, with no `..`. Unlike `resolve`, it keeps the names of links, and touches no disk."""
    return Path(os.path.abspath(path))  # noqa: PTH100


def file_identity(path: Path) -> tuple[int, int] | str | None:
    """A key that is the same for every spelling of a file and every link to it. None where there is no file."""
    try:
        status = path.stat()
    except (OSError, ValueError):
        return None
    # Some network drives give every file the number 0.
    return (status.st_dev, status.st_ino) if status.st_ino else os.path.normcase(path.resolve())


def write_bytes(path: Path, content: bytes) -> None:
    """Write a file atomically, making its folder if need be."""
    with atomic(path) as scratch:
        scratch.write_bytes(content)


def encoded(text: str) -> bytes:
    """Text as UTF-8. A file name need not be valid Unicode, and must not cost the user the run that lists it."""
    return text.encode("utf-8", errors="backslashreplace")


def write_text(path: Path, text: str) -> None:
    write_bytes(path, encoded(text))


def write_json(path: Path, content: Any) -> None:
    write_text(path, json.dumps(content, indent=2) + "\n")
