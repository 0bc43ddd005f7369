"""Adapting a RUN again with its answers and the page's options, in the background and with a way to cancel."""

import threading
import traceback
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from torch import nn

from acclimate._adapt.plans import checked_plan
from acclimate._adapt.prepare import Inputs
from acclimate._api.adapt import output_folder, run_adaptation
from acclimate._api.classes import with_new_classes
from acclimate._data.labels.labelled import UNKNOWN, known_classes
from acclimate._data.labels.target_labels import by_hash
from acclimate._errors import DivergedError, UsageError
from acclimate._label.opened import OpenRun
from acclimate._label.options import check_search
from acclimate._loading.load import load
from acclimate._loading.model import Model
from acclimate._models.sites import Memory
from acclimate._models.storage import read_classes_and_memory
from acclimate._output.layout import BEST_GUESS, GIVEN, MODEL, UNADAPTED
from acclimate._progress import Stage, watched_by
from acclimate._runs.spec import RunSpec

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


def update(run: OpenRun, module: nn.Module | None, device: str) -> str:
    """Adapt the run again, and return the name of the folder that its earlier model went to.

    It starts from the user's own model, so that mistakes do not pile up. It is refused if the run has been replaced
    since it was opened.
    """
    images = run.pictures.images
    answers = run.answers()
    choices = answers.choices
    classes = choices.classes(run.result)
    # Finds that were labelled since the rate was chosen leave fewer images to set it on.
    check_search(run, answers, choices)

    newest = BEST_GUESS if run.has_model(BEST_GUESS) else MODEL
    latest = read_classes_and_memory(run.path / newest)[1]
    original = _start(run, latest, module)
    labelled = run.training_labels().for_update(images, classes)
    # A class that no answer names any more is not added.
    named = {label for part in labelled for label in by_hash(part).values()}
    added = [name for name in classes if name in named and name not in original.classes]
    start = with_new_classes(original, added) if added else original

    has_false_boxes = run.result.has_boxes and UNKNOWN in named
    spec = choices.applied_to(RunSpec.from_json(run.request.arguments), needs_auto=bool(added) or has_false_boxes)
    if isinstance(spec.prior, Mapping):
        spec = replace(spec, prior=_over_classes(spec.prior, known_classes(start.classes), added))
    if run.result.was_judged and spec.source and not Path(spec.source).exists():
        # The profile that was made of it is in the model.
        spec = replace(spec, source=None)

    plan = checked_plan(spec, spec.source is not None, bool(labelled))
    output = output_folder(run.path, plan, True, [])
    run.guard(output)
    output.to_set_aside = [MODEL if run.has_model(UNADAPTED) else BEST_GUESS]
    inputs = Inputs(
        start,
        images,
        labelled,
        spec.source,
        listed=run.listed_over(images),
        as_first_given=run.request.images,
        model_folder=latest.steps[-1].parent_folder,
        original=original if added else None,
        choices=choices.arguments,
    )
    run_adaptation(spec, plan, inputs, output, device)
    return output.copies[-1] if output.copies else ""


def _start(run: OpenRun, latest: Memory, module: nn.Module | None) -> Model:
    """The model that the run was given. The update writes it back as it is, so its files are not inputs to spare."""
    name = next((name for name in (UNADAPTED, GIVEN) if run.has_model(name)), MODEL)
    own = load(run.path / name, module=module)
    # A profile may have been added to the RUN since.
    profiles = own._memory.source.profiles or latest.source.profiles
    appearance = own._memory.source.appearance or latest.source.appearance
    return Model(own._classifier, own._training, memory=own._memory.with_source(profiles, appearance))


def _over_classes(shares: Mapping[str, float], classes: Sequence[str], added: Sequence[str]) -> dict[str, float]:
    """The stated shares over today's classes. One that was added since gets an average share."""
    average = sum(shares.values()) / len(shares)
    return {name: shares.get(name, average if name in added else 0) for name in classes}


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

    def __init__(self, was_interrupted: bool, networks: threading.Lock) -> None:
        self.status = UpdateStatus(error=INTERRUPTED if was_interrupted else "")
        self._networks = networks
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
            with self._networks, watched_by(self):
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
