"""A deployment's model, or an export, as the `Network` of `predict` and `serve`. This needs no torch."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel, Field
from safetensors import SafetensorError, safe_open

from acclimate._data.preprocessing import blank_canvas, input_array, refusal_of
from acclimate._deployment_layout import ONNX_FILE
from acclimate._engine.predictor import Canvases, NetworkOutput
from acclimate._errors import UsageError, first_line
from acclimate._models.description import Description
from acclimate._models.folder_format import MODEL_FILE, WEIGHTS_FILE, check_format
from acclimate._models.lineage import ID_KEY, HistoryStep
from acclimate._models.onnx_asking import LEAST_LONE_PROBABILITY, LEAST_PROBABILITY, Asking
from acclimate._models.onnx_preprocessing import EMBEDDINGS, IMAGES, NETWORK_OUTPUT, PROBABILITIES
from acclimate._models.onnx_runtime import fixed_batch, input_type, open_session
from acclimate._models.review import REVIEW_KEY

# On a CPU, larger batches are no faster.
_PASS_SIZE = 8
# The keys of an export's metadata that hold its `Description`, with the name of each there.
_DESCRIBING = {name: name for name in ("classes", "preprocessing", "pixels", "find")} | {REVIEW_KEY: "review"}
# The types and the names of an export's input and first output.
_SIGNATURES = ((np.float32, IMAGES, NETWORK_OUTPUT), (np.uint8, IMAGES, PROBABILITIES))

# A linear layer's weights and biases.
Head = tuple[np.ndarray, np.ndarray]


class OnnxClassifier:
    """Runs a graph in ONNX Runtime, on the CPU.

    Args:
        head: For a file that was imported, the layer from its answers to the model's logits.
    """

    on_cpu = True

    def __init__(
        self, model_id: str, description: Description, session: Any, asking: Asking, head: Head | None = None
    ) -> None:
        self.model_id = model_id
        self.description = description
        self._session = session
        self._asking = asking
        self._head = head

    def pass_size(self, canvas: np.ndarray) -> int:
        return _PASS_SIZE

    def embedding_width(self) -> int:
        return self.run([blank_canvas(self.description.preprocessing)]).embeddings.shape[1]

    def run(self, canvases: Canvases) -> NetworkOutput:
        batch = [canvases] if isinstance(canvases, np.ndarray) else canvases
        inputs = input_array(batch, self.description.preprocessing)
        try:
            logits, *others = self._asking.answers(self._session, inputs)
        except ValueError as error:
            raise refusal_of(inputs.shape[1:], error) from error
        if self._asking.gives_probabilities:
            logits = _logits_of(logits)
        embeddings = others[0] if others else logits
        if self._head:
            weight, bias = self._head
            logits = np.hstack([logits, *others]) @ weight.T + bias
        odds = np.exp(logits - logits.max(1, keepdims=True))
        return NetworkOutput(embeddings, logits, odds / odds.sum(1, keepdims=True), inputs)


def _logits_of(probabilities: np.ndarray) -> np.ndarray:
    if probabilities.shape[1] > 1:
        return np.log(probabilities.clip(LEAST_PROBABILITY))
    positive = probabilities.clip(LEAST_LONE_PROBABILITY, 1 - LEAST_LONE_PROBABILITY)
    return np.log(positive / (1 - positive))


def open_export(path: Path) -> OnnxClassifier | None:
    """Open an ONNX file that is as `export` wrote it. Any other gives None, since it takes an import's trials."""
    try:
        session = open_session(path)
        stated = session.get_modelmeta().custom_metadata_map
        description = Description.model_validate(
            {name: json.loads(stated[key]) for key, name in _DESCRIBING.items() if key in stated}
        )
    except ValueError:
        return None
    # A tool that rewrites a graph, as a quantiser does, adds keys of its own.
    if stated.keys() - {*_DESCRIBING, "precision"} != {ID_KEY} or fixed_batch(session):
        return None
    scores = session.get_outputs()[0]
    signature = input_type(session), session.get_inputs()[0].name, scores.name
    if signature not in _SIGNATURES or (scores.type, scores.shape[1:]) != ("tensor(float)", [len(description.classes)]):
        return None
    takes_pixels = scores.name == PROBABILITIES
    asking = Asking(
        output=scores.name,
        gives_probabilities=takes_pixels,
        served=description.preprocessing if takes_pixels else None,
        with_embeddings=any(output.name == EMBEDDINGS for output in session.get_outputs()),
    )
    return OnnxClassifier(stated[ID_KEY], description, session, asking)


class _Architecture(BaseModel):
    library: str
    config: dict[str, Any] = {}


class _Top(BaseModel):
    neck: int | None = None
    groups: list[int] | None = None


class _InService(Description):
    """The parts of `model.json` that serving reads. Unlike an export's metadata, they have the scores of `find`."""

    architecture: _Architecture
    top: _Top
    steps: list[HistoryStep] = Field(min_length=1)


def open_in_service(folder: Path) -> OnnxClassifier | None:
    """Open a deployment's model. An imported file whose scores are rounded or merged takes torch, and gives None."""
    try:
        record = dict(json.loads((folder / MODEL_FILE).read_bytes()))
        check_format(record.get("format_version"), folder)
        model = _InService.model_validate(record)
        if model.architecture.library == "onnx":
            return _open_imported(folder, model)
        session = open_session(folder / ONNX_FILE)
        if session.get_modelmeta().custom_metadata_map.get(ID_KEY) != model.steps[-1].id:
            raise ValueError(f"its {ONNX_FILE} is another model's")
    except (ValueError, TypeError, OSError, SafetensorError) as error:
        raise UsageError(
            f"Cannot open the model in {folder}: {first_line(error)}\nPut a model into service with `acclimate deploy`."
        ) from None
    return OnnxClassifier(model.steps[-1].id, model, session, Asking(output=NETWORK_OUTPUT, with_embeddings=True))


def _open_imported(folder: Path, model: _InService) -> OnnxClassifier | None:
    asking = Asking(**model.architecture.config)
    if asking.is_rounded or model.top.neck or model.top.groups:
        return None
    with safe_open(folder / WEIGHTS_FILE, "numpy") as weights:
        head = weights.get_tensor("top.head.weight"), weights.get_tensor("top.head.bias")
    return OnnxClassifier(model.steps[-1].id, model, open_session(folder / ONNX_FILE), asking, head)
