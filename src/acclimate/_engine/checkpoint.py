"""Saving a run's state now and then, and on Ctrl-C."""

import copy
import io
import os
import signal
import threading
import time
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

import torch

from acclimate._engine.runtime import Runtime
from acclimate._files import write_bytes
from acclimate._progress import say

State = dict[str, Any]


def snapshot(state: Any) -> Any:
    """A deep copy. `deepcopy` is so slow on tensors that it would take a tenth of a short epoch."""
    if isinstance(state, torch.Tensor):
        return state.detach().clone()
    if isinstance(state, dict):
        copied = copy.copy(state)
        copied.update({key: snapshot(value) for key, value in state.items()})
        return copied
    if isinstance(state, list):
        return [snapshot(item) for item in state]
    return copy.deepcopy(state)


def restore_optimiser(optimiser: torch.optim.Optimizer, saved: State) -> None:
    """Load an optimiser's momenta. It keeps its own settings, such as `fused`, since those come from the schedule."""
    optimiser.load_state_dict(optimiser.state_dict() | {"state": saved["state"]})
    # A fused step needs each momentum laid out in memory as its parameter is.
    for parameter, buffers in optimiser.state.items():
        for name, values in buffers.items():
            if values.stride() != parameter.stride() and values.shape == parameter.shape:
                buffers[name] = torch.empty_like(parameter).copy_(values)


class Checkpoint:
    """One file of loop state. With no path, nothing is kept."""

    def __init__(self, path: Path | None, runtime: Runtime) -> None:
        self._path = path
        self._runtime = runtime
        self._interval = float(os.environ.get("ACCLIMATE_CHECKPOINT_SECONDS", 30))
        self._saved_at = time.monotonic()

    @property
    def is_due(self) -> bool:
        """Whether enough time has passed since the last save."""
        return self._path is not None and time.monotonic() - self._saved_at >= self._interval

    def save(self, state: State) -> None:
        if self._path is not None and self._runtime.rank == 0:
            content = io.BytesIO()
            torch.save(state, content)
            write_bytes(self._path, content.getvalue())
        self._saved_at = time.monotonic()

    def load(self) -> State | None:
        """The saved state, the same in every process. None if there is none, or it is damaged."""
        if self._path is None:
            return None
        return self._runtime.from_first(self._read(self._path) if self._runtime.rank == 0 else None)

    @staticmethod
    def _read(path: Path) -> State | None:
        if not path.exists():
            return None
        # Which error damage raises depends on where it lies.
        with path.open("rb") as file, suppress(Exception):
            return torch.load(_repacked(file), map_location="cpu", weights_only=True)
        say(f"The checkpoint {path} is damaged, so that part of the run starts again.")
        return None


def _repacked(file: BinaryIO) -> BinaryIO:
    """A copy of an archive with only what matches its checksum.

    torch.load checks none, and trusts parts of an archive that have none.
    """
    checked = io.BytesIO()
    with zipfile.ZipFile(file) as archive, zipfile.ZipFile(checked, "w") as copied:
        for name in archive.namelist():
            copied.writestr(name, archive.read(name))
    checked.seek(0)
    return checked


@contextmanager
def interrupts_held() -> Iterator[list[int]]:
    """Note Ctrl-C or a scheduler's SIGTERM in the yielded list, so the caller can stop between two steps."""
    received: list[int] = []
    if threading.current_thread() is not threading.main_thread():
        yield received
        return

    def note(number: int, _: object) -> None:
        received.append(number)

    previous = {number: signal.signal(number, note) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler or signal.SIG_DFL)
