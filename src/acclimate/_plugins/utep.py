"""UTEP: unbiased transferability, by modelling the discriminator's uncertainty."""

import torch
from pydantic import Field, NonNegativeFloat
from torch import Tensor
from torch.nn import functional

from acclimate._engine.component import BaseOptions, Batch, Capability, Component, Epoch, Setup, Step
from acclimate._methods.adversarial import both_domains
from acclimate.losses import BiasLoss, PseudoLabelLoss, normalise_uncertainty


class UTEP(Component):
    """Weights images by the discriminator's uncertainty, lowers that uncertainty, and adds pseudo-labels.

    It works with every adversarial method. An image's uncertainty `u` is the variance of the discriminator's output
    under dropout. Once an epoch, from the second, it is scaled to `μ = (u − min u) / max u` within each domain. Then:

    - the image's adversarial loss is weighted by `1 + μ`;
    - `bias · Σ u²` is added, which the discriminator and the features both lower (`losses.BiasLoss`);
    - `pseudo_label` times `losses.PseudoLabelLoss` is added, on the images of both domains.

    The first and the last follow the authors' program, which covers only DANN. The second follows their paper, where
    the program has the mean of `u²` under a rising weight. Neither defines UTEP for MDD: see `MDD.sample_beliefs`.
    """

    name = "utep"
    paper = "Hu et al., Learning Unbiased Transferability for Domain Adaptation by Uncertainty Modeling, ECCV 2022"
    needs = frozenset({Capability.DISCRIMINATOR})
    source_uncertainty: Tensor
    target_uncertainty: Tensor

    class Options(BaseOptions):
        weighting: bool = True
        """Weight each image's adversarial loss by 1 + μ."""
        bias: NonNegativeFloat = 0.01
        """The weight of the bias loss; 0 switches it off."""
        pseudo_label: NonNegativeFloat = 1.0
        """The weight of the positive and negative pseudo-label loss; 0 switches it off."""
        discount: bool = True
        """Scale the target's predictions by 1 - μ in the pseudo-label loss."""
        positive: float = Field(0.7, gt=0.5, le=1)
        """A class at least this likely is a positive label."""
        negative: float = Field(0.2, ge=0, le=0.5)
        """A class at most this likely is a negative label."""
        passes: int = Field(10, ge=2)
        """Dropout passes for each epoch's μ."""
        bias_passes: int = Field(3, ge=2)
        """Dropout passes for each step's bias loss."""

    def __init__(self, options: Options, setup: Setup) -> None:
        super().__init__(options, setup)
        self.register_buffer("source_uncertainty", torch.zeros(setup.source_images))
        self.register_buffer("target_uncertainty", torch.zeros(setup.images))
        self.bias_loss = BiasLoss()
        self.pseudo_label_loss = PseudoLabelLoss(options.positive, options.negative)
        self._method = lambda: setup.method  # Not a submodule: the loop holds it already.

    def refresh(self, epoch: Epoch) -> None:
        if epoch.number > 0 and (self.options.weighting or self.options.discount):
            self.source_uncertainty.copy_(self._uncertainty(epoch.source))
            self.target_uncertainty.copy_(self._uncertainty(epoch.target))

    def _uncertainty(self, domain: Batch) -> Tensor:
        """The paper's μ for all the images of one domain."""
        return normalise_uncertainty(self._method().uncertainty(domain, self.options.passes))

    def prepare(self, step: Step) -> None:
        assert step.source is not None
        if self.options.weighting:
            step.source_weights = 1 + self.source_uncertainty[step.source.index]
            step.target_weights = 1 + self.target_uncertainty[step.target.index]

    def losses(self, step: Step) -> dict[str, Tensor]:
        assert step.source is not None
        options = self.options
        both = both_domains(step)
        losses = {}
        if options.bias:
            losses["bias"] = options.bias * self.bias_loss(self._method().sample_beliefs(both, options.bias_passes))
        if options.pseudo_label:
            # The source's predictions are never discounted.
            uncertainty = functional.pad(self.target_uncertainty[step.target.index], (len(step.source.index), 0))
            loss = self.pseudo_label_loss(both.logits, uncertainty if options.discount else None)
            losses["positive_negative"] = options.pseudo_label * loss
        return losses
