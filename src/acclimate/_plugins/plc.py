"""PLC: progressive label correction."""

import torch
from pydantic import Field, PositiveInt

from acclimate import losses
from acclimate._engine.component import BaseOptions, Capability, Component, Epoch, Setup, Step


class PLC(Component):
    """Once an epoch, relabels the images whose label the model has come to doubt.

    An image takes its prediction as its label where `p_label / max p` is under a threshold, which rises from `start`
    to `end`. It works only with `self-train`, whose labels are otherwise fixed.
    """

    name = "plc"
    paper = "Zhang et al., Learning with Feature-Dependent Label Noise: A Progressive Approach, ICLR 2021"
    needs = frozenset({Capability.FIXED_LABELS})

    class Options(BaseOptions):
        warm_up: PositiveInt = 1
        """Epochs before the first correction."""
        start: float = Field(0.3, ge=0, le=1)
        """The threshold on p_label / max p at the start."""
        end: float = Field(0.9, ge=0, le=1)
        """The threshold that it rises to."""

    def __init__(self, options: Options, setup: Setup) -> None:
        super().__init__(options, setup)
        self.correction = losses.PLC(torch.zeros(setup.images, dtype=torch.long))
        self._method = lambda: setup.method  # Not a submodule: the loop holds it already.

    def refresh(self, epoch: Epoch) -> None:
        if epoch.number == 0:
            self.correction.labels.copy_(self._method().labels)
        elif epoch.number >= self.options.warm_up:
            threshold = self.options.start + (self.options.end - self.options.start) * epoch.progress
            self.correction.correct(epoch.target.logits, threshold)

    def prepare(self, step: Step) -> None:
        step.pseudo_labels = self.correction.labels[step.target.index]
