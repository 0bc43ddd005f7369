"""NRC: neighbourhood reciprocity clustering."""

from typing import Any

import torch
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor

from acclimate._engine.component import BaseOptions, Capability, Paper, Setup, Step
from acclimate._methods.banked import BankMethod
from acclimate.losses import Diversity, NeighbourAgreement

_WEAK_AFFINITY = 0.1


class NRC(BankMethod):
    """Agreement with neighbours, trusting most those that are neighbours both ways.

    Neighbourhood reciprocity clustering: `−Σ_k A_ik p_i · S_k` over the k nearest stored predictions `S`, where `A`
    is 1 for a reciprocal neighbour and 0.1 otherwise. The neighbours' own m neighbours count with 0.1, and
    `diversity · KL(p̄ ‖ prior)` is added. By default the paper's term for an image's own prediction is left out, as it
    is in the authors' program.
    """

    name = "nrc"
    paper = (
        "Yang et al., Exploiting the Intrinsic Neighborhood Structure for Source-free Domain Adaptation, NeurIPS 2021"
    )
    provides = frozenset({Capability.DIVERSITY})

    class Options(BaseOptions):
        k: PositiveInt = 3
        """Neighbours of each image."""
        m: PositiveInt = 2
        """Neighbours of each neighbour."""
        self_weight: NonNegativeFloat = 0.0
        """The weight of agreement with the image's own prediction. The paper has 1, and its program 0."""
        diversity: NonNegativeFloat = 1.0
        """The weight of the diversity term."""

    def __init__(self, options: Options, setup: Setup) -> None:
        super().__init__(options, setup, max(options.k, options.m))
        self.agreement = NeighbourAgreement()
        self.diversity = Diversity(setup.prior)

    @classmethod
    def paper_settings(cls, options: Any, paper: Paper) -> dict[str, Any]:
        on_office = {"loop.weight_decay": 5e-4, "loop.decay": "none"} if paper.is_office else {}
        return on_office | {
            "loop.epochs": paper.pick(40, 40, 30, 60),
            f"{cls.name}.k": paper.pick(3, 3, 5, 5),
            f"{cls.name}.m": paper.pick(2, 2, 5, 5),
            f"{cls.name}.self_weight": 1,
            "elr.beta": paper.pick(0.5, 0.6, 0.5, 0.8),
            "elr.weight": paper.pick(1, 3, 3, 3),
        }

    def losses(self, step: Step) -> dict[str, Tensor]:
        logits = step.target.logits
        index = step.target.index
        scores = self.bank.scores
        near = self.bank.neighbours(index, self.options.k)
        expanded = self.bank.neighbours(near, self.options.m)
        is_reciprocal = (expanded == index[:, None, None]).any(2)
        affinity = torch.where(is_reciprocal, 1.0, _WEAK_AFFINITY)
        return {
            "neighbours": self.agreement(logits, scores[near], affinity),
            "expanded": _WEAK_AFFINITY * self.agreement(logits, scores[expanded.flatten(1)]),
            "self": self.options.self_weight * self.agreement(logits, scores[index, None]),
            "diversity": self.options.diversity * self.diversity(logits),
        }
