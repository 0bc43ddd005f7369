"""Exporting a classifier: as a network of its original class, or as an ONNX file."""

import copy
import json
import logging
import warnings
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import torch
from torch import nn

from acclimate._data.labels.labelled import UNKNOWN
from acclimate._errors import UsageError, first_line
from acclimate._files import atomic
from acclimate._host import logging_at
from acclimate._models.architectures import Architecture, build_network
from acclimate._models.classifier import Classifier, replace_layer, without_heads
from acclimate._models.onnx_preprocessing import IMAGES, NETWORK_INPUT, NETWORK_OUTPUT, add_preprocessing
from acclimate._models.probes import probe_inputs
from acclimate._models.top import linear_layer
from acclimate._models.trunk import find_heads
from acclimate._models.weights import load_strictly

# Protocol Buffers stop at 2 GiB, and torch itself moves weights out from about here.
_LARGEST_ONNX = 1500 * 2**20
# Shapes and other small constants must stay in the graph.
_LARGEST_INLINE = 1024


def original_network(classifier: Classifier) -> nn.Module:
    """The network that the model came from, with the neck folded into its last layer."""
    architecture = classifier.trunk.architecture
    _refuse_if_asked(classifier)
    if architecture.pools_patches:
        raise UsageError("This model also reads the patches of its backbone, which needs a graph. Export it as ONNX.")
    if not classifier.top.is_linear:
        raise UsageError("This model's neck has a ReLU, so it does not fold into one layer. Export it as ONNX.")
    if classifier.top.shape.groups:
        raise UsageError("This model adds up merged classes, which its original class cannot do. Export it as ONNX.")
    weight, bias = map(torch.detach, classifier.top.folded().head.parameters())
    network = copy.deepcopy(classifier.trunk.network).cpu()
    places = architecture.heads
    # The mean of several heads is the one head: each reads its own features, or all read the mean of theirs.
    if places:
        weights = list((len(places) * weight).chunk(len(places), 1))
    elif architecture.library == "timm":
        network, places = _with_timm_heads(network, architecture, len(classifier.classes))
        weights = [weight] * len(places)
    else:
        raise UsageError(
            f"This model was trained on a bare {architecture.name} backbone, so it has no original classifier "
            "class to load into. Export it as ONNX."
        )
    if architecture.single_logit:
        if classifier.rejects:
            raise UsageError(f"The original has one output, which cannot say {UNKNOWN}. Export it as ONNX.")
        weights = [rows[1:] - rows[:1] for rows in weights]
        bias = bias[1:] - bias[:1]
    if not architecture.head_bias and bias.abs().max() > 1e-6:
        raise UsageError("The original head has no bias, and this model's needs one. Export it as ONNX.")
    for place, own in zip(places, weights, strict=True):
        network = replace_layer(network, place, linear_layer(own, bias if architecture.head_bias else None))
    if architecture.library == "transformers" and not architecture.single_logit:
        _name_classes(network, classifier.classes)
    return network.to(memory_format=torch.contiguous_format).requires_grad_(True).eval()


def _refuse_if_asked(classifier: Classifier) -> None:
    if classifier.can_only_be_asked:
        raise UsageError("This model is an ONNX file that can only be asked, so it cannot be exported. Adapt it first.")


def _with_timm_heads(backbone: nn.Module, architecture: Architecture, classes: int) -> tuple[nn.Module, list[str]]:
    """Load a bare timm backbone into timm's classifier. Returns that, and the names of its heads' places."""
    network = build_network(architecture.model_copy(update={"config": architecture.config | {"num_classes": classes}}))
    places = find_heads(network, classes)
    if without_heads(network, places).state_dict().keys() != backbone.state_dict().keys():
        raise UsageError(f"timm's {architecture.name} has more in its head than one linear layer. Export it as ONNX.")
    load_strictly(network, backbone.state_dict(), "the model")
    return network, places


