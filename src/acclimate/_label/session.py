"""All that the page shows and does. The RUN's files are the only state, so tabs and restarts agree."""

import os
import threading
import zlib
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from torch import nn

from acclimate._data.labels.labelled import UNKNOWN
from acclimate._errors import UsageError
from acclimate._files import encoded
from acclimate._label import asking, downloads, maps, thresholds
from acclimate._label.grid import Selection, grid
from acclimate._label.homes import home_of
from acclimate._label.new_classes import Renaming, rename_class
from acclimate._label.opened import OpenRun, Pictures
from acclimate._label.options import choose, current_options
from acclimate._label.recording import Changes, record
from acclimate._label.reviewing import Reviewing
from acclimate._label.updating import Updater, update
from acclimate._output.locking import was_interrupted
from acclimate._report.page import render_report
from acclimate._report.status import BUTTONS
from acclimate._report.view import View
from acclimate._runs.answers import Answers, Choices
from acclimate._runs.finding_images import find_images
from acclimate._runs.folder import RunFolder

_EXAMPLES = 3
_DIGITS = "1234567890"
_SHIFTED = [f"⇧{digit}" for digit in _DIGITS]


class Session:
    """A run or a deployment, open on the labelling page. Each public method is a request of the page.

    The server makes one call at a time, but for `download`, `pictures_with` and the jobs that some methods return.

    Attributes:
        run: The run as it was last seen. A deployment may have none.
    """

    def __init__(self, folder: Path, images: Any = None, module: nn.Module | None = None, device: str = "auto") -> None:
        self._given_images = images
        self._module = module
        self._device = device
        self._maps = maps.Maps(module, device)
        networks = threading.Lock()
        self.home = home_of(folder, module, device, networks)
        self.folder = self.home.path
        self.run: OpenRun | None = None
        self._latest()
        self.updater = Updater(was_interrupted(self.folder), networks)

    def _latest(self) -> OpenRun | None:
        """The run as it is now, whether the page's own update has replaced it or another command has."""
        folder = self.home.run_folder
        last = self.run if self.run and self.run.path == folder else None
        if last and last.is_current and not last.pictures.are_overwritten:
            return last
        self.run = self._opened(folder, last) if folder else None
        return self.run

    def _opened(self, folder: Path, last: OpenRun | None) -> OpenRun:
        """Open the run in a folder, with the images of its `last` version if those still serve."""
        run = RunFolder.open(folder)
        if last and set(run.result.ids) == last.pictures.places.keys() and not last.pictures.are_overwritten:
            images = last.pictures.images
        else:
            has_other_files = last and run.request.files != last.request.files
            images = find_images(run, None if has_other_files else self._given_images)
        opened = OpenRun(run, images)
        opened.follow_paths(opened.pictures.paths)
        return opened

    def _current(self) -> OpenRun:
        run = self._latest()
        if run is None:
            raise UsageError("The deployment's run has ended, since another model was put into service.")
        return run

    @property
    def _reviewing(self) -> Reviewing:
        if self.home.reviewing is None:
            raise UsageError("Only a deployment keeps pictures for review.")
        return self.home.reviewing

    def _to_change(self) -> OpenRun:
        self.home.refuse_changes()
        return self._current()

    def state(self) -> dict[str, Any]:
        """All that the page's screens show, as JSON."""
        # The status comes first, so that an update which has ended is never shown beside the run from before it.
        status = self.updater.status
        state = {"run": zlib.crc32(os.fsencode(self.folder.resolve())), "update": asdict(status)}
        run = self._latest()
        if run is None:
            return state | self.home.state(None) | self._state_without_run()
        answers = run.answers()
        view = self.home.view(run, answers)
        if not status.is_running and self.home.bring_in_step(run, view):
            run = self._current()
            view = self.home.view(run, answers)
        return state | self.home.state(view) | _state_of(run, answers, view)

    def _state_without_run(self) -> dict[str, Any]:
        # A one-class detector's other class has a button of its own.
        classes = [name for name in self._reviewing.classes if name != UNKNOWN]
        keys = class_keys(classes, [], Counter())
        return {
            "classes": [{"name": name, "key": key, "examples": []} for name, key in zip(classes, keys, strict=True)],
            "report": zlib.crc32(encoded(self._reviewing.report())),
        }

    def report(self) -> str:
        run = self._latest()
        if run is None:
            return self._reviewing.report()
        return render_report(self.home.view(run, run.answers()), run.appendix, is_live=True)

    def pictures_with(self, image: str) -> Pictures:
        """The set that has this image. Raises KeyError if none does."""
        run = self.run
        if run and image in run.pictures.places:
            return run.pictures
        if self.home.reviewing and (pictures := self.home.reviewing.pictures(image)):
            return pictures
        raise KeyError(image)

    def grid(self, selection: Selection) -> Callable[[], dict[str, Any]]:
        """Return the job of selecting the images, which for those that go to review runs a network."""
        run = self._current()
        answers = run.answers()
        if selection.kind != "review":
            found = grid(run, answers, selection)
            return lambda: found
        view = self._view_at_rest(run)
        return lambda: grid(run, answers, selection, thresholds.sent_to_review(self.home, run, view, self._device))

    def threshold(self, wanted: thresholds.Wanted | None) -> Callable[[], dict[str, Any]]:
        """Return the job of setting any threshold that is `wanted`, and of working out what the check allows."""
        run = self._current()
        view = self._view_at_rest(run)

        def job() -> dict[str, Any]:
            if wanted:
                self.home.set_threshold(view, wanted.accuracy)
            return thresholds.trade(self.home, run, view, self._device)

        return job

    def _view_at_rest(self, run: OpenRun) -> View:
        if self.updater.status.is_running:
            raise UsageError("An update is about to replace the model. Wait for it, or cancel it.")
        return self.home.view(run, run.answers())

    def heat_map(self, image: str) -> Callable[[], dict[str, str]]:
        """Check that an image may show its map, and return the job of making it, which no answer need wait for."""
        run = self._current()
        answers = run.answers()
        view = self.home.view(run, answers)
        if image not in run.pictures.places:
            raise UsageError("This run has no such image. Reload the page.")
        maps.refuse_if_swaying(run, answers, view, image)
        if self.updater.status.is_running:
            raise UsageError("There is no heat map during an update.")

        def job() -> dict[str, str]:
            with self.home.networks:
                return self._maps.layer(run, maps.model_to_map(run, view), image)

        return job

    def record(self, changes: Changes) -> dict[str, str | None]:
        if changes.new_class is not None and changes.new_class not in self._current().result.classes:
            self.home.refuse_changes()
        if changes.mode == "review":
            return self._reviewing.record(changes)
        with self.home.answering():
            return record(self._current(), changes)

    def choose(self, changes: Choices) -> None:
        choose(self._to_change(), changes)

    def rename_class(self, renaming: Renaming) -> None:
        rename_class(self._to_change(), renaming)

    def update(self) -> None:
        """Start to adapt again, in the background."""
        self._to_change().pictures.look_for_changes()
        self.updater.start(partial(update, self._current(), self._module, self._device))

    def hand_over(self, is_adapted: bool) -> None:
        """Make RUN/model the adapted model, or else the original."""
        run = self._to_change()
        if self.updater.status.is_running:
            raise UsageError("An update is about to replace both models. Wait for it, or cancel it.")
        if is_adapted != run.result.is_adapted:
            run.switch(by_owner=True)

    def download(self, name: str) -> bytes:
        self.home.refuse_changes()
        if not name.endswith(downloads.ONNX):
            return downloads.stored_file(self.folder, name)
        if self.updater.status.is_running:
            raise UsageError("The model cannot be exported during an update. Wait for it, or cancel it.")
        with self.home.networks:
            return downloads.onnx_file(self.folder, name, self._module)


