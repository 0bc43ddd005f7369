"""The teacher: a frozen second backbone, which knows what looks alike but no class names."""

import copy
import math
from functools import cached_property

import torch
from torch import Tensor

from acclimate._data.images import Images
from acclimate._data.pixels.preprocessing import Preprocessing, at_size, input_shape, of_whole_pictures
from acclimate._engine.activations import Encoder, cached_features, feature_cache
from acclimate._engine.cache import CachedOutputs
from acclimate._engine.cached_record import cached_bytes, cached_record
from acclimate._engine.precision import fastest_precision, possible_precision
from acclimate._engine.quantised import can_quantise
from acclimate._engine.runtime import Runtime
from acclimate._models.backbone_files import TrunkFacts, UnloadedTrunk, backbone_file
from acclimate._models.classifier import Classifier
from acclimate._models.hub import Pretrained, fetch
from acclimate._models.hub_files import cached_revisions, exact_name, files_of, on_the_hub, stamp_of
from acclimate._models.sites import Memory
from acclimate._models.top import Top
from acclimate._models.trunk import Trunk, identity_of
from acclimate._records import Stored


class _Summary(Stored):
    """What a run must know of a teacher to find its features in the cache."""

    space: str
    trunk: TrunkFacts
    patch_size: int | None
    preprocessing: Preprocessing
    is_quantisable: bool


class Teacher:
    """It is loaded only if the cache lacks an answer.

    Attributes:
        name: As the user gave it.
        exact_name: With its revision, if it is from the hub. This is what a model records.
        preprocessing: How it is fed, before that is fitted to a student's images.
    """

    def __init__(self, name: str, runtime: Runtime, revision: str | None = None) -> None:
        self.name, self._runtime, self._precision = name, runtime, fastest_precision(runtime)
        self._source = source = f"{name}@{revision}" if revision else name
        self._encoders: dict[tuple[Preprocessing, str], Encoder] = {}
        self._caches: dict[tuple[Preprocessing, str], CachedOutputs] = {}
        self._summary = cached_record(
            _Summary, lambda: stamp_of(source) if files_of(source) else None, self._summarised
        )
        self.space, self.exact_name = self._summary.space, exact_name(source)
        self.preprocessing = self._summary.preprocessing

    @classmethod
    def known_to(cls, memory: Memory, name: str, runtime: Runtime) -> "Teacher":
        """As it was when a model was profiled or last adapted, wherever the hub's `main` is by now."""
        teacher, profile = cls._at_recorded_revision(memory, name, runtime), memory.profile
        if profile and profile.preprocessing and profile.space == teacher.space:
            teacher.preprocessing = Preprocessing.model_validate_json(profile.preprocessing)
        return teacher

    @classmethod
    def _at_recorded_revision(cls, memory: Memory, name: str, runtime: Runtime) -> "Teacher":
        place, profile = on_the_hub(name), memory.profile
        if place is None or "@" in name:
            return cls(name, runtime)
        if profile and profile.teacher in (name, place.name):
            # An earlier release recorded no revision, but its profile tells the weights.
            for revision in cached_revisions(place):
                if (teacher := cls(name, runtime, revision)).space == profile.space:
                    return teacher
        recorded = [profile.teacher] if profile else []
        recorded += [str(step.spec.get("teacher")) for step in reversed(memory.steps) if step.spec]
        revisions = (text.partition("@")[2] for text in recorded if text.startswith(f"{place.name}@"))
        return cls(name, runtime, next(revisions, None))

    def in_fp32(self) -> "Teacher":
        """For a threshold on its features. Fewer bits would shift the scores, and a model is served in fp32."""
        exact = copy.copy(self)
        exact._precision = "fp32"
        return exact

    def __str__(self) -> str:
        return self.name

    @cached_property
    def _found(self) -> Pretrained:
        with self._runtime.seeded(0):
            return fetch(self._source)

    @cached_property
    def _trunk(self) -> Trunk:
        return Trunk(self._found.network, self._found.architecture)

    def _summarised(self) -> _Summary:
        trunk, architecture = self._trunk, self._trunk.architecture
        return _Summary(
            space=identity_of(trunk.parameters()),
            trunk=TrunkFacts.of(trunk),
            patch_size=architecture.config["patch_size"] if architecture.name == "dinov2" else None,
            preprocessing=self._found.preprocessing,
            is_quantisable=can_quantise(trunk.network),
        )

    def is_trunk_of(self, student: Classifier) -> bool:
        own, other = self._summary.trunk, student.trunk
        return own.architecture.name == other.architecture.name and own.fingerprint == other.fingerprint()

    def is_shared_with(self, student: Classifier, images: Images) -> bool:
        """Whether the student's features are the teacher's own."""
        return self.is_trunk_of(student) and self._preprocessing_for(images, student) == student.preprocessing

    def features(self, images: Images, student: Classifier) -> Tensor:
        preprocessing, summary = self._preprocessing_for(images, student), self._summary
        # The model's own trunk has to run in fp32 anyway, and one pass is faster than two.
        is_shared = self.is_shared_with(student, images)
        precision = "fp32" if is_shared else possible_precision(self._precision, summary.is_quantisable)
        if (preprocessing, precision) not in self._encoders:
            outputs = feature_cache(preprocessing, summary.trunk.fingerprint, precision)
            cached = cached_features(
                self._caches.setdefault((preprocessing, precision), outputs), images, self._runtime
            )
            if cached is not None:
                return cached
            encoder = Encoder(self._trunk, preprocessing, "head", self._runtime, images, True, precision, "the teacher")
            self._encoders[preprocessing, precision] = encoder
        return self._encoders[preprocessing, precision].activations(images)[torch.arange(len(images))].cpu()

    def with_top(self, top: Top, images: Images, student: Classifier) -> Classifier:
        """A model in the student's place, whose top reads what `features` gives."""
        if self.is_shared_with(student, images):
            return student.with_top(top)
        facts = self._summary.trunk
        marked = facts.model_copy(update={"architecture": facts.architecture.model_copy(update={"was_teacher": True})})
        trunk = UnloadedTrunk(marked, self._file, lambda: self._trunk.network)
        return student.changed(trunk=trunk, top=top, preprocessing=self._preprocessing_for(images, student))

    def _file(self) -> bytes:
        fingerprint = self._summary.trunk.fingerprint
        return cached_bytes(f"backbone {fingerprint}", "file", lambda: fingerprint, lambda: backbone_file(self._trunk))

    def _preprocessing_for(self, images: Images, classifier: Classifier) -> Preprocessing:
        stated, patch, student = self.preprocessing, self._summary.patch_size, classifier.preprocessing
        architecture = classifier.trunk.architecture
        if architecture.was_teacher and architecture.name == self._summary.trunk.architecture.name:
            return student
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
