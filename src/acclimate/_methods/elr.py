from pydantic import Field
from torch import Tensor

from acclimate._engine.component import Component, Options, Setup, Step
from acclimate.losses import ELR


class ELRAlone(Component):
    """The early-learning term with no other loss."""

    name = "elr"
    paper = "Yi et al., When Source-Free Domain Adaptation Meets Learning with Noisy Labels, ICLR 2023"
    provides = frozenset({"the ELR term"})

    class Options(Options):
        beta: float = Field(0.9, ge=0, lt=1)
        """The momentum of each image's running average."""

    def __init__(self, options: Options, setup: Setup) -> None:
        super().__init__(options, setup)
        self.elr = ELR(setup.images, setup.classes, options.beta)

    def losses(self, step: Step) -> dict[str, Tensor]:
        return {"elr": self.elr(step.target.logits, step.target.index)}
