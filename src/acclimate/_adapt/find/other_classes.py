"""Which class an image gets if it raises no alarm, and the one layer that says both."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn import functional

from acclimate._adapt.auto.gathering import FEWEST_IMAGES
from acclimate._adapt.auto.head import Backbone
from acclimate._adapt.auto.targets import WeightedTargets
from acclimate._core.deciding import decide
from acclimate._core.evidence import Evidence
from acclimate._core.logistic import LinearLayer
from acclimate._models.top import Top
from acclimate._result import ADOPT, Reason

# A ranking's standard deviation, in logits. The other classes' are held to about 1, so they hardly sway an alarm.
SCALE = 8.0


@dataclass(frozen=True)
class OtherClasses:
    """`weighted_targets` are over all the classes. `is_new` says whether they depart from the model."""

    weighted_targets: WeightedTargets
    is_new: bool = False
    reasons: tuple[Reason, ...] = ()


def labelling(evidence: Evidence, is_sought: Tensor, is_suspect: Tensor) -> OtherClasses:
    """`auto`'s own decision, on the other classes alone, and without the images that are `is_suspect`."""
    probabilities = evidence.model.logits.masked_fill(is_sought, -torch.inf).softmax(1)
    rows, others = (~is_suspect).nonzero()[:, 0], (~is_sought).nonzero()[:, 0]
    decision = decide(_over(evidence.subset(rows), others)) if len(others) > 1 and len(rows) >= FEWEST_IMAGES else None
    if decision is None or decision.outcome != ADOPT:
        return OtherClasses(_lesson(probabilities, evidence.label_rows[:0], is_suspect))
    probabilities[rows[:, None], others] = decision.probabilities
    reasons = (Reason("others-assume-shares"),) if decision.rests_on else ()
    return OtherClasses(_lesson(probabilities, rows[decision.evidence.label_rows], is_suspect), True, reasons)


def _lesson(probabilities: Tensor, label_rows: Tensor, is_suspect: Tensor) -> WeightedTargets:
    return WeightedTargets.of(probabilities, label_rows).without(is_suspect)


def _over(evidence: Evidence, classes: Tensor) -> Evidence:
    def among(shares: Tensor | None) -> Tensor | None:
        return None if shares is None or not shares[classes].any() else functional.normalize(shares[classes], 1, 0)

    is_kept = torch.isin(evidence.labels, classes)
    return replace(
        evidence,
        opinions=tuple(replace(each, logits=each.logits[:, classes]) for each in evidence.opinions),
        serving=None,
        label_rows=evidence.label_rows[is_kept],
        labels=torch.searchsorted(classes, evidence.labels[is_kept]),
        prior=among(evidence.prior),
        usual_shares=among(evidence.usual_shares),
    )


def layer_of(backbone: Backbone, others: OtherClasses) -> LinearLayer:
    """Over the trunk's features. It is the original's head, unless this site or another has something to add."""
    model, top = backbone.model, backbone.model.top
    if not top.is_linear or top.shape.groups or top.gates is not None:
        blank = Top.from_linear(torch.zeros(len(model.classes), top.shape.inputs), None)
        top = replace(backbone, model=model.with_top(blank)).taught(others.weighted_targets).top
    elif others.is_new or backbone.earlier or model is not backbone.context.original.classifier:
        top = backbone.taught(others.weighted_targets).top
    return LinearLayer(*(each.detach() for each in top.folded().head.parameters()))


def joined(
    ranking: tuple[Tensor, Tensor], others: LinearLayer, is_sought: Tensor, features: Tensor
) -> tuple[Top, Tensor]:
    """A top whose sought logits are the ranking's. Also each row's best other logit, which they must beat."""
    weight, bias = (each[~is_sought] - each[~is_sought].mean(0) for each in others)
    best = (features @ weight.T + bias).amax(1)
    factor = 1 / best.mean().clamp_min(1)
    weights, biases = torch.zeros(len(is_sought), features.shape[1]), torch.zeros(len(is_sought))
    weights[~is_sought], biases[~is_sought] = factor * weight, factor * bias
    weights[is_sought], biases[is_sought] = SCALE * ranking[0], SCALE * ranking[1]
    return Top.from_linear(weights, biases), factor * best
