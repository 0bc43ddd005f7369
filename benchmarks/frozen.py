"""The speed of the teacher and the namer as acclimate runs them, beside plain torch, ONNX Runtime and OpenVINO.

Usage: OMP_NUM_THREADS=1 python benchmarks/frozen.py FOLDER

It times eight of the folder's images, as the best of four rounds, and gives the least cosine between their features and
those in fp32. Each library gets the same ready tensors and as many threads as torch has, and runs in the lowest
precision that it offers with no calibration.

It needs `pip install --no-deps openvino`, which leaves out that library's telemetry.
"""

import argparse
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

import openvino
import torch
from torch import Tensor

from acclimate._data.images import open_images
from acclimate._data.tensors import canvas, centre, stack
from acclimate._defaults import DEFAULT_NAMER, DEFAULT_TEACHER
from acclimate._engine.precision import has_bf16, in_precision
from acclimate._engine.runtime import has_vnni
from acclimate._host import keep_freed_memory
from acclimate._models.hub import fetch, fetch_image_text
from acclimate._models.onnx_runtime import session_of
from acclimate._models.trunk import Trunk

IMAGES, ROUNDS = 8, 4
Network = Callable[[Tensor], Tensor]
parser = argparse.ArgumentParser()
parser.add_argument("folder", type=Path)
images = open_images(parser.parse_args().folder)
torch.set_grad_enabled(False)
warnings.simplefilter("ignore")
keep_freed_memory()


def through_libraries(trunk: Trunk, inputs: Tensor) -> Iterator[tuple[str, Network]]:
    threads = torch.get_num_threads()
    with tempfile.TemporaryDirectory() as folder:
        exact, rounded = Path(folder, "exact.onnx"), Path(folder, "rounded.onnx")
        sizes = {"images": {0: "count"}}
        torch.onnx.export(trunk, (inputs[:2],), exact, dynamo=False, input_names=["images"], dynamic_axes=sizes)
        sessions = {"fp32": session_of(exact, threads)}
        from onnxruntime.quantization import quantize_dynamic

        quantize_dynamic(exact, rounded, op_types_to_quantize=["MatMul"], per_channel=True)
        sessions["dynamic int8"] = session_of(rounded, threads)
        model = openvino.Core().read_model(exact)
    for title, session in sessions.items():
        yield (
            f"ONNX Runtime, {title}",
            lambda batch, session=session: torch.cat(
                [torch.tensor(session.run(None, {"images": one.numpy()})[0]) for one in batch.contiguous().split(1)]
            ),
        )
    model.reshape(list(inputs.shape))
    compiled = openvino.compile_model(model, "CPU", {"INFERENCE_NUM_THREADS": threads, "ENABLE_CPU_PINNING": False})
    precision = compiled.get_property("INFERENCE_PRECISION_HINT").get_type_name()
    yield f"OpenVINO, {precision}", lambda batch: torch.tensor(compiled(batch.contiguous().numpy())[0])


for name, found in ((DEFAULT_TEACHER, fetch(DEFAULT_TEACHER)), (DEFAULT_NAMER, fetch_image_text(DEFAULT_NAMER).vision)):
    trunk, preprocessing = Trunk(found.network, found.architecture), found.preprocessing
    inputs = centre(stack([canvas(images, row, preprocessing) for row in range(IMAGES)]), preprocessing)
    trunk.prepare(inputs[:1])
    quantised = "int8" if has_vnni() else "int7"
    precisions = ("bf16", quantised) if has_bf16() else (quantised,)
    networks = {"torch, fp32": trunk} | {f"acclimate, {each}": in_precision(trunk, each) for each in precisions}
    networks |= dict(through_libraries(trunk, inputs))
    features, fastest = {}, dict.fromkeys(networks, float("inf"))
    for _ in range(ROUNDS):
        for title, network in networks.items():
            started = time.perf_counter()
            features[title] = network(inputs)
            fastest[title] = min(fastest[title], time.perf_counter() - started)
    for title, taken in fastest.items():
        cosine = torch.cosine_similarity(features[title], features["torch, fp32"]).min()
        print(f"{name}, {title}: {IMAGES / taken:.1f} images a second, with a least cosine of {cosine:.4f}")
