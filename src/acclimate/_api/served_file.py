"""The ONNX file that a deployment serves: in int8 where the model's labels hold, and otherwise in fp32."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from acclimate._api.export import ExportCheck
from acclimate._data.images import Images
from acclimate._data.preprocessing import canvas, centre
from acclimate._engine.onnx_export.rounding import Rounding, session_with_features
from acclimate._engine.onnx_export.writing import OnnxOptions, write_onnx
from acclimate._errors import UsageError
from acclimate._fitting.workbench import Workbench
from acclimate._frozen.profiling import own_space
from acclimate._loading.model import Model
from acclimate._models.classifier import Classifier
from acclimate._models.onnx_preprocessing import IMAGES

# The share of a site's labels that int8 may be expected to change. Those are images near a tie, so few are lost.
_MOST_CHANGED = 0.03
# How many times its rate a threshold's false alarms may reach.
_ALARM_LEEWAY = 1.25
# Fewer images than this say too little of a share.
_FEWEST_IMAGES = 30
_MOST_IMAGES = 64


@dataclass(frozen=True)
class ServedFile:
    """The precision that a file was written in, and the reason, for people to read."""

    precision: Literal["int8", "fp32"]
    reason: str


def write_served(model: Model, path: Path, images: Images | None = None) -> ServedFile:
    """Write the file to serve, from preprocessed `images` to `logits` and `embeddings`. It is checked as any export is.

    int8's error is measured on some of the `images`, or without them on the test pictures. It is then tried on those
    images, and on each site's stored features.
    """
    check = ExportCheck(model, path)
    try:
        trial = _Int8Trial(model, check, images)
        write_onnx(model._classifier, model.id, path, OnnxOptions(int8=True, with_embeddings=True), trial.prove)
    except UsageError as refusal:
        write_onnx(model._classifier, model.id, path, OnnxOptions(with_embeddings=True), check.of_onnx)
        return ServedFile("fp32", str(refusal))
    return ServedFile("int8", trial.finding)


class _Int8Trial:
    """Shows that a model's labels hold in an int8 file, and raises UsageError where that cannot be shown."""

    def __init__(self, model: Model, check: ExportCheck, images: Images | None) -> None:
        self._classifier = model._classifier
        self._check = check
        self._images = None
        if images is not None and len(images) >= _FEWEST_IMAGES:
            self._images = images.subset(np.arange(min(len(images), _MOST_IMAGES)))
        self._stored = _stored_features(model)
        self.finding = ""
        if self._images is None and self._classifier.alarm:
            raise UsageError(f"Only {_FEWEST_IMAGES} or more real images can show that its threshold holds in int8.")
        if self._images is None and not self._stored:
            raise UsageError("There are too few images, given or remembered, to show that its labels hold in int8.")

    def prove(self, file: Path) -> None:
        rounding = self._check.of_int8(file)
        sites = self._stored
        if self._images is not None:
            rounding = _rounding_of(self._classifier, file, self._images)
            sites = [rounding.exact, *sites]
        rounding.check_threshold(_ALARM_LEEWAY)
        changed = max(map(rounding.changed_share, sites))
        basis = "the images that it remembers" if self._images is None else f"{len(self._images)} images"
        self.finding = f"Going by {basis}, int8 changes about {changed:.1%} of a site's labels."
        if changed > _MOST_CHANGED:
            raise UsageError(f"{self.finding} The limit is {_MOST_CHANGED:.0%}.")


def _stored_features(model: Model) -> list[Tensor]:
    """The features in the model's backbone of each site that it serves, and remembers enough of."""
    classifier = model._classifier
    spaces = [own_space(classifier)]
    if classifier.trunk.architecture.was_teacher and not classifier.trunk.architecture.pools_patches:
        # A model on the teacher has them under the teacher's name.
        spaces.append(classifier.trunk.identity())
    found = []
    for sample in (site.sample for site in model._memory.sites if site.is_served):
        space = max(spaces, key=lambda name: int(sample.has(name).sum()))
        seen = sample.seen_in(space)
        if len(seen) >= _FEWEST_IMAGES:
            found.append(seen.features[space].float())
    return found


def _rounding_of(classifier: Classifier, file: Path, images: Images) -> Rounding:
    session = session_with_features(file)
    rounded = []
    for index in range(len(images)):
        inputs = centre(canvas(images, index, classifier.preprocessing)[None], classifier.preprocessing)
        rounded.append(torch.from_numpy(session.run(None, {IMAGES: inputs.contiguous().numpy()})[-1]))
    return Rounding(classifier, Workbench("cpu").features(classifier, images), torch.cat(rounded))
