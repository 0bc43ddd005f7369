"""How far below the head `auto` can go within a budget.

Time is estimated from counted operations at a fixed rate for each kind of device, and never from a clock, so the
same command always makes the same choice.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, cast

import torch
from torch import Tensor

from acclimate._adapt.context import Context
from acclimate._adapt.plans import stated_epochs
from acclimate._data.images import Images
from acclimate._data.tensors import canvas, centre
from acclimate._engine.activations import Encoder
from acclimate._engine.cache import cached_record
from acclimate._models.classifier import Classifier
from acclimate._models.freeze_boundary import FreezeBoundary, Tune
from acclimate._progress import say
from acclimate._records import Stored
from acclimate._result import Reason

_FEWEST_IMAGES = 200
# New BatchNorm statistics are made from so many images.
STATISTICS_IMAGES = 256
_OPERATIONS_PER_SECOND = {"cpu": 1.2e11, "mps": 1e12, "cuda": 1e13}
# Per image and pass, for all that is not counted. It matters for tiny networks.
_OVERHEAD = 2e7
_TRAINING_PASSES = 3
# The more of the network that moves, the longer it takes to settle.
EPOCHS = {"all": 5, "norm": 5, "last": 2}


@dataclass(frozen=True)
class Depth:
    """Which layers to tune, and for how long. "head" stands for new BatchNorm statistics alone."""

    tune: Tune
    epochs: int


class _Operations(Stored):
    """The operations for one image: in the whole backbone, and in the part that --tune last leaves frozen."""

    whole: float
    before_last_stage: float
    is_tunable: bool


class _Count(Stored):
    operations: float


def depth_for(context: Context) -> tuple[Depth | None, list[Reason]]:
    """The user's own --tune, or else the deepest that is allowed. None leaves the backbone as it is, maybe with why."""
    spec = context.spec
    images = context.data.target
    tune = cast(Tune | None, spec.request.tune)
    if tune == "head":
        return None, []
    if tune is not None:
        return Depth(tune, stated_epochs(spec) or EPOCHS[tune]), []
    if len(images) < _FEWEST_IMAGES:
        return None, []
    if not context.may_change_backbone:
        return None, [Reason("trunk-kept")]
    encoder = context.workbench.encoder(context.start, "head", images)
    depth = affordable_depth(encoder, len(images), spec.budget, stated_epochs(spec))
    if depth is None:
        return None, [Reason("small-budget")]
    return depth, []


def affordable_depth(encoder: Encoder, images: int, minutes: float, epochs: int | None = None) -> Depth | None:
    """The deepest tuning that takes no more than these minutes."""
    for tune, needed in _minutes_needed(encoder, images, epochs).items():
        if needed <= minutes:
            return Depth(tune, 0 if tune == "head" else epochs or EPOCHS[tune])
    return None


def over_budget(context: Context) -> list[Reason]:
    """Say so beforehand, where the user's own --tune will take longer than the budget."""
    spec = context.spec
    images = context.data.target
    if not spec.tunes_backbone:
        return []
    encoder = context.workbench.encoder(context.start, "head", images)
    needed = _minutes_needed(encoder, len(images), stated_epochs(spec))
    minutes = needed.get("last" if spec.tune == "last" else "all", 0.0)
    if minutes <= spec.budget:
        return []
    say(
        f"With this --epochs or --tune, training takes about {minutes:.3g} minutes, which is over the budget. It "
        "goes on anyway; lower them to finish sooner."
    )
    return [Reason("over-budget", {"minutes": minutes, "budget": spec.budget})]


def operations_of(network: Callable[[Tensor], Any], example: Tensor) -> float:
    """The floating-point operations of one forward pass, with an allowance for all that is not counted."""
    from torch.utils.flop_counter import FlopCounterMode

    with torch.no_grad(), FlopCounterMode(display=False) as counter:
        network(example)
    return counter.get_total_flops() + _OVERHEAD


def operations_for_an_image(model: Classifier, images: Images) -> float:
    """The operations in the model's backbone, for an image of the size that these come to."""
    example = centre(canvas(images, 0, model.preprocessing)[None], model.preprocessing)

    def counted() -> _Count:
        trunk = model.trunk.loaded()
        device = next((weight.device for weight in trunk.parameters()), example.device)
        return _Count(operations=operations_of(trunk, example.to(device)))

    return cached_record(_Count, lambda: f"{model.trunk.fingerprint()} {example.shape}", counted).operations


def _counted(boundary: FreezeBoundary) -> _Operations:
    last = FreezeBoundary(boundary.trunk, "last", boundary.example)
    return _Operations(
        whole=operations_of(boundary.trunk, boundary.example) if last.tuned else 0,
        before_last_stage=operations_of(last.before, boundary.example) if last.position == "stage" else 0,
        is_tunable=bool(last.tuned),
    )


def _minutes_needed(encoder: Encoder, images: int, epochs: int | None) -> dict[Tune, float]:
    """The minutes that each depth takes, the deepest first. A backbone with nothing to tune has no depth."""
    boundary = encoder.seam
    # Counting imports torch's compiler, which a warm run has no other use for.
    identity = f"{encoder.identity} {boundary.example.shape} {boundary.example.device.type}"
    operations = cached_record(_Operations, lambda: identity, lambda: _counted(boundary))
    if not operations.is_tunable:
        return {}

    whole = operations.whole
    # New statistics come first, and every image must then be read again.
    statistics = whole * (min(images, STATISTICS_IMAGES) + images)

    def tuning(tune: Tune, frozen: float) -> float:
        # The frozen part runs once. The tuned part runs before and after training, and in it.
        passes = 2 + _TRAINING_PASSES * (epochs or EPOCHS[tune])
        return images * (frozen + passes * max(whole - frozen, _OVERHEAD))

    needed: dict[Tune, float] = {
        "all": tuning("all", 0),
        "last": tuning("last", operations.before_last_stage),
        "head": 0,
    }
    per_minute = 60 * _OPERATIONS_PER_SECOND[encoder.runtime.device.type] * encoder.runtime.world_size
    return {tune: (statistics + count) / per_minute for tune, count in needed.items()}
