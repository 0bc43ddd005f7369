"""Distillation from soft targets, by which `auto` tunes a backbone and copies a black box. It is not a `--method`."""

from typing import Any

from torch import Tensor
from torch.nn import functional

from acclimate._engine.component import Component, Setup, Step


class Distillation(Component):
    """Cross-entropy to probabilities that came from elsewhere, with a weight for each image."""

    name = "distil"
    targets: Tensor
    weights: Tensor

    def __init__(self, options: Any, setup: Setup, targets: Tensor, weights: Tensor) -> None:
        super().__init__(options, setup)
        self.register_buffer("targets", targets.clone())
        self.register_buffer("weights", weights.clone())

    def losses(self, step: Step) -> dict[str, Tensor]:
        index = step.target.index
        per_image = functional.cross_entropy(step.target.logits, self.targets[index], reduction="none")
        return {"pseudo_label": (self.weights[index] * per_image).mean()}
