"""Early-learning regularisation (ELR) as a method of its own. `_plugins/elr.py` adds it to another."""

from typing import Any

from pydantic import Field
from torch import Tensor

from acclimate._engine.component import BaseOptions, Capability, Component, Paper, Setup, Step
from acclimate.losses import ELR


class ELRAlone(Component):
    """The early-learning term with no other loss, and the head frozen.

    The loss is `log(1 − ȳ · p)`, where `ȳ` is the image's running average prediction. It is how we read the paper's
    "Source Only + ELR", which has no λ and no released program. The other reading is `self-train --with elr`.
    """

    name = "elr"
    paper = "Yi et al., When Source-Free Domain Adaptation Meets Learning with Noisy Labels, ICLR 2023"
    provides = frozenset({Capability.ELR})
    freezes_head = True

    class Options(BaseOptions):
        beta: float = Field(0.9, ge=0, lt=1)
        """The momentum of each image's running average."""

    def __init__(self, options: Options, setup: Setup) -> None:
        super().__init__(options, setup)
        self.elr = ELR(setup.images, setup.classes, options.beta)

    @classmethod
    def loop_settings(cls, options: Any) -> dict[str, Any]:
        # The averages start at zero, so this one loss is small for many epochs, and decay would outweigh it.
        return {"lr": 0.05, "weight_decay": 0}

    @classmethod
    def paper_settings(cls, options: Any, paper: Paper) -> dict[str, Any]:
        return {"elr.beta": paper.pick(0.9, 0.99, 0.99, 0.9)}

    def losses(self, step: Step) -> dict[str, Tensor]:
        return {"elr": self.elr(step.target.logits, step.target.index)}
