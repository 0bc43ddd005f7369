"""Teaching the lesson to a model of the owner's architecture: its head, and where that is allowed its trunk too."""

import zlib
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor
from torch.nn import functional

from acclimate._adapt.auto.depth import Depth, depth_for
from acclimate._adapt.auto.gathering import Gathered
from acclimate._adapt.auto.head import Backbone
from acclimate._adapt.auto.targets import WeightedTargets
from acclimate._adapt.context import Context
from acclimate._adapt.plans import distillation, self_training
from acclimate._core.deciding import Decision
from acclimate._core.hypotheses import Assumption
from acclimate._models.classifier import Classifier
from acclimate._result import Reason

_POOR_FIT = 0.85
_DEPTH_ALLOWANCE = 0.005


@dataclass(frozen=True)
class Student:
    """With a `depth`, the trunk was tuned, and `history` has the losses of that training."""

    backbone: Backbone
    classifier: Classifier
    depth: Depth | None = None
    history: list[dict[str, float]] = field(default_factory=list)
    reasons: list[Reason] = field(default_factory=list)

    @property
    def logits(self) -> Tensor:
        return self.backbone.logits(self.classifier)


def teach(gathered: Gathered, decision: Decision, weighted_targets: WeightedTargets, held_out: Tensor) -> Student:
    """No part of the student is trained on the rows that are `held_out`, which judge whether tuning helped."""
    backbone = Backbone.of(gathered.context, gathered.student)
    head = Student(backbone, backbone.taught(weighted_targets))
    depth, reasons = _depth_needed(gathered, decision, head, weighted_targets)
    if depth is None:
        return replace(head, reasons=reasons)
    if _needs_better_features(gathered, decision):
        deep = _self_trained(head, weighted_targets, decision, depth)
    else:
        deep = _taught_deeper(head, weighted_targets, decision, depth, held_out)
    return replace(deep, reasons=reasons) if deep else replace(head, reasons=[*reasons, Reason("deep-no-gain")])


def _needs_better_features(gathered: Gathered, decision: Decision) -> bool:
    """Without a teacher or the user's word, a labelling is only as good as the model's frozen features."""
    return not gathered.has_teacher and decision.hypotheses[0].assumes is Assumption.USUAL


def _with_pixels(context: Context, weighted_targets: WeightedTargets) -> tuple[Context, Tensor]:
    """The context of the taught rows that are images and not just remembered features, and those rows."""
    rows = weighted_targets.weights[: len(context.data.target)].nonzero()[:, 0]
    return context.subset(rows), rows


def _taught_deeper(
    head: Student, weighted_targets: WeightedTargets, decision: Decision, depth: Depth, held_out: Tensor
) -> Student | None:
    """The lesson, distilled through the trunk with ELR. The head is then fitted again, on the new features."""
    context = head.backbone.context
    part, rows = _with_pixels(context, weighted_targets)
    targets = functional.one_hot(weighted_targets.targets[rows], len(context.student.classes)).float()
    plan = distillation(
        context.spec,
        targets,
        weighted_targets.weights[rows] / weighted_targets.weights[rows].mean(),
        depth.tune,
        depth.epochs,
    )
    # A resumed run may have other opinions, such as a namer that can now be downloaded.
    name = zlib.crc32(weighted_targets.targets.numpy().tobytes() + head.classifier.fingerprint.encode())
    if (fitted := part.fit(f"deep-{name:08x}", plan, head.classifier)) is None:
        return None
    backbone = Backbone.of(context, fitted.classifier)
    deep = Student(backbone, backbone.taught(weighted_targets), depth, fitted.record.history)
    before, after = (decision.gain(each.logits[held_out].argmax(1), rows=held_out) for each in (head, deep))
    return deep if after >= before - _DEPTH_ALLOWANCE else None


def _self_trained(head: Student, weighted_targets: WeightedTargets, decision: Decision, depth: Depth) -> Student | None:
    """SHOT with ELR through the trunk. It departs from the labelling, so it is judged by how tight its classes are."""
    context = head.backbone.context
    name = zlib.crc32(head.classifier.fingerprint.encode())
    plan = self_training(context.spec, depth.tune, depth.epochs)
    if (
        fitted := _with_pixels(context, weighted_targets)[0].fit(f"deep-shot-{name:08x}", plan, head.classifier)
    ) is None:
        return None
    deep = Student(Backbone.of(context, fitted.classifier), fitted.classifier, depth, fitted.record.history)
    if deep.backbone.replayed:
        own = WeightedTargets(deep.logits.argmax(1), torch.where(weighted_targets.weights > 0, 1.0, 0.0))
        deep = replace(deep, classifier=deep.backbone.taught(own))
    before, after = (decision.evidence.space.silhouette(each.logits.argmax(1)) for each in (head, deep))
    return deep if after >= before - _DEPTH_ALLOWANCE else None


def _depth_needed(
    gathered: Gathered, decision: Decision, head: Student, weighted_targets: WeightedTargets
) -> tuple[Depth | None, list[Reason]]:
    """Where the head has learned a teacher's labels, tuning deeper has nothing more to learn from."""
    context = gathered.context
    is_learned = (head.logits.argmax(1) == weighted_targets.targets)[weighted_targets.weights > 0]
    is_poor_fit = bool(is_learned.float().mean() < _POOR_FIT)
    if not (context.spec.request.tune or is_poor_fit or (decision.is_large_shift and not gathered.has_teacher)):
        return None, []
    depth, reasons = depth_for(context)
    return (None, [Reason("small-budget")]) if depth and depth.tune == "head" else (depth, reasons)
