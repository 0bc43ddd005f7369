"""An ONNX file as a network that can be asked, but never trained."""

from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from acclimate._data.preprocessing import Preprocessing
from acclimate._errors import UsageError, first_line
from acclimate._models.onnx_preprocessing import EMBEDDINGS, as_served
from acclimate._models.onnx_runtime import session_of

_INPUT_TYPES = {"float": np.float32, "float16": np.float16, "double": np.float64, "uint8": np.uint8}


def open_session(graph: bytes | Path) -> Any:
    """Open a graph in ONNX Runtime, with as many threads as torch has. Raises UsageError if it cannot."""
    try:
        return session_of(graph, torch.get_num_threads())
    except Exception as error:
        # onnxruntime's errors share no base of their own.
        raise UsageError(f"onnxruntime cannot run this model: {first_line(error)[:300]}") from None


def input_type(session: Any) -> Any:
    """The NumPy type of the graph's input, or None for one that images cannot have."""
    return _INPUT_TYPES.get(session.get_inputs()[0].type.removeprefix("tensor(").removesuffix(")"))


def fixed_batch(session: Any) -> int | None:
    """The size of batch that the graph's input states, if it states one."""
    length = session.get_inputs()[0].shape[0]
    return length if isinstance(length, int) and length > 0 else None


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
        output: The name of the graph's output that holds the scores.
        is_rounded: The scores are a softmax that has been quantised, or is in half precision.
        batch: The one size of batch that the graph takes, where its input does not state that.
        alone: No two images may share a batch.
        served: The preprocessing that acclimate's export put in the graph.
        with_embeddings: Each row goes on with the `embeddings` of acclimate's export, which decide on review.
    """

    graph: Tensor

    def __init__(
        self,
        length: int,
        output: str,
        channels_last: bool,
        gives_probabilities: bool,
        is_rounded: bool = False,
        batch: int | None = None,
        alone: bool = False,
        served: dict[str, Any] | None = None,
        with_embeddings: bool = False,
    ) -> None:
        super().__init__()
        self.register_buffer("graph", torch.empty(length, dtype=torch.uint8))
        self._outputs = [output, EMBEDDINGS] if with_embeddings else [output]
        self._channels_last = channels_last
        self.gives_probabilities = gives_probabilities
        self._is_rounded = is_rounded
        self._batch = batch
        self._alone = alone
        self._served = Preprocessing.model_validate(served) if served else None

    def __deepcopy__(self, _: object) -> Self:
        """Nothing in it ever changes, and a session cannot be copied."""
        return self

    @cached_property
    def session(self) -> Any:
        return open_session(self.graph.numpy(force=True).tobytes())

    def forward(self, inputs: Tensor) -> Tensor:
        pixels = self._as_the_graph_takes(inputs.float().numpy(force=True))
        size = self._batch or fixed_batch(self.session)
        step = 1 if self._alone else size or len(pixels)
        batches = [self._asked(pixels[start : start + step], size) for start in range(0, len(pixels), step)]
        scores, *others = (torch.from_numpy(np.concatenate(output)).float() for output in zip(*batches, strict=True))
        return torch.cat([self.as_logits(scores), *others], 1).to(inputs.device)

    def as_logits(self, answers: Tensor) -> Tensor:
        """Turn the graph's scores into logits."""
        if self._is_rounded and answers.shape[1] > 1:
            answers = _summing_to_one(answers)
        if self.gives_probabilities:
            answers = answers.logit(1e-7) if answers.shape[1] == 1 else answers.clamp_min(1e-30).log()
        return answers

    def _as_the_graph_takes(self, pixels: np.ndarray) -> np.ndarray:
        if self._served:
            return np.ascontiguousarray(as_served(pixels, self._served))
        kind = input_type(self.session)
        if self._channels_last:
            pixels = pixels.transpose(0, 2, 3, 1)
        if kind is np.uint8:
            pixels = pixels.round().clip(0, 255)
        return np.ascontiguousarray(pixels, kind)

    def _asked(self, pixels: np.ndarray, size: int | None) -> list[np.ndarray]:
        """Run the graph once. One that takes only batches of one `size` gets a smaller one filled up with repeats."""
        batch = np.resize(pixels, (size, *pixels.shape[1:])) if size else pixels
        try:
            answers = self.session.run(self._outputs, {self.session.get_inputs()[0].name: batch})
        except Exception as error:
            raise ValueError(" ".join(str(error).split())[:300]) from None
        return [answer.reshape(len(batch), -1)[: len(pixels)] for answer in answers]
