"""Reading a file as it was at first, although a camera may overwrite it, or starting again without it."""

import functools
import hashlib
import os
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import BinaryIO, ParamSpec, TypeVar

from acclimate._data.formats.decode import as_file
from acclimate._data.formats.samples import UnreadableImageError
from acclimate._errors import UsageError, first_line
from acclimate._host import process_count
from acclimate._progress import say

CHANGED = "it has changed since it was first read"
GONE = "no such file"
# A larger file, such as a stack of which one page is wanted, is read in place and known by its stamp.
_LARGEST_COPY = 64 * 2**20
Stamp = tuple[int, int]
_MOST_RESTARTS = 3
# After a restart the files are held in memory, up to this size, so that a busy camera cannot force one after another.
_HELD_BYTES = 2**30
Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class LostImageError(UnreadableImageError, UsageError):
    """An image that passed the check can no longer be read as it was then."""

    def __init__(self, name: str, reason: str, may_skip: bool) -> None:
        super().__init__(name, reason, may_skip)
        self.name = name
        self.reason = reason
        self.may_skip = may_skip

    def __str__(self) -> str:
        ending = "." if self.may_skip else ", or pass --skip-bad."
        remedy = f"Give a copy of the images that nothing writes to{ending}"
        return f"{self.name} can no longer be read: {self.reason}. {remedy}"


@contextmanager
def naming_a_loss(name: str, may_skip: bool) -> Iterator[None]:
    """Turn an `UnreadableImageError` into a `LostImageError`, around any reading of an image after its check."""
    try:
        yield
    except UnreadableImageError as error:
        raise LostImageError(name, str(error), may_skip) from None


@contextmanager
def explaining_file_errors() -> Iterator[None]:
    """Turn an `OSError` into an `UnreadableImageError`."""
    try:
        yield
    except FileNotFoundError:
        raise UnreadableImageError(GONE) from None
    except OSError as error:
        raise UnreadableImageError(first_line(error)) from None


def stamp_of(file: BinaryIO) -> Stamp:
    """An open file's size and time of change."""
    status = os.fstat(file.fileno())
    return status.st_size, status.st_mtime_ns


class FileVersions:
    """What each file held when it was first read. No other content of it is ever decoded.

    Attributes:
        room: How many more bytes of files to hold in memory, where no change can reach them.
    """

    def __init__(self) -> None:
        self.room = 0
        self._first: dict[str, bytes | Stamp] = {}
        self._held: dict[str, bytes] = {}
        self._sets: dict[str, Collection[str]] = {}

    @contextmanager
    def opened(self, name: str) -> Iterator[BinaryIO]:
        """Open a file as it was when it was first read, or raise UnreadableImageError if it has changed or gone."""
        if name in self._held:
            yield as_file(self._held[name], name)
            return
        with explaining_file_errors(), Path(name).open("rb") as file:
            stamp = stamp_of(file)
            size, _ = stamp
            if size > _LARGEST_COPY:
                self._require(name, stamp)
                yield file
                self._require(name, stamp_of(file))
                return
            content = file.read()
        self._require(name, hashlib.sha256(content).digest())
        if len(content) <= self.room:
            self.room -= len(content)
            self._held[name] = content
        yield as_file(content, name)

    def _require(self, name: str, version: bytes | Stamp) -> None:
        if self._first.setdefault(name, version) != version:
            raise UnreadableImageError(CHANGED)

    def content_hash(self, name: str) -> bytes:
        """The SHA-256 of a file that has been opened."""
        version = self._first[name]
        if isinstance(version, bytes):
            return version
        with self.opened(name) as file:
            return hashlib.file_digest(file, "sha256").digest()  # type: ignore[call-overload]

    def gone_from(self, origin: str, names: Collection[str]) -> list[str]:
        """The files that `origin` had when it was first listed, and that have been deleted since."""
        unlisted = set(self._sets.setdefault(origin, names)).difference(names)
        return sorted(name for name in unlisted if name in self._first and not Path(name).exists())


# Those of the running command, if all of its sets and attempts share them.
shared_versions: ContextVar[FileVersions | None] = ContextVar("shared_versions", default=None)


def restarting_without_lost_images(job: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Decorate a command so that, with `skip_bad`, it starts again when an image changes or goes.

    It cannot just go on, since every step knows an image by its place in the set.

    The new check leaves out all the files that have changed by then, and the cache has what was computed for the rest.
    """

    @functools.wraps(job)
    def restarting(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        versions = FileVersions()
        token = shared_versions.set(versions)
        # Several processes could not agree on when to start again.
        restarts = _MOST_RESTARTS if process_count() == 1 else 0
        try:
            for restart in range(restarts):
                try:
                    return job(*arguments, **options)
                except LostImageError as error:
                    if not error.may_skip:
                        raise
                    say(f"Checking the images again, since {error.name} can no longer be read: {error.reason}.")
                if restart == 0:
                    versions.room = _HELD_BYTES
            return job(*arguments, **options)
        finally:
            shared_versions.reset(token)

    return restarting
