"""SGD through torch's own fused step. Its optimiser classes import the compiler, which takes longer than most fits."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.sgd import sgd


class SGD:
    """As much of `torch.optim.SGD` as the loop uses. It resumes from that one's checkpoints too."""

    def __init__(
        self, parameters: list[nn.Parameter], lr: float, momentum: float, weight_decay: float, nesterov: bool
    ) -> None:
        self._parameters = parameters
        self.defaults = {"lr": lr, "momentum": momentum, "weight_decay": weight_decay, "nesterov": nesterov}
        self.param_groups: list[dict[str, Any]] = [{**self.defaults, "dampening": 0, "maximize": False}]
        self._momenta: dict[int, Tensor] = {}

    def zero_grad(self) -> None:
        for parameter in self._parameters:
            parameter.grad = None

    @torch.no_grad()
    def step(self) -> None:
        gradients = {number: each.grad for number, each in enumerate(self._parameters) if each.grad is not None}
        parameters: list[Tensor] = [self._parameters[number] for number in gradients]
        momenta = [self._momenta.get(number) for number in gradients]
        sgd(parameters, list(gradients.values()), momenta, fused=True, **self.param_groups[0])
        # The first step fills the list.
        self._momenta |= {number: each for number, each in zip(gradients, momenta, strict=True) if each is not None}

    def state_dict(self) -> dict[str, Any]:
        return {
            "state": {number: {"momentum_buffer": each} for number, each in self._momenta.items()},
            "param_groups": [self.param_groups[0] | {"params": list(range(len(self._parameters)))}],
        }

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        # The fused step needs each momentum laid out in memory as its parameter is.
        self._momenta = {
            number: torch.empty_like(self._parameters[number]).copy_(state["momentum_buffer"])
            for number, state in saved["state"].items()
        }
