"""MCC: minimum class confusion."""

from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor

from acclimate import losses
from acclimate._engine.component import BaseOptions, Step
from acclimate._methods.supervised import WithSource, cross_entropy


class MCC(WithSource):
    """The source's labels, and as little confusion between classes as can be on the target.

    Minimum class confusion: the source's cross-entropy, plus `weight` times `losses.MCC` of the target's logits.
    """

    name = "mcc"
    paper = "Jin et al., Minimum Class Confusion for Versatile Domain Adaptation, ECCV 2020"

    class Options(BaseOptions):
        temperature: PositiveFloat = 2.5
        """Softens the predictions before their confusion is measured."""
        weight: NonNegativeFloat = 1.0
        """The weight of the confusion."""

    def losses(self, step: Step) -> dict[str, Tensor]:
        confusion = losses.MCC(self.options.temperature)(step.target.logits)
        return {"source": cross_entropy(step.source), "confusion": self.options.weight * confusion}
