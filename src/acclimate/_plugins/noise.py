"""The plug-ins with a noise-robust loss, which differ only in the loss that they build."""

from typing import Any

from pydantic import Field, NonNegativeFloat
from torch import Tensor, nn

from acclimate import losses
from acclimate._engine.component import BaseOptions, Capability, Component, Setup, Step


class NoiseOptions(BaseOptions):
    """The options that every noise loss has. Any other is passed to the loss itself."""

    weight: NonNegativeFloat = 1.0
    """A factor on the loss."""


class NoiseLoss(Component):
    """Replaces a method's pseudo-label loss. A method with none gets one, with the prediction as the label.

    A method takes only one such plug-in. The formula is in the docstring of `loss_class`.
    """

    provides = frozenset({Capability.NOISE_LOSS})
    loss_class: type[nn.Module]

    class Options(NoiseOptions):
        pass

    def __init__(self, options: Any, setup: Setup) -> None:
        super().__init__(options, setup)
        self.loss = self.loss_class(**options.model_dump(exclude={"weight"}))

    def losses(self, step: Step) -> dict[str, Tensor]:
        labels = step.target.logits.argmax(1) if step.pseudo_labels is None else step.pseudo_labels
        logits = step.view_logits if Capability.VIEWS in self.needs else [step.target.logits]
        return {"pseudo_label": self.options.weight * step.pseudo_label_weight * self.loss(*logits, labels)}


class GCE(NoiseLoss):
    """Generalised cross-entropy on the pseudo-labels."""

    name = "gce"
    paper = "Zhang and Sabuncu, Generalized Cross Entropy Loss, NeurIPS 2018"
    loss_class = losses.GCE

    class Options(NoiseOptions):
        q: float = Field(0.7, gt=0, le=1)
        """Near 0 this is cross-entropy, and at 1 it is the absolute error."""


class SL(NoiseLoss):
    """Symmetric cross-entropy on the pseudo-labels."""

    name = "sl"
    paper = "Wang et al., Symmetric Cross Entropy for Robust Learning with Noisy Labels, ICCV 2019"
    loss_class = losses.SL

    class Options(NoiseOptions):
        a: NonNegativeFloat = 0.1
        """The weight of the cross-entropy."""
        b: NonNegativeFloat = 1.0
        """The weight of the reverse cross-entropy."""


class GJS(NoiseLoss):
    """Jensen-Shannon divergence between the pseudo-label and two augmented views."""

    name = "gjs"
    paper = "Englesson and Azizpour, Generalized Jensen-Shannon Divergence Loss, NeurIPS 2021"
    needs = frozenset({Capability.VIEWS})
    loss_class = losses.GJS

    class Options(NoiseOptions):
        pi: float = Field(0.5, gt=0, lt=1)
        """The label's weight in the mixture."""


class MAE(NoiseLoss):
    """The absolute error to the pseudo-labels."""

    name = "mae"
    paper = "Ghosh et al., Robust Loss Functions under Label Noise for Deep Neural Networks, AAAI 2017"
    loss_class = losses.MAE


class NCE(NoiseLoss):
    """Normalised cross-entropy on the pseudo-labels."""

    name = "nce"
    paper = "Ma et al., Normalized Loss Functions for Deep Learning with Noisy Labels, ICML 2020"
    loss_class = losses.NCE
