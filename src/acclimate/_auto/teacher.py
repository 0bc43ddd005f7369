"""The teacher: a frozen second backbone, which knows what looks alike but no class names."""

import math

import torch
from torch import Tensor

from acclimate._data.images import Images
from acclimate._data.preprocessing import Preprocessing, at_size, input_shape
from acclimate._engine.activations import Encoder
from acclimate._engine.precision import fastest_precision
from acclimate._engine.runtime import Runtime
from acclimate._errors import UsageError
from acclimate._models.classifier import Classifier
from acclimate._models.hub import fetch
from acclimate._models.trunk import Trunk


class Teacher:
    def __init__(self, name: str, runtime: Runtime) -> None:
        try:
            with runtime.seeded(0):
                found = fetch(name)
        except UsageError as error:
            raise UsageError(f"{error}\nThis is the teacher. To adapt without one, pass --teacher none.") from None
        self.name, self._runtime, self._precision = name, runtime, fastest_precision(runtime)
        self._trunk, self._preprocessing = Trunk(found.network, found.architecture), found.preprocessing

    def __str__(self) -> str:
        return self.name

    def features(self, images: Images, student: Classifier) -> Tensor:
        preprocessing = self._preprocessing_for(images, student.preprocessing)
        # The model's own trunk has to run in fp32 anyway, and one pass is faster than two.
        is_students = (
            preprocessing == student.preprocessing and self._trunk.fingerprint() == student.trunk.fingerprint()
        )
        precision = "fp32" if is_students else self._precision
        encoder = Encoder(self._trunk, preprocessing, "head", self._runtime, images, True, precision)
        return encoder.activations(images)[torch.arange(len(images))].cpu()

    def _preprocessing_for(self, images: Images, student: Preprocessing) -> Preprocessing:
        if self._trunk.architecture.name != "dinov2":
            return self._preprocessing
        # DINOv2 takes any number of patches, and tiny images gain nothing from many.
        side = max(input_shape(student) if student.size else images.picture(0).size)
        patch = self._trunk.architecture.config["patch_size"]
        size = patch * max(4, math.ceil(2 * side / patch))
        return at_size(self._preprocessing, min(size, *input_shape(self._preprocessing)))
