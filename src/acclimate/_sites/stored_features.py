"""A site's earlier images, of which only features are left, made ready to stand beside today's."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from acclimate._core.space import translated
from acclimate._data.images import Images
from acclimate._data.labels.labelled import with_unknown
from acclimate._fitting.workbench import Workbench
from acclimate._frozen.profiling import own_space
from acclimate._frozen.teacher import Teacher
from acclimate._models.classifier import Classifier
from acclimate._models.patches import PATCH_SPACE
from acclimate._models.sample import Sample

_MOST_PAIRS = 1000


def seen_by(
    workbench: Workbench, model: Classifier, teacher: Teacher | None, images: Images, with_patches: bool = False
) -> Sample:
    """The images with the model's classes: in the teacher's space first, then in the model's own, then by patches."""
    features = {teacher.space: teacher.features(images, model)} if teacher else {}
    features[own_space(model)] = workbench.features(model, images)
    # A model that reads the patches has given them already, in the precision that serves its threshold.
    if with_patches and teacher and teacher.has_patches and teacher.patch_space(images, model) not in features:
        features[teacher.patch_space(images, model)] = teacher.features_with_patches(images, model)
    classes = torch.from_numpy(workbench.predict(model, images))
    return Sample.of(images.hashes, classes, features).with_group_keys(images.group_keys)


def completed(sample: Sample, today: Sample) -> Sample:
    """The sample with features in each of today's spaces, for every row that has them in any.

    A new network never saw the earlier images, but today's are of the same site and show how the spaces map. Patches
    are never made up in this way, since no other features show what is odd in an image.
    """
    pairs = today.subset(range(min(len(today), _MOST_PAIRS)))
    for space, there in pairs.features.items():
        if space.endswith(PATCH_SPACE):
            continue
        for other, here in pairs.features.items():
            lacking = sample.where(~sample.has(space) & sample.has(other))
            if lacking:
                made = translated(lacking.features[other], here, there)
                sample = sample.merged(replace(lacking, features={space: made}))
    return sample


@dataclass(frozen=True)
class StoredFeatures:
    """A site's earlier images, as rows that join today's.

    Attributes:
        sample: The earlier images, with features in each of today's spaces.
        labels: The user's class for each row: -1 for none, and one past the last for `(unknown)`.
        images: Some of today's, which `today` has as features. They show how one space maps to another.
    """

    sample: Sample
    labels: Tensor
    images: Images
    today: Sample

    @classmethod
    def of(
        cls, sample: Sample, labels: Mapping[bytes, str], classes: Sequence[str], images: Images, today: Sample
    ) -> "StoredFeatures":
        first_space = next(iter(today.features))
        usable = completed(sample, today).seen_in(first_space).in_spaces(today.features)
        numbers = {name: number for number, name in enumerate(with_unknown(classes))}
        given = torch.tensor([numbers.get(labels.get(key, ""), -1) for key in usable.hashes], dtype=torch.long)
        return cls(usable, given, images, today)

    def __len__(self) -> int:
        return len(self.sample)

    @property
    def label_count(self) -> int:
        return int((self.labels >= 0).sum())

    def subset(self, rows: Tensor) -> "StoredFeatures":
        return replace(self, sample=self.sample.subset(rows), labels=self.labels[rows])

    def in_space(self, space: str) -> Tensor:
        return self.sample.features[space].float()

    def in_backbone(self, workbench: Workbench, model: Classifier) -> Tensor:
        """The rows' features in this model's backbone: as stored, or else mapped from another space."""
        return self.in_or_mapped_to(own_space(model), partial(workbench.features, model))

    def in_or_mapped_to(self, space: str, read: Callable[[Images], Tensor]) -> Tensor:
        """The rows' features in a space. Any that are lacking are mapped there, by what `read` gives for today's."""
        has = self.sample.has(space)
        if has.all() and space in self.sample.features:
            return self.in_space(space)
        other, here = next(iter(self.today.features.items()))
        mapped = translated(self.in_space(other), here[:_MOST_PAIRS], read(self.images)[:_MOST_PAIRS])
        return torch.where(has[:, None], self.in_space(space), mapped) if has.any() else mapped
