"""Running benchmark cells through `train` and `adapt`, and saving their predictions. No target label is read here."""

import hashlib
import io
import json
import shutil
import time
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import numpy as np

from acclimate._api.adapt import adapt
from acclimate._api.profile import profile
from acclimate._api.run import Run
from acclimate._api.train import train
from acclimate._bench.black_box import in_form
from acclimate._bench.code import component_code, package_code
from acclimate._bench.replay import save_profile
from acclimate._bench.tasks import Task
from acclimate._bench.variants import Variant
from acclimate._data.images import Images
from acclimate._data.labels.labelled import Labelled
from acclimate._engine.precision import fastest_precision
from acclimate._files import write_bytes
from acclimate._fitting.backbones import untrained
from acclimate._fitting.plan import Request, only_groups
from acclimate._fitting.workbench import Workbench
from acclimate._frozen.held_out import by_scene
from acclimate._frozen.namer import Namer
from acclimate._frozen.teacher import Teacher
from acclimate._loading.load import load
from acclimate._loading.model import Model
from acclimate._models.top import Top
from acclimate._progress import is_first_process, muted, say
from acclimate._runs.result_file import write_result

Cell = dict[str, np.ndarray]
_SAID = ("decision", "unreliable", "estimated_accuracy", "accuracy_range")


