"""Checking that what `export` has written agrees with `predict`, before it takes the output's place."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional

from acclimate._data.images import streamed_sources
from acclimate._data.preprocessing import Preprocessing, input_shape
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


class ExportCheck:
    """Runs an export on test pictures. Each method is for one format, and raises UsageError if the model disagrees."""

    def __init__(self, model: Model, path: Path) -> None:
        self._classifier = model._classifier
        self._path = path

    def of_onnx(self, file: Path) -> None:
        """Check an ONNX file, which takes either 8-bit pixels or preprocessed inputs."""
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
        """Check a network of the original class, with the weights that were written."""
        architecture = self._classifier.trunk.architecture
        whole = Trunk(network, architecture.model_copy(update={"head": None, "second_head": None})).eval()

        def possible_logits(pictures: Pictures) -> list[Tensor]:
            """The class may end in logits or in probabilities."""
            outputs = whole(inputs_of(pictures, preprocessing or self._classifier.preprocessing)).float()
            if not architecture.single_logit:
                return [outputs, outputs.log()]
            positive = outputs.reshape(len(pictures), 1)
            return [functional.pad(positive, (1, 0)), torch.cat([1 - positive, positive], 1).log()]

        self._compare(possible_logits)

    def of_pretrained(self, folder: Path) -> None:
        """Check a folder for transformers, with its own image processor if it has one."""
        with muted():
            found = fetch(str(folder), as_classifier=True, needs_processor=False)
        self.of_network(found.network, found.preprocessing if found.architecture.processor else None)

    def of_model(self, folder: Path) -> None:
        """Check a MODEL folder."""
        trunk = self._classifier.trunk
        module = trunk.network if trunk.architecture.library == "custom" else None
        written, _, _ = read_model(folder, module)
        self._compare(lambda pictures: [_predicted(written, pictures)])

    @torch.no_grad()
    def _compare(self, run: Callable[[Pictures], list[Tensor]], tolerance: float = _TOLERANCE) -> None:
        """Compare the export with the model. `run` gives its logits, in each way that its output may be meant."""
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
                possible_logits = run(pictures)
            except Exception as error:
                raise UsageError(
                    f"The export does not run, so {self._path} was not written: {first_line(error)}"
                ) from None
            allowed = tolerance * max(1, float(expected.abs().max()))
            if not any(_agree(logits, expected, allowed) for logits in possible_logits):
                raise UsageError(
                    f"The export answers test pictures differently from `predict`, so {self._path} was not written. "
                    "Try another format."
                )

    def _batches(self) -> Iterator[Pictures]:
        """The test pictures: several wide ones, and one tall one alone."""
        preprocessing = self._classifier.preprocessing
        if preprocessing.size is None:
            yield probe_pictures(_UNSTATED_SIDE, _UNSTATED_SIDE)
            return
        height, width = input_shape(preprocessing)
        yield probe_pictures(height + 5, 2 * width + 1)[1:]
        yield probe_pictures(3 * height + 2, width + 4)[:1]


def _predicted(classifier: Classifier, pictures: Pictures) -> Tensor:
    """The logits that `predict` gives, on the CPU."""
    source, origin = next(streamed_sources(pictures, NO_RULES))
    answers = silently(Predictor(classifier).outputs(source, origin, get_runtime("cpu")))
    return torch.cat([answer.logits for answer in answers])


def _agree(logits: Tensor, expected: Tensor, allowed: float) -> bool:
    """Whether two sets of logits give the same probabilities, within a relative tolerance."""
    if logits.shape != expected.shape:
        return False
    return torch.allclose(logits.softmax(1), expected.softmax(1), rtol=allowed, atol=_LEAST_PROBABILITY)
