"""The teacher: a frozen second backbone, which knows what looks alike but no class names."""

import copy
import math
from functools import cache, cached_property

import torch
from torch import Tensor

from acclimate._data.images import Images
from acclimate._data.preprocessing import Preprocessing, at_size, input_shape, of_whole_pictures
from acclimate._engine.activations import Encoder, cached_features, feature_cache
from acclimate._engine.cache import CachedOutputs, cached_bytes, cached_record
from acclimate._engine.precision import Precision, fastest_precision, matching_precision, possible_precision
from acclimate._engine.quantised import can_quantise
from acclimate._engine.runtime import Runtime
from acclimate._models.backbone_files import TrunkFacts, UnloadedTrunk, backbone_file
from acclimate._models.classifier import Classifier
from acclimate._models.hub import Pretrained, fetch
from acclimate._models.hub_files import cached_revisions, exact_name, files_of, on_the_hub, stamp_of
from acclimate._models.patches import PARTS
from acclimate._models.sites import Memory
from acclimate._models.top import Top
from acclimate._models.trunk import Trunk, identity_of, space_of
from acclimate._records import Stored


class _Summary(Stored):
    """What a run must know of a teacher to find its features in the cache."""

    space: str
    trunk: TrunkFacts
    patch_size: int | None
    preprocessing: Preprocessing
    is_quantisable: bool


