"""Opening a graph with ONNX Runtime. This needs no torch."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from acclimate._errors import UsageError, first_line
from acclimate._host import thread_count

# Its builds report their use to their maker, unless this is set when the library starts.
_NO_TELEMETRY = "ORT_DISABLE_TELEMETRY"
_INPUT_TYPES = {"float": np.float32, "float16": np.float16, "double": np.float64, "uint8": np.uint8}


def session_of(
    graph: bytes | Path, threads: int, weights: Mapping[str, np.ndarray] | None = None, spins: bool = True
) -> Any:
    """Open a session on the CPU.

    Args:
        weights: Those that the graph marks as external data.
        spins: Its idle threads keep their cores, which slows whatever else has work to do, such as decoding.
    """
    was_set = _NO_TELEMETRY in os.environ
    os.environ.setdefault(_NO_TELEMETRY, "1")
    try:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.add_session_config_entry("session.intra_op.allow_spinning", str(int(spins)))
        options.log_severity_level = 4
        values = [onnxruntime.OrtValue.ortvalue_from_numpy(array) for array in (weights or {}).values()]
        options.add_external_initializers(list(weights or ()), values)
        return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
    finally:
        if not was_set:
            os.environ.pop(_NO_TELEMETRY, None)


def open_session(graph: bytes | Path) -> Any:
    """Open a graph in ONNX Runtime. Raises UsageError if it cannot."""
    try:
        return session_of(graph, thread_count(), spins=False)
    except Exception as error:
        # onnxruntime's errors share no base of their own.
        raise UsageError(f"onnxruntime cannot run this model: {first_line(error)[:300]}") from None


def input_type(session: Any) -> Any:
    """The NumPy type of the graph's input, or None for one that images cannot have."""
    return _INPUT_TYPES.get(session.get_inputs()[0].type.removeprefix("tensor(").removesuffix(")"))


def fixed_batch(session: Any) -> int | None:
    """The size of batch that the graph's input states, if it states one."""
    length = session.get_inputs()[0].shape[0]
    return length if isinstance(length, int) and length > 0 else None
