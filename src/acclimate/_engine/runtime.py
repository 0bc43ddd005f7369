"""The device, the precision and the other processes, through Lightning Fabric."""

import ctypes
import functools
import logging
import os
import platform
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import torch
from lightning_fabric import Fabric
from lightning_fabric.plugins.environments import LightningEnvironment, TorchElasticEnvironment
from lightning_fabric.strategies import DDPStrategy

from acclimate._errors import UsageError

T = TypeVar("T")
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_LARGEST_PASS = 512


class Runtime:
    def __init__(self, fabric: Fabric) -> None:
        self.fabric = fabric
        self.device = fabric.device
        self.rank, self.world_size = fabric.global_rank, fabric.world_size
        self.half_precision = self.device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)

    def pass_size(self, example: torch.Tensor) -> int:
        """How many such inputs to run at once. Small batches stay in a processor's cache; an accelerator wants more."""
        pixels = example[0, 0].numel() if example.ndim == 4 else 1
        return max(2, min(_LARGEST_PASS, (8 if self.device.type == "cpu" else 128) * 224 * 224 // pixels))

    def autocast(self) -> torch.autocast:
        """For the trunk alone: the neck, the losses and the banks stay in fp32."""
        return torch.autocast("cuda" if self.half_precision else "cpu", torch.bfloat16, enabled=self.half_precision)

    def gather_objects(self, value: T) -> list[T]:
        """Every process's value, in rank order."""
        if self.world_size == 1:
            return [value]
        gathered: list[Any] = [None] * self.world_size
        torch.distributed.all_gather_object(gathered, value)
        return gathered

    def from_first(self, value: T) -> T:
        return self.fabric.broadcast(value)

    @contextmanager
    def seeded(self, seed: int) -> Iterator[None]:
        """Seed torch for a block, and give the caller's random state back afterwards."""
        on_cpu = self.device.type == "cpu"
        with torch.random.fork_rng([] if on_cpu else [self.device], device_type="cuda" if on_cpu else self.device.type):
            torch.default_generator.manual_seed(seed)
            if not on_cpu:
                torch.get_device_module(self.device).manual_seed(seed)
            yield


@functools.cache
def get_runtime(device: str = "auto") -> Runtime:
    match = re.fullmatch(r"(auto|cpu|mps|cuda)(?:(?<=cuda):(\d+))?", device)
    if match is None:
        raise UsageError(f"Unknown device {device!r}. Choose auto, cpu, cuda, cuda:N or mps.")
    available = {"cuda": torch.cuda.device_count() > int(match[2] or 0), "mps": torch.mps.is_available(), "cpu": True}
    kind = next(kind for kind, there in available.items() if there) if match[1] == "auto" else match[1]
    if not available[kind]:
        raise UsageError(f"There is no {device} device here. Use --device cpu, or leave the choice to --device auto.")
    if kind != match[1]:
        return get_runtime(kind)
    _keep_freed_memory()
    logging.getLogger("lightning_fabric").setLevel(logging.WARNING)
    if TorchElasticEnvironment.detect() and int(os.environ["WORLD_SIZE"]) > 1:
        local = int(os.environ["LOCAL_WORLD_SIZE"])
        # Statistics are synchronised as they are computed, and some tuned weights (a mask token) never get used.
        strategy = DDPStrategy(broadcast_buffers=False, find_unused_parameters=True)
        nodes = int(os.environ["WORLD_SIZE"]) // local
        fabric = Fabric(
            accelerator=kind, strategy=strategy, devices=local, num_nodes=nodes, plugins=[TorchElasticEnvironment()]
        )
        fabric.launch()
    else:
        fabric = Fabric(accelerator=kind, devices=[int(match[2])] if match[2] else 1, plugins=[LightningEnvironment()])
    return Runtime(fabric)


def _keep_freed_memory() -> None:
    """glibc hands large blocks back to the kernel, so every layer's output would be paged in anew."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 2**28)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**30)
