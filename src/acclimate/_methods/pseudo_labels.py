"""Training on one label for each image: the base of SHOT and self-training, and the control in `diagnose`."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from acclimate._engine.component import Component, Setup, Step


class PseudoLabelMethod(Component):
    """Cross-entropy to the buffer `labels`, under the name that a noise loss replaces."""

    labels: Tensor
    label_weight = 1.0

    def __init__(self, options: Any, setup: Setup) -> None:
        super().__init__(options, setup)
        self.register_buffer("labels", torch.zeros(setup.images, dtype=torch.long))

    def prepare(self, step: Step) -> None:
        step.pseudo_labels = self.labels[step.target.index]
        step.pseudo_label_weight = self.label_weight

    def losses(self, step: Step) -> dict[str, Tensor]:
        assert step.pseudo_labels is not None
        return {"pseudo_label": self.label_weight * functional.cross_entropy(step.target.logits, step.pseudo_labels)}


class GivenLabels(PseudoLabelMethod):
    """Cross-entropy to labels that the caller chose, which is the control in the curves of `diagnose`."""

    name = "distil"

    def __init__(self, options: Any, setup: Setup, labels: Tensor) -> None:
        super().__init__(options, setup)
        self.labels.copy_(labels)
