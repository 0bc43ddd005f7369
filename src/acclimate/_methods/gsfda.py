"""G-SFDA: generalised source-free adaptation, and the source training that gives a model its gates."""

from types import MappingProxyType
from typing import Any

import torch
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor, nn

from acclimate._engine.component import BaseOptions, Capability, Paper, Parts, Setup, Step
from acclimate._methods.banked import BankMethod
from acclimate._methods.supervised import SourceTraining, cross_entropy
from acclimate._models.top import Top
from acclimate._progress import say
from acclimate.losses import Diversity, NeighbourAgreement

_SHARPEST = 100.0


class GSFDA(BankMethod):
    """Agreement with neighbours. With a model from `train --gates`, it also protects the source's units.

    Generalised source-free adaptation: `−Σ_k log(p_i · S_k) + diversity · KL(p̄ ‖ prior)`, over the k nearest stored
    predictions `S`. With gates, it predicts through the target's, and multiplies each unit's gradients by one minus the
    source's. `evaluate --domain source` then predicts through the source's gate.
    """

    name = "gsfda"
    paper = "Yang et al., Generalized Source-free Domain Adaptation, ICCV 2021"
    provides = frozenset({Capability.DIVERSITY})
    source_options = MappingProxyType({"gates": True})

    class Options(BaseOptions):
        k: PositiveInt = 3
        """Neighbours of each image."""
        diversity: NonNegativeFloat = 1.0
        """The weight of the diversity term."""

    def __init__(self, options: Options, setup: Setup) -> None:
        super().__init__(options, setup)
        self.agreement = NeighbourAgreement(log=True)
        self.diversity = Diversity(setup.prior)

    @classmethod
    def preferred_tune(cls, paper: Paper | None) -> str:
        return "norm" if paper and paper.is_office else super().preferred_tune(paper)

    @classmethod
    def paper_settings(cls, options: Any, paper: Paper) -> dict[str, Any]:
        on_office = {"loop.lr": 1e-2} if paper.is_office else {}
        return on_office | {
            "loop.epochs": paper.pick(80, 25, 40, 40),
            f"{cls.name}.k": paper.pick(2, 2, 10, 5),
            "elr.beta": paper.pick(0.8, 0.9, 0.5, 0.8),
            "elr.weight": paper.pick(1, 1, 7, 12),
        }

    def prepare_top(self, top: Top) -> bool:
        if top.gates is None:
            say(
                "This model has no gates, so G-SFDA uses its neighbour loss alone and does not protect the accuracy "
                "on the source. Train the model with --gates for that."
            )
            return False
        is_changed = top.gate != "target"
        top.gate = "target"
        return is_changed

    def losses(self, step: Step) -> dict[str, Tensor]:
        near = self.bank.neighbours(step.target.index, self.options.k)
        return {
            "neighbours": self.agreement(step.target.logits, self.bank.scores[near]),
            "diversity": self.options.diversity * self.diversity(step.target.logits),
        }

    def edit_gradients(self, parts: Parts) -> None:
        """Hold back the weights of each unit as far as the source's gate uses it."""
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


class GatedSourceTraining(SourceTraining):
    """Source training through two learned gates over the neck's units, one for each domain.

    The loss is the cross-entropy through each gate, plus `sparsity` times the gates' mean.
    """

    def __init__(self, options: SourceTraining.Options, setup: Setup) -> None:
        super().__init__(options, setup)
        self.embedding = nn.Parameter(torch.randn(2, setup.width))
        self.sharpness = 1.0

    @classmethod
    def new_top(cls, options: Any, paper: Paper | None) -> dict[str, Any]:
        return super().new_top(options, paper) | {"gate": "source"}

    def prepare_top(self, top: Top) -> bool:
        # The loss applies both gates itself, so the model's own is on only for scoring.
        top.gate = None
        return True

    def finish_top(self, top: Top) -> None:
        top.gate = "source"

    def losses(self, step: Step) -> dict[str, Tensor]:
        # Gates are as sharp as they get by mid-run, so the later epochs train the model that is kept.
        self.sharpness = min(_SHARPEST, 1 + 2 * _SHARPEST * step.progress)
        gates = (self.sharpness * self.embedding).sigmoid()
        batch = step.target
        by_gate = [cross_entropy(batch, step.head(batch.features * gate), self.options.smoothing) for gate in gates]
        return {"cross_entropy": by_gate[0] + by_gate[1], "sparsity": self.options.sparsity * gates.mean()}

    def edit_gradients(self, parts: Parts) -> None:
        assert self.embedding.grad is not None and parts.top.gates is not None
        # Undo the sharpened sigmoid's saturation, so that a closed gate can open again.
        saturation = ((self.sharpness * self.embedding).clamp(-50, 50).cosh() + 1) / (self.embedding.cosh() + 1)
        self.embedding.grad *= _SHARPEST / self.sharpness * saturation
        self.embedding.clamp_(-6, 6)
        parts.top.gates.copy_((self.sharpness * self.embedding).sigmoid())
