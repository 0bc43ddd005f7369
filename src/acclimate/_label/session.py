"""All that the page shows and does. The RUN's files are the only state, so tabs and restarts agree."""

import os
import zlib
from collections import Counter
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from torch import nn

from acclimate._data.images import Images
from acclimate._data.labels.labelled import UNKNOWN
from acclimate._errors import UsageError
from acclimate._label import asking, downloads
from acclimate._label.finding import find_images
from acclimate._label.grid import Selection, grid
from acclimate._label.keys import class_keys
from acclimate._label.new_classes import Renaming, rename_class
from acclimate._label.opened import OpenRun, RunFiles, read_run
from acclimate._label.options import choose, current_options
from acclimate._label.pictures import Pictures
from acclimate._label.recording import Changes, follow_paths, record
from acclimate._label.updater import Updater
from acclimate._label.updating import update
from acclimate._output.locking import tidy, was_interrupted
from acclimate._publishing import version_of
from acclimate._report.page import render_report
from acclimate._runs.answers import Answers
from acclimate._runs.choices import Choices
from acclimate._runs.switching import is_against_answers, switch
from acclimate._runs.viewing import refresh

_EXAMPLES = 3


class Session:
    """One call at a time, but for `download`."""

    def __init__(self, folder: Path, images: Any = None, module: nn.Module | None = None, device: str = "auto") -> None:
        self.folder, self._given_images, self._module, self._device = folder, images, module, device
        tidy(folder)
        files = read_run(folder)
        self._open(files, find_images(folder, files.result, files.request, images))
        self.updater = Updater(was_interrupted(folder))

    def _open(self, files: RunFiles, images: Images) -> None:
        self.run = OpenRun(**vars(files), pictures=Pictures(images))
        follow_paths(self.run)

    def _current(self) -> OpenRun:
        """The page follows its RUN, whether its own update has replaced that or another command has."""
        was, pictures = self.run.request, self.run.pictures
        if version_of(self.folder) == self.run.version and not pictures.are_overwritten:
            return self.run
        files = read_run(self.folder)
        if set(files.result.ids) == pictures.places.keys() and not pictures.are_overwritten:
            self._open(files, pictures.images)
        else:
            given = self._given_images if files.request.files == was.files else None
            self._open(files, find_images(self.folder, files.result, files.request, given))
        return self.run

    def state(self) -> dict[str, Any]:
        # The status comes first, so that an update which has ended is never shown beside the run from before it.
        status, run = self.updater.status, self._current()
        answers = run.answers()
        view, labels = run.view(answers), run.sample.teaching(answers)
        if not status.is_running and is_against_answers(run.result, view.status.judgement):
            # If that fails, the result offers it as the next step, which then says why.
            with suppress(UsageError, OSError):
                switch(self.folder, run.result, run.request, run.version, run.listed, run.appendix, by_owner=False)
            run = self._current()
            view = run.view(answers)
        if not status.is_running:
            refresh(view, run.appendix, self.folder, run.version)
        options, sought = current_options(run, answers.choices), run.result.find and run.result.find.classes
        has_other_strangers = bool(answers.choices.new_classes and run.result.reason("seem-unknown"))
        return {
            "classes": _class_rows(run, answers),
            "found": sum(label in sought for label in labels.values()) if sought else None,
            "teach": asking.teaching(run, answers, view),
            "check": asking.checking(run, answers, view),
            "next": {"step": view.advice.step, "action": view.advice.action},
            "new_classes": _new_class_rows(answers),
            "contradicted": len(asking.contradicted(run, answers)),
            "to_revisit": asking.to_revisit(run, answers),
            "options": options,
            "offers_to_reject": (UNKNOWN in labels.values() or has_other_strangers)
            and not options["unknown"]
            and answers.choices.unknown is None,
            "run": zlib.crc32(os.fsencode(self.folder.resolve())),
            "version": zlib.crc32(repr(run.version).encode()),
            "report": zlib.crc32(repr((run.version, view.status)).encode()),
            "is_out_of_date": bool(view.staleness),
            "can_update": bool(view.staleness) or any(labels.values()),
            "update": asdict(status),
        }

    def report(self) -> str:
        run = self._current()
        return render_report(run.view(run.answers()), run.appendix, is_live=True)

    def grid(self, selection: Selection) -> dict[str, Any]:
        run = self._current()
        return grid(run, run.answers(), selection)

    def record(self, changes: Changes) -> dict[str, str | None]:
        return record(self._current(), changes)

    def choose(self, changes: Choices) -> None:
        choose(self._current(), changes)

    def rename_class(self, renaming: Renaming) -> None:
        rename_class(self._current(), renaming)

    def update(self) -> None:
        self.run.pictures.look_for_changes()
        self.updater.start(partial(update, self._current(), self._module, self._device))

    def hand_over(self, is_adapted: bool) -> None:
        """Make RUN/model the adapted model, or else the original."""
        run = self._current()
        if self.updater.status.is_running:
            raise UsageError("An update is about to replace both models. Wait for it, or cancel it.")
        if is_adapted != run.result.is_adapted:
            switch(self.folder, run.result, run.request, run.version, run.listed, run.appendix, by_owner=True)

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
    result, added = run.result, answers.choices.new_classes
    classes = answers.choices.classes(result)
    own = [name for name in classes if name not in added]
    before, after = (Counter(result.named(each).tolist()) for each in (result.before, result.after))
    examples: dict[str, list[str]] = {}
    for key, label in (answers.asked | answers.taught | answers.checked).items():
        if key not in run.gone and len(shown := examples.setdefault(label, [])) < _EXAMPLES:
            shown.append(key)
    return [
        {"name": name, "key": key, "count": after[name], "examples": examples.get(name, [])}
        for name, key in zip([*own, *added], class_keys(own, added, before), strict=True)
    ]
