"""Tent: test-time entropy minimisation."""

from typing import Any

from torch import Tensor, nn

from acclimate._engine.component import Parts, Step
from acclimate._methods.adabn import AdaBN
from acclimate.losses import Entropy


class Tent(AdaBN):
    """The target's statistics, and lower entropy through the normalisation layers' scales and shifts alone.

    Test-time entropy minimisation: the loss is `H(p) = −Σ_c p_c log p_c`. It defaults to `--tune norm`. It makes ten
    passes over a fixed target and then predicts, where the paper mostly adapts online, to each batch as it comes.
    """

    name = "tent"
    paper = "Wang et al., Tent: Fully Test-Time Adaptation by Entropy Minimization, ICLR 2021"
    freezes_head = True

    @classmethod
    def loop_settings(cls, options: Any) -> dict[str, Any]:
        # The paper's longer run on a fixed target has ten epochs, at one rate.
        return super().loop_settings(options) | {"epochs": 10, "weight_decay": 0, "decay": "none"}

    def losses(self, step: Step) -> dict[str, Tensor]:
        return {"entropy": Entropy()(step.target.logits)}

    def edit_gradients(self, parts: Parts) -> None:
        """Drop every gradient but those of the normalisation layers' scales and shifts."""
        for layer in parts.top.neck.modules():
            if isinstance(layer, nn.Linear):
                layer.zero_grad()
        # A deeper --tune would let the backbone's other layers learn too.
        for weight in parts.trunk:
            if weight.ndim != 1:
                weight.grad = None
