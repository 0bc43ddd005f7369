"""Progress and notices, on standard error."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from datetime import timedelta
from enum import StrEnum
from typing import Protocol, TypeVar

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from acclimate._errors import printable
from acclimate._host import process_count

_SECONDS_BETWEEN_LOG_LINES = 15
_console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
_muted: ContextVar[bool] = ContextVar("muted", default=False)
_silent: ContextVar[bool] = ContextVar("silent", default=False)
_watcher: ContextVar["Watcher | None"] = ContextVar("watcher", default=None)

T = TypeVar("T")
Advance = Callable[[int], None]


class Stage(StrEnum):
    """The parts of an adaptation, in order."""

    LOADING = "Loading the model"
    LOOKING = "Looking at the images"
    LEARNING = "Teaching the model"
    SAVING = "Writing the result"
    PUBLISHING = "Putting the new model in place"


class Watcher(Protocol):
    """What follows a job's progress in place of the terminal. It may raise an error, which stops the work."""

    def reached(self, stage: Stage) -> None:
        """The job has begun this stage."""

    def advanced(self, done: int, total: int) -> None:
        """One of the stage's tasks has got this far."""


def reach(stage: Stage) -> None:
    """Tell the watcher, if there is one, that a stage begins."""
    if watcher := _watcher.get():
        watcher.reached(stage)


def is_first_process() -> bool:
    """Whether this is the process that writes and speaks: the only one, or rank 0 under `torchrun`."""
    return process_count() == 1 or os.environ["RANK"] == "0"


def say(message: str) -> None:
    """Show the user a notice."""
    if is_first_process() and not (_muted.get() or _silent.get()):
        _console.print(printable(message))


@contextmanager
def muted() -> Iterator[None]:
    """Drop notices, for a caller that runs many jobs and reports on them itself."""
    token = _muted.set(True)
    try:
        yield
    finally:
        _muted.reset(token)


@contextmanager
def watched_by(watcher: Watcher) -> Iterator[None]:
    """Send progress to a watcher in place of the terminal."""
    token = _watcher.set(watcher)
    try:
        yield
    finally:
        _watcher.reset(token)


def silently(items: Iterator[T]) -> Iterator[T]:
    """Run a generator with no notices and no progress. The caller's own code, between its items, is not silenced."""
    context = copy_context()
    context.run(_silent.set, True)
    return iter(lambda: context.run(next, items, None), None)


@contextmanager
def progress(title: str, total: int, done: int = 0) -> Iterator[Advance]:
    """Show a task's progress, and yield a function that advances it by a count."""
    watcher = _watcher.get()
    if total <= 1 or _silent.get() or not is_first_process():
        yield lambda _: None
    elif watcher:
        yield _telling_watcher(watcher, total, done)
    elif _console.is_terminal:
        columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn()
        with Progress(*columns, TimeRemainingColumn(), console=_console, transient=True, redirect_stdout=False) as bar:
            task = bar.add_task(printable(title), total=total, completed=done)
            yield lambda count: bar.advance(task, count)
    else:
        yield _logging_lines(printable(title), total, done)


def _telling_watcher(watcher: Watcher, total: int, done: int) -> Advance:
    """Progress for a watcher, which hears of the start at once."""

    def advance(count: int) -> None:
        nonlocal done
        done += count
        watcher.advanced(done, total)

    advance(0)
    return advance


def _logging_lines(title: str, total: int, done: int) -> Advance:
    """Progress for a log file, which gets an occasional line in place of a bar."""
    started = last_line = time.monotonic()
    advanced = 0

    def advance(count: int) -> None:
        nonlocal advanced, last_line
        advanced += count
        now = time.monotonic()
        if now - last_line > _SECONDS_BETWEEN_LOG_LINES:
            left = timedelta(seconds=round((now - started) / advanced * (total - done - advanced)))
            _console.print(f"{title}: {done + advanced}/{total}, {left} remaining")
            last_line = now

    return advance
