"""The teacher: a frozen second backbone, which knows what looks alike but no class names."""

import math

import torch
from torch import Tensor

from acclimate._data.images import Images
from acclimate._data.preprocessing import Preprocessing, at_size, input_shape
from acclimate._engine.activations import Encoder
from acclimate._engine.runtime import Runtime
from acclimate._errors import UsageError
from acclimate._models.hub import fetch
from acclimate._models.trunk import Trunk


class Teacher:
    def __init__(self, name: str, runtime: Runtime) -> None:
        try:
            with runtime.seeded(0):
                found = fetch(name)
        except UsageError as error:
            raise UsageError(f"{error}\nThis is the teacher. To adapt without one, pass --teacher none.") from None
        self.name, self._runtime = name, runtime
        self._trunk, self._preprocessing = Trunk(found.network, found.architecture), found.preprocessing
        self._encoders: dict[Preprocessing, Encoder] = {}

    def features(self, images: Images, student: Preprocessing) -> Tensor:
        preprocessing = self._preprocessing
        if self._trunk.architecture.name == "dinov2":
            # DINOv2 takes any number of patches, and tiny images gain nothing from many.
            side = max(input_shape(student) if student.size else images.picture(0).size)
            patch = self._trunk.architecture.config["patch_size"]
            size = patch * max(4, math.ceil(2 * side / patch))
            preprocessing = at_size(preprocessing, min(size, *input_shape(preprocessing)))
        if preprocessing not in self._encoders:
            self._encoders[preprocessing] = Encoder(self._trunk, preprocessing, "head", self._runtime, images, True)
        return self._encoders[preprocessing].activations(images)[torch.arange(len(images))]
