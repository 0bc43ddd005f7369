"""Making a profile from a model's source images, and adding to it the site that the model is adapted to."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from acclimate._auto.teacher import Teacher, identity_of
from acclimate._data.images import Images
from acclimate._data.labels import Labelled
from acclimate._fitting.workbench import Workbench
from acclimate._models.classifier import Classifier
from acclimate._models.profile import Profile

# Means and a shared covariance gain little from more.
_SAMPLE, _LEAST_PER_CLASS = 3000, 10
_FEWEST_FOR_A_SITE = 20
_FOLDS = 5
OWN = "the model's own"


def own_space(model: Classifier) -> str:
    return f"{identity_of(model.trunk.state_dict().values())} {model.preprocessing}"


def make_profile(bench: Workbench, model: Classifier, source: Labelled | Images, teacher: Teacher | None) -> Profile:
    """Plain images take the model's predictions as their classes. With no teacher, it is in the model's own space."""
    images, given = _sample(source)
    predicted, classes = torch.from_numpy(bench.predict(model, images)), len(model.classes)
    labels = predicted if given is None else given
    own = _described(bench.features(model, images), labels, classes, OWN, own_space(model))
    made = _described(teacher.features(images, model), labels, classes, teacher.name, teacher.space) if teacher else own
    measured = made.measured | {f"accuracy of {model.fingerprint}": float((predicted == labels).float().mean())}
    if given is None:
        # Against the model's own predictions, no accuracy means anything.
        measured = {name: value for name, value in made.measured.items() if name != "error"}
    return replace(made, measured=measured, own=own)


def with_site(
    bench: Workbench,
    profile: Profile,
    model: Classifier,
    images: Images,
    teacher: Teacher | None,
    accuracy: float | None,
) -> Profile:
    """`drift` then compares with these images. Without a teacher, the model's own features describe them."""
    images, known = images.subset(np.arange(min(len(images), _SAMPLE))), model.known_part()
    if len(images) < _FEWEST_FOR_A_SITE:
        return profile
    features = teacher.features(images, known) if teacher else bench.features(known, images)
    named = (teacher.name, teacher.space) if teacher else (OWN, own_space(known))
    site = _described(features, torch.from_numpy(bench.predict(known, images)), len(known.classes), *named)
    return replace(profile, site=replace(site, measured=site.measured | ({"accuracy": accuracy} if accuracy else {})))


def _sample(source: Labelled | Images) -> tuple[Images, Tensor | None]:
    # Hashing has shuffled the images, so the first are a fair sample.
    rows = np.arange(min(len(source), _SAMPLE))
    if isinstance(source, Images):
        return source.subset(rows), None
    order = np.argsort(source.labels, kind="stable")
    place_in_class = np.arange(len(order)) - np.searchsorted(source.labels[order], source.labels[order])
    sample = source.subset(np.union1d(rows, order[place_in_class < _LEAST_PER_CLASS]))
    return sample.images, torch.from_numpy(sample.labels).long()


def _described(features: Tensor, labels: Tensor, classes: int, name: str, space: str) -> Profile:
    """A profile, with what a fifth of the images look like to one of the rest. One fold is enough for that."""
    is_held = torch.arange(len(labels)) % _FOLDS == _FOLDS - 1
    rest = Profile.of(features[~is_held], labels[~is_held], classes, "", "")
    held, held_labels = (features[is_held], labels[is_held]) if is_held.any() else (features, labels)
    measured = {
        "error": float((rest.logits(rest.standardised(held)).argmax(1) != held_labels).float().mean()),
        "typical": float(rest.unexplained(held).square().sum(1).mean()),
        "far": float(rest.distances(held).quantile(0.99)),
    }
    return Profile.of(features, labels, classes, name, space, measured)
