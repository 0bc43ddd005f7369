"""Which class an image gets if it raises no alarm, and the one head that says both."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn import functional

from acclimate._adapt.auto.gathering import FEWEST_IMAGES
from acclimate._adapt.auto.head import FrozenBackbone, WeightedTargets
from acclimate._core.deciding import decide
from acclimate._core.evidence import Evidence
from acclimate._core.logistic import LinearLayer
from acclimate._models.top import Top
from acclimate._result import ADOPT, Reason

# A ranking's standard deviation, in logits. The other classes' are held to about 1, so they hardly sway an alarm.
SCALE = 8.0


@dataclass(frozen=True)
class OtherClasses:
    """Training targets for the classes that are not sought. `is_new` says whether they depart from the model."""

    targets: WeightedTargets
    is_new: bool = False
    reasons: tuple[Reason, ...] = ()


def label_other_classes(evidence: Evidence, is_sought: Tensor, is_suspect: Tensor) -> OtherClasses:
    """Make `auto`'s decision on the other classes alone, without the rows that may be finds.

    Unless that is to adopt, the targets are the model's own predictions.
    """
    probabilities = evidence.model.logits.masked_fill(is_sought, -torch.inf).softmax(1)
    rows = (~is_suspect).nonzero()[:, 0]
    classes = (~is_sought).nonzero()[:, 0]
    decision = None
    if len(classes) > 1 and len(rows) >= FEWEST_IMAGES:
        decision = decide(_only_classes(evidence.subset(rows), classes))
    if decision is None or decision.outcome != ADOPT:
        no_labels = evidence.label_rows[:0]
        return OtherClasses(WeightedTargets.of(probabilities, no_labels).without(is_suspect))

    probabilities[rows[:, None], classes] = decision.probabilities
    targets = WeightedTargets.of(probabilities, rows[decision.evidence.label_rows]).without(is_suspect)
    reasons = (Reason("others-assume-shares"),) if decision.rests_on else ()
    return OtherClasses(targets, is_new=True, reasons=reasons)


def _only_classes(evidence: Evidence, classes: Tensor) -> Evidence:
    """The evidence as if there were only these classes, which are numbered afresh."""

    def among(shares: Tensor | None) -> Tensor | None:
        if shares is None or not shares[classes].any():
            return None
        return functional.normalize(shares[classes], p=1, dim=0)

    is_kept = torch.isin(evidence.labels, classes)
    return replace(
        evidence,
        opinions=tuple(replace(opinion, logits=opinion.logits[:, classes]) for opinion in evidence.opinions),
        serving=None,
        label_rows=evidence.label_rows[is_kept],
        labels=torch.searchsorted(classes, evidence.labels[is_kept]),
        prior=among(evidence.prior),
        usual_shares=among(evidence.usual_shares),
    )


def layer_for_others(backbone: FrozenBackbone, others: OtherClasses) -> LinearLayer:
    """A linear layer on the backbone's features: the original's head, unless some site has something to add."""
    model = backbone.model
    top = model.top
    if not top.is_linear or top.shape.groups or top.gates is not None:
        blank = Top.from_linear(torch.zeros(len(model.classes), top.shape.inputs), None)
        top = replace(backbone, model=model.with_top(blank)).fit_head(others.targets).top
    elif others.is_new or backbone.other_sites or model is not backbone.context.original.classifier:
        top = backbone.fit_head(others.targets).top
    weight, bias = top.folded().head.parameters()
    return LinearLayer(weight.detach(), bias.detach())


def joined_head(sought: LinearLayer, others: LinearLayer, is_sought: Tensor, features: Tensor) -> tuple[Top, Tensor]:
    """One head from the two layers. Also each row's best other logit, which a sought one must beat.

    `sought` has a row for each sought class, and `others` one for every class.
    """
    weight = others.weight[~is_sought] - others.weight[~is_sought].mean(0)
    bias = others.bias[~is_sought] - others.bias[~is_sought].mean(0)
    best = (features @ weight.T + bias).amax(1)
    factor = 1 / best.mean().clamp_min(1)

    weights = torch.zeros(len(is_sought), features.shape[1])
    weights[~is_sought] = factor * weight
    weights[is_sought] = SCALE * sought.weight
    biases = torch.zeros(len(is_sought))
    biases[~is_sought] = factor * bias
    biases[is_sought] = SCALE * sought.bias
    return Top.from_linear(weights, biases), factor * best