def _state_of(run: OpenRun, answers: Answers, view: View) -> dict[str, Any]:
    """What the screens of a run show."""
    labels = answers.training.values()
    sought = run.record.kind.sought
    options = current_options(run, answers.choices)
    has_other_strangers = bool(answers.choices.new_classes and run.result.reason("seem-unknown"))
    # A false box needs no offer, since its answer alone teaches the model to drop it.
    has_unknowns = (UNKNOWN in labels or has_other_strangers) and not run.result.has_boxes
    return {
        "run_name": run.path.name,
        "classes": _class_rows(run, answers),
        "has_boxes": run.result.has_boxes,
        "found": sum(label in sought for label in labels) if sought else None,
        "teach": asking.teaching(run, answers, view),
        "check": asking.checking(run, answers, view),
        "next": {"step": view.advice.step, "action": view.advice.action, "button": BUTTONS.get(view.advice.action)},
        "new_classes": _new_class_rows(answers),
        "contradicted": len(asking.contradicted(run, answers)),
        "to_revisit": asking.to_revisit(run, answers),
        "options": options,
        "offers_to_reject": has_unknowns and not options["unknown"] and answers.choices.unknown is None,
        "version": zlib.crc32(repr(run.version).encode()),
        "report": zlib.crc32(repr((run.version, view.identity)).encode()),
        "can_update": bool(view.staleness) or any(labels),
    }


def _new_class_rows(answers: Answers) -> list[dict[str, Any]]:
    counts = Counter([*answers.given.values(), *answers.checked.values()])
    return [{"name": name, "answers": counts[name]} for name in answers.choices.new_classes]


def _class_rows(run: OpenRun, answers: Answers) -> list[dict[str, Any]]:
    """Each class that an answer may name, with its key, its count of predictions and a few answered images."""
    result = run.result
    added = answers.choices.new_classes
    classes = answers.choices.classes(result)
    # A false detection has a button of its own.
    own = [name for name in classes if name not in added and not (result.has_boxes and name == UNKNOWN)]
    before = Counter(result.named(result.before).tolist())
    predicted = zip(result.ids, result.named(result.after).tolist(), strict=True)
    after = Counter(label for key, label in predicted if key not in run.gone)
    examples: dict[str, list[str]] = {}
    for key, label in (answers.asked | answers.taught | answers.checked).items():
        shown = examples.setdefault(label, [])
        if key not in run.gone and len(shown) < _EXAMPLES:
            shown.append(key)
    return [
        {"name": name, "key": key, "count": after[name], "examples": examples.get(name, [])}
        for name, key in zip([*own, *added], class_keys(own, added, before), strict=True)
    ]


def class_keys(own: Sequence[str], added: Sequence[str], counts: Counter[str]) -> list[str]:
    """A keyboard key for each of the model's `own` classes, and then for each that the owner `added`.

    Letters are left for searching. Where there are more classes than keys, those with the highest `counts` get one.
    """
    if all(len(name) == 1 and name.isascii() and name.isalnum() for name in own):
        keys = {name: name for name in own}
        free = _SHIFTED
    else:
        # Where a name starts with a digit, so must a search.
        free = _SHIFTED if any(name[:1].isdecimal() for name in own) else [*_DIGITS, *_SHIFTED]
        commonest = set(sorted(own, key=lambda name: -counts[name])[: len(free)])
        keys = dict(zip((name for name in own if name in commonest), free, strict=False))
        free = free[len(keys) :]
    keys |= dict(zip(added, free, strict=False))
    return [keys.get(name, "") for name in (*own, *added)]
