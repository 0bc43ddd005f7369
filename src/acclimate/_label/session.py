"""All that the page shows and does. The RUN's files are the only state, so tabs and restarts agree."""

import os
import zlib
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from torch import nn

from acclimate._data.images import Images
from acclimate._data.labels.labelled import UNKNOWN
from acclimate._errors import UsageError
from acclimate._label import asking, downloads, maps
from acclimate._label.grid import Selection, grid
from acclimate._label.new_classes import Renaming, rename_class
from acclimate._label.opened import OpenRun
from acclimate._label.options import choose, current_options
from acclimate._label.recording import Changes, record
from acclimate._label.updating import Updater, update
from acclimate._output.locking import was_interrupted
from acclimate._report.page import render_report
from acclimate._report.view import View
from acclimate._runs.answers import Answers, Choices
from acclimate._runs.finding_images import find_images
from acclimate._runs.folder import RunFolder
from acclimate._runs.switching import is_against_answers

_EXAMPLES = 3
_DIGITS = "1234567890"
_SHIFTED = [f"⇧{digit}" for digit in _DIGITS]


class Session:
    """One run, open on the labelling page. Each public method is a request of the page.

    The server makes one call at a time, but for `download` and the job that `heat_map` returns.
    """

    def __init__(self, folder: Path, images: Any = None, module: nn.Module | None = None, device: str = "auto") -> None:
        self.folder = folder
        self._given_images = images
        self._module = module
        self._device = device
        self._maps = maps.Maps(module, device)
        run = RunFolder.open(folder)
        self._open(run, find_images(run, images))
        self.updater = Updater(was_interrupted(folder))

    def _open(self, run: RunFolder, images: Images) -> None:
        self.run = OpenRun(run, images)
        self.run.follow_paths(self.run.pictures.paths)

    def _current(self) -> OpenRun:
        """The run as it is now, whether the page's own update has replaced it or another command has."""
        pictures = self.run.pictures
        if self.run.is_current and not pictures.are_overwritten:
            return self.run
        run = RunFolder.open(self.folder)
        if set(run.result.ids) == pictures.places.keys() and not pictures.are_overwritten:
            self._open(run, pictures.images)
        else:
            given = self._given_images if run.request.files == self.run.request.files else None
            self._open(run, find_images(run, given))
        return self.run

    def _brought_in_step(self, answers: Answers, view: View) -> View:
        """Make the folder agree with the answers: in which model it hands over, and in its report."""
        if is_against_answers(self.run.result, view.status.judgement):
            # If that fails, the result offers it as the next step, which then says why.
            with suppress(UsageError, OSError):
                self.run.switch(by_owner=False)
            view = self._current().view(answers)
        self.run.refresh(view)
        return view

    def state(self) -> dict[str, Any]:
        """All that the page's screens show, as JSON."""
        # The status comes first, so that an update which has ended is never shown beside the run from before it.
        status = self.updater.status
        answers = self._current().answers()
        view = self.run.view(answers)
        if not status.is_running:
            view = self._brought_in_step(answers, view)
        run = self.run
        labels = answers.training.values()
        sought = run.record.kind.sought
        options = current_options(run, answers.choices)
        has_other_strangers = bool(answers.choices.new_classes and run.result.reason("seem-unknown"))
        # A false box needs no offer, since its answer alone teaches the model to drop it.
        has_unknowns = (UNKNOWN in labels or has_other_strangers) and not run.result.has_boxes
        return {
            "classes": _class_rows(run, answers),
            "has_boxes": run.result.has_boxes,
            "found": sum(label in sought for label in labels) if sought else None,
            "teach": asking.teaching(run, answers, view),
            "check": asking.checking(run, answers, view),
            "next": {"step": view.advice.step, "action": view.advice.action},
            "new_classes": _new_class_rows(answers),
            "contradicted": len(asking.contradicted(run, answers)),
            "to_revisit": asking.to_revisit(run, answers),
            "options": options,
            "offers_to_reject": has_unknowns and not options["unknown"] and answers.choices.unknown is None,
            "run": zlib.crc32(os.fsencode(self.folder.resolve())),
            "version": zlib.crc32(repr(run.version).encode()),
            "report": zlib.crc32(repr((run.version, view.status)).encode()),
            "is_out_of_date": bool(view.staleness),
            "can_update": bool(view.staleness) or any(labels),
            "update": asdict(status),
        }

    def report(self) -> str:
        run = self._current()
        return render_report(run.view(run.answers()), run.appendix, is_live=True)

    def grid(self, selection: Selection) -> dict[str, Any]:
        run = self._current()
        return grid(run, run.answers(), selection)

    def heat_map(self, image: str) -> Callable[[], dict[str, str]]:
        """Check that an image may show its map, and return the job of making it, which no answer need wait for."""
        run = self._current()
        answers = run.answers()
        view = run.view(answers)
        if image not in run.pictures.places:
            raise UsageError("This run has no such image. Reload the page.")
        maps.refuse_if_swaying(run, answers, view, image)
        if self.updater.status.is_running:
            raise UsageError("There is no heat map during an update.")

        def job() -> dict[str, str]:
            with self.updater.networks:
                return self._maps.layer(run, maps.model_to_map(run, view), image)

        return job

    def record(self, changes: Changes) -> dict[str, str | None]:
        return record(self._current(), changes)

    def choose(self, changes: Choices) -> None:
        choose(self._current(), changes)

    def rename_class(self, renaming: Renaming) -> None:
        rename_class(self._current(), renaming)

    def update(self) -> None:
        """Start to adapt again, in the background."""
        self.run.pictures.look_for_changes()
        self.updater.start(partial(update, self._current(), self._module, self._device))

    def hand_over(self, is_adapted: bool) -> None:
        """Make RUN/model the adapted model, or else the original."""
        run = self._current()
        if self.updater.status.is_running:
            raise UsageError("An update is about to replace both models. Wait for it, or cancel it.")
        if is_adapted != run.result.is_adapted:
            run.switch(by_owner=True)

    def download(self, name: str) -> bytes:
        if not name.endswith(downloads.ONNX):
            return downloads.stored_file(self.folder, name)
        if self.updater.status.is_running:
            raise UsageError("The model cannot be exported during an update. Wait for it, or cancel it.")
        with self.updater.networks:
            return downloads.onnx_file(self.folder, name, self._module)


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
    after = Counter(result.named(result.after).tolist())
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
