"""A second student: a linear head on the teacher, whose features often carry a lesson further than the model's own."""

from dataclasses import dataclass

import torch
from torch import Tensor

from acclimate._auto.core.deciding import Decision
from acclimate._auto.depth import operations_of
from acclimate._auto.forecast import Forecast
from acclimate._auto.gathering.pooling import Gathered
from acclimate._auto.teaching.lesson import Lesson
from acclimate._auto.teaching.student import taught_rows
from acclimate._data.preprocessing import input_shape
from acclimate._models.classifier import Classifier
from acclimate._models.profile import spread_of
from acclimate._models.top import Top, linear_layer
from acclimate._result import ADOPT, Reason

# The estimated gain in accuracy that is worth a second model.
_CLEARLY_BETTER = 0.03


@dataclass(frozen=True)
class TeacherModel:
    classifier: Classifier
    reason: Reason


def teacher_model(gathered: Gathered, decision: Decision, held_out: Tensor, to_beat: float) -> TeacherModel | None:
    """Only if its estimated accuracy on later images clearly passes `to_beat`."""
    job = gathered.job
    if decision.outcome != ADOPT or job.teacher is None or not gathered.has_teacher:
        return None
    # It would know neither the earlier sites nor (unknown).
    if job.teacher.is_trunk_of(job.model) or job.replay or job.plan.unknown:
        return None
    features, lesson = job.features(), Lesson.of(decision.probabilities, decision.pool.label_rows)
    rows = taught_rows(len(job), held_out)
    with torch.no_grad():
        logits = linear_layer(*_ridge(features[rows], lesson.subset(rows)))(features[held_out])
    forecast = Forecast.of(logits, held_out, decision)
    if (accuracy := forecast.accuracy.value) < to_beat + _CLEARLY_BETTER:
        return None
    head = Top.from_linear(*_ridge(features, lesson))
    classifier = job.teacher.with_top(head, job.data.target, job.model).scaled(forecast.factor)
    own = job.bench.encoder(job.model, "head", job.data.target).seam
    example = own.example.new_zeros(1, 3, *input_shape(classifier.preprocessing))
    work = operations_of(classifier.trunk.to(example.device), example) / operations_of(own.trunk, own.example)
    facts = {"accuracy": round(accuracy, 3), "gain": round(accuracy - to_beat, 3), "work": round(work, 1)}
    sizes = {"megabytes": _megabytes(classifier), "own_megabytes": _megabytes(job.model)}
    more = {"backbone": job.teacher.name, "assumes_shares": decision.rests_on is not None}
    return TeacherModel(classifier, Reason("teacher-model", facts | sizes | more))


def _ridge(features: Tensor, lesson: Lesson) -> tuple[Tensor, Tensor]:
    """Weighted ridge regression on standardised features, as one layer's weight and bias."""
    shares = (lesson.weights / lesson.weights.sum())[:, None]
    mean, usual, spread = (shares * features).sum(0), (shares * lesson.targets).sum(0), spread_of(features)
    standard, width = (features - mean) / spread, features.shape[1]
    gram = standard.T @ (shares * standard) + width / len(features) * torch.eye(width)
    weight = torch.linalg.solve(gram, standard.T @ (shares * (lesson.targets - usual))).T / spread
    return weight, usual - weight @ mean


def _megabytes(classifier: Classifier) -> int:
    return round(sum(weight.nbytes for weight in classifier.state_dict().values()) / 1e6)
