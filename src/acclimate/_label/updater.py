"""Running an update in the background, with its progress and a way to cancel it."""

import threading
import traceback
from collections.abc import Callable
from dataclasses import dataclass, replace

from acclimate._errors import DivergedError, UsageError
from acclimate._progress import Stage, watched_by

# Roughly how much of an update is done when each stage starts and ends.
_SHARES = {
    Stage.LOADING: (0.0, 0.2),
    Stage.LOOKING: (0.2, 0.35),
    Stage.LEARNING: (0.35, 0.75),
    Stage.SAVING: (0.75, 0.98),
    Stage.PUBLISHING: (0.98, 1.0),
}
# A stage's tasks cannot be counted beforehand, so each leaves this share of what was left of the stage.
_LEFT_BY_A_TASK = 0.6
INTERRUPTED = "It was interrupted before it finished. Your answers are all saved, so you can start it again."


class _CancelledError(UsageError):
    pass


@dataclass(frozen=True)
class UpdateStatus:
    """How far an update is, or how it ended.

    `number` tells one update from the next. `earlier` is the folder that now holds the model from before it.
    """

    number: int = 0
    is_running: bool = False
    step: str = ""
    share: float = 0.0
    is_cancelled: bool = False
    is_updated: bool = False
    error: str = ""
    earlier: str = ""


class Updater:
    """Runs one update at a time in a thread. `networks` is held by whatever is running or tracing a network."""

    def __init__(self, was_interrupted: bool) -> None:
        self.status = UpdateStatus(error=INTERRUPTED if was_interrupted else "")
        self.networks = threading.Lock()
        self._cancelled = threading.Event()
        self._stage = Stage.LOADING
        self._tasks = 0
        self._thread: threading.Thread | None = None

    def start(self, update: Callable[[], str]) -> None:
        """Start an update, unless one is running."""
        if not self.status.is_running:
            self._cancelled.clear()
            self.status = UpdateStatus(self.status.number + 1, is_running=True, step=Stage.LOADING)
            self._thread = threading.Thread(target=self._run, args=[update], daemon=True)
            self._thread.start()

    def cancel(self) -> None:
        """Stop the update, at its next report of progress."""
        self._cancelled.set()

    def _run(self, update: Callable[[], str]) -> None:
        number = self.status.number
        try:
            with self.networks, watched_by(self):
                self.reached(Stage.LOADING)
                self.status = UpdateStatus(number, is_updated=True, earlier=update())
        except Exception as error:
            # The page must hear of any failure, or it would wait for ever.
            if not isinstance(error, UsageError | DivergedError | OSError):
                traceback.print_exc()
            failed = UpdateStatus(number, error=str(error) or type(error).__name__)
            self.status = UpdateStatus(number, is_cancelled=True) if self._cancelled.is_set() else failed

    def reached(self, stage: Stage) -> None:
        self._stage = stage
        self._tasks = 0
        self._report(0)

    def advanced(self, done: int, total: int) -> None:
        self._report(1 - _LEFT_BY_A_TASK ** (self._tasks + done / total))
        if done >= total:
            self._tasks += 1

    def _report(self, share_of_stage: float) -> None:
        if self._cancelled.is_set():
            raise _CancelledError("The update was cancelled.")
        start, end = _SHARES[self._stage]
        share = max(self.status.share, start + (end - start) * share_of_stage)
        self.status = replace(self.status, step=self._stage, share=share)
