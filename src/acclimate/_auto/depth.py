"""Going below the head: new BatchNorm statistics, and how deep tuning can go within a budget.

Time is estimated from counted operations at a fixed rate for each kind of device, and never from a clock, so the
same command always makes the same choice.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

from acclimate._auto.job import Job
from acclimate._data.images import Images
from acclimate._engine.activations import Encoder
from acclimate._engine.passes import reestimate_statistics
from acclimate._fitting.workbench import Workbench
from acclimate._models.classifier import Classifier
from acclimate._models.seam import Seam, Tune
from acclimate._result import Reason

_FEWEST_IMAGES, _STATISTICS_IMAGES = 200, 256
_OPERATIONS_PER_SECOND = {"cpu": 1.2e11, "mps": 1e12, "cuda": 1e13}
# Per image and pass, for all that is not counted. It matters for tiny networks.
_OVERHEAD = 2e7
_TRAINING_PASSES = 3
# The more of the network that moves, the longer it takes to settle.
EPOCHS = {"all": 5, "norm": 5, "last": 2}


@dataclass(frozen=True)
class Depth:
    tune: Tune
    epochs: int


def depth_for(job: Job) -> tuple[Depth | None, list[Reason]]:
    tune, images = job.plan.request.tune, job.data.target
    if tune is not None:
        return None if tune == "head" else Depth(tune, EPOCHS[tune]), []  # type: ignore[arg-type]
    if len(images) < _FEWEST_IMAGES:
        return None, []
    depth = affordable_depth(job.bench.encoder(job.model, "head", images), len(images), job.plan.budget)
    return depth, [] if depth else [Reason("small-budget")]


def affordable_depth(encoder: Encoder, images: int, minutes: float) -> Depth | None:
    """The deepest tuning that fits. "head" stands for new BatchNorm statistics alone."""
    trunk, example = encoder.seam.trunk, encoder.seam.example
    last = Seam(trunk, "last", example)
    if not last.tuned:
        return None

    def operations(run: object) -> float:
        with torch.no_grad(), FlopCounterMode(display=False) as counter:
            run(example)  # type: ignore[operator]
        return counter.get_total_flops() + _OVERHEAD

    whole = operations(trunk)
    frozen = operations(last.before) if last.position == "stage" else 0.0
    allowed = 60 * minutes * _OPERATIONS_PER_SECOND[encoder.runtime.device.type] * encoder.runtime.world_size
    # New statistics come first, and every image must then be read again.
    allowed -= whole * (min(images, _STATISTICS_IMAGES) + images)
    options: tuple[tuple[Tune, float], ...] = (("all", 0.0), ("last", frozen))
    for tune, once in options:
        # The frozen part runs once. The tuned part runs before and after training, and in it.
        if images * (once + (2 + _TRAINING_PASSES * EPOCHS[tune]) * max(whole - once, _OVERHEAD)) <= allowed:
            return Depth(tune, EPOCHS[tune])
    return Depth("head", 0) if allowed >= 0 else None


def with_target_statistics(bench: Workbench, classifier: Classifier, images: Images) -> Classifier:
    """The trunk's statistics only: centring the neck as well would assume balanced classes."""
    sample = images.subset(np.arange(min(len(images), _STATISTICS_IMAGES)))
    encoder = bench.encoder(classifier, "norm", sample)
    reestimate_statistics(encoder, encoder.activations(sample))
    return Classifier(encoder.seam.trunk, classifier.top, classifier.classes, classifier.preprocessing)
