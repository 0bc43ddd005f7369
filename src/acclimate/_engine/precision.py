"""Running the teacher or the namer in fewer bits, where the processor makes that faster.

Each way of rounding moves all of a site's features alike, by up to half of what counts as drift. So a model records the
precision of its teacher's features, and later ones are computed in that, on whatever machine.
"""

import copy
import os
from typing import Literal, cast

import torch
from torch import Tensor

from acclimate._engine.quantised import quantised
from acclimate._engine.runtime import Runtime, has_vnni
from acclimate._errors import UsageError, listing
from acclimate._models.trunk import Trunk

# "int7" is int8 with weights of seven bits, which is the faster one without VNNI. Models store these names.
Precision = Literal["fp32", "bf16", "int8", "int7"]
_CHOICES = ("fp32", "bf16", "int8")
_QUANTISED = ("int8", "int7")


def fastest_precision(runtime: Runtime) -> Precision:
    """The precision for a network whose outputs are never served. An accelerator keeps its own."""
    given = os.environ.get("ACCLIMATE_PRECISION") or _processors_precision()
    if given not in _CHOICES:
        raise UsageError(f"ACCLIMATE_PRECISION cannot be {given!r}. Choose from: {listing(_CHOICES)}.")
    if given == "int8" and not has_vnni():
        given = "int7"
    # The processes fill one part of the cache, so they must compute alike.
    is_shared = len(set(runtime.gather_objects(given))) == 1
    return cast(Precision, given) if is_shared and runtime.device.type == "cpu" else "fp32"


def matching_precision(stored: str, runtime: Runtime) -> Precision:
    """The precision for features that join some `stored` in this one. fp32 stands in for a bf16 that would be slow."""
    if stored in _QUANTISED or stored == fastest_precision(runtime):
        return cast(Precision, stored)
    is_native = runtime.device.type == "cpu" and all(runtime.gather_objects(has_bf16()))
    return "bf16" if stored == "bf16" and is_native else "fp32"


def _processors_precision() -> Precision:
    capabilities = torch.cpu.get_capabilities()
    if has_bf16() and capabilities.get("amx_bf16"):
        return "bf16"
    return "int8" if capabilities.get("avx2") else "fp32"


def has_bf16() -> bool:
    """Whether the processor computes in bf16 itself. Where bf16 is emulated, it is several times slower than fp32."""
    return bool(torch.cpu.get_capabilities().get("avx512_bf16")) and torch.backends.cpu.get_cpu_capability() == "AVX512"


def possible_precision(wanted: Precision, is_quantisable: bool) -> Precision:
    """`wanted`, or the next best for a network that cannot run in int8."""
    if wanted not in _QUANTISED or is_quantisable:
        return wanted
    return "bf16" if has_bf16() else "fp32"


def pass_size_in(precision: Precision, runtime: Runtime, example: Tensor) -> int:
    """How many such inputs to run at once in this precision.

    In int8 each image runs alone, so a larger batch only means that the cores wait for each other less often.
    """
    return runtime.pass_size(example) * (4 if precision in _QUANTISED else 1)


def in_precision(trunk: Trunk, precision: Precision) -> Trunk:
    """A backbone that takes and gives fp32, and works in `precision`. The given one does not change."""
    if precision == "fp32":
        return trunk
    if precision in _QUANTISED:
        return quantised(trunk, whole_bytes=precision == "int8")
    trunk = copy.deepcopy(trunk)
    if trunk.architecture.library == "transformers":
        # On a CPU, two plain matrix products in bf16 beat the fused attention kernel.
        trunk.network.set_attn_implementation("eager")  # type: ignore[operator]
    # BatchNorm's statistics stay as they are: their means can be large beside their spreads.
    for layer in trunk.modules():
        if not hasattr(layer, "running_mean"):
            for weight in layer.parameters(recurse=False):
                weight.data = weight.data.bfloat16()
    return _Bf16Trunk(trunk.network, trunk.architecture)


class _Bf16Trunk(Trunk):
    """A backbone with bf16 weights, which runs under autocast and gives fp32."""

    def forward(self, inputs: Tensor) -> Tensor:
        with torch.autocast("cpu", torch.bfloat16):
            return super().forward(inputs).float()
