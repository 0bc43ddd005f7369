"""A second student: a linear head on the teacher, whose features often carry a lesson further than the model's own."""

from typing import Any

import numpy as np

from acclimate._adapt.auto.depth import operations_for_an_image
from acclimate._adapt.auto.head import Backbone
from acclimate._adapt.context import Context
from acclimate._data.images import Images
from acclimate._frozen.teacher import Teacher
from acclimate._models.classifier import Classifier
from acclimate._result import MUCH_LOST, TeacherResult


def can_replace(teacher: Backbone, own: Backbone) -> bool:
    """Whether a model on the teacher is another network, and serves every site as well as the other student does."""
    if teacher.model.trunk.fingerprint() == own.model.trunk.fingerprint():
        return False
    if not own.kept_sites <= teacher.kept_sites or (own.guesses_source and teacher.source is None):
        return False
    return source_gain(teacher, own) >= -MUCH_LOST


def source_gain(teacher: Backbone, own: Backbone) -> float:
    """How much more accurate a model on the teacher should be at the source, where that is kept and known."""
    if not (own.source and own.profile and teacher.profile):
        return 0.0
    own_error, error = (each.measured.get("error", 0) for each in (own.profile, teacher.profile))
    # A trunk that was tuned on the source has seen its profile's images, so the held-out error may be the truer.
    leeway = max(0, (own.context.original.record.held_out_error or 0) - own_error)
    return own_error - error if own_error >= error else min(0.0, own_error + leeway - error)


def classes_on_teacher(
    teacher: Teacher, student: Classifier, model: Classifier, searched: Images, target: Images
) -> np.ndarray:
    """A `model` on the teacher's class for each image of the target, or -1 for one that the teacher has not seen."""
    predicted = model.logits_from(teacher.features(searched, student)).argmax(1).numpy()
    places = searched.positions_of(target)
    return np.where(places >= 0, predicted[places], -1)


def teacher_result(context: Context, classifier: Classifier, **findings: Any) -> TeacherResult:
    """The `findings` about a model on the teacher, with what it costs to serve beside the user's own."""
    assert context.teacher
    target = context.data.target
    work = operations_for_an_image(classifier, target) / operations_for_an_image(context.student, target)
    return TeacherResult(
        backbone=context.teacher.name,
        work=round(work, 1),
        megabytes=_megabytes(classifier),
        own_megabytes=_megabytes(context.student),
        **findings,
    )


def _megabytes(classifier: Classifier) -> int:
    return round((classifier.trunk.nbytes + sum(weight.nbytes for weight in classifier.top.parameters())) / 1e6)
