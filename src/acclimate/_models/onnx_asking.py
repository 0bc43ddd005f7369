"""How an ONNX graph is asked about a batch of inputs. This needs no torch."""

from typing import Any

import numpy as np
from pydantic import BaseModel, ConfigDict

from acclimate._data.preprocessing import Preprocessing, refusal_of
from acclimate._models.onnx_preprocessing import EMBEDDINGS, as_served
from acclimate._models.onnx_runtime import fixed_batch, input_type

# Their logarithms must be finite: of one of several probabilities, and of a lone one and its complement.
LEAST_PROBABILITY = 1e-30
LEAST_LONE_PROBABILITY = 1e-7


class Asking(BaseModel):
    """What a graph takes, and where its scores are. A model that is an ONNX file stores this as its `config`.

    Attributes:
        output: The name of the graph's output that holds the scores.
        is_rounded: The scores are a softmax that has been quantised, or is in half precision.
        batch: The one size of batch that the graph takes, where its input does not state that.
        alone: No two images may share a batch.
        served: The preprocessing that acclimate's export put in the graph.
        with_embeddings: Each row goes on with the `embeddings` of acclimate's export, which decide on review.
    """

    model_config = ConfigDict(frozen=True)

    output: str
    channels_last: bool = False
    gives_probabilities: bool = False
    is_rounded: bool = False
    batch: int | None = None
    alone: bool = False
    served: Preprocessing | None = None
    with_embeddings: bool = False

    def answers(self, session: Any, inputs: np.ndarray) -> list[np.ndarray]:
        """The scores for N x C x H x W inputs, and any embeddings, in float32. Raises UsageError if the graph fails."""
        pixels = self._as_the_graph_takes(session, inputs)
        size = self.batch or fixed_batch(session)
        step = 1 if self.alone else size or len(pixels)
        starts = range(0, len(pixels), step)
        try:
            batches = [self._asked(session, pixels[start : start + step], size) for start in starts]
        except ValueError as error:
            raise refusal_of(inputs.shape[1:], error) from error
        scores, *others = (np.concatenate(parts).astype(np.float32, copy=False) for parts in zip(*batches, strict=True))
        if self.is_rounded and scores.shape[1] > 1:
            scores = _summing_to_one(scores)
        return [scores, *others]

    def logits(self, session: Any, inputs: np.ndarray) -> list[np.ndarray]:
        """`answers`, with the scores as logits."""
        scores, *others = self.answers(session, inputs)
        if self.gives_probabilities and scores.shape[1] > 1:
            scores = np.log(scores.clip(LEAST_PROBABILITY))
        elif self.gives_probabilities:
            positive = scores.clip(LEAST_LONE_PROBABILITY, 1 - LEAST_LONE_PROBABILITY)
            scores = np.log(positive / (1 - positive))
        return [scores, *others]

    def _as_the_graph_takes(self, session: Any, pixels: np.ndarray) -> np.ndarray:
        if self.served:
            return np.ascontiguousarray(as_served(pixels, self.served))
        kind = input_type(session)
        if self.channels_last:
            pixels = pixels.transpose(0, 2, 3, 1)
        if kind is np.uint8:
            pixels = pixels.round().clip(0, 255)
        return np.ascontiguousarray(pixels, kind)

    def _asked(self, session: Any, pixels: np.ndarray, size: int | None) -> list[np.ndarray]:
        """Run the graph once. One that takes only batches of one `size` gets a smaller one filled up with repeats."""
        batch = np.resize(pixels, (size, *pixels.shape[1:])) if size else pixels
        outputs = [self.output, EMBEDDINGS] if self.with_embeddings else [self.output]
        try:
            answers = session.run(outputs, {session.get_inputs()[0].name: batch})
        except Exception as error:
            raise ValueError(" ".join(str(error).split())[:300]) from None
        return [answer.reshape(len(batch), -1)[: len(pixels)] for answer in answers]


def _summing_to_one(rounded: np.ndarray) -> np.ndarray:
    """Make rounded probabilities add up to one.

    Rounding a softmax's many small probabilities adds up to much, and the likeliest class must not pay for it.
    """
    filled = rounded + (1 - rounded.sum(1, keepdims=True)).clip(1e-5) / rounded.shape[1]
    is_top = np.arange(filled.shape[1]) == filled.argmax(1, keepdims=True)
    rest = np.where(is_top, 0, filled)
    room = (1 - filled.max(1, keepdims=True)).clip(1e-5)
    shrinking = np.minimum(room / rest.sum(1, keepdims=True), 1)
    return np.where(is_top, filled, rest * shrinking)
