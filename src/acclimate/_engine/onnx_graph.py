"""Writing an ONNX graph of int8 layers straight from their weights."""

from typing import Any

import numpy as np
import torch
from onnx import NodeProto, TensorProto, helper, numpy_helper
from torch import Tensor

from acclimate._models.onnx_runtime import session_of

# The domain of ONNX Runtime's own operators.
_CONTRIB = "com.microsoft"
_TO_THE_END = 2**62


def has_vnni() -> bool:
    """Whether the processor adds up products of bytes in 32 bits."""
    capabilities = torch.cpu.get_capabilities()
    return bool(capabilities.get("avx512_vnni") or capabilities.get("avx_vnni"))


class Graph:
    """An ONNX graph that is written a node at a time. A value is known by its name, and the input's is "tokens"."""

    def __init__(self) -> None:
        self._nodes: list[NodeProto] = []
        self._constants: list[TensorProto] = []
        self._matrices: dict[str, np.ndarray] = {}

    def node(self, kind: str, *inputs: str | Tensor, **attributes: Any) -> str:
        """Add an operator, and return its output's name. An input is a value's name, or a constant."""
        names = [value if isinstance(value, str) else self._constant(value) for value in inputs]
        output = f"value {len(self._nodes)}"
        self._nodes.append(helper.make_node(kind, names, [output], **attributes))
        return output

    def runtime_node(self, kind: str, *inputs: str | Tensor, **attributes: Any) -> str:
        """Add one of ONNX Runtime's own operators."""
        return self.node(kind, *inputs, domain=_CONTRIB, **attributes)

    def _constant(self, values: Tensor) -> str:
        name = f"constant {len(self._constants)}"
        array = values.numpy(force=True)
        if values.dtype == torch.int8:
            # The large matrices are handed over as they are. Inside the graph, they would be copied four times.
            constant = TensorProto(name=name, data_type=TensorProto.INT8, dims=array.shape)
            constant.data_location = TensorProto.EXTERNAL
            constant.external_data.add(key="location", value="memory")
            self._matrices[name] = array
        else:
            constant = numpy_helper.from_array(array, name)
        self._constants.append(constant)
        return name

    def linear(self, rows: str, weight: Tensor, bias: Tensor) -> str:
        """A linear layer whose weights are rounded to int8, with a scale for each output channel."""
        # Without VNNI, pairs of products are added up in 16 bits, which whole bytes would overflow.
        largest = 127 if has_vnni() else 63
        scales = weight.abs().amax(1).clamp_min(1e-12) / largest
        rounded = (weight / scales[:, None]).round_().to(torch.int8).T.contiguous()
        no_zero_point = ""
        return self.runtime_node("DynamicQuantizeMatMul", rows, rounded, scales, no_zero_point, bias)

    def rotated(self, rows: str, rotation: Tensor, width: int) -> str:
        """Multiply each group of neighbouring channels by `rotation`."""
        groups = self.node("Reshape", rows, torch.tensor([-1, len(rotation)]))
        return self.node("Reshape", self.node("MatMul", groups, rotation), torch.tensor([1, -1, width]))

    def first_token(self, tokens: str) -> str:
        return self.node("Gather", tokens, torch.tensor([0]), axis=1)

    def later_tokens(self, tokens: str) -> str:
        """All but the first."""
        return self.node("Slice", tokens, torch.tensor([1]), torch.tensor([_TO_THE_END]), torch.tensor([1]))

    def session(self, output: str, width: int) -> Any:
        """An ONNX Runtime session from one image's tokens, 1 x tokens x `width`, to the value named `output`."""
        shape = [1, None, width]
        inputs = [helper.make_tensor_value_info("tokens", TensorProto.FLOAT, shape)]
        outputs = [helper.make_tensor_value_info(output, TensorProto.FLOAT, shape)]
        graph = helper.make_graph(self._nodes, "blocks", inputs, outputs, self._constants)
        opsets = [helper.make_opsetid("", 17), helper.make_opsetid(_CONTRIB, 1)]
        model = helper.make_model(graph, ir_version=9, opset_imports=opsets)
        return session_of(model.SerializeToString(), threads=1, weights=self._matrices)
