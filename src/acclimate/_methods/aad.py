from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor

from acclimate import losses
from acclimate._engine.component import BaseOptions, Setup, Step
from acclimate._methods.banked import BankMethod


class AaD(BankMethod):
    """Predictions attract their neighbours' and disperse from the rest of the batch."""

    name = "aad"
    paper = "Yang et al., Attracting and Dispersing, NeurIPS 2022"

    class Options(BaseOptions):
        k: PositiveInt = 3
        """Neighbours of each image."""
        decay: NonNegativeFloat = 1.0
        """The dispersal fades as (1 + 10t)^-decay. Use up to 5 for few classes."""

    def __init__(self, options: Options, setup: Setup) -> None:
        super().__init__(options, setup)
        self.loss = losses.AaD()

    def losses(self, step: Step) -> dict[str, Tensor]:
        near = self.bank.neighbours(step.target.index, self.options.k)
        dispersal = (1 + 10 * step.progress) ** -self.options.decay
        return {"aad": self.loss(step.target.logits, self.bank.scores[near], dispersal)}
