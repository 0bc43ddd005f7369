"""Opening a graph with ONNX Runtime. This needs no torch."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

# Its builds report their use to their maker, unless this is set when the library starts.
_NO_TELEMETRY = "ORT_DISABLE_TELEMETRY"


def session_of(graph: bytes | Path, threads: int, weights: Mapping[str, np.ndarray] | None = None) -> Any:
    """Open a session on the CPU. `weights` are those that the graph marks as external data."""
    was_set = _NO_TELEMETRY in os.environ
    os.environ.setdefault(_NO_TELEMETRY, "1")
    try:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 4
        values = [onnxruntime.OrtValue.ortvalue_from_numpy(array) for array in (weights or {}).values()]
        options.add_external_initializers(list(weights or ()), values)
        return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
    finally:
        if not was_set:
            os.environ.pop(_NO_TELEMETRY, None)
