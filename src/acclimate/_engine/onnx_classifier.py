"""An ONNX file, a model imported from one, or a deployment's model, as the `Network` of `predict` and `serve`.

This needs no torch.
"""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from pydantic import BaseModel, Field
from safetensors import SafetensorError, safe_open
from safetensors.numpy import load

from acclimate._data.preprocessing import blank_canvas, input_array
from acclimate._deployment_layout import ONNX_FILE
from acclimate._engine.predictor import Canvases, NetworkOutput
from acclimate._errors import UsageError, first_line
from acclimate._models.description import Description
from acclimate._models.folder_format import MODEL_FILE, WEIGHTS_FILE, check_format, checksum
from acclimate._models.lineage import ID_KEY, HistoryStep
from acclimate._models.onnx_asking import Asking
from acclimate._models.onnx_preprocessing import EMBEDDINGS, IMAGES, NETWORK_OUTPUT, PROBABILITIES
from acclimate._models.onnx_runtime import fixed_batch, input_type, open_session
from acclimate._models.review import REVIEW_KEY

# On a CPU, larger batches are no faster.
_PASS_SIZE = 8
# The keys of an export's metadata that hold its `Description`, with the name of each there.
_DESCRIBING = {name: name for name in ("classes", "preprocessing", "pixels", "find")} | {REVIEW_KEY: "review"}
# The types and the names of an export's input and first output.
_SIGNATURES = ((np.float32, IMAGES, NETWORK_OUTPUT), (np.uint8, IMAGES, PROBABILITIES))


class Head(NamedTuple):
    """The layer from an imported file's answers to the model's logits. `groups` are those of `TopShape`."""

    weight: np.ndarray
    bias: np.ndarray
    groups: list[int] | None = None

    def logits(self, answers: np.ndarray) -> np.ndarray:
        outputs = answers @ self.weight.T + self.bias
        if not self.groups:
            return outputs
        members = [np.equal(self.groups, group) for group in range(max(self.groups) + 1)]
        return np.column_stack([np.logaddexp.reduce(outputs[:, own], axis=1) for own in members])


class OnnxClassifier:
    """Runs a graph in ONNX Runtime, on the CPU."""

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
        logits, *others = self._asking.logits(self._session, inputs)
        embeddings = others[0] if others else logits
        if self._head:
            logits = self._head.logits(np.hstack([logits, *others]))
        odds = np.exp(logits - logits.max(1, keepdims=True))
        return NetworkOutput(embeddings, logits, odds / odds.sum(1, keepdims=True), inputs)


def open_file(path: Path) -> OnnxClassifier:
    """Open any ONNX file that states its classes and its preprocessing."""
    if export := _open_export(path):
        return export
    # An export starts sooner without these.
    from acclimate._models.importing.formats import refuse_unread_format
    from acclimate._models.importing.onnx_files import read_stated_onnx

    refuse_unread_format(path)
    found = read_stated_onnx(path)
    head = Head(found.head, np.zeros(len(found.head), np.float32))
    return OnnxClassifier(found.model_id, found.description, found.session, Asking(**found.config), head)


def _open_export(path: Path) -> OnnxClassifier | None:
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
    groups: list[int] | None = None


class _InService(Description):
    """The parts of `model.json` that serving reads. Unlike an export's metadata, they have the scores of `find`."""

    architecture: _Architecture
    top: _Top
    steps: list[HistoryStep] = Field(min_length=1)


def open_in_service(folder: Path) -> OnnxClassifier:
    """Open a deployment's model."""
    try:
        _, model = _stored(folder)
        if model.architecture.library == "onnx":
            return _with_head(folder, model, folder / ONNX_FILE)
        session = open_session(folder / ONNX_FILE)
        if session.get_modelmeta().custom_metadata_map.get(ID_KEY) != model.steps[-1].id:
            raise ValueError(f"its {ONNX_FILE} is another model's")
    except (ValueError, TypeError, OSError, SafetensorError) as error:
        raise UsageError(
            f"Cannot open the model in {folder}: {first_line(error)}\nPut a model into service with `acclimate deploy`."
        ) from None
    return OnnxClassifier(model.steps[-1].id, model, session, Asking(output=NETWORK_OUTPUT, with_embeddings=True))


def open_imported(folder: Path) -> OnnxClassifier | None:
    """Open a MODEL that was imported from an ONNX file. Any other, or a damaged one, gives None, and is for `load`."""
    with suppress(ValueError, TypeError, KeyError, OSError, SafetensorError):
        record, model = _stored(folder)
        if model.architecture.library == "onnx":
            content = (folder / WEIGHTS_FILE).read_bytes()
            if checksum(content) == record["checksums"][WEIGHTS_FILE]:
                return _with_head(folder, model, load(content)["trunk.network.graph"].tobytes())
    return None


def _stored(folder: Path) -> tuple[dict[str, Any], _InService]:
    record = dict(json.loads((folder / MODEL_FILE).read_bytes()))
    check_format(record.get("format_version"), folder)
    return record, _InService.model_validate(record)


def _with_head(folder: Path, model: _InService, graph: bytes | Path) -> OnnxClassifier:
    with safe_open(folder / WEIGHTS_FILE, "numpy") as weights:
        head = Head(weights.get_tensor("top.head.weight"), weights.get_tensor("top.head.bias"), model.top.groups)
    return OnnxClassifier(model.steps[-1].id, model, open_session(graph), Asking(**model.architecture.config), head)
