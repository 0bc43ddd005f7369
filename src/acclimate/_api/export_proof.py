"""Running what `export` has written beside `predict`, before it takes the output's place."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional

from acclimate._data.images import streamed_sources
from acclimate._data.pixels.preprocessing import Preprocessing, input_shape
from acclimate._data.reading import NO_RULES
from acclimate._engine.predictor import Predictor
from acclimate._engine.runtime import get_runtime
from acclimate._errors import UsageError, first_line
from acclimate._loading.model import Model
from acclimate._models.classifier import Classifier
from acclimate._models.hub import fetch
from acclimate._models.onnx_network import input_type, open_session
from acclimate._models.probes import inputs_of, probe_pictures
from acclimate._models.storage import read_model
from acclimate._models.trunk import Trunk
from acclimate._progress import muted, say, silently

# As a share of the largest logit.
_TOLERANCE = 1e-3
# For a graph that resizes. Some releases of Pillow put a few pixels one grey level from it.
_TOLERANCE_FROM_PIXELS = 1e-2
# An output of probabilities has lost smaller differences to float32's rounding.
_LEAST_PROBABILITY = 1e-6
_UNSTATED_SIDE = 64

Pictures = list[Image.Image]


class Proof:
    """Each method raises UsageError unless one kind of export answers some test pictures as the model does."""

    def __init__(self, model: Model, path: Path) -> None:
        self._classifier, self._path = model._classifier, path

    def of_onnx(self, file: Path) -> None:
        session = open_session(file)
        name = session.get_inputs()[0].name

        def from_pixels(pictures: Pictures) -> Tensor:
            return torch.from_numpy(session.run(None, {name: np.array(pictures)})[0]).log()

        def from_inputs(pictures: Pictures) -> Tensor:
            inputs = inputs_of(pictures, self._classifier.preprocessing).contiguous()
            return torch.from_numpy(session.run(None, {name: inputs.numpy()})[0])

        if input_type(session) is np.uint8:
            self._compare(lambda pictures: [from_pixels(pictures)], _TOLERANCE_FROM_PIXELS)
        else:
            self._compare(lambda pictures: [from_inputs(pictures)])

    def of_network(self, network: nn.Module, preprocessing: Preprocessing | None = None) -> None:
        """`network` is of the original class, with the weights that were written."""
        architecture = self._classifier.trunk.architecture
        whole = Trunk(network, architecture.model_copy(update={"head": None, "second_head": None})).eval()

        def readings(pictures: Pictures) -> list[Tensor]:
            """The class may end in logits or in probabilities."""
            outputs = whole(inputs_of(pictures, preprocessing or self._classifier.preprocessing)).float()
            if not architecture.single_logit:
                return [outputs, outputs.log()]
            one = outputs.reshape(len(pictures), 1)
            return [functional.pad(one, (1, 0)), torch.cat([1 - one, one], 1).log()]

        self._compare(readings)

    def of_pretrained(self, folder: Path) -> None:
        with muted():
            found = fetch(str(folder), as_classifier=True, needs_processor=False)
        self.of_network(found.network, found.preprocessing if found.architecture.processor else None)

    def of_model(self, folder: Path) -> None:
        trunk = self._classifier.trunk
        written, _, _ = read_model(folder, trunk.network if trunk.architecture.library == "custom" else None)
        self._compare(lambda pictures: [_predicted(written, pictures)])

    @torch.no_grad()
    def _compare(self, run: Callable[[Pictures], list[Tensor]], tolerance: float = _TOLERANCE) -> None:
        """`run` gives the export's logits, in each way that its output may be meant."""
        for pictures in self._batches():
            try:
                expected = _predicted(self._classifier, pictures)
            except Exception as error:
                # A wrapped module may need a GPU, or something else than pictures. Its weights are still of use.
                if self._classifier.trunk.architecture.library != "custom" or self._path.suffix.lower() == ".onnx":
                    raise
                say(f"{self._path} was not run, since the module refuses the test pictures. {first_line(error)}")
                return
            try:
                readings = run(pictures)
            except Exception as error:
                raise UsageError(
                    f"The export does not run, so {self._path} was not written: {first_line(error)}"
                ) from None
            allowed = tolerance * max(1, float(expected.abs().max()))
            if not any(_agree(logits, expected, allowed) for logits in readings):
                raise UsageError(
                    f"The export answers test pictures differently from `predict`, so {self._path} was not written. "
                    "Try another format."
                )

    def _batches(self) -> Iterator[Pictures]:
        """Several wide pictures, and one tall one alone."""
        preprocessing = self._classifier.preprocessing
        if preprocessing.size is None:
            yield probe_pictures(_UNSTATED_SIDE, _UNSTATED_SIDE)
            return
        height, width = input_shape(preprocessing)
        yield probe_pictures(height + 5, 2 * width + 1)[1:]
        yield probe_pictures(3 * height + 2, width + 4)[:1]


def _predicted(classifier: Classifier, pictures: Pictures) -> Tensor:
    source, origin = next(streamed_sources(pictures, NO_RULES))
    answers = silently(Predictor(classifier).answers(source, origin, get_runtime("cpu")))
    return torch.cat([answer.logits for answer in answers])


def _agree(logits: Tensor, expected: Tensor, allowed: float) -> bool:
    if logits.shape != expected.shape:
        return False
    return torch.allclose(logits.softmax(1), expected.softmax(1), rtol=allowed, atol=_LEAST_PROBABILITY)
