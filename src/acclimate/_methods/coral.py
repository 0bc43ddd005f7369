"""Deep CORAL: correlation alignment."""

from pydantic import NonNegativeFloat
from torch import Tensor

from acclimate import losses
from acclimate._engine.component import BaseOptions, Step
from acclimate._methods.supervised import WithSource, cross_entropy


class CORAL(WithSource):
    """The source's labels, and equal feature covariances in both domains.

    Correlation alignment: the source's cross-entropy, plus `weight · ‖C_s − C_t‖²_F / 4d²` for the covariances of the
    neck's d features in a batch.
    """

    name = "coral"
    paper = "Sun and Saenko, Deep CORAL: Correlation Alignment for Deep Domain Adaptation, 2016"

    class Options(BaseOptions):
        weight: NonNegativeFloat = 10.0
        """The weight of the distance between the covariances."""

    def losses(self, step: Step) -> dict[str, Tensor]:
        assert step.source is not None
        distance = losses.CORAL()(step.source.features, step.target.features)
        return {"source": cross_entropy(step.source), "coral": self.options.weight * distance}