class Teacher:
    """A pretrained backbone that gives features of images. It is loaded only if the cache lacks an answer.

    Attributes:
        name: As the user gave it.
        exact_name: With its revision, if it is from the hub. This is what a model records.
        preprocessing: How it is fed, before that is fitted to a student's images.
    """

    def __init__(self, name: str, runtime: Runtime, revision: str | None = None) -> None:
        self.name = name
        self._runtime = runtime
        self._fastest = fastest_precision(runtime)
        self._matching: Precision | None = None
        # The copies that `for_model` makes share this, and the encoders.
        self._load = cache(self._fetch)
        self._source = source = f"{name}@{revision}" if revision else name
        self._encoders: dict[tuple[Preprocessing, str], Encoder] = {}
        self._caches: dict[tuple[Preprocessing, str], CachedOutputs] = {}
        self._summary = cached_record(
            _Summary, lambda: stamp_of(source) if files_of(source) else None, self._summarised
        )
        self.space = self._summary.space
        self.exact_name = exact_name(source)
        self.preprocessing = self._summary.preprocessing

    @classmethod
    def known_to(cls, memory: Memory, name: str, runtime: Runtime) -> "Teacher":
        """The teacher as it was when a model was profiled or last adapted, wherever the hub's `main` is by now."""
        teacher = cls._at_recorded_revision(memory, name, runtime)
        profile = memory.profile
        if profile and profile.preprocessing and profile.space == teacher.space:
            teacher.preprocessing = Preprocessing.model_validate_json(profile.preprocessing)
        return teacher

    @classmethod
    def _at_recorded_revision(cls, memory: Memory, name: str, runtime: Runtime) -> "Teacher":
        """The revision that the name gives, or else the profile, or else the model's latest run, or else `main`."""
        place = on_the_hub(name)
        if place is None or "@" in name:
            return cls(name, runtime)
        profile = memory.profile
        if profile and profile.teacher in (name, place.name):
            # A profile that names no revision still tells the weights, by its space.
            for revision in cached_revisions(place):
                teacher = cls(name, runtime, revision)
                if teacher.space == profile.space:
                    return teacher
        recorded = [profile.teacher] if profile else []
        recorded += [str(step.spec.get("teacher")) for step in reversed(memory.steps) if step.spec]
        revisions = (text.partition("@")[2] for text in recorded if text.startswith(f"{place.name}@"))
        return cls(name, runtime, next(revisions, None))

    def for_model(self, memory: Memory) -> "Teacher":
        """The same teacher, in the precision of the features that this model has stored of it."""
        stored = memory.precision_in(self.space)
        teacher = copy.copy(self)
        teacher._matching = matching_precision(stored, self._runtime) if stored else None
        return teacher

    def __str__(self) -> str:
        return self.name

    def _fetch(self) -> Pretrained:
        with self._runtime.seeded(0):
            return fetch(self._source)

    @cached_property
    def _trunk(self) -> Trunk:
        return Trunk(self._load().network, self._load().architecture)

    def _summarised(self) -> _Summary:
        trunk = self._trunk
        architecture = self._trunk.architecture
        return _Summary(
            space=identity_of(trunk.parameters()),
            trunk=TrunkFacts.of(trunk),
            patch_size=architecture.config["patch_size"] if architecture.name == "dinov2" else None,
            preprocessing=self._load().preprocessing,
            is_quantisable=can_quantise(trunk.network),
        )

    def is_trunk_of(self, student: Classifier) -> bool:
        """Whether the student's backbone has the teacher's weights. It may still be fed in another way."""
        own = self._summary.trunk
        other = student.trunk
        return own.architecture.name == other.architecture.name and own.fingerprint == other.fingerprint()

    def is_shared_with(self, student: Classifier, images: Images) -> bool:
        """Whether the student's features are the teacher's own."""
        return self._reads_as(student, images) and not student.trunk.architecture.pools_patches

    def _reads_as(self, student: Classifier, images: Images) -> bool:
        return self.is_trunk_of(student) and self._preprocessing_for(images, student) == student.preprocessing

    def patch_space(self, images: Images, student: Classifier) -> str:
        """The name under which `features_with_patches` are stored, which is that of a model on them."""
        return space_of(self._summary.trunk.identity, self._preprocessing_for(images, student), pools_patches=True)

    @property
    def has_patches(self) -> bool:
        return self._summary.trunk.architecture.has_patches

    def precision(self, images: Images, student: Classifier) -> Precision:
        """The precision in which `features` are computed."""
        if self._matching:
            return self._matching
        # The model's own backbone has to run in fp32 anyway, and one pass is faster than two. But the sites of a model
        # on the teacher were stored by a run on another backbone.
        if self._reads_as(student, images) and not student.trunk.architecture.was_teacher:
            return "fp32"
        return possible_precision(self._fastest, self._summary.is_quantisable)

    def features(self, images: Images, student: Classifier) -> Tensor:
        """The teacher's features of these images, at a size that suits the student's."""
        outputs = self.features_with_patches(images, student)
        return outputs.chunk(PARTS, 1)[0].contiguous() if self.has_patches else outputs

    def features_with_patches(self, images: Images, student: Classifier) -> Tensor:
        """`features`, followed by the extremes of the patches if it `has_patches`. One pass gives both."""
        preprocessing = self._preprocessing_for(images, student)
        precision = self.precision(images, student)
        key = preprocessing, precision
        if key not in self._encoders:
            outputs = feature_cache(preprocessing, self._summary.trunk, precision)
            cached = cached_features(self._caches.setdefault(key, outputs), images, self._runtime)
            if cached is not None:
                return cached
            trunk = self._trunk.with_patches() if self.has_patches else self._trunk
            self._encoders[key] = Encoder(
                trunk, preprocessing, "head", self._runtime, images, True, precision, "the teacher"
            )
        return self._encoders[key].activations(images)[torch.arange(len(images))].cpu()

    def with_top(self, top: Top, images: Images, student: Classifier, pools_patches: bool = False) -> Classifier:
        """A model in the student's place, whose top reads what `features` or `features_with_patches` gives."""
        if self.is_shared_with(student, images):
            return student.changed(trunk=student.trunk.with_patches() if pools_patches else student.trunk, top=top)
        facts = self._summary.trunk
        architecture = facts.architecture.model_copy(update={"was_teacher": True, "pools_patches": pools_patches})
        marked = facts.model_copy(update={"architecture": architecture})
        trunk = UnloadedTrunk(marked, self._file, lambda: self._trunk.network)
        return student.changed(trunk=trunk, top=top, preprocessing=self._preprocessing_for(images, student))

    def _file(self) -> bytes:
        fingerprint = self._summary.trunk.fingerprint
        return cached_bytes(f"backbone {fingerprint}", "file", lambda: fingerprint, lambda: backbone_file(self._trunk))

    def _preprocessing_for(self, images: Images, student: Classifier) -> Preprocessing:
        """How to feed the teacher, so that it sees as much of each picture as the student does."""
        theirs = student.preprocessing
        architecture = student.trunk.architecture
        if architecture.was_teacher and architecture.name == self._summary.trunk.architecture.name:
            return theirs
        own = of_whole_pictures(self.preprocessing) if theirs.whole else self.preprocessing
        patch = self._summary.patch_size
        if patch is None:
            return own

        # DINOv2 takes any number of patches, and tiny images gain nothing from many.
        sides = input_shape(theirs) if theirs.size else images.picture(0).size
        largest = min(input_shape(own))
        if theirs.whole and sides[0] != sides[1]:
            zoom = min(2, largest / math.sqrt(sides[0] * sides[1]))
            height = patch * max(4, round(zoom * sides[0] / patch))
            width = patch * max(4, round(zoom * sides[1] / patch))
            return at_size(own, (height, width))
        return at_size(own, min(patch * max(4, math.ceil(2 * max(sides) / patch)), largest))
