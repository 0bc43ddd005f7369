"""The `Context`: all that a strategy is given. `prepare.py` builds it, once for each run."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from acclimate._adapt.black_box import BlackBox
from acclimate._adapt.labels import LabelSet
from acclimate._data.images import Images
from acclimate._data.labels.labelled import Labelled, is_one_class
from acclimate._data.labels.target_labels import by_hash
from acclimate._fitting.fit import Data, Fitted, StoppedError, fit_target
from acclimate._fitting.plan import Plan
from acclimate._fitting.recipes import Settings
from acclimate._fitting.workbench import Workbench
from acclimate._frozen.namer import Namer
from acclimate._frozen.near_duplicates import scenes
from acclimate._frozen.profiling import own_space
from acclimate._frozen.teacher import Teacher
from acclimate._loading.model import Model
from acclimate._loading.originals import was_adapted
from acclimate._models.classifier import Classifier
from acclimate._models.original import Original
from acclimate._models.profile import Profile
from acclimate._models.sample import Sample
from acclimate._models.sites import Memory, Site, Status
from acclimate._report.status import GivenImages
from acclimate._result import AppearanceShift, Reason
from acclimate._runs.spec import RunSpec
from acclimate._sites.stored_features import StoredFeatures, seen_by
from acclimate._sites.survey import Survey


@dataclass(frozen=True)
class Provenance:
    """Where a run's inputs came from, for its record. No strategy reads it.

    Attributes:
        spec: The options as the user gave them, with the content of any file that they name.
        settings: Those that were known before the run began.
        fingerprints: Of the model and of the images.
        model_folder: Where the given model was read from.
        started: When the run began, by `time.monotonic`. By `checked`, its inputs had been read and checked.
    """

    spec: RunSpec = field(default_factory=RunSpec)
    settings: Settings = field(default_factory=dict)
    fingerprints: Mapping[str, str] = field(default_factory=dict)
    model_folder: str | None = None
    run_folder: Path | None = None
    started: float = 0
    checked: float = 0
    images: GivenImages = field(default_factory=GivenImages)

    def timings(self) -> dict[str, float]:
        """In seconds, until now."""
        return {"checking": self.checked - self.started, "adapting": time.monotonic() - self.checked}


@dataclass(frozen=True)
class Context:
    """The models, the images, the site and the frozen networks of one run.

    Its *rows* are the target's images, and then the site's `stored` ones, of which only features are left. A step that
    works on fewer rows takes a `subset`.

    Attributes:
        spec: The options, with those that the model implies.
        given: The user's model, which comes back if nothing is adopted. For a table, it is a model that imitates that.
        trainable: That model itself or, if it is a `black_box`, a network that has learned its answers.
        original: The model before any adaptation. It alone votes, so that no model bears out its own output.
        start: The model that training starts from.
        data: The target, the source if it was given, and the labels that count at this site.
        memory: The given model's sites, with the labels that have been given since.
        site: The site that the target counts towards. A new one is not in the memory yet.
        site_labels: The labels with pictures that count at this site, those of no known class included.
        has_boxes: Whether the target is a detector's boxes.
        plan: That of a named method.
        notes: What was found while preparing, for the report.
        survey: The pixels of a sample of the target. `appearance_shift` compares them with the nearest site's.
        is_camera_broken: Whether most of them are faulty frames, from which `auto` learns and remembers nothing.
        checkpoint_ending: Sets the checkpoints of these rows and this start apart from the run's others.
    """

    spec: RunSpec
    workbench: Workbench
    given: Model
    trainable: Classifier
    original: Original
    start: Classifier
    data: Data
    memory: Memory
    site: Site
    labels: LabelSet
    site_labels: Labelled | None = None
    stored: StoredFeatures | None = None
    teacher: Teacher | None = None
    namer: Namer | None = None
    black_box: BlackBox | None = None
    has_boxes: bool = False
    plan: Plan | None = None
    notes: Sequence[Reason] = ()
    survey: Survey = field(default_factory=Survey)
    is_camera_broken: bool = False
    appearance_shift: AppearanceShift | None = None
    provenance: Provenance = field(default_factory=Provenance)
    checkpoint_ending: str = ""
    _scenes: dict[tuple[str, str], Tensor] = field(default_factory=dict)

    @property
    def is_given_a_table(self) -> bool:
        return self.black_box is not None and self.black_box.is_table

    @property
    def is_given_adapted(self) -> bool:
        """Whether the model that comes back if nothing is adopted is another than the original."""
        return was_adapted(self.given)

    @property
    def was_adapted_here(self) -> bool:
        return self.site.is_served and not self.site.is_source

    @property
    def has_new_labels(self) -> bool:
        """Whether the site has labels that the given model does not know."""
        return self._adds_to_given(self.data.labelled)

    def _adds_to_given(self, labelled: Labelled | None) -> bool:
        """Whether these labels, or the site's stored ones, have any that the given model does not know."""
        labels = {**self.site.labels, **by_hash(labelled)}
        return not labels.items() <= self.given._memory.labels.items()

    @property
    def has_one_class(self) -> bool:
        """Whether the boxes are all of one class, so that there are only false ones to learn."""
        return self.has_boxes and is_one_class(self.start.classes) and not self.spec.find

    @property
    def has_more_to_drop(self) -> bool:
        """Whether new labels teach which boxes are false. The model learns that even if it keeps its classes."""
        return self.has_boxes and self.spec.unknown and self._adds_to_given(self.site_labels)

    @property
    def profile(self) -> Profile | None:
        """The source's statistics in the teacher's features: from `--source`, or else the model's own."""
        if self.data.source:
            return self.memory.source.profiles[0]
        profile = self.memory.profile
        if profile and self.teacher and self.teacher.space == profile.space:
            return profile
        return None

    def seen_by(self, model: Classifier, images: Images) -> Sample:
        """The features of these images that a site is to remember. Only a search needs those of the patches."""
        return seen_by(self.workbench, model, self.teacher, images, with_patches=bool(self.spec.find))

    @property
    def sites_to_keep(self) -> list[Site]:
        return sites_to_keep(self.spec, self.memory, self.site)

    @property
    def may_change_backbone(self) -> bool:
        return may_change_backbone(self.spec, self.memory, self.site, self.original)

    @property
    def hashes(self) -> list[bytes]:
        """The content hash of each row."""
        return [*self.data.target.hashes, *(self.stored.sample.hashes if self.stored else ())]

    @property
    def group_keys(self) -> np.ndarray:
        """The key of each row's frame or clip."""
        return np.concatenate([self.data.target.group_keys, *([self.stored.sample.group_keys] if self.stored else [])])

    @property
    def stored_rows(self) -> Tensor:
        return torch.arange(len(self.data.target), len(self))

    def __len__(self) -> int:
        return len(self.data.target) + len(self.stored or ())

    def with_target(self, images: Images) -> "Context":
        return replace(self, data=replace(self.data, target=images))

    def subset(self, rows: Tensor) -> "Context":
        count = len(self.data.target)
        images = self.data.target.subset(rows[rows < count].numpy())
        stored = self.stored.subset(rows[rows >= count] - count) if self.stored else None
        return replace(self.with_target(images), stored=stored)

    def features(self) -> Tensor:
        """Each row's features in the teacher or, with none, in the original model."""
        if self.teacher is None:
            return self.backbone_features(self.original.classifier)
        features = self.teacher.features(self.data.target, self.original.classifier)
        if not self.stored:
            return features
        return torch.cat([features, self.stored.in_space(self.teacher.space)])

    def scenes(self, images: Images, model: Classifier | None = None) -> Tensor:
        """For each image, the first one that it nearly repeats, or else itself.

        With no teacher, this goes by the features of `model`, or else of the original.
        """
        model = model or self.original.classifier
        key = images.fingerprint, self.teacher.space if self.teacher else own_space(model)
        if key not in self._scenes:
            features = self.teacher.features(images, model) if self.teacher else self.workbench.features(model, images)
            self._scenes[key] = scenes(images, features)
        return self._scenes[key]

    def backbone_features(self, model: Classifier) -> Tensor:
        """Each row's features in this model's backbone."""
        features = self.workbench.features(model, self.data.target)
        if not self.stored:
            return features
        return torch.cat([features, self.stored.in_backbone(self.workbench, model)])

    def logits(self, model: Classifier) -> Tensor:
        """This model's logits for each row."""
        of_target = self.workbench.forward_pass(model, self.data.target, with_features=False).logits
        return self._with_stored_rows(of_target, model)

    def _with_stored_rows(self, logits: Tensor, model: Classifier) -> Tensor:
        if not self.stored:
            return logits.cpu()
        return torch.cat([logits.cpu(), model.logits_from(self.stored.in_backbone(self.workbench, model))])

    def stored_opinion(self, name: str, classes: int) -> Tensor:
        """The logits that the site remembers of an opinion, for each row. They are NaN where it has none."""
        sample = self.site.sample
        logits = torch.full((len(self), classes), torch.nan)
        if name in sample.opinions:
            rows = torch.tensor([sample.rows.get(key, -1) for key in self.hashes])
            logits[rows >= 0] = sample.opinions[name][rows[rows >= 0]].float()
        return logits

    def fit(self, name: str, plan: Plan, start: Classifier) -> Fitted | None:
        """Run the training loop on the rows, with no labels. Returns None if it diverges.

        A backbone that is tuned needs pixels, so then the stored rows are left out.
        """
        extra = None
        if self.stored and plan.tune == "head":
            extra = self.stored.in_backbone(self.workbench, start)
        data = replace(self.data, labelled=None, extra=extra)
        try:
            fitted = fit_target(self.workbench, start, data, plan, name + self.checkpoint_ending)
        except StoppedError:
            return None
        logits = self._with_stored_rows(fitted.after.logits, fitted.classifier)
        return replace(fitted, after=replace(fitted.after, logits=logits))


def sites_to_keep(spec: RunSpec, memory: Memory, site: Site) -> list[Site]:
    """The other sites whose stored images the new model must go on knowing."""
    if not spec.keeps_source:
        return memory.looks_of(site)
    return [other for other in memory.sites if other.key != site.key]


def may_change_backbone(spec: RunSpec, memory: Memory, site: Site, original: Original) -> bool:
    """Whether the user asked for that, or no site would be lost by it."""
    if spec.tunes_backbone:
        return True
    others = sites_to_keep(spec, memory, site)
    if any(other.status is not Status.SEEN and not other.is_source for other in others):
        return False
    # A network that only imitates the owner's model has no source, unless a profile gives it one.
    record = original.record
    has_source = bool(memory.source.profiles) or (record.serves_source and not record.imitates)
    return not (spec.keeps_source and has_source)
