"""Run the command with the teacher and the namer in bf16, on a processor that has no bf16 instructions.

Usage: python benchmarks/bf16_emulated.py bench field ...

Those instructions multiply bf16 values, add them up in fp32, and round once. So does this, at the speed of fp32.
"""

import os

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from acclimate._cli import main
from acclimate._engine import precision

PRODUCTS = [getattr(torch.ops.aten, name).default for name in ("mm", "addmm", "bmm", "baddbmm", "convolution")]


class ProductsInFp32(TorchDispatchMode):
    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):  # noqa: ANN001, ANN204
        if operation not in PRODUCTS or args[0].dtype != torch.bfloat16:
            return operation(*args, **kwargs or {})
        widened = [each.float() if isinstance(each, torch.Tensor) else each for each in args]
        return operation(*widened, **kwargs or {}).bfloat16()


def emulated(self: torch.nn.Module, inputs: torch.Tensor) -> torch.Tensor:
    with ProductsInFp32():
        return forward(self, inputs)


forward, precision._Bf16Trunk.forward = precision._Bf16Trunk.forward, emulated
os.environ["ACCLIMATE_PRECISION"] = "bf16"
main()
