"""RUN/teacher-model: a linear head on the teacher, whose features often generalise better than the model's own."""

from dataclasses import replace

import numpy as np

from acclimate._adapt.adaptation import TeacherModel
from acclimate._adapt.auto.depth import operations_for_an_image
from acclimate._adapt.auto.findings import AccuracyEstimate, Assessment
from acclimate._adapt.auto.gathering import SiteEvidence
from acclimate._adapt.auto.head import FrozenBackbone, WeightedTargets
from acclimate._adapt.auto.split import RowSplit
from acclimate._adapt.context import Context
from acclimate._data.images import Images
from acclimate._models.classifier import Classifier
from acclimate._result import ADOPT, MUCH_LOST, TeacherResult


def fit_teacher_model(
    gathered: SiteEvidence,
    own: FrozenBackbone,
    split: RowSplit,
    targets: WeightedTargets,
    assessment: Assessment,
    target: Images,
) -> TeacherModel:
    """Fit a head on the teacher to the targets of all the rows, and compare it with RUN/model, which is on `own`."""
    decision = assessment.decision
    backbone = FrozenBackbone.of_teacher(gathered.context)
    classifier = backbone.fit_head(targets)
    held_out_logits = backbone.logits(classifier)[split.known[split.held_out]]
    estimate = AccuracyEstimate.of(held_out_logits, split.held_out, decision)
    finished = split.with_unknown_if_asked(backbone, classifier.scaled(estimate.factor))

    gain = estimate.accuracy.value - assessment.after.accuracy.value
    overall_gain = gain
    if decision.outcome == ADOPT:
        # Where a new model is called for anyway, what it does at the source counts too.
        overall_gain += _source_gain(backbone, own)
    result = replace(
        teacher_costs(gathered.context, classifier),
        accuracy=round(estimate.accuracy.value, 3),
        gain=round(gain, 3),
        assumes_shares=decision.rests_on is not None,
        is_expected_better=overall_gain > 0 and decision.is_trusted,
        can_replace=_can_replace(backbone, own),
        predicted=classes_on_teacher(gathered, backbone, finished, gathered.images.positions_of(target)),
    )
    return TeacherModel(finished, backbone.kept_sites, result)


def _can_replace(teacher: FrozenBackbone, own: FrozenBackbone) -> bool:
    """Whether a model on the teacher is another network, and serves every site as well as the other student does."""
    if teacher.model.trunk.fingerprint() == own.model.trunk.fingerprint():
        return False
    if not own.kept_sites <= teacher.kept_sites or (own.guesses_source and teacher.source is None):
        return False
    return _source_gain(teacher, own) >= -MUCH_LOST


def _source_gain(teacher: FrozenBackbone, own: FrozenBackbone) -> float:
    """How much more accurate a model on the teacher should be at the source, where that is kept and known."""
    if not (own.source and own.profile and teacher.profile):
        return 0.0
    own_error = own.profile.validation.error or 0
    teacher_error = teacher.profile.validation.error or 0
    if own_error >= teacher_error:
        return own_error - teacher_error
    # A backbone that was tuned on the source has seen its profile's images, so the held-out error may be the truer.
    leeway = max(0, (own.context.original.record.held_out_error or 0) - own_error)
    return min(0.0, own_error + leeway - teacher_error)


def classes_on_teacher(
    gathered: SiteEvidence, backbone: FrozenBackbone, model: Classifier, places: np.ndarray
) -> np.ndarray:
    """The class that a model on the teacher gives the gathered images at these `places`. A place of -1 gives -1."""
    predicted = model.logits_from(backbone.read(gathered.images)).argmax(1).numpy()
    return np.where(places >= 0, predicted[places], -1)


def teacher_costs(context: Context, classifier: Classifier) -> TeacherResult:
    """What a model on the teacher costs to serve, beside the user's own. The caller adds what it has found."""
    assert context.teacher
    target = context.data.target
    work = operations_for_an_image(classifier, target) / operations_for_an_image(context.start, target)
    return TeacherResult(
        backbone=context.teacher.name,
        work=round(work, 1),
        megabytes=_megabytes(classifier),
        own_megabytes=_megabytes(context.start),
    )


def _megabytes(classifier: Classifier) -> int:
    return round((classifier.trunk.nbytes + sum(weight.nbytes for weight in classifier.top.parameters())) / 1e6)
