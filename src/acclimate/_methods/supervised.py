"""Learning from true labels: source training, G-SFDA's gates, and the few labelled target images."""

import torch
from pydantic import Field, NonNegativeFloat
from torch import Tensor, nn
from torch.nn import functional

from acclimate._engine.component import BaseOptions, Batch, Component, Parts, Setup, Step

_SHARPEST = 100.0


def cross_entropy(batch: Batch | None, logits: Tensor | None = None, smoothing: float = 0.0) -> Tensor:
    assert batch is not None and batch.labels is not None
    return functional.cross_entropy(batch.logits if logits is None else logits, batch.labels, label_smoothing=smoothing)


class SourceTraining(Component):
    """Cross-entropy with label smoothing."""

    name = "source"

    class Options(BaseOptions):
        smoothing: float = Field(0.1, ge=0, lt=1)
        """Label smoothing."""
        held_out: float = Field(0.1, ge=0, lt=1)
        """The share of each class that chooses the best epoch."""
        sparsity: NonNegativeFloat = 0.15
        """With --gates, the weight on their mean."""

    def losses(self, step: Step) -> dict[str, Tensor]:
        return {"cross_entropy": cross_entropy(step.target, smoothing=self.options.smoothing)}


class GatedSourceTraining(SourceTraining):
    """Source training through two learned gates over the neck's units, one for each domain."""

    def __init__(self, options: SourceTraining.Options, setup: Setup) -> None:
        super().__init__(options, setup)
        self.embedding = nn.Parameter(torch.randn(2, setup.width))
        self.sharpness = 1.0

    def losses(self, step: Step) -> dict[str, Tensor]:
        # Gates are as sharp as they get by mid-run, so the later epochs train the model that is kept.
        self.sharpness = min(_SHARPEST, 1 + 2 * _SHARPEST * step.progress)
        gates, batch = (self.sharpness * self.embedding).sigmoid(), step.target
        through = [cross_entropy(batch, step.head(batch.features * gate), self.options.smoothing) for gate in gates]
        return {"cross_entropy": through[0] + through[1], "sparsity": self.options.sparsity * gates.mean()}

    def edit_gradients(self, parts: Parts) -> None:
        assert self.embedding.grad is not None and parts.top.gates is not None
        # Undo the sharpened sigmoid's saturation, so that a closed gate can open again.
        saturation = ((self.sharpness * self.embedding).clamp(-50, 50).cosh() + 1) / (self.embedding.cosh() + 1)
        self.embedding.grad *= _SHARPEST / self.sharpness * saturation
        self.embedding.clamp_(-6, 6)
        parts.top.gates.copy_((self.sharpness * self.embedding).sigmoid())


class LabelledTarget(Component):
    """Cross-entropy on the labelled target images, beside any method."""

    name = "labelled"

    def losses(self, step: Step) -> dict[str, Tensor]:
        return {"labelled": cross_entropy(step.labelled)}
