"""The teacher: a frozen second backbone, which knows what looks alike but no class names."""

import math
from collections.abc import Iterable
from functools import cached_property

import torch
from torch import Tensor

from acclimate._data.images import Images
from acclimate._data.pixels.preprocessing import Preprocessing, at_size, input_shape, of_whole_pictures
from acclimate._engine.activations import Encoder, cached_features
from acclimate._engine.cached_record import cached_record
from acclimate._engine.precision import fastest_precision, possible_precision
from acclimate._engine.quantised import can_quantise
from acclimate._engine.runtime import Runtime
from acclimate._models.classifier import Classifier
from acclimate._models.hub import Pretrained, fetch
from acclimate._models.hub_files import files_of, stamp_of
from acclimate._models.top import Top
from acclimate._models.trunk import Trunk
from acclimate._records import Stored


def identity_of(tensors: Iterable[Tensor]) -> str:
    """Identifies weights by their values alone, since libraries rename and reorder layers."""
    weights = [weight.detach().cpu() for weight in tensors if weight.is_floating_point()]
    return f"{sum(map(torch.numel, weights))} {math.fsum(float(each.double().abs().sum()) for each in weights):.8e}"


class _Summary(Stored):
    """What a run must know of a teacher to find its features in the cache."""

    space: str
    fingerprint: str
    architecture: str
    patch_size: int | None
    preprocessing: Preprocessing
    is_quantisable: bool


class Teacher:
    """It is loaded only if the cache lacks an answer."""

    def __init__(self, name: str, runtime: Runtime) -> None:
        self.name, self._runtime, self._precision = name, runtime, fastest_precision(runtime)
        self._encoders: dict[tuple[Preprocessing, str], Encoder] = {}
        self._summary = cached_record(_Summary, lambda: stamp_of(name) if files_of(name) else None, self._summarised)
        self.space = self._summary.space

    def __str__(self) -> str:
        return self.name

    @cached_property
    def _found(self) -> Pretrained:
        with self._runtime.seeded(0):
            return fetch(self.name)

    @cached_property
    def _trunk(self) -> Trunk:
        return Trunk(self._found.network, self._found.architecture)

    def _summarised(self) -> _Summary:
        trunk, architecture = self._trunk, self._trunk.architecture
        return _Summary(
            space=identity_of(trunk.parameters()),
            fingerprint=trunk.fingerprint(),
            architecture=architecture.name,
            patch_size=architecture.config["patch_size"] if architecture.name == "dinov2" else None,
            preprocessing=self._found.preprocessing,
            is_quantisable=can_quantise(trunk.network),
        )

    def is_trunk_of(self, student: Classifier) -> bool:
        own, other = self._summary, student.trunk
        return own.architecture == other.architecture.name and own.fingerprint == other.fingerprint()

    def features(self, images: Images, student: Classifier) -> Tensor:
        preprocessing, summary = self._preprocessing_for(images, student.preprocessing), self._summary
        # The model's own trunk has to run in fp32 anyway, and one pass is faster than two.
        is_shared = preprocessing == student.preprocessing and self.is_trunk_of(student)
        precision = "fp32" if is_shared else possible_precision(self._precision, summary.is_quantisable)
        if (preprocessing, precision) not in self._encoders:
            cached = cached_features(images, preprocessing, self._runtime, summary.fingerprint, precision)
            if cached is not None:
                return cached
            encoder = Encoder(self._trunk, preprocessing, "head", self._runtime, images, True, precision)
            self._encoders[preprocessing, precision] = encoder
        return self._encoders[preprocessing, precision].activations(images)[torch.arange(len(images))].cpu()

    def with_top(self, top: Top, images: Images, student: Classifier) -> Classifier:
        """A model in the student's place, whose top reads what `features` gives."""
        preprocessing = self._preprocessing_for(images, student.preprocessing)
        return student.changed(trunk=self._trunk, top=top, preprocessing=preprocessing)

    def _preprocessing_for(self, images: Images, student: Preprocessing) -> Preprocessing:
        stated, patch = self._summary.preprocessing, self._summary.patch_size
        own = of_whole_pictures(stated) if student.whole else stated
        if patch is None:
            return own
        # DINOv2 takes any number of patches, and tiny images gain nothing from many.
        sides = input_shape(student) if student.size else images.picture(0).size
        largest = min(input_shape(own))
        if student.whole and sides[0] != sides[1]:
            zoom = min(2, largest / math.sqrt(sides[0] * sides[1]))
            height, width = (patch * max(4, round(zoom * side / patch)) for side in sides)
            return at_size(own, (height, width))
        return at_size(own, min(patch * max(4, math.ceil(2 * max(sides) / patch)), largest))
