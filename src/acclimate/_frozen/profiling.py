"""Making a model's profiles from its source images."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from acclimate._data.images import Images
from acclimate._data.labels.labelled import Labelled
from acclimate._fitting.workbench import Workbench
from acclimate._frozen.frames import measured_frames
from acclimate._frozen.teacher import Teacher
from acclimate._groups import labelled_groups
from acclimate._models.appearance import Appearance
from acclimate._models.classifier import Classifier
from acclimate._models.patches import with_residuals
from acclimate._models.profile import OWN, PATCHES, Profile, described
from acclimate._models.sites import FEWEST_FOR_STATISTICS
from acclimate._models.trunk import space_of

# Means and a shared covariance gain little from more.
_SAMPLE = 3000
_LEAST_PER_CLASS = 10


def own_space(model: Classifier) -> str:
    """The name under which features of this model's backbone are stored."""
    return space_of(model.trunk.identity(), model.preprocessing, model.trunk.architecture.pools_patches)


def make_profiles(
    workbench: Workbench,
    model: Classifier,
    source: Labelled | Images,
    teacher: Teacher | None,
    with_patches: bool = True,
) -> list[Profile]:
    """Profile the source in the teacher's space, if there is one, in the model's own, and in that of the patches.

    Images with no labels take the model's predictions. The first profile records the model's accuracy.
    """
    images, given = _sample(source)
    predicted = torch.from_numpy(workbench.predict(model, images))
    labels = predicted if given is None else given
    classes = len(model.classes)
    groups = labelled_groups(images.group_keys, labels.numpy())
    is_enough = len(images) >= FEWEST_FOR_STATISTICS

    def of_patches(features: Tensor, space: str) -> Profile:
        made = described(features, labels, classes, PATCHES, space, groups)
        return with_residuals(made, features, groups) if is_enough else made

    own = workbench.features(model, images)
    if model.trunk.architecture.pools_patches:
        profiles = [of_patches(own, own_space(model))]
    else:
        profiles = [described(own, labels, classes, OWN, own_space(model), groups)]
        if with_patches and teacher and teacher.has_patches and is_enough:
            features = teacher.features_with_patches(images, model)
            profiles.append(of_patches(features, teacher.patch_space(images, model)))
    if teacher:
        features = teacher.features(images, model)
        on_teacher = described(features, labels, classes, teacher.exact_name, teacher.space, groups)
        fed_by = teacher.preprocessing.model_dump_json()
        profiles.insert(0, replace(on_teacher, preprocessing=fed_by, precision=teacher.precision(images, model)))

    validation = profiles[0].validation
    if given is None:
        # Against the model's own predictions, no accuracy means anything.
        validation = replace(validation, error=None)
    else:
        validation = replace(validation, accuracies={model.fingerprint: float((predicted == labels).float().mean())})
    return [replace(profiles[0], validation=validation), *profiles[1:]]


def source_appearance(source: Labelled | Images) -> Appearance:
    """How the source's pictures look, to be stored with its profiles."""
    images = source if isinstance(source, Images) else source.images
    return Appearance(measured_frames(images).to_remember().measures)


def _sample(source: Labelled | Images) -> tuple[Images, Tensor | None]:
    """A sample of the source with some images of every class, and its labels if it has any."""
    # Hashing has shuffled the images, so the first are a fair sample.
    rows = np.arange(min(len(source), _SAMPLE))
    if isinstance(source, Images):
        return source.subset(rows), None
    order = np.argsort(source.labels, kind="stable")
    place_in_class = np.arange(len(order)) - np.searchsorted(source.labels[order], source.labels[order])
    sample = source.subset(np.union1d(rows, order[place_in_class < _LEAST_PER_CLASS]))
    return sample.images, torch.from_numpy(sample.labels).long()
