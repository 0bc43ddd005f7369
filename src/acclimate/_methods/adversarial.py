"""What the adversarial methods share."""

import math
from typing import Any

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor

from acclimate._engine.component import BaseOptions, Batch, Capability, Paper, Setup, Step
from acclimate._methods.supervised import WithSource
from acclimate.losses import GradientReversal, dropout_variance

_PASS_ROWS = 1024
_MEASURING_PASSES = 10


class AdversaryOptions(BaseOptions):
    """The options that every adversarial method has."""

    hidden: PositiveInt = 256
    """The adversary's width. The papers use 1024."""
    dropout: float = Field(0.5, ge=0, lt=1)
    """The adversary's dropout."""
    ramp: PositiveFloat = 20.0
    """The reversal's strength rises as 2 / (1 + exp(-ramp · t)) - 1."""
    strength: NonNegativeFloat = 1.0
    """The strength that the reversal rises to."""
    smoothing: float = Field(0.0, ge=0, lt=1)
    """Label smoothing on the source."""


class Adversarial(WithSource):
    """A method in which an adversary tells the domains apart, and the features learn to fool it.

    Beside the defaults of `WithSource`, the adversary is 256 wide, where the papers' is 1,024. The reversal's strength
    rises with the share of training that is done, and not with the number of steps, so a short run reaches it too.
    """

    provides = frozenset({Capability.DISCRIMINATOR})
    table = "transferability"

    def __init__(self, options: Any, setup: Setup) -> None:
        super().__init__(options, setup)
        self.reversal = GradientReversal()

    @classmethod
    def paper_settings(cls, options: Any, paper: Paper) -> dict[str, Any]:
        # The ramp is in thousands of steps, and an epoch is one thousand.
        own = {"hidden": 1024, "ramp": paper.shared["loop.epochs"], "smoothing": 0}
        return {f"{cls.name}.{name}": value for name, value in own.items()}

    def reversed_features(self, step: Step) -> Tensor:
        """The source's rows and then the target's, behind the gradient reversal."""
        # tanh(x / 2) is DANN's 2 / (1 + exp(-x)) - 1.
        strength = self.options.strength * math.tanh(self.options.ramp * step.progress / 2)
        return self.reversal(both_domains(step).features, strength)

    def sample_beliefs(self, batch: Batch, passes: int) -> Tensor:
        """The adversary's belief that each image is from the source: passes x images, with dropout and no reversal."""
        raise NotImplementedError

    def density_ratio(self, batch: Batch) -> Tensor:
        """How much likelier each image is under the target than under the source."""
        raise NotImplementedError

    def measure(self, batch: Batch) -> dict[str, Tensor]:
        uncertainty = self.uncertainty(batch, _MEASURING_PASSES)
        return {"density_ratio": self.density_ratio(batch), "uncertainty": uncertainty}

    def uncertainty(self, batch: Batch, passes: int) -> Tensor:
        """Each image's variance by Monte Carlo dropout."""
        parts = zip(
            batch.index.split(_PASS_ROWS), batch.features.split(_PASS_ROWS), batch.logits.split(_PASS_ROWS), strict=True
        )
        return torch.cat([dropout_variance(self.sample_beliefs(Batch(*part), passes)) for part in parts])


def both_domains(step: Step) -> Batch:
    """The step's source images and then its target images, as one batch."""
    assert step.source is not None
    index = torch.cat([step.source.index, step.target.index])
    features = torch.cat([step.source.features, step.target.features])
    logits = torch.cat([step.source.logits, step.target.logits])
    return Batch(index, features, logits)


def by_domain(values: Tensor, step: Step) -> tuple[Tensor, Tensor]:
    """Split rows in the order of `both_domains` into the source's and the target's."""
    cut = len(values) - len(step.target.index)
    return values[:cut], values[cut:]
