"""Writing the layers of an ONNX graph straight from their weights."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper
from torch import Tensor

from acclimate._engine.runtime import has_vnni
from acclimate._models.onnx_runtime import session_of

# The domain of ONNX Runtime's own operators.
CONTRIB = "com.microsoft"
_OPSET = 18
_IR_VERSION = 9
_TO_THE_END = 2**62
_UNSIGNED_ZERO = 128


def int8_matrix(weight: Tensor, whole_bytes: bool = False) -> tuple[Tensor, Tensor]:
    """A linear layer's weight as DynamicQuantizeMatMul takes it, and the scale of each output channel."""
    # Without VNNI, pairs of products are added up in 16 bits, which whole bytes would overflow.
    largest = 127 if whole_bytes else 63
    scales = weight.abs().amax(1).clamp_min(1e-12) / largest
    return (weight / scales[:, None]).round_().to(torch.int8).T.contiguous(), scales


def floats(name: str, shape: Sequence[int | str | None]) -> ValueInfoProto:
    """Declare an input or an output of a graph."""
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)


class Graph:
    """An ONNX graph that is written a node at a time. A value is known by its name.

    Args:
        name: Starts the name of each value, which keeps them apart from those of a graph that this one joins.
        whole_bytes: Round weights to eight bits, and not to seven. Such a graph is only for this processor.
    """

    def __init__(self, name: str, whole_bytes: bool = False) -> None:
        self._name = name
        self._whole_bytes = whole_bytes
        self._nodes: list[NodeProto] = []
        self._constants: dict[str, np.ndarray] = {}

    def node(self, kind: str, *inputs: str | Tensor, output: str = "", **attributes: Any) -> str:
        """Add an operator, and return its output's name. An input is a value's name, or a constant."""
        names = [value if isinstance(value, str) else self._constant(value) for value in inputs]
        name = f"{self._name}/{len(self._nodes)}"
        self._nodes.append(helper.make_node(kind, names, [output or name], name, **attributes))
        return output or name

    def runtime_node(self, kind: str, *inputs: str | Tensor, **attributes: Any) -> str:
        """Add one of ONNX Runtime's own operators."""
        return self.node(kind, *inputs, domain=CONTRIB, **attributes)

    def _constant(self, values: Tensor) -> str:
        name = f"{self._name}/constant_{len(self._constants)}"
        self._constants[name] = values.numpy(force=True)
        return name

    def linear(self, rows: str, weight: Tensor, bias: Tensor) -> str:
        """A linear layer whose weights are rounded to int8."""
        rounded, scales = int8_matrix(weight, self._whole_bytes)
        zero_points: str | Tensor = ""
        if self._whole_bytes and not has_vnni():
            # Unsigned weights take a slower kernel, which cannot overflow.
            rounded = (rounded.short() + _UNSIGNED_ZERO).byte()
            zero_points = torch.full(scales.shape, _UNSIGNED_ZERO, dtype=torch.uint8)
        return self.runtime_node("DynamicQuantizeMatMul", rows, rounded, scales, zero_points, bias)

    def reshaped(self, values: str, *shape: int) -> str:
        return self.node("Reshape", values, torch.tensor(shape))

    def rotated(self, rows: str, rotation: Tensor, width: int) -> str:
        """Multiply each group of neighbouring channels by `rotation`."""
        groups = self.reshaped(rows, -1, len(rotation))
        return self.reshaped(self.node("MatMul", groups, rotation), 1, -1, width)

    def first_token(self, tokens: str) -> str:
        return self.node("Gather", tokens, torch.tensor([0]), axis=1)

    def later_tokens(self, tokens: str) -> str:
        """All but the first."""
        return self.node("Slice", tokens, torch.tensor([1]), torch.tensor([_TO_THE_END]), torch.tensor([1]))

    def append_to(self, graph: GraphProto) -> None:
        """Put its nodes after those of another graph."""
        graph.node.extend(self._nodes)
        graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in self._constants.items())

    def model(self, given: ValueInfoProto, made: ValueInfoProto, opset: int = _OPSET) -> ModelProto:
        """The graph from one input to one output, as a whole model."""
        model = self._blank_model(given, made, opset)
        self.append_to(model.graph)
        return model

    def session(self, given: ValueInfoProto, made: ValueInfoProto) -> Any:
        """An ONNX Runtime session from one input to one output, on one thread."""
        model = self._blank_model(given, made, _OPSET)
        model.graph.node.extend(self._nodes)
        # The large matrices are handed over as they are. Inside the graph, they would be copied four times.
        matrices = {name: array for name, array in self._constants.items() if array.dtype == np.int8}
        for name, array in self._constants.items():
            if name in matrices:
                constant = TensorProto(name=name, data_type=TensorProto.INT8, dims=array.shape)
                constant.data_location = TensorProto.EXTERNAL
                constant.external_data.add(key="location", value="memory")
            else:
                constant = numpy_helper.from_array(array, name)
            model.graph.initializer.append(constant)
        return session_of(model.SerializeToString(), threads=1, weights=matrices)

    def _blank_model(self, given: ValueInfoProto, made: ValueInfoProto, opset: int) -> ModelProto:
        opsets = [helper.make_opsetid("", opset), helper.make_opsetid(CONTRIB, 1)]
        graph = helper.make_graph([], self._name, [given], [made])
        return helper.make_model(graph, ir_version=_IR_VERSION, opset_imports=opsets)
