"""AaD: attracting and dispersing."""

from typing import Any

from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor

from acclimate import losses
from acclimate._engine.component import BaseOptions, Paper, Setup, Step
from acclimate._methods.banked import BankMethod


class AaD(BankMethod):
    """Predictions attract their neighbours' and disperse from the rest of the batch.

    Attracting and dispersing: `−Σ_k p_i · S_k + (1 + 10t)^−decay · Σ_{j≠i} p_i · p_j`, over the k nearest stored
    predictions `S` and the batch's other images j. It has no diversity term, so it takes no `--prior`. The values of k
    and the decay are our own choices.
    """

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

    @classmethod
    def paper_settings(cls, options: Any, paper: Paper) -> dict[str, Any]:
        return {f"{cls.name}.k": paper.pick(3, 3, 5, 5), f"{cls.name}.decay": paper.pick(2, 0, 5, 1)}

    def losses(self, step: Step) -> dict[str, Tensor]:
        near = self.bank.neighbours(step.target.index, self.options.k)
        dispersal = (1 + 10 * step.progress) ** -self.options.decay
        return {"aad": self.loss(step.target.logits, self.bank.scores[near], dispersal)}
