"""The freeze boundary: which part of a backbone trains, and how to run the parts on each side of it."""

import re
from contextlib import suppress
from typing import Any, Literal

import torch
from torch import nn

from acclimate._models.trunk import Trunk

Tune = Literal["head", "norm", "last", "all"]
# As shares of the parameters: a child with more is only a container, and one with fewer is no stage.
_WRAPPER_SHARE = 0.8
_STAGE_SHARE = 0.03
_HEAD_NAME = re.compile(r"head|pool|classifier|pre_logits|^fc|^aux", re.IGNORECASE)


class _ReachedBoundaryError(Exception):
    """Ends a forward pass at the boundary."""


class FreezeBoundary(nn.Module):
    """A trunk cut in two. `before` is frozen, so its output can be cached; calling the boundary runs the rest.

    Attributes:
        position: What `before` returns: "features", the input of the last "stage", or the "pixels" themselves.
    """

    def __init__(self, trunk: Trunk, tune: Tune, example: torch.Tensor) -> None:
        super().__init__()
        self.trunk = trunk.eval()
        self.example = example
        self.stage_name = ""
        self.position: Literal["features", "stage", "pixels"] = "pixels"
        self.tuned: list[nn.Module] = []
        if tune == "norm":
            self.tuned = [module for module in trunk.modules() if _is_normalisation(module)]
        elif tune == "all":
            self.tuned = list(trunk.modules())
        elif tune == "last" and _size(trunk):
            self.stage_name = _last_stage(trunk.network)
            self.tuned = self._modules_from_stage()
            self.position = "stage" if self._cuts_cleanly() else "pixels"
        if not self.trainable():
            self.position = "features"
            self.tuned = []

    @property
    def _stage(self) -> nn.Module:
        return self.trunk.network.get_submodule(self.stage_name)

    def trainable(self) -> list[nn.Parameter]:
        """The tuned layers' parameters, each once."""
        parameters = (parameter for module in self.tuned for parameter in module.parameters(recurse=False))
        return list(dict.fromkeys(parameters))

    def train(self, mode: bool = True) -> "FreezeBoundary":
        """Only the tuned layers leave evaluation mode, so the frozen ones keep their statistics."""
        self.training = mode
        for module in self.tuned:
            module.training = mode
        return self

    def before(self, inputs: torch.Tensor) -> torch.Tensor:
        """Run the frozen part."""
        if self.position == "features":
            return self.trunk(inputs)
        if self.position == "pixels":
            return inputs
        reached = []

        def stop(_: nn.Module, arguments: tuple[Any, ...]) -> None:
            reached.append(arguments[0])
            raise _ReachedBoundaryError

        with self._stage.register_forward_pre_hook(stop), suppress(_ReachedBoundaryError):
            self.trunk(inputs)
        return reached[0]

    def forward(self, activations: torch.Tensor) -> torch.Tensor:
        """Run the tuned part on what `before` gave, and return the features."""
        if self.position == "features":
            return activations
        if self.position == "pixels":
            return self.trunk(activations)
        # No library can start a network midway. So one stand-in image runs up to the stage, and the batch takes
        # its place there.
        with self._stage.register_forward_pre_hook(lambda _, arguments: (activations.clone(), *arguments[1:])):
            return self.trunk(self.example.to(activations.device))

    @torch.no_grad()
    def _modules_from_stage(self) -> list[nn.Module]:
        """The last stage's modules, and those that first run after it."""
        called: list[nn.Module] = []

        def note(module: nn.Module, _: object) -> None:
            called.append(module)

        hooks = [module.register_forward_pre_hook(note) for module in self.trunk.modules()]
        self.trunk(self.example)
        for hook in hooks:
            hook.remove()
        inside = list(self._stage.modules())
        start = next((order for order, module in enumerate(called) if module in inside), len(called))
        earlier = set(called[:start])
        return list(dict.fromkeys(inside + [module for module in called[start:] if module not in earlier]))

    @torch.no_grad()
    def _cuts_cleanly(self) -> bool:
        """Whether only the stage's input crosses the boundary. A skip connection around the stage would too."""
        self.position = "stage"
        probe = torch.cat([self.example * 0.5 + 0.1, self.example * -0.7])
        try:
            cut = self(self.before(probe))
            whole = self.trunk(probe)
        except (RuntimeError, IndexError, AttributeError):
            return False
        return cut.shape == whole.shape and torch.allclose(cut, whole, atol=1e-4, rtol=1e-3)


def _is_normalisation(module: nn.Module) -> bool:
    is_leaf = all(parameter.ndim <= 1 for parameter in module.parameters())
    return is_leaf and "norm" in type(module).__name__.lower()


def _size(module: nn.Module) -> int:
    return sum(parameter.numel() for parameter in module.parameters())


def _is_ending(name: str, module: nn.Module) -> bool:
    """A lone projection or a pooling head, which follows the stages and is none itself."""
    layers = sum(parameter.ndim > 1 for parameter in module.parameters())
    return layers < 2 or bool(_HEAD_NAME.search(name))


def _last_stage(module: nn.Module) -> str:
    """The name of the last sizeable block before any ending, by our own heuristic.

    It looks inside any container that holds nearly all the rest.
    """
    total = _size(module)
    children = [(name, child) for name, child in module.named_children() if _size(child) >= _STAGE_SHARE * total]
    if not children:
        return ""
    while _is_ending(*children[-1]) and not all(_is_ending(*child) for child in children):
        total -= _size(children.pop()[1])
    name, last = children[-1]
    is_wrapper = _size(last) > _WRAPPER_SHARE * total or isinstance(last, nn.ModuleList)
    inner = _last_stage(last) if is_wrapper else ""
    return f"{name}.{inner}" if inner else name
