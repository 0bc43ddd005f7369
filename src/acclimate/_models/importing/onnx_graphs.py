"""What an ONNX graph's own steps show: how it scales its pixels, and how it was exported."""

import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from acclimate._errors import UsageError
from acclimate._models.importing.behaviour import TRAINING_MODE
from acclimate._models.importing.conventions import ZERO_TO_255, ZERO_TO_ONE
from acclimate._models.importing.settings import Statement

ROUNDING = ("QuantizeLinear", "DequantizeLinear")
# These move or convert values, and leave them what they are.
NEUTRAL = (
    "Identity",
    "Reshape",
    "Squeeze",
    "Unsqueeze",
    "Flatten",
    "Transpose",
    "Cast",
    "Gather",
    "Slice",
    *ROUNDING,
)


def scaling_inside(model: Any) -> Iterator[Statement]:
    """Infer the range of pixels that a graph takes, by our own heuristic.

    Networks learn from values of about 1, so the graph's own first factors show what range it is to be given.
    """
    factor = _first_factor(model.graph)
    if factor < 1 / 30:
        origin = f"the graph, which divides its pixels by {1 / factor:.4g}"
        yield Statement("the whole picture, as is usual for such a graph", {"crop_share": 1}, is_guess=True)
        yield Statement(origin, ZERO_TO_255)
    elif 1.9 < factor < 8:
        yield Statement("the graph, which normalises its pixels itself", ZERO_TO_ONE)


def _first_factor(graph: Any) -> float:
    """The product of the constants that the input is multiplied by, before anything else is done with it."""
    from onnx import numpy_helper

    constants = {tensor.name: tensor for tensor in graph.initializer}
    name = next(given.name for given in graph.input if given.name not in constants)
    constants |= {node.output[0]: node.attribute[0].t for node in graph.node if node.op_type == "Constant"}
    factor = 1.0
    while True:
        readers = [node for node in graph.node if name in node.input and node.op_type != "Shape"]
        if len(readers) != 1:
            break
        node = readers[0]
        if node.op_type in ("Mul", "Div", "Add", "Sub"):
            is_second = node.input[0] == name or node.op_type == "Div"
            other = constants.get(node.input[1 if is_second else 0])
            if other is None or not other.data_type or math.prod(other.dims) > 3:
                break
            size = float(np.abs(numpy_helper.to_array(other)).mean())
            if node.op_type in ("Mul", "Div") and size:
                factor *= size if node.op_type == "Mul" else 1 / size
        elif node.op_type not in (*NEUTRAL, "Resize"):
            break
        name = node.output[0]
    return factor


def refuse_training_mode(model: Any, path: Path) -> None:
    """Refuse a graph whose BatchNorm is in training mode. If it takes one image at a time, no batch can show this."""
    for node in model.graph.node:
        is_marked = any(attribute.name == "training_mode" and attribute.i for attribute in node.attribute)
        # Before opset 14, such a node is known by also giving its statistics.
        is_training = is_marked or any(node.output[1:])
        if node.op_type == "BatchNormalization" and is_training:
            raise UsageError(
                f"{path} was exported in training mode, so its batch normalisation goes by the images in each batch, "
                f"and not by what it learned. {TRAINING_MODE}"
            )


def rounds_inside(model: Any) -> bool:
    """Whether it is quantised or in half precision, which makes much of a small change."""
    from onnx import TensorProto

    is_half = any(tensor.data_type == TensorProto.FLOAT16 for tensor in model.graph.initializer)
    return is_half or any(re.search("Quantize|NBits", node.op_type) for node in model.graph.node)
