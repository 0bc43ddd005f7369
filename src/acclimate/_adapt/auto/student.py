"""Fitting a model of the user's architecture to the targets: its head and, where that is allowed, its backbone."""

import zlib
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor
from torch.nn import functional

from acclimate._adapt.auto.depth import Depth, depth_for
from acclimate._adapt.auto.gathering import SiteEvidence
from acclimate._adapt.auto.head import FrozenBackbone, WeightedTargets
from acclimate._adapt.context import Context
from acclimate._adapt.plans import distillation, self_training
from acclimate._core.deciding import Decision
from acclimate._core.hypotheses import Assumption
from acclimate._models.classifier import Classifier
from acclimate._result import Reason

# A head that learns less than this share of its targets needs better features.
_POOR_FIT = 0.85
# A tuned backbone is kept unless it scores this much under the head alone.
_DEPTH_ALLOWANCE = 0.005


@dataclass(frozen=True)
class Student:
    """A model that was fitted to this site. With a `depth`, its backbone was tuned, with the losses in `history`."""

    backbone: FrozenBackbone
    classifier: Classifier
    depth: Depth | None = None
    history: list[dict[str, float]] = field(default_factory=list)
    reasons: list[Reason] = field(default_factory=list)

    @property
    def logits(self) -> Tensor:
        return self.backbone.logits(self.classifier)


def fit_student(gathered: SiteEvidence, decision: Decision, targets: WeightedTargets, held_out: Tensor) -> Student:
    """Fit a new head and then, if that is needed, allowed and no worse, tune the backbone too.

    No part of the student is trained on the rows that are `held_out`, which judge whether tuning helped.
    """
    backbone = FrozenBackbone.of(gathered.context, gathered.start)
    head = Student(backbone, backbone.fit_head(targets))
    if not _needs_tuning(gathered, decision, head, targets):
        return head
    depth, reasons = depth_for(gathered.context)
    if depth is None:
        return replace(head, reasons=reasons)
    if depth.tune == "head":
        return replace(head, reasons=[Reason("small-budget")])

    if not gathered.uses_teacher and decision.hypotheses[0].assumes is Assumption.USUAL:
        # Without a teacher or the user's word, a labelling is only as good as the model's frozen features.
        tuned = _self_trained(head, targets, decision, depth)
    else:
        tuned = _distilled(head, targets, decision, depth, held_out)
    if tuned is None:
        return replace(head, reasons=[*reasons, Reason("deep-no-gain")])
    return replace(tuned, reasons=reasons)


def _needs_tuning(gathered: SiteEvidence, decision: Decision, head: Student, targets: WeightedTargets) -> bool:
    """Whether to go below the head. Once that has learned a teacher's labelling, there is nothing more to learn."""
    if gathered.context.spec.request.tune or (decision.is_large_shift and not gathered.uses_teacher):
        return True
    is_learned = (head.logits.argmax(1) == targets.classes)[targets.weights > 0]
    return bool(is_learned.float().mean() < _POOR_FIT)


def _rows_with_pixels(context: Context, targets: WeightedTargets) -> Tensor:
    """The rows to train on that are images, and not just stored features."""
    return targets.weights[: len(context.data.target)].nonzero()[:, 0]


def _distilled(
    head: Student, targets: WeightedTargets, decision: Decision, depth: Depth, held_out: Tensor
) -> Student | None:
    """Distil the targets through the backbone, with ELR, and fit the head again. None if it diverges or does worse."""
    context = head.backbone.context
    rows = _rows_with_pixels(context, targets)
    one_hot = functional.one_hot(targets.classes[rows], len(context.start.classes)).float()
    weights = targets.weights[rows] / targets.weights[rows].mean()
    plan = distillation(context.spec, one_hot, weights, depth.tune, depth.epochs)
    # A resumed run may have other opinions, such as a namer that can now be downloaded.
    digest = zlib.crc32(targets.classes.numpy().tobytes() + head.classifier.fingerprint.encode())
    fitted = context.subset(rows).fit(f"deep-{digest:08x}", plan, head.classifier)
    if fitted is None:
        return None

    backbone = FrozenBackbone.of(context, fitted.classifier)
    tuned = Student(backbone, backbone.fit_head(targets), depth, fitted.record.history)
    before = decision.gain(head.logits[held_out].argmax(1), held_out)
    after = decision.gain(tuned.logits[held_out].argmax(1), held_out)
    return tuned if after >= before - _DEPTH_ALLOWANCE else None


def _self_trained(head: Student, targets: WeightedTargets, decision: Decision, depth: Depth) -> Student | None:
    """Run SHOT with ELR through the backbone. None if it diverges or does worse.

    It departs from the labelling, so it is judged by how tight its classes are.
    """
    context = head.backbone.context
    plan = self_training(context.spec, depth.tune, depth.epochs)
    digest = zlib.crc32(head.classifier.fingerprint.encode())
    fitted = context.subset(_rows_with_pixels(context, targets)).fit(f"deep-shot-{digest:08x}", plan, head.classifier)
    if fitted is None:
        return None

    backbone = FrozenBackbone.of(context, fitted.classifier)
    tuned = Student(backbone, fitted.classifier, depth, fitted.record.history)
    if backbone.replayed:
        # The head is fitted again, to its own predictions here and to the other sites.
        own = WeightedTargets(tuned.logits.argmax(1), torch.where(targets.weights > 0, 1.0, 0.0))
        tuned = replace(tuned, classifier=backbone.fit_head(own))
    before = decision.evidence.space.silhouette(head.logits.argmax(1))
    after = decision.evidence.space.silhouette(tuned.logits.argmax(1))
    return tuned if after >= before - _DEPTH_ALLOWANCE else None
