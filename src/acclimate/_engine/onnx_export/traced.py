"""Any backbone as an fp32 graph, from PyTorch's exporter.

That takes many seconds, and the next model usually has the same backbone under a new top. So the graph is cached.
"""

import copy
import logging
import warnings
from importlib.metadata import version

import torch
from onnx import ModelProto
from torch import Tensor

from acclimate._engine.cache import cached_bytes, trim
from acclimate._errors import UsageError, first_line
from acclimate._host import logging_at
from acclimate._models.trunk import Trunk

# A larger graph would push too much else out of the cache.
_LARGEST_CACHED = 500 * 2**20


def traced(trunk: Trunk, examples: Tensor) -> ModelProto:
    """The graph from any number of inputs like these to their features."""
    # A wrapped module's weights say nothing of its code.
    if trunk.architecture.library == "custom" or trunk.nbytes > _LARGEST_CACHED:
        return _traced_now(trunk, examples)
    fingerprint = trunk.fingerprint()
    identity = f"{fingerprint} {trunk.architecture.model_dump_json()} {examples.shape[1:]} {version('onnxscript')}"

    def made() -> bytes:
        trim()
        return _traced_now(trunk, examples).SerializeToString()

    return ModelProto.FromString(cached_bytes(f"graph {fingerprint}", "onnx", lambda: identity, made))


def _traced_now(trunk: Trunk, examples: Tensor) -> ModelProto:
    network = copy.deepcopy(trunk).cpu().to(memory_format=torch.contiguous_format).eval()
    try:
        with warnings.catch_warnings(action="ignore"), logging_at(logging.ERROR, "torch.onnx"):
            program = torch.onnx.export(
                network,
                (examples,),
                input_names=["backbone/images"],
                output_names=["backbone/features"],
                dynamic_shapes=({0: torch.export.Dim("batch")},),
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = first_line(error.__cause__ or error)
        raise UsageError(f"PyTorch cannot write this network as ONNX: {cause}\nExport its weights, as .pt.") from None
    assert program
    model = program.model_proto
    # Some versions of ONNX Runtime's quantiser transpose a weight, and then fail on the shape that was noted for it.
    weights = {tensor.name for tensor in model.graph.initializer}
    shapes = [value for value in model.graph.value_info if value.name not in weights]
    model.graph.ClearField("value_info")
    model.graph.value_info.extend(shapes)
    return model