def _name_classes(network: Any, classes: list[str]) -> None:
    network.config.id2label = dict(enumerate(classes))
    network.config.label2id = {name: number for number, name in enumerate(classes)}
    network.num_labels = len(classes)


def write_onnx(
    classifier: Classifier,
    path: Path,
    metadata: dict[str, str],
    with_preprocessing: bool,
    prove: Callable[[Path], None],
) -> None:
    """Write an ONNX model from `images` to `logits`, or to `probabilities` where it has its preprocessing.

    It takes the place of `path` only once `prove` has accepted the file.
    """
    import onnx

    program = _traced(classifier, NETWORK_INPUT if with_preprocessing else IMAGES)
    program.model.metadata_props.update(
        metadata,
        classes=json.dumps(classifier.classes),
        preprocessing=classifier.preprocessing.model_dump_json(),
        pixels=classifier.pixels.model_dump_json(exclude_none=True),
    )
    if classifier.alarm:
        program.model.metadata_props["find"] = json.dumps(classifier.alarm.summary)
    model = program.model_proto
    # Some versions of ONNX Runtime's quantiser transpose a weight, and then fail on the shape that was noted for it.
    weights = {tensor.name for tensor in model.graph.initializer}
    shapes = [value for value in model.graph.value_info if value.name not in weights]
    model.graph.ClearField("value_info")
    model.graph.value_info.extend(shapes)
    data_path = onnx_data_file(classifier, path)
    if with_preprocessing:
        add_preprocessing(model, classifier.preprocessing)
    # The graph goes last, so that it never stands without its weights.
    with atomic(path) as file, atomic(data_path) if data_path else nullcontext() as data_file:
        locations = _move_weights_out(model, data_file) if data_file else []
        onnx.save(model, file, format="protobuf")
        prove(file)
        if data_path:
            for location in locations:
                location.value = data_path.name
            onnx.save(model, file, format="protobuf")


def _traced(classifier: Classifier, input_name: str) -> Any:
    _refuse_if_asked(classifier)
    if classifier.trunk.architecture.one_at_a_time:
        raise UsageError(
            "This network takes one image at a time, and the ONNX file must take batches. Export it as .pt."
        )
    try:
        import onnxscript  # noqa: F401
    except ImportError:
        raise UsageError("Writing an ONNX file needs the `export` extra. Run: pip install onnxscript") from None
    if classifier.preprocessing.size is None:
        raise UsageError("ONNX needs an input size. Wrap the module with preprocessing=Preprocessing(size=...).")
    network = copy.deepcopy(classifier).cpu().to(memory_format=torch.contiguous_format).eval()
    try:
        with warnings.catch_warnings(action="ignore"), logging_at(logging.ERROR, "torch.onnx"):
            return torch.onnx.export(
                network,
                (probe_inputs(classifier.preprocessing)[:2].contiguous(),),
                input_names=[input_name],
                output_names=[NETWORK_OUTPUT],
                dynamic_shapes=({0: torch.export.Dim("batch")},),
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = first_line(error.__cause__ or error)
        raise UsageError(f"PyTorch cannot write this network as ONNX: {cause}\nExport its weights, as .pt.") from None


def onnx_data_file(classifier: Classifier, path: Path) -> Path | None:
    """Where the weights go if they are too many for one ONNX file."""
    size = sum(tensor.nbytes for tensor in classifier.state_dict().values())
    return path.with_name(f"{path.name}.data") if size > _LARGEST_ONNX else None


def _move_weights_out(model: Any, file: Path) -> list[Any]:
    """Write the graph's large tensors to a file. Returns the graph's entries that name that file."""
    from onnx.external_data_helper import set_external_data

    with file.open("wb") as opened:
        for tensor in model.graph.initializer:
            content = tensor.raw_data
            if len(content) > _LARGEST_INLINE:
                set_external_data(tensor, file.name, opened.tell(), len(content))
                opened.write(content)
                tensor.ClearField("raw_data")
    return [entry for tensor in model.graph.initializer for entry in tensor.external_data if entry.key == "location"]
