"""Running a frozen helper network in fewer bits, where the processor makes that faster."""

import copy
import math
import os
import warnings
from typing import Literal, cast, get_args

import torch
from torch import Tensor, nn

from acclimate._engine.runtime import Runtime
from acclimate._errors import UsageError, listing
from acclimate._models.trunk import Trunk

Precision = Literal["fp32", "bf16", "int8"]
_MIXED_CHANNELS = 32


def fastest_precision(runtime: Runtime) -> Precision:
    """The precision for a network whose answers the user never sees. An accelerator keeps its own."""
    given = os.environ.get("ACCLIMATE_PRECISION") or _processors_precision()
    if given not in get_args(Precision):
        raise UsageError(f"ACCLIMATE_PRECISION cannot be {given!r}. Choose from: {listing(get_args(Precision))}.")
    # The processes fill one shelf of the cache, so they must compute alike.
    is_shared = len(set(runtime.gather_objects(given))) == 1
    return cast(Precision, given) if is_shared and runtime.device.type == "cpu" else "fp32"


def _processors_precision() -> Precision:
    has = torch.cpu.get_capabilities()
    # Where bf16 is emulated, it is several times slower than fp32.
    if has.get("avx512_bf16") and torch.backends.cpu.get_cpu_capability() == "AVX512":
        return "bf16"
    has_kernels = "x86" in torch.backends.quantized.supported_engines
    return "int8" if has_kernels and (has.get("avx512_vnni") or has.get("avx_vnni")) else "fp32"


def in_precision(trunk: Trunk, precision: Precision) -> Trunk:
    """A trunk that takes and gives fp32, and works in `precision`. The given one does not change."""
    if precision == "fp32":
        return trunk
    trunk = copy.deepcopy(trunk)
    if precision == "bf16":
        if trunk.architecture.library == "transformers":
            # On a CPU, two plain matrix products in bf16 beat the fused attention kernel.
            trunk.network.set_attn_implementation("eager")  # type: ignore[operator]
        # BatchNorm's statistics stay as they are: their means can be large beside their spreads.
        for layer in trunk.modules():
            if not hasattr(layer, "running_mean"):
                for weight in layer.parameters(recurse=False):
                    weight.data = weight.data.bfloat16()
        return _Bf16Trunk(trunk.network, trunk.architecture)
    for name, layer in list(trunk.network.named_modules()):
        if type(layer) is nn.Linear:
            trunk.network.set_submodule(name, _Int8Linear(layer))
    return trunk


class _Bf16Trunk(Trunk):
    def forward(self, inputs: Tensor) -> Tensor:
        with torch.autocast("cpu", torch.bfloat16):
            return super().forward(inputs).float()


class _Int8Linear(nn.Module):
    """A transformer's few outlying channels and tokens would leave the rest with hardly any of the steps.

    So each block of channels is mixed by a rotation, which the weights undo, and each row is then scaled to 0..1.
    The latter also makes a batch give what one image does.
    """

    def __init__(self, layer: nn.Linear) -> None:
        from scipy.linalg import hadamard

        super().__init__()
        # Some networks read these without calling the layer.
        self.weight, self.bias = layer.weight, layer.bias
        block = math.gcd(layer.in_features, _MIXED_CHANNELS)
        self._rotation = torch.from_numpy(hadamard(block)).float() / math.sqrt(block)
        layer.weight, layer.bias = nn.Parameter(self._rotated(layer.weight.detach())), None  # type: ignore[assignment]
        with warnings.catch_warnings(action="ignore"):
            layer.qconfig = torch.ao.quantization.per_channel_dynamic_qconfig  # type: ignore[assignment]
            self._product = torch.ao.nn.quantized.dynamic.Linear.from_float(layer)
            # With the sums of the unrounded weights, every rounding error would be multiplied by a row's offset.
            self._row_sums = self._product.weight().dequantize().sum(1)

    def _rotated(self, rows: Tensor) -> Tensor:
        return (rows.reshape(-1, len(self._rotation)) @ self._rotation).view(rows.shape)

    def forward(self, rows: Tensor) -> Tensor:
        rows = self._rotated(rows)
        low = rows.amin(-1, keepdim=True)
        span = (rows.amax(-1, keepdim=True) - low).clamp_min(1e-12)
        offset = low * self._row_sums if self.bias is None else torch.addcmul(self.bias, low, self._row_sums)
        return offset.addcmul_(self._product(rows.sub_(low).div_(span)), span)
