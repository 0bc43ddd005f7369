"""Making a model's profiles from its source images."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from acclimate._data.images import Images
from acclimate._data.labels.labelled import Labelled
from acclimate._fitting.workbench import Workbench
from acclimate._frozen.teacher import Teacher
from acclimate._models.classifier import Classifier
from acclimate._models.profile import OWN, Profile, described

# Means and a shared covariance gain little from more.
_SAMPLE, _LEAST_PER_CLASS = 3000, 10


def own_space(model: Classifier) -> str:
    return f"{model.trunk.identity()} {model.preprocessing}"


def make_profiles(
    workbench: Workbench, model: Classifier, source: Labelled | Images, teacher: Teacher | None
) -> list[Profile]:
    """In the teacher's space, if there is one, and in the model's own. Plain images take the model's predictions."""
    images, given = _sample(source)
    predicted, classes = torch.from_numpy(workbench.predict(model, images)), len(model.classes)
    labels = predicted if given is None else given
    own = described(workbench.features(model, images), labels, classes, OWN, own_space(model))
    made = own
    if teacher:
        made = described(teacher.features(images, model), labels, classes, teacher.exact_name, teacher.space)
        made = replace(made, preprocessing=teacher.preprocessing.model_dump_json())
    measured = made.measured | {f"accuracy of {model.fingerprint}": float((predicted == labels).float().mean())}
    if given is None:
        # Against the model's own predictions, no accuracy means anything.
        measured = {name: value for name, value in made.measured.items() if name != "error"}
    return [replace(made, measured=measured), *([own] if teacher else [])]


def _sample(source: Labelled | Images) -> tuple[Images, Tensor | None]:
    # Hashing has shuffled the images, so the first are a fair sample.
    rows = np.arange(min(len(source), _SAMPLE))
    if isinstance(source, Images):
        return source.subset(rows), None
    order = np.argsort(source.labels, kind="stable")
    place_in_class = np.arange(len(order)) - np.searchsorted(source.labels[order], source.labels[order])
    sample = source.subset(np.union1d(rows, order[place_in_class < _LEAST_PER_CLASS]))
    return sample.images, torch.from_numpy(sample.labels).long()
