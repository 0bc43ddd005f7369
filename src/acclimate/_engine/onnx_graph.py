"""Writing an ONNX graph of int8 layers straight from their weights."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from acclimate._models.onnx_runtime import session_of

# The domain of ONNX Runtime's own operators.
CONTRIB = "com.microsoft"


def has_vnni() -> bool:
    has = torch.cpu.get_capabilities()
    return bool(has.get("avx512_vnni") or has.get("avx_vnni"))


class Graph:
    """An ONNX graph that is written a node at a time. A value is known by its name."""

    def __init__(self) -> None:
        self._nodes: list[Any] = []
        self._constants: list[Any] = []
        self._matrices: dict[str, np.ndarray] = {}

    def node(self, kind: str, *inputs: str | Tensor, **attributes: Any) -> str:
        from onnx import helper

        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        self._nodes.append(helper.make_node(kind, names, [name := f"value {len(self._nodes)}"], **attributes))
        return name

    def _constant(self, values: Tensor) -> str:
        from onnx import TensorProto, numpy_helper

        name, array = f"constant {len(self._constants)}", values.numpy(force=True)
        if values.dtype != torch.int8:
            self._constants.append(numpy_helper.from_array(array, name))
            return name
        # The large matrices are handed over as they are. Inside the graph, they would be copied four times.
        outside = {"data_location": TensorProto.EXTERNAL, "external_data": [{"key": "location", "value": "memory"}]}
        self._constants.append(TensorProto(name=name, data_type=TensorProto.INT8, dims=array.shape, **outside))
        self._matrices[name] = array
        return name

    def linear(self, rows: str, weight: Tensor, bias: Tensor) -> str:
        # Without VNNI, pairs of products are added up in 16 bits, which whole bytes would overflow.
        steps = weight.abs().amax(1).clamp_min(1e-12) / (127 if has_vnni() else 63)
        rounded = (weight / steps[:, None]).round_().to(torch.int8).T.contiguous()
        return self.node("DynamicQuantizeMatMul", rows, rounded, steps, "", bias, domain=CONTRIB)

    def rotated(self, rows: str, rotation: Tensor, width: int) -> str:
        groups = self.node("Reshape", rows, torch.tensor([-1, len(rotation)]))
        return self.node("Reshape", self.node("MatMul", groups, rotation), torch.tensor([1, -1, width]))

    def first_token(self, tokens: str) -> str:
        return self.node("Gather", tokens, torch.tensor([0]), axis=1)

    def session(self, output: str, width: int) -> Any:
        from onnx import TensorProto, helper

        given = helper.make_tensor_value_info("tokens", TensorProto.FLOAT, [1, None, width])
        made = helper.make_tensor_value_info(output, TensorProto.FLOAT, [1, None, width])
        graph = helper.make_graph(self._nodes, "blocks", [given], [made], self._constants)
        opsets = [helper.make_opsetid("", 17), helper.make_opsetid(CONTRIB, 1)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=9)
        return session_of(model.SerializeToString(), threads=1, weights=self._matrices)
