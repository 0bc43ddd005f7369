"""Running tasks through `train` and `adapt`, and saving their predictions. No target label is read here."""

import io
import json
import shutil
import tempfile
import time
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from acclimate import Drift, Model, Run, adapt, drift, load, profile, train
from acclimate._bench.cases import Task
from acclimate._bench.code import component_code
from acclimate._bench.image_sets import Images, Labelled, copied_to
from acclimate._bench.networks import Networks, reloaded
from acclimate._bench.replay import outputs_of, save_evidence, verdict_of
from acclimate._bench.store import remove_stale, stored_name
from acclimate._bench.variants import Request, Variant, source_request
from acclimate._files import write_bytes
from acclimate._progress import is_first_process, muted, say

# What is saved of one run, which fills one cell of a table. `predicted` and `confidence` are for the task's target, and
# are always there. The others are `unseen`, `source_accuracy`, `trace` (each epoch's predictions), `pool` (the file of
# its evidence), `said` (its verdict, as JSON), and the predictions of `best_guess/` and `teacher_model/`.
Cell = dict[str, np.ndarray]


class Runner:
    """Trains the source models of a benchmark, and adapts them.

    A file in `folder` is named by all that its content depends on, so a second start finds what is finished. What
    another version of the code left there is deleted.
    """

    def __init__(
        self,
        device: str,
        folder: Path,
        backbone: str,
        image_size: int | None,
        request: Request,
        source_epochs: int | None = None,
    ) -> None:
        remove_stale(folder)
        self.folder = folder
        self.networks = Networks(device)
        self._device = device
        self._backbone = backbone
        self._image_size = image_size
        self._request = source_request(request, source_epochs)
        self._latest_source: tuple[str, Model] | None = None
        self._latest_profiled: tuple[tuple[Model, str], Model] | None = None

    def cell(self, task: Task, variant: Variant | None, seed: int) -> Cell:
        """The saved predictions of one run, which is made first if need be. With no variant, the source model's."""
        options, source_key = self._source_options(task, variant, seed)
        parts = (task.images, task.target.images, task.labelled, task.unseen)
        fingerprints = [part.fingerprint if part else None for part in parts]
        row = [variant.identity, component_code(variant.components), self.networks.precision] if variant else None
        path = self.folder / "predictions" / f"{stored_name(source_key, row, fingerprints)}.npz"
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

    def source(self, task: Task, seed: int) -> Model:
        """The task's source model, with no profile."""
        return self._source_model(task, *self._source_options(task, None, seed))

    def profiled(self, task: Task, teacher: str, seed: int) -> Model:
        """The task's source model with its profile, as `train` would give it."""
        return self._with_profile(self.source(task, seed), task.training, teacher)

    def adapted(self, start: Model | Path, images: Images, variant: Variant, seed: int, **more: Any) -> Run:
        """`adapt` with a row's arguments, and with `more` in place of or beside them."""
        arguments: dict[str, Any] = variant.arguments | {"seed": seed, "device": self._device}
        if variant.spec.teacher_name:
            arguments["teacher"] = self.networks.teacher(variant.spec.teacher_name)
            if arguments["namer"] != "none":
                arguments["namer"] = self.networks.namer(arguments["namer"])
        return adapt(start, images, **arguments | more)

    def one_day(self, model: Model, images: Images, variant: Variant, seed: int) -> tuple[Run, Model]:
        """Adapt as in daily use, and give the run and the next day's model.

        Each day's files take the names of the day before's and are then deleted, and only `RUN/model` is carried on.
        """
        self.folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".day-", dir=self.folder) as scratch:
            run = self.adapted(model, copied_to(Path(scratch, "today"), images), variant, seed)
            return run, reloaded(run.model, Path(scratch, "model"))

    def drift(self, model: Model, images: Images, teacher: str) -> Drift:
        """`drift`, with the teacher that is already loaded."""
        return drift(model, images, teacher=self.networks.teacher(teacher), device=self._device)

    def _with_profile(self, model: Model, training: Labelled, teacher: str) -> Model:
        key = (model, training.fingerprint)
        if self._latest_profiled is None or self._latest_profiled[0] != key:
            profiled = profile(model, training, teacher=self.networks.teacher(teacher), device=self._device)
            self._latest_profiled = (key, profiled)
        return self._latest_profiled[1]

    def _source_options(self, task: Task, variant: Variant | None, seed: int) -> tuple[dict[str, Any], str]:
        """The arguments of `train` for a source model, and the key that it is stored under."""
        options = {"backbone": self._backbone, "image_size": self._image_size} | vars(replace(self._request, seed=seed))
        if variant:
            options |= variant.source_options
        return options, stored_name(options, task.training.fingerprint, task.is_untrained)

    def _source_model(self, task: Task, options: Mapping[str, Any], key: str) -> Model:
        if self._latest_source is None or self._latest_source[0] != key:
            folder = self.folder / "sources" / key
            if task.is_untrained:
                model = self._untrained(task, options["seed"])
            elif (folder / "model.json").exists():
                model = load(folder)
            else:
                model = train(task.training, folder, profile=False, device=self._device, force=True, **options)
            self._latest_source = (key, model)
        return self._latest_source[1]

    def _untrained(self, task: Task, seed: int) -> Model:
        return self.networks.untrained(self._backbone, self._image_size, self._request, task.training, seed)

    def _split(self, task: Task, source: Model, seed: int) -> tuple[Labelled, Labelled]:
        """What the source model was trained on, and what it held out."""
        return self.networks.split_as_trained(task.training, self._untrained(task, seed), source, seed)

    def _run(self, task: Task, variant: Variant | None, source: Model, seed: int, key: str) -> Cell:
        if variant is None:
            model = source
            best = self.networks.probabilities(model, task.target.images).max(1)
            cell = {"predicted": best.indices.numpy(force=True), "confidence": best.values.numpy(force=True)}
        else:
            run, start = self._adapted_for(task, variant, source, seed, key)
            model = run.model
            cell = self._cell_of(run, task, variant, source)
            evidence = f"pools/{key}.npz"
            if save_evidence(self.folder / evidence, run, profiled=None if task.labelled else start):
                cell["pool"] = np.array(evidence)
        if task.unseen:
            cell["unseen"] = self.networks.predicted(model, task.unseen.images)
        if source.held_out_accuracy is not None and (variant is None or variant.is_scored_at_source):
            _, held_out = self._split(task, source, seed)
            cell["source_accuracy"] = np.array(self.networks.source_accuracy(model, held_out))
        return cell

    def _adapted_for(self, task: Task, variant: Variant, start: Model, seed: int, key: str) -> tuple[Run, Model]:
        """A row's run of a task, and the model that it started from."""
        training = task.training
        source = task.source if variant.uses_source else None
        if variant.arguments["keep_source"] and not task.is_untrained:
            # What is kept of the source is scored on its held-out images, so nothing may see those.
            training, _ = self._split(task, start, seed)
            source = training if source else None
        if variant.has_profile and training.images.are_pictures:
            start = self._with_profile(start, training, variant.teacher)
        if variant.plan and variant.plan.new_top:
            # With their own neck and head, the papers' adversarial runs start from the pretrained backbone.
            start = self._untrained(task, seed)

        # Only a run through the backbone is long enough to be worth checkpoints.
        folder = None if variant.settings["tune"] in (None, "head") else self.folder / "unfinished" / key
        more: dict[str, Any] = {"output": folder, "source": source, "labelled": task.labelled, "force": True}
        given: Model | Path = start
        if variant.black_box:
            asked = self.folder / "asked" / stored_name()
            given = self.networks.as_black_box(variant.black_box, start, task.images, asked)
        if variant.black_box == "labels":
            more["classes"] = start.classes
        run = self.adapted(given, task.images, variant, seed, **more)
        if folder and is_first_process():
            shutil.rmtree(folder)
        return run, start

    def _cell_of(self, run: Run, task: Task, variant: Variant, source: Model) -> Cell:
        cell = outputs_of(run, task.images.positions_of(task.target.images))
        scored = {"predicted": task.target}
        if task.unseen:
            scored["unseen"] = task.unseen
        for name, part in scored.items():
            if run.best_guess:
                cell[f"best_guess/{name}"] = self.networks.predicted(run.best_guess, part.images)
            if run.teacher_model:
                logits = self.networks.logits(run.teacher_model, part.images, source, variant.teacher)
                cell[f"teacher_model/{name}"] = logits.argmax(1)
        if verdict := verdict_of(run):
            cell["said"] = np.array(json.dumps(verdict))
        return cell
