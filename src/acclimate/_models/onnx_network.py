"""An ONNX file as a network that can be asked, but never trained."""

from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor, nn

from acclimate._models.onnx_asking import LEAST_LONE_PROBABILITY, LEAST_PROBABILITY, Asking
from acclimate._models.onnx_runtime import open_session


def _summing_to_one(rounded: Tensor) -> Tensor:
    """Make rounded probabilities add up to one.

    Rounding a softmax's many small probabilities adds up to much, and the likeliest class must not pay for it.
    """
    filled = rounded + (1 - rounded.sum(1, keepdim=True)).clamp_min(1e-5) / rounded.shape[1]
    top, place = filled.max(1, keepdim=True)
    rest = filled.scatter(1, place, 0)
    shrinking = ((1 - top).clamp_min(1e-5) / rest.sum(1, keepdim=True)).clamp_max(1)
    return (rest * shrinking).scatter(1, place, top)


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
        return torch.cat([self.as_logits(scores), *others], 1).to(inputs.device)

    def as_logits(self, answers: Tensor) -> Tensor:
        """Turn the graph's scores into logits."""
        if self.asking.is_rounded and answers.shape[1] > 1:
            answers = _summing_to_one(answers)
        if not self.asking.gives_probabilities:
            return answers
        if answers.shape[1] == 1:
            return answers.logit(LEAST_LONE_PROBABILITY)
        return answers.clamp_min(LEAST_PROBABILITY).log()
