"""An ONNX file as a network that can be asked, but never trained."""

from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor, nn

from acclimate._models.onnx_asking import LEAST_LONE_PROBABILITY, LEAST_PROBABILITY, Asking
from acclimate._models.onnx_runtime import open_session


class OnnxNetwork(nn.Module):
    """Gives logits for N x C x H x W inputs. The file's bytes are a buffer, so they are stored as weights are.

    Args:
        length: The size of the file, in bytes.
        asking: The fields of `Asking`.
    """

    graph: Tensor

    def __init__(self, length: int, **asking: Any) -> None:
        super().__init__()
        self.register_buffer("graph", torch.empty(length, dtype=torch.uint8))
        self.asking = Asking(**asking)

    def __deepcopy__(self, _: object) -> Self:
        """Nothing in it ever changes, and a session cannot be copied."""
        return self

    @cached_property
    def session(self) -> Any:
        return open_session(self.graph.numpy(force=True).tobytes())

    def forward(self, inputs: Tensor) -> Tensor:
        scores, *others = map(torch.from_numpy, self.asking.answers(self.session, inputs.float().numpy(force=True)))
        # `Asking.logits` does the same, but NumPy's logarithm may round otherwise, and the cache holds these.
        if self.asking.gives_probabilities:
            is_lone = scores.shape[1] == 1
            scores = scores.logit(LEAST_LONE_PROBABILITY) if is_lone else scores.clamp_min(LEAST_PROBABILITY).log()
        return torch.cat([scores, *others], 1).to(inputs.device)
