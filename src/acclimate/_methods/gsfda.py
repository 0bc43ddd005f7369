from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor

from acclimate._engine.component import BaseOptions, Parts, Setup, Step
from acclimate._methods.banked import BankMethod
from acclimate.losses import Diversity, NeighbourAgreement


class GSFDA(BankMethod):
    """Agreement with neighbours. With a model from `train --gates`, it also protects the source's units."""

    name = "gsfda"
    paper = "Yang et al., Generalized Source-free Domain Adaptation, ICCV 2021"
    provides = frozenset({"a diversity term", "gates"})

    class Options(BaseOptions):
        k: PositiveInt = 3
        """Neighbours of each image."""
        diversity: NonNegativeFloat = 1.0
        """The weight of the diversity term."""

    def __init__(self, options: Options, setup: Setup) -> None:
        super().__init__(options, setup)
        self.agreement, self.diversity = NeighbourAgreement(log=True), Diversity(setup.prior)

    def losses(self, step: Step) -> dict[str, Tensor]:
        near = self.bank.neighbours(step.target.index, self.options.k)
        return {
            "neighbours": self.agreement(step.target.logits, self.bank.scores[near]),
            "diversity": self.options.diversity * self.diversity(step.target.logits),
        }

    def edit_gradients(self, parts: Parts) -> None:
        if parts.top.gates is None:
            return
        free = 1 - parts.top.gates[0]
        for parameter in parts.top.neck.parameters():
            if parameter.grad is not None:
                parameter.grad *= free[:, None] if parameter.ndim == 2 else free
        for parameter in parts.top.head.parameters():
            if parameter.grad is not None:
                # The head's bias and scale serve both domains.
                parameter.grad *= free if parameter.ndim == 2 else 0
