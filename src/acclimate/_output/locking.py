"""One writer at a time for a folder, and tidying after one that crashed."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path

from filelock import Timeout

from acclimate._errors import UsageError
from acclimate._files import passing_lock, remove
from acclimate._output.links import remove_link, remove_stray_links
from acclimate._publishing import WORK, is_changing, settle

JOB_FILE = "job.json"
CHECKPOINTS = "checkpoints"
_LOCK = "lock"
_MOST_TRIES = 100


@contextmanager
def locked(folder: Path, seconds_to_wait: float = 0) -> Iterator[None]:
    """Be the folder's one writer. Any change that a crash or an error cut short is settled, before and after."""
    remove_stray_links(folder, [f"{WORK}/{_LOCK}"])
    with _lock_of(folder, seconds_to_wait):
        settle(folder)
        # None of acclimate's own links is left by now, and staging or checkpoints would be written through another.
        for link in list(filter(Path.is_symlink, (folder / WORK).rglob("*"))):
            remove_link(link)
        try:
            yield
        finally:
            # If this fails, `current` still holds one whole version, and the next writer tries again.
            with suppress(OSError):
                settle(folder)
                _remove_debris(folder / WORK)


def _remove_debris(work: Path) -> None:
    """Empty the work folder, but for the lock and an unfinished job."""
    kept = [_LOCK]
    if (work / JOB_FILE).exists():
        kept += [JOB_FILE, CHECKPOINTS]
    for path in work.iterdir():
        if path.name not in kept:
            remove(path)


@contextmanager
def _lock_of(folder: Path, seconds_to_wait: float) -> Iterator[None]:
    """Hold the lock in the folder's work folder, which exists only while it is needed."""
    work = folder / WORK
    with ExitStack() as held:
        held.callback(_remove_if_empty, work)
        for tries in count(1):
            try:
                work.mkdir(parents=True, exist_ok=True)
                held.enter_context(passing_lock(work / _LOCK, seconds_to_wait))
                break
            except Timeout:
                raise UsageError(f"Another process is writing to {folder}. Wait, or choose another folder.") from None
            except (FileNotFoundError, FileExistsError):
                # The last holder has just taken the lock's folder away.
                if tries == _MOST_TRIES:
                    raise
        yield


def _remove_if_empty(work: Path) -> None:
    """Remove the work folder, unless it holds an unfinished job or another writer has begun."""
    with suppress(OSError):
        work.rmdir()


def tidy(folder: Path) -> None:
    """Finish what a crash interrupted, unless the folder is read-only or another process is at it."""
    if is_changing(folder):
        with suppress(UsageError, OSError), locked(folder):
            pass


def was_interrupted(folder: Path) -> bool:
    """Whether the folder holds the start of a job that no process is working on."""
    if (folder / WORK / JOB_FILE).exists():
        with suppress(UsageError, OSError), locked(folder):
            return True
    return False
