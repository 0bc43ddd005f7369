"""Running benchmark cells and saving their predictions. No target label is read here."""

import hashlib
import io
import json
import shutil
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from acclimate._analysis.curves import epoch_ends
from acclimate._auto.pool import AutoPlan
from acclimate._auto.prior import with_estimated_prior
from acclimate._auto.search import search
from acclimate._auto.teacher import Teacher
from acclimate._bench.tasks import Task
from acclimate._bench.variants import Variant
from acclimate._data.labels import Labelled
from acclimate._files import write_bytes
from acclimate._fitting.backbones import untrained
from acclimate._fitting.fit import Data, fit_source, fit_target
from acclimate._fitting.plan import Plan, Request, only_groups, plan_source_training
from acclimate._fitting.workbench import Workbench
from acclimate._models.architectures import SMALL_CNN
from acclimate._models.classifier import Classifier
from acclimate._progress import muted, say
from acclimate._version import __version__

Cell = dict[str, np.ndarray]


class Runner:
    """A cell's file is named by all that its result depends on, so a second start finds what is finished."""

    def __init__(self, bench: Workbench, folder: Path, backbone: str, image_size: int | None, request: Request) -> None:
        self._bench, self._folder = bench, folder
        self._backbone, self._image_size = backbone, image_size
        # `--epochs` and the loop's options are for adaptation; source models keep their own schedule.
        self._request = Request(request.tune, request.recipe, settings=only_groups(request.settings, ["source"]))
        self._teacher: Teacher | None = None
        self._start: tuple[object, Classifier] | None = None
        self._latest: tuple[str, Classifier, Labelled] | None = None

    def cell(self, task: Task, variant: Variant | None, seed: int, trace: bool = False, gates: bool = True) -> Cell:
        """The saved predictions of one run. With no variant, those of the source model."""
        gated = gates and variant is not None and variant.uses_gates
        source_plan = plan_source_training(replace(self._request, seed=seed), self._backbone, gated)
        source_key = _key(
            self._backbone,
            self._image_size,
            self._request.recipe,
            gated,
            source_plan.describe(),
            task.training.fingerprint,
        )
        plan = variant and replace(variant.plan, seed=seed)
        sets = [part and part.fingerprint for part in (task.images, task.target.images, task.labelled, task.unseen)]
        key = _key(
            source_key,
            plan and plan.describe(),
            sets + ["estimated prior"] * bool(variant and variant.estimates_prior),
            trace and plan is not None,
        )
        path = self._folder / "predictions" / f"{key}.npz"
        if not path.exists():
            started = time.monotonic()
            with muted():
                model, held_out = self._source_model(task.training, source_plan, source_key)
                self._bench.checkpoints = self._folder / "unfinished" / key
                cell = self._run(task, variant, plan, model, held_out, trace)
            content = io.BytesIO()
            np.savez_compressed(content, allow_pickle=False, **cell)
            write_bytes(path, content.getvalue())
            shutil.rmtree(self._folder / "unfinished" / key, ignore_errors=True)
            title = variant.title if variant else "source only"
            say(f"{task.name}, seed {seed}, {title}: {time.monotonic() - started:.0f} s")
        with np.load(path) as saved:
            return dict(saved)

    def _untrained(self, training: Labelled, seed: int) -> Classifier:
        key = (training.classes, seed if self._backbone == SMALL_CNN else None)
        if self._start is None or self._start[0] != key:
            request = replace(self._request, seed=seed)
            self._start = key, untrained(self._bench, self._backbone, self._image_size, request, training)
        return self._start[1]

    def _source_model(self, training: Labelled, plan: Plan, key: str) -> tuple[Classifier, Labelled]:
        if self._latest is None or self._latest[0] != key:
            self._bench.checkpoints = self._folder / "sources"
            model, _, held_out = fit_source(self._bench, self._untrained(training, plan.seed), training, plan, key)
            self._latest = key, model, held_out
        return self._latest[1:]

    def _run(
        self, task: Task, variant: Variant | None, plan: Any, model: Classifier, held_out: Labelled, trace: bool
    ) -> Cell:
        cell: Cell = {}
        data = Data(task.images, task.source if variant and variant.uses_source else None, task.labelled)
        if variant and variant.estimates_prior:
            data = with_estimated_prior(self._bench, model, data)
        if isinstance(plan, AutoPlan):
            if plan.teacher and self._teacher is None:
                self._teacher = Teacher(plan.teacher, self._bench.runtime)
            selection = search(self._bench, model, data, plan, self._teacher)
            model, rows = selection.classifier, task.images.positions_of(task.target.images)
            cell["predicted"] = selection.after.logits.argmax(1).numpy(force=True)[rows]
            if len(selection.searched) >= len(task.images):
                rows = selection.searched.positions_of(task.target.images)
                cell["pool"] = np.stack([candidate.predicted.numpy()[rows] for candidate in selection.candidates])
            cell["pool_names"] = np.array([candidate.name for candidate in selection.candidates])
            cell["chosen"] = np.array(selection.chosen.name)
        elif plan is not None:
            # With their own neck and head, the papers' adversarial runs start from the pretrained backbone.
            start = self._untrained(task.training, plan.seed) if plan.new_top else model
            fitted = fit_target(self._bench, start, data, plan, trace=epoch_ends if trace else None)
            model, rows = fitted.classifier, task.images.positions_of(task.target.images)
            cell["predicted"] = fitted.after.logits.argmax(1).numpy(force=True)[rows]
            if trace:
                cell["trace"] = np.stack([step.numpy()[rows] for step in fitted.record.trace.values()])
        else:
            cell["predicted"] = self._bench.predict(model, task.target.images)
        if task.unseen:
            cell["unseen"] = self._bench.predict(model, task.unseen.images)
        if held_out and (variant is None or variant.uses_gates):
            cell["source_accuracy"] = np.array(self._bench.accuracy(model.through_gate("source"), held_out))
        return cell


def _key(*parts: object) -> str:
    return hashlib.sha256(json.dumps([__version__, *parts], sort_keys=True).encode()).hexdigest()[:24]