class Runner:
    """A cell's file is named by all that its result depends on, so a second start finds what is finished."""

    def __init__(
        self,
        device: str,
        folder: Path,
        backbone: str,
        image_size: int | None,
        request: Request,
        source_epochs: int | None = None,
    ) -> None:
        self._device, self._workbench, self.folder = device, Workbench(device), folder
        # The request's epochs and the loop's options are for adaptation, and not for the source models.
        self._request = Request(
            request.tune, request.recipe, source_epochs, settings=only_groups(request.settings, ["source"])
        )
        self._training: dict[str, Any] = {"backbone": backbone, "image_size": image_size}
        self.precision = fastest_precision(self._workbench.runtime)
        self._teacher: Teacher | None = None
        self._namers: dict[str, Namer] = {}
        self._latest: tuple[str, Model] | None = None
        self._latest_profiled: tuple[tuple[Model, str], Model] | None = None

    def cell(self, task: Task, variant: Variant | None, seed: int) -> Cell:
        """The saved predictions of one run. With no variant, those of the source model."""
        options, source_key = self._source_options(task, variant, seed)
        sets = [part and part.fingerprint for part in (task.images, task.target.images, task.labelled, task.unseen)]
        row = variant and [variant.identity, component_code(variant.components), self.precision]
        path = self.folder / "predictions" / f"{_key(source_key, row, sets)}.npz"
        if not path.exists():
            started = time.monotonic()
            with muted():
                cell = self._run(task, variant, self._source_model(task, options, source_key), seed, path.stem)
            content = io.BytesIO()
            np.savez_compressed(content, allow_pickle=False, **cell)
            write_bytes(path, content.getvalue())
            title = variant.title if variant else "source only"
            say(f"{task.name}, seed {seed}, {title}: {time.monotonic() - started:.0f} s")
        with np.load(path) as saved:
            return dict(saved)

    def teacher(self, name: str) -> Teacher:
        self._teacher = self._teacher or Teacher(name, self._workbench.runtime)
        return self._teacher

    def source(self, task: Task, seed: int) -> Model:
        return self._source_model(task, *self._source_options(task, None, seed))

    def profiled(self, task: Task, teacher: str, seed: int) -> Model:
        """The task's source model, as `train` would give it."""
        return self._with_profile(self.source(task, seed), task.training, teacher)

    def _with_profile(self, model: Model, training: Labelled, teacher: str) -> Model:
        key, loaded = (model, training.fingerprint), cast(Any, self.teacher(teacher))
        if self._latest_profiled is None or self._latest_profiled[0] != key:
            self._latest_profiled = key, profile(model, training, teacher=loaded, device=self._device)
        return self._latest_profiled[1]

    def adapted(self, start: Model | Path, images: Images, variant: Variant, seed: int, **more: Any) -> Run:
        arguments: dict[str, Any] = variant.arguments | {"seed": seed, "device": self._device}
        if variant.spec.teacher_name:
            arguments["teacher"] = self.teacher(variant.spec.teacher_name)
            if (namer := arguments["namer"]) != "none":
                arguments["namer"] = self._namers.setdefault(namer, Namer(namer, self._workbench.runtime))
        return adapt(start, images, **arguments | more)

    def predicted(self, model: Model, images: Images) -> np.ndarray:
        return self._workbench.predict(model._classifier, images)

    def features(self, model: Model, images: Images) -> np.ndarray:
        return self._workbench.features(model._classifier, images).numpy()

    def logits(self, model: Model, images: Images, source: Model, teacher: str) -> np.ndarray:
        """Of a model that was made from `source`. One on the teacher reads its cached features, in their precision."""
        classifier, student = model._classifier, source._classifier
        if classifier.trunk is student.trunk or not self.teacher(teacher).is_trunk_of(classifier):
            return self._workbench.forward_pass(classifier, images, with_features=False).logits.numpy(force=True)
        seeing = self.teacher(teacher).in_fp32() if classifier.alarm else self.teacher(teacher)
        return classifier.logits_from(seeing.features(images, student)).numpy()

    def _source_options(self, task: Task, variant: Variant | None, seed: int) -> tuple[dict[str, Any], str]:
        options = self._training | vars(replace(self._request, seed=seed)) | (variant.source_options if variant else {})
        return options, _key(options, task.training.fingerprint, task.is_untrained)

    def _source_model(self, task: Task, options: Mapping[str, Any], key: str) -> Model:
        if self._latest is None or self._latest[0] != key:
            folder = self.folder / "sources" / key
            if task.is_untrained:
                model = self._untrained(task.training, options["seed"])
            elif (folder / "model.json").exists():
                model = load(folder)
            else:
                model = train(task.training, folder, profile=False, device=self._device, force=True, **options)
            self._latest = key, model
        return self._latest[1]

    def _untrained(self, training: Labelled, seed: int) -> Model:
        """The backbone as it comes, under a random head. An empty record of training says that it was not imported."""
        request = replace(self._request, seed=seed)
        backbone, size = self._training["backbone"], self._training["image_size"]
        start = untrained(self._workbench, backbone, size, request, training.classes, training.images)
        with self._workbench.runtime.seeded(seed):
            return Model(start.with_top(Top(start.top.shape, len(start.classes))), training={})

    def _run(self, task: Task, variant: Variant | None, source: Model, seed: int, key: str) -> Cell:
        cell, model = {}, source
        if variant is None:
            seen = self._workbench.forward_pass(model._classifier, task.target.images, with_features=False)
            best = seen.probabilities.max(1)
            cell = {"predicted": best.indices.numpy(force=True), "confidence": best.values.numpy(force=True)}
        else:
            model, cell = self._adapted(task, variant, source, seed, key)
        if task.unseen:
            cell["unseen"] = self.predicted(model, task.unseen.images)
        if source.held_out_accuracy is not None and (variant is None or variant.kept_source_matters):
            held_out = self._split(task, source, seed)[1]
            accuracy = self._workbench.accuracy(model._classifier.for_domain("source"), held_out)
            cell["source_accuracy"] = np.array(accuracy)
        return cell

    def _adapted(self, task: Task, variant: Variant, start: Model, seed: int, key: str) -> tuple[Model, Cell]:
        training, source = task.training, task.source if variant.uses_source else None
        if variant.arguments["keep_source"] and not task.is_untrained:
            # What is kept of the source is scored on its held-out images, so nothing may see those.
            training = self._split(task, start, seed)[0]
            source = training if source else None
        if variant.has_profile and training.images.are_pictures:
            start = self._with_profile(start, training, variant.arguments["teacher"])
        if variant.plan and variant.plan.new_top:
            # With their own neck and head, the papers' adversarial runs start from the pretrained backbone.
            start = self._untrained(task.training, seed)
        # Only a run through the trunk is long enough to be worth checkpoints.
        folder = self.folder / "unfinished" / key if variant.settings["tune"] not in (None, "head") else None
        more: dict[str, Any] = {"output": folder, "source": source, "labelled": task.labelled, "force": True}
        given = (
            in_form(variant.asked, self._workbench, start, task.images, self.folder / "asked")
            if variant.asked
            else start
        )
        more |= {"classes": start.classes} if variant.asked == "labels" else {}
        run = self.adapted(given, task.images, variant, seed, **more)
        if folder and is_first_process():
            shutil.rmtree(folder)
        result, rows = run._result, task.images.positions_of(task.target.images)
        cell = {"predicted": result.after.argmax(1)[rows], "confidence": result.after.max(1)[rows]}
        if run.best_guess:
            cell |= self._predictions("best_guess", run.best_guess, task)
        if run.teacher_model:
            cell |= self._teacher_model_predictions(run.teacher_model, task, variant)
        if result.trace is not None:
            cell["trace"] = result.trace[:, rows]
        if result.evidence:
            write_result(self.folder / "pools" / f"{key}.npz", result, None)
            cell["pool"] = np.array(f"pools/{key}.npz")
            if start._profile and not task.labelled:
                save_profile(self.folder / "pools" / f"{key}.npz", start._profile)
        if result.was_judged:
            said = {key: run.details[key] for key in _SAID}
            codes = [reason.code for reason in result.reasons]
            cell["said"] = np.array(json.dumps(said | {"chosen": result.chosen, "reasons": codes}))
        return run.model, cell

    def _predictions(self, name: str, model: Model, task: Task) -> Cell:
        parts = {"predicted": task.target, "unseen": task.unseen}
        return {f"{name}/{key}": self.predicted(model, part.images) for key, part in parts.items() if part}

    def _teacher_model_predictions(self, model: Model, task: Task, variant: Variant) -> Cell:
        assert self._latest
        source, parts = self._latest[1], {"predicted": task.target, "unseen": task.unseen}
        return {
            f"teacher_model/{key}": self.logits(model, part.images, source, variant.arguments["teacher"]).argmax(1)
            for key, part in parts.items()
            if part
        }

    def _split(self, task: Task, source: Model, seed: int) -> tuple[Labelled, Labelled]:
        """What the source model was trained on, and what it held out."""
        data, start = task.training, self._untrained(task.training, seed)._classifier
        share = source._training["settings"]["source.held_out"]
        is_held = by_scene(data, self._workbench.features(start, data.images), share, seed).is_held
        return data.subset(np.flatnonzero(~is_held)), data.subset(np.flatnonzero(is_held))


def _key(*parts: object) -> str:
    return hashlib.sha256(json.dumps([package_code(), *parts], sort_keys=True, default=str).encode()).hexdigest()[:24]
