"""What a benchmark does with models that the public API does not offer.

It keeps the teacher and the namer loaded from one run to the next, and predicts through the cache of features. The
public `predict` would run the backbone again for each of the many models that share it.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

import acclimate
from acclimate import Model
from acclimate._api.classes import with_new_classes as with_new_classes
from acclimate._bench.image_sets import Images, Labelled
from acclimate._bench.variants import Request
from acclimate._data.tables.text import image_table_text
from acclimate._engine.precision import fastest_precision
from acclimate._engine.runtime import get_runtime
from acclimate._environment import describe_environment
from acclimate._files import write_text
from acclimate._fitting.backbones import untrained
from acclimate._fitting.workbench import Workbench
from acclimate._frozen.held_out import by_scene
from acclimate._frozen.namer import Namer
from acclimate._frozen.profiling import own_space
from acclimate._frozen.teacher import Teacher
from acclimate._models.alarm import DEFAULT_RATE as DEFAULT_RATE
from acclimate._models.alarm import scores_of
from acclimate._models.top import Top
from acclimate._models.trunk import Trunk


class Networks:
    """The frozen networks of one benchmark, on one device. `precision` is the one that they run in."""

    def __init__(self, device: str) -> None:
        self._workbench = Workbench(device)
        self.precision = fastest_precision(self._workbench.runtime)
        self._teachers: dict[str, Teacher] = {}
        self._trunks: dict[str, Trunk] = {}
        self._namers: dict[str, Namer] = {}

    def teacher(self, name: str) -> Any:
        """The loaded teacher, which the public functions accept in place of its name."""
        if name not in self._teachers:
            self._teachers[name] = Teacher(name, self._workbench.runtime)
        return self._teachers[name]

    def namer(self, name: str) -> Namer:
        """The loaded namer, which `adapt` accepts in place of its name."""
        if name not in self._namers:
            self._namers[name] = Namer(name, self._workbench.runtime)
        return self._namers[name]

    def predicted(self, model: Model, images: Images) -> np.ndarray:
        return self._workbench.predict(model._classifier, images)

    def probabilities(self, model: Model, images: Images) -> Tensor:
        return self._workbench.forward_pass(model._classifier, images, with_features=False).probabilities

    def features(self, model: Model, images: Images) -> np.ndarray:
        """The output of the model's own backbone."""
        return self._workbench.features(model._classifier, images).numpy()

    def teacher_features(self, teacher: str, images: Images, source: Model) -> Tensor:
        """The teacher's output, for the images as it is fed them beside the model `source`."""
        return self.teacher(teacher).features(images, source._classifier)

    def logits(self, model: Model, images: Images, source: Model, teacher: str) -> np.ndarray:
        """The logits of a model that was made from `source`.

        One that is built on the teacher reads its cached features, in their precision.
        """
        classifier = model._classifier
        if classifier.trunk is source._classifier.trunk or not self.teacher(teacher).is_trunk_of(classifier):
            return self._workbench.forward_pass(classifier, images, with_features=False).logits.numpy(force=True)
        if classifier.alarm:
            # A threshold is judged in fp32, in which it is served.
            trunk = self._trunks.setdefault(own_space(classifier), classifier.trunk)
            served = self._workbench.forward_pass(classifier.changed(trunk=trunk), images, with_features=False)
            return served.logits.numpy(force=True)
        return classifier.logits_from(self.teacher_features(teacher, images, source)).numpy()

    def alarms(self, model: Model, images: Images, source: Model, teacher: str, sought: Sequence[str]) -> np.ndarray:
        """Whether the model takes each image for one of the `sought` classes, at its own threshold."""
        return scores_of(self.logits(model, images, source, teacher), np.isin(model.classes, sought)) > 0

    def source_accuracy(self, model: Model, data: Labelled) -> float:
        """The accuracy on source images, from 0 to 1. A model with gates uses the source's."""
        return self._workbench.accuracy(model._classifier.for_domain("source"), data)

    def untrained(self, backbone: str, size: int | None, request: Request, training: Labelled, seed: int) -> Model:
        """The backbone as it comes, under a random head. An empty record of training says that it was not imported."""
        request = replace(request, seed=seed)
        start = untrained(self._workbench, backbone, size, request, training.classes, training.images)
        with self._workbench.runtime.seeded(seed):
            return Model(start.with_top(Top(start.top.shape, len(start.classes))), training={})

    def split_as_trained(self, data: Labelled, start: Model, trained: Model, seed: int) -> tuple[Labelled, Labelled]:
        """The images that `train` used and those that it held out, when it made `trained` from the backbone `start`."""
        share = trained._training["settings"]["source.held_out"]
        is_held = by_scene(data, self._workbench.features(start._classifier, data.images), share, seed).is_held
        return data.subset(np.flatnonzero(~is_held)), data.subset(np.flatnonzero(is_held))

    def as_black_box(self, form: str, model: Model, images: Images, folder: Path) -> Path:
        """A model as an owner has it who can only query it: an ONNX file, or a table of probabilities or of labels."""
        if form == "onnx":
            path = folder / f"{model._classifier.fingerprint}.onnx"
            return path if path.exists() else acclimate.export(model, path)
        probabilities = self.probabilities(model, images)
        if form == "labels":
            titles = ["label"]
            cells = [[model.classes[best]] for best in probabilities.argmax(1).tolist()]
        else:
            titles = [f"p_{name}" for name in model.classes]
            cells = probabilities.tolist()
        rows = ([name, *row] for name, row in zip(images.names, cells, strict=True))
        path = folder / f"{form}.csv"
        write_text(path, image_table_text(titles, rows))
        return path


def environment_of(device: str) -> dict[str, Any]:
    """The versions, the device and the teacher's precision, for results.json."""
    runtime = get_runtime(device)
    return describe_environment(runtime.device) | {"teacher_precision": fastest_precision(runtime)}


def reloaded(model: Model, folder: Path) -> Model:
    """The model once it has been saved and read again. It does not refer to `folder`, which can then be deleted."""
    model.save(folder)
    return acclimate.load(folder)._at(None)


def remembered_sites(model: Model) -> list[tuple[str, bool]]:
    """Each site's name and whether it is served. Unlike in `history`, a site that changed its look comes twice."""
    return [(site.name, site.is_served) for site in model._memory.sites]
