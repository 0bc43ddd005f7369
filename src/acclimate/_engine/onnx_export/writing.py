"""Joining a classifier's backbone, top, preprocessing and metadata in one graph, and writing that."""

import copy
import json
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import onnx
import torch
from onnx import ModelProto, NodeProto, helper
from onnx.external_data_helper import set_external_data

from acclimate._engine.onnx_export.int8 import for_batches, is_plain_dinov2, rotated_dinov2, round_linear_layers
from acclimate._engine.onnx_export.top import add_top
from acclimate._engine.onnx_export.traced import traced
from acclimate._engine.onnx_graph import Graph, floats
from acclimate._errors import UsageError
from acclimate._files import atomic
from acclimate._models.classifier import Classifier
from acclimate._models.exporting import refuse_if_asked
from acclimate._models.lineage import ID_KEY
from acclimate._models.onnx_preprocessing import EMBEDDINGS, IMAGES, NETWORK_INPUT, NETWORK_OUTPUT, add_preprocessing
from acclimate._models.probes import probe_inputs
from acclimate._models.review import REVIEW_KEY

# The value inside the graph that the backbone gives, and the top reads.
TRUNK_FEATURES = "top/input"
# Protocol Buffers stop at 2 GiB, and torch itself moves weights out from about here.
_LARGEST_ONNX = 1500 * 2**20
# Shapes and other small constants must stay in the graph.
_LARGEST_INLINE = 1024

Proof = TypeVar("Proof")


@dataclass(frozen=True)
class OnnxOptions:
    """The kind of ONNX file to write. The plain one goes from preprocessed `images` to `logits`, in fp32.

    Attributes:
        int8: The backbone's linear layers are in int8.
        with_preprocessing: It goes from 8-bit pixels to `probabilities`.
        with_embeddings: A second output, `embeddings`, has the features that the head reads. A model with a
            threshold for review has it anyway.
    """

    int8: bool = False
    with_preprocessing: bool = False
    with_embeddings: bool = False


def write_onnx(
    classifier: Classifier, model_id: str, path: Path, options: OnnxOptions, prove: Callable[[Path], Proof]
) -> Proof:
    """Write a classifier as ONNX. It takes the place of `path` once `prove` accepts it, whose answer is returned."""
    _refuse_if_unfit(classifier, options)
    model = _backbone(classifier, NETWORK_INPUT if options.with_preprocessing else IMAGES, options.int8)
    for part in (model.graph, *model.functions):
        _drop_stack_traces(part.node)
    _append_top(model, classifier, options.with_embeddings or bool(classifier.thresholds))
    if options.with_preprocessing:
        add_preprocessing(model, classifier.preprocessing)
    helper.set_model_props(model, {ID_KEY: model_id, **_metadata(classifier, options)})
    data_path = onnx_data_file(classifier, path, options)
    # The graph goes last, so that it never stands without its weights.
    with atomic(path) as file, atomic(data_path) if data_path else nullcontext() as data_file:
        locations = _move_weights_out(model, data_file) if data_file else []
        onnx.save(model, file, format="protobuf")
        proof = prove(file)
        if data_path:
            for location in locations:
                location.value = data_path.name
            onnx.save(model, file, format="protobuf")
    return proof


def _refuse_if_unfit(classifier: Classifier, options: OnnxOptions) -> None:
    refuse_if_asked(classifier)
    if options.int8 and classifier.thresholds:
        raise UsageError(
            "int8 moves the confidences, so this model's threshold for review would not hold. Serve it in fp32, or "
            "export the model from before the threshold, and set one on that file with --labelled."
        )
    if classifier.trunk.architecture.one_at_a_time:
        raise UsageError(
            "This network takes one image at a time, and the ONNX file must take batches. Export it as .pt."
        )
    if classifier.preprocessing.size is None:
        raise UsageError("ONNX needs an input size. Wrap the module with preprocessing=Preprocessing(size=...).")


def _backbone(classifier: Classifier, input_name: str, int8: bool) -> ModelProto:
    """The graph from a batch of preprocessed images to the trunk's features."""
    trunk = classifier.trunk
    examples = torch.from_numpy(probe_inputs(classifier.preprocessing)[:2])
    if int8 and is_plain_dinov2(trunk):
        return for_batches(rotated_dinov2(copy.deepcopy(trunk).cpu().eval(), examples[:1]), input_name)
    model = traced(trunk, examples)
    if int8:
        round_linear_layers(model, examples[:1])
        return for_batches(model, input_name)
    given = model.graph.input[0]
    model.graph.node.insert(0, helper.make_node("Identity", [input_name], [given.name], "input"))
    given.name = input_name
    return model


def _drop_stack_traces(nodes: Iterable[NodeProto]) -> None:
    """PyTorch notes where each node came from, with this computer's paths and lines of the module's code."""
    for node in nodes:
        node.ClearField("metadata_props")
        for attribute in node.attribute:
            _drop_stack_traces(attribute.g.node)


def _append_top(model: ModelProto, classifier: Classifier, with_embeddings: bool) -> None:
    """Make a backbone's graph go on to the logits."""
    graph = Graph("top")
    trunk_output = model.graph.output.pop()
    model.graph.value_info.append(trunk_output)
    graph.node("Identity", trunk_output.name, output=TRUNK_FEATURES)
    features, logits = add_top(graph, TRUNK_FEATURES, classifier.top)
    graph.node("Identity", logits, output=NETWORK_OUTPUT)
    model.graph.output.append(floats(NETWORK_OUTPUT, ["batch", len(classifier.classes)]))
    if with_embeddings:
        graph.node("Identity", features, output=EMBEDDINGS)
        model.graph.output.append(floats(EMBEDDINGS, ["batch", classifier.top.width]))
    graph.append_to(model.graph)


def _metadata(classifier: Classifier, options: OnnxOptions) -> dict[str, str]:
    metadata = {
        "classes": json.dumps(classifier.classes),
        "preprocessing": classifier.preprocessing.model_dump_json(),
        "pixels": classifier.pixels.model_dump_json(exclude_none=True),
        "precision": "int8" if options.int8 else "fp32",
    }
    if classifier.alarm:
        metadata["find"] = json.dumps(classifier.alarm.summary)
    if classifier.review:
        metadata[REVIEW_KEY] = classifier.review.model_dump_json()
    return metadata


def onnx_data_file(classifier: Classifier, path: Path, options: OnnxOptions) -> Path | None:
    """Where the weights go if they are too many for one ONNX file."""
    size = sum(tensor.nbytes for tensor in classifier.state_dict().values())
    return path.with_name(f"{path.name}.data") if size > _LARGEST_ONNX and not options.int8 else None


def _move_weights_out(model: ModelProto, file: Path) -> list[Any]:
    """Write the graph's large tensors to a file. Returns the graph's entries that name that file."""
    with file.open("wb") as opened:
        for tensor in model.graph.initializer:
            content = tensor.raw_data
            if len(content) > _LARGEST_INLINE:
                set_external_data(tensor, file.name, opened.tell(), len(content))
                opened.write(content)
                tensor.ClearField("raw_data")
    return [entry for tensor in model.graph.initializer for entry in tensor.external_data if entry.key == "location"]
