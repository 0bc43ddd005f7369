"""How an ONNX graph is asked about a batch of inputs. This needs no torch."""

from typing import Any

import numpy as np
from pydantic import BaseModel, ConfigDict

from acclimate._data.preprocessing import Preprocessing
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
        """The scores for N x C x H x W inputs, and any embeddings, in float32. Raises ValueError if the graph fails."""
        pixels = self._as_the_graph_takes(session, inputs)
        size = self.batch or fixed_batch(session)
        step = 1 if self.alone else size or len(pixels)
        batches = [self._asked(session, pixels[start : start + step], size) for start in range(0, len(pixels), step)]
        return [np.concatenate(output).astype(np.float32, copy=False) for output in zip(*batches, strict=True)]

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
