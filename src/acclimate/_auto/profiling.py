"""Making a profile from a model's source images."""

import numpy as np
import torch

from acclimate._auto.teacher import Teacher
from acclimate._data.images import Images
from acclimate._data.labels import Labelled
from acclimate._fitting.workbench import Workbench
from acclimate._models.classifier import Classifier
from acclimate._models.profile import Profile

# Means and a shared covariance gain little from more.
_SAMPLE, _LEAST_PER_CLASS = 3000, 10
_FOLDS = 5
_OWN_SPACE = "the model's own"


def make_profile(bench: Workbench, model: Classifier, source: Labelled | Images, teacher: Teacher | None) -> Profile:
    """Plain images take the model's predictions as their classes. With no teacher, it is in the model's own space."""
    images, labels = _sample(source)
    predicted = torch.from_numpy(bench.predict(model, images))
    if teacher:
        features, name, space = teacher.features(images, model), teacher.name, teacher.space
    else:
        features, name, space = bench.features(model, images), _OWN_SPACE, _OWN_SPACE
    if labels is None:
        return Profile.of(features, predicted, len(model.classes), name, space)
    measured = {"error": _held_out_error(features, labels, len(model.classes))}
    measured[f"accuracy of {model.fingerprint}"] = float((predicted == labels).float().mean())
    return Profile.of(features, labels, len(model.classes), name, space, measured)


def _sample(source: Labelled | Images) -> tuple[Images, torch.Tensor | None]:
    # Hashing has shuffled the images, so the first are a fair sample.
    rows = np.arange(min(len(source), _SAMPLE))
    if isinstance(source, Images):
        return source.subset(rows), None
    order = np.argsort(source.labels, kind="stable")
    place_in_class = np.arange(len(order)) - np.searchsorted(source.labels[order], source.labels[order])
    sample = source.subset(np.union1d(rows, order[place_in_class < _LEAST_PER_CLASS]))
    return sample.images, torch.from_numpy(sample.labels).long()


def _held_out_error(features: torch.Tensor, labels: torch.Tensor, classes: int) -> float:
    """One fold is enough to tell a teacher that suits the classes from one that does not."""
    is_held = torch.arange(len(labels)) % _FOLDS == _FOLDS - 1
    if not is_held.any():
        return 0.0
    rest = Profile.of(features[~is_held], labels[~is_held], classes, "", "")
    return float((rest.logits(rest.standardised(features[is_held])).argmax(1) != labels[is_held]).float().mean())
