"""Any image network, seen as a function from images to feature vectors."""

import hashlib
import inspect
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn

from acclimate._errors import UsageError, first_line
from acclimate._models.architectures import Architecture

_RESIZE = "interpolate_pos_encoding"


class Trunk(nn.Module):
    """A backbone, or a classifier whose last linear layer has been taken out."""

    def __init__(self, network: nn.Module, architecture: Architecture) -> None:
        super().__init__()
        self.network = network
        self.architecture = architecture
        # Without this, transformers' ViTs refuse any size but the one that they were trained at.
        resizes = architecture.library == "transformers" and _RESIZE in inspect.signature(network.forward).parameters
        self._options = {_RESIZE: True} if resizes else {}

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        if self.architecture.library == "custom":
            # A user's forward may call `view`, which channels-last tensors do not allow.
            inputs = inputs.contiguous()
        return self._vectors(self.network(inputs, **self._options))

    def _vectors(self, output: Any) -> torch.Tensor:
        for name in ("logits", "pooler_output"):
            if getattr(output, name, None) is not None:
                return getattr(output, name).flatten(1)
        if hasattr(output, "last_hidden_state"):
            hidden = output.last_hidden_state
            if hidden.ndim == 4:
                return hidden.mean((2, 3))
            has_class_token = hasattr(getattr(self.network, "embeddings", None), "cls_token")
            return hidden[:, 0] if has_class_token else hidden.mean(1)
        return (output[0] if isinstance(output, tuple | list) else output).flatten(1)

    def prepare(self, example: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Get ready to run on inputs like `example`. Returns a fixed probe of that shape, and its features."""
        self.to(example.device).eval()
        if self.architecture.library != "custom":
            self.to(memory_format=torch.channels_last)
        probe = torch.linspace(-1, 1, example.numel(), device=example.device).view(example.shape)
        with self.explaining_refusals(probe):
            return probe, self.respond(probe)

    @staticmethod
    @contextmanager
    def explaining_refusals(inputs: torch.Tensor) -> Iterator[None]:
        try:
            yield
        except (RuntimeError, AssertionError, ValueError) as error:
            if isinstance(error, torch.OutOfMemoryError | UsageError) or "allocate memory" in str(error):
                raise
            raise UsageError(
                f"The model cannot take inputs of shape {tuple(inputs.shape[1:])}: {first_line(error)}\n"
                "Check the image size and the preprocessing."
            ) from error

    @torch.no_grad()
    def respond(self, probe: torch.Tensor) -> torch.Tensor:
        """The features for a probe, once it is seen that nothing runs after the layer that was taken as the head."""
        if self.architecture.head is None:
            return self(probe)
        tapped: list[torch.Tensor] = []
        place = self.network.get_submodule(self.architecture.head)
        with place.register_forward_pre_hook(lambda _, arguments: tapped.append(arguments[0].clone())):
            features = self(probe)
        if not (tapped and torch.equal(tapped[-1], features)):
            raise UsageError(
                f"{self.architecture.name} does not end in its linear layer {self.architecture.head!r}. Remove what "
                "follows it, such as a softmax, or name the last layer with acclimate.wrap(..., head=NAME)."
            )
        return features

    def fingerprint(self, without: Collection[nn.Module] = ()) -> str:
        """A hash of the architecture and weights, apart from the weights of the modules in `without`."""
        architecture = self.architecture
        config = {key: value for key, value in architecture.config.items() if key != "transformers_version"}
        digest = hashlib.sha256(f"{architecture.library} {architecture.name} {sorted(config.items())}".encode())
        left_out = {name for name, module in self.network.named_modules() if module in without}
        for key, tensor in self.network.state_dict().items():
            if key.rpartition(".")[0] not in left_out:
                digest.update(f"{key}{tuple(tensor.shape)}".encode())
                digest.update(tensor.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy())
        return digest.hexdigest()


def find_head(network: nn.Module, class_count: int) -> str:
    """The name of the last linear layer that has an output for each class."""
    linears = [(name, module) for name, module in network.named_modules() if isinstance(module, nn.Linear)]
    fitting = [name for name, module in linears if module.out_features == class_count]
    if not linears:
        raise UsageError(f"{type(network).__name__} has no linear layer. The classifier must end in an nn.Linear.")
    if not fitting:
        name, last = linears[-1]
        raise UsageError(
            f"{class_count} class names were given, but the last linear layer ({name}) has {last.out_features} outputs."
        )
    return fitting[-1]
