"""A backbone as an int8 graph, for a file that any processor may serve.

Dynamic quantisation gives a whole tensor one scale. So a Scan takes a batch's images through the graph one at a time,
and no answer depends on the others.
"""

import math
from collections.abc import Iterable
from typing import Any

import torch
from onnx import ModelProto, TensorProto, numpy_helper
from torch import Tensor, nn

from acclimate._engine.onnx_graph import CONTRIB, Graph, floats, int8_matrix
from acclimate._engine.quantised import add_blocks, can_quantise
from acclimate._errors import UsageError
from acclimate._models.patches import WINDOW
from acclimate._models.trunk import Trunk

# With fewer of its weights in int8, a network gains little.
_LEAST_SHARE = 0.5


def is_plain_dinov2(trunk: Trunk) -> bool:
    """Whether `rotated_dinov2` can write this backbone."""
    return trunk.architecture.has_patches and can_quantise(trunk.network)


@torch.no_grad()
def rotated_dinov2(trunk: Trunk, image: Tensor) -> ModelProto:
    """DINOv2 for one image of this shape, with the blocks that it has as a teacher."""
    graph = Graph("backbone")
    network: Any = trunk.network
    width = network.config.hidden_size
    patch = network.config.patch_size
    projection = next(layer for layer in network.embeddings.modules() if isinstance(layer, nn.Conv2d))
    grid = graph.node("Conv", "image", projection.weight, strides=[patch, patch])
    patches = graph.node("Transpose", graph.reshaped(grid, 1, width, -1), perm=[0, 2, 1])
    tokens = graph.node("Concat", torch.zeros(1, 1, width), patches, axis=1)
    # A blank image's tokens are all that the network adds: the class token, the positions and the projection's bias.
    tokens = graph.node("Add", tokens, network.embeddings(torch.zeros_like(image)))

    norm = network.layernorm
    tokens = graph.node(
        "LayerNormalization", add_blocks(graph, tokens, trunk), norm.weight, norm.bias, epsilon=norm.eps
    )
    parts = [graph.reshaped(graph.first_token(tokens), 1, width)]
    if trunk.architecture.pools_patches:
        parts += _extremes(graph, graph.later_tokens(tokens), image.shape[2] // patch, image.shape[3] // patch)
    features = graph.node("Concat", *parts, axis=1)
    return graph.model(floats("image", image.shape), floats(features, [1, len(parts) * width]))


def _extremes(graph: Graph, patches: str, rows: int, columns: int) -> list[str]:
    """What `with_extremes` adds to the class token."""
    grid = graph.reshaped(graph.node("Transpose", patches, perm=[0, 2, 1]), 1, -1, rows, columns)
    windows = graph.node("AveragePool", grid, kernel_shape=[min(WINDOW, rows, columns)] * 2)
    return [graph.node(kind, windows, torch.tensor([2, 3]), keepdims=0) for kind in ("ReduceMax", "ReduceMin")]


def round_linear_layers(traced: ModelProto, image: Tensor) -> None:
    """Make any traced backbone take one image of this shape, and put the linear layers on its tokens in int8.

    Raises:
        UsageError: Those layers are too small a part of it.
    """
    graph = traced.graph
    matrices = {tensor.name: tensor for tensor in graph.initializer if len(tensor.dims) == 2}
    layers = [node for node in graph.node if node.op_type == "MatMul" and node.input[1] in matrices]
    names = sorted({layer.input[1] for layer in layers})
    if _size(matrices[name] for name in names) <= _LEAST_SHARE * _size(graph.initializer):
        raise UsageError(
            "int8 would not speed this network up. It is for a transformer's linear layers, and convolutions need "
            "images to calibrate on. Serve it in fp32, or give that file to ONNX Runtime's quantize_static."
        )
    for name in names:
        rounded, scales = int8_matrix(torch.tensor(numpy_helper.to_array(matrices[name])).T)
        graph.initializer.append(numpy_helper.from_array(rounded.numpy(), f"{name}/int8"))
        graph.initializer.append(numpy_helper.from_array(scales.numpy(), f"{name}/scales"))
    for layer in layers:
        layer.op_type = "DynamicQuantizeMatMul"
        layer.domain = CONTRIB
        layer.input[1:] = [f"{layer.input[1]}/int8", f"{layer.input[1]}/scales"]
    for name in set(names).difference(*(node.input for node in graph.node)):
        graph.initializer.remove(matrices[name])
    # The traced shapes are those of a batch.
    graph.ClearField("value_info")
    graph.input[0].CopyFrom(floats(graph.input[0].name, image.shape))
    graph.output[0].type.tensor_type.shape.dim[0].dim_value = 1


def _size(tensors: Iterable[TensorProto]) -> int:
    return sum(math.prod(tensor.dims) for tensor in tensors)


def for_batches(single: ModelProto, input_name: str) -> ModelProto:
    """A backbone that takes each image of a batch through this one, which is for one image."""
    graph = Graph("batch")
    _, *sides = (side.dim_value for side in single.graph.input[0].type.tensor_type.shape.dim)
    images = graph.node("Unsqueeze", input_name, torch.tensor([1]))
    features = graph.node("Flatten", graph.node("Scan", images, body=single.graph, num_scan_inputs=1))
    opset = next(entry.version for entry in single.opset_import if not entry.domain)
    return graph.model(floats(input_name, ["batch", *sides]), floats(features, ["batch", None]), opset)
