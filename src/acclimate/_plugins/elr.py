"""Early-learning regularisation (ELR), added to any method."""

from pydantic import Field
from torch import Tensor

from acclimate._engine.component import BaseOptions, Capability, Component, Setup, Step
from acclimate.losses import ELR


class ELRPlugin(Component):
    """Holds each prediction to its running average, against the memorising of wrong labels.

    It adds `λ · log(1 − ȳ · p)`, where `ȳ` is the image's running average prediction, to any method but `elr` itself.
    The defaults are those that Yi et al. (ICLR 2023) use with SHOT on Office-31. `--recipe paper` has their others.
    """

    name = "elr"
    paper = "Liu et al., Early-Learning Regularization Prevents Memorization of Noisy Labels, NeurIPS 2020"
    provides = frozenset({Capability.ELR})

    class Options(BaseOptions):
        beta: float = Field(0.7, ge=0, lt=1)
        """The momentum of each image's running average."""
        weight: float = Field(1.0, ge=0, alias="lambda")
        """The paper's λ, which is also accepted as `lambda`."""

    def __init__(self, options: Options, setup: Setup) -> None:
        super().__init__(options, setup)
        self.elr = ELR(setup.images, setup.classes, options.beta)

    def losses(self, step: Step) -> dict[str, Tensor]:
        return {"elr": self.options.weight * self.elr(step.target.logits, step.target.index)}
