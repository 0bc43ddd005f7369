"""`ExportCheck`: an export must agree with `predict` before it takes the output's place."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional

from acclimate._data.images import streamed_sources
from acclimate._data.preprocessing import Preprocessing, input_shape
from acclimate._data.reading import NO_RULES
from acclimate._engine.onnx_export.rounding import Rounding, session_with_features
from acclimate._engine.predictor import batch_outputs
from acclimate._engine.torch_network import TorchNetwork
from acclimate._errors import UsageError, first_line
from acclimate._loading.model import Model
from acclimate._models.classifier import Classifier
from acclimate._models.hub import fetch
from acclimate._models.onnx_preprocessing import IMAGES
from acclimate._models.onnx_runtime import input_type, open_session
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
# For an int8 backbone, as a share of the differences between the test pictures' features. DINOv2's is a fifth.
_TOLERANCE_IN_INT8 = 0.5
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
        tolerance = _TOLERANCE_FROM_PIXELS if input_type(session) is np.uint8 else _TOLERANCE
        self._compare(lambda pictures: self._outputs(session, pictures)[:1], tolerance)

    @torch.no_grad()
    def of_int8(self, file: Path) -> Rounding:
        """Check an int8 ONNX file, and return what its rounding does to the test pictures.

        Its backbone's features must be near the model's, and all that follows them must be exact.
        """
        session = session_with_features(file)
        trunk = self._classifier.trunk.placed(torch.device("cpu"))
        exact = []
        rounded = []
        for pictures in self._batches():
            with self._running():
                logits, *_, features = self._outputs(session, pictures)
            self._require_agreement([logits], self._classifier.logits_from(features), _TOLERANCE)
            exact.append(trunk(torch.from_numpy(inputs_of(pictures, self._classifier.preprocessing))))
            rounded.append(features)
        rounding = Rounding(self._classifier, torch.cat(exact), torch.cat(rounded))
        if not rounding.relative_error <= _TOLERANCE_IN_INT8:
            raise UsageError("In int8, this network's features are too far from those of `predict`. Serve it in fp32.")
        return rounding

    def _outputs(self, session: Any, pictures: Pictures) -> list[Tensor]:
        """An ONNX file's outputs, with the first as logits."""
        takes_pixels = input_type(session) is np.uint8
        batch = np.array(pictures) if takes_pixels else inputs_of(pictures, self._classifier.preprocessing)
        scores, *others = map(torch.from_numpy, session.run(None, {IMAGES: batch}))
        return [scores.log() if takes_pixels else scores, *others]

    def of_network(self, network: nn.Module, preprocessing: Preprocessing | None = None) -> None:
        """Check a network of the original class, with the weights that were written."""
        architecture = self._classifier.trunk.architecture
        whole = Trunk(network, architecture.model_copy(update={"head": None, "second_head": None})).eval()

        def possible_logits(pictures: Pictures) -> list[Tensor]:
            """The class may end in logits or in probabilities."""
            inputs = inputs_of(pictures, preprocessing or self._classifier.preprocessing)
            outputs = whole(torch.from_numpy(inputs)).float()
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
            with self._running():
                possible_logits = run(pictures)
            self._require_agreement(possible_logits, expected, tolerance)

    @contextmanager
    def _running(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            raise UsageError(f"The export does not run, so {self._path} was not written: {first_line(error)}") from None

    def _require_agreement(self, possible_logits: list[Tensor], expected: Tensor, tolerance: float) -> None:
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
    answers = silently(batch_outputs(TorchNetwork(classifier, "cpu"), source, origin))
    return torch.from_numpy(np.concatenate([answer.logits for answer in answers]))


def _agree(logits: Tensor, expected: Tensor, allowed: float) -> bool:
    """Whether two sets of logits give the same probabilities, within a relative tolerance."""
    if logits.shape != expected.shape:
        return False
    return torch.allclose(logits.softmax(1), expected.softmax(1), rtol=allowed, atol=_LEAST_PROBABILITY)
