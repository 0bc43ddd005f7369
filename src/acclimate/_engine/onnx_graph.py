"""Writing an ONNX graph of int8 layers straight from their weights."""

from functools import cache
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from typing import Any

import numpy as np
import torch
from torch import Tensor

from acclimate._models.onnx_runtime import session_of

# The domain of ONNX Runtime's own operators.
CONTRIB = "com.microsoft"
# As ONNX numbers them.
_DATA_TYPES = {torch.float32: 1, torch.int8: 3, torch.int64: 7}


def has_vnni() -> bool:
    has = torch.cpu.get_capabilities()
    return bool(has.get("avx512_vnni") or has.get("avx_vnni"))


class Graph:
    """An ONNX graph that is written a node at a time. A value is known by its name."""

    def __init__(self) -> None:
        self._nodes: list[dict[str, Any]] = []
        self._constants: list[dict[str, Any]] = []
        self._matrices: dict[str, np.ndarray] = {}

    def node(self, kind: str, *inputs: str | Tensor, domain: str = "", **attributes: float) -> str:
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        stated = [
            {"name": name} | ({"type": "INT", "i": value} if isinstance(value, int) else {"type": "FLOAT", "f": value})
            for name, value in attributes.items()
        ]
        made = f"value {len(self._nodes)}"
        self._nodes.append({"op_type": kind, "domain": domain, "input": names, "output": [made], "attribute": stated})
        return made

    def _constant(self, values: Tensor) -> str:
        name, array = f"constant {len(self._constants)}", values.numpy(force=True)
        constant = {"name": name, "data_type": _DATA_TYPES[values.dtype], "dims": array.shape}
        if values.dtype == torch.int8:
            # The large matrices are handed over as they are. Inside the graph, they would be copied four times.
            constant |= {"data_location": "EXTERNAL", "external_data": [{"key": "location", "value": "memory"}]}
            self._matrices[name] = array
        else:
            constant["raw_data"] = array.tobytes()
        self._constants.append(constant)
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
        shape = {"dim": [{"dim_value": 1}, {}, {"dim_value": width}]}
        kind = {"tensor_type": {"elem_type": _DATA_TYPES[torch.float32], "shape": shape}}
        ends = {"input": [{"name": "tokens", "type": kind}], "output": [{"name": output, "type": kind}]}
        model = _messages().ModelProto(
            ir_version=9,
            opset_import=[{"domain": "", "version": 17}, {"domain": CONTRIB, "version": 1}],
            graph={"name": "blocks", "node": self._nodes, "initializer": self._constants, **ends},
        )
        return session_of(model.SerializeToString(), threads=1, weights=self._matrices)


@cache
def _messages() -> Any:
    """The onnx package's protobuf classes alone. The whole package takes a second to import."""
    package: Any = find_spec("onnx")
    spec: Any = PathFinder.find_spec("onnx_ml_pb2", package.submodule_search_locations)
    spec.loader.exec_module(messages := module_from_spec(spec))
    return messages
