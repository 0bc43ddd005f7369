"""Choosing the device, and working together with any other processes that torchrun started."""

import functools
import logging
import os
import re
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, TypeVar

import torch

from acclimate._errors import UsageError, first_line
from acclimate._host import logging_at, process_count
from acclimate._progress import say

T = TypeVar("T")
_LARGEST_PASS = 512


class Runtime:
    """The device that this process computes on, and its place among the processes.

    Attributes:
        fabric: Lightning's, which is there only where several processes work together.
        half_precision: Whether `autocast` computes in bf16.
    """

    def __init__(self, device: torch.device, fabric: Any = None) -> None:
        self.device = device
        self.fabric = fabric
        self.rank: int = fabric.global_rank if fabric else 0
        self.local_rank: int = fabric.local_rank if fabric else 0
        self.world_size: int = fabric.world_size if fabric else 1
        with self._as_current():
            self.half_precision = self.device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)

    def _as_current(self) -> AbstractContextManager[object]:
        """Several of torch's CUDA functions act on the current card, which need not be ours."""
        return torch.cuda.device(self.device) if self.device.type == "cuda" else nullcontext()

    def pass_size(self, example: torch.Tensor) -> int:
        """How many such inputs to run at once. Small batches stay in a processor's cache; an accelerator wants more."""
        pixels = example[0, 0].numel() if example.ndim == 4 else 1
        images_of_224 = 8 if self.device.type == "cpu" else 128
        return max(2, min(_LARGEST_PASS, images_of_224 * 224 * 224 // pixels))

    def autocast(self) -> torch.autocast:
        """Mixed precision, on a card that has bf16.

        It is for the namer, and for the backbone in a training step. The neck, the losses and the banks stay in fp32.
        """
        return torch.autocast("cuda" if self.half_precision else "cpu", torch.bfloat16, enabled=self.half_precision)

    def gather_objects(self, value: T) -> list[T]:
        """Every process's value, in rank order."""
        if self.world_size == 1:
            return [value]
        gathered: list[Any] = [None] * self.world_size
        torch.distributed.all_gather_object(gathered, value)
        return gathered

    def from_first(self, value: T) -> T:
        """The first process's value, in every process."""
        return self.fabric.broadcast(value) if self.fabric else value

    def barrier(self) -> None:
        """Wait until every process is here."""
        if self.fabric:
            self.fabric.barrier()

    @contextmanager
    def seeded(self, seed: int) -> Iterator[None]:
        """Seed torch for a block, and give the caller's random state back afterwards."""
        on_cpu = self.device.type == "cpu"
        devices = [] if on_cpu else [self.device]
        with torch.random.fork_rng(devices, device_type="cuda" if on_cpu else self.device.type):
            torch.default_generator.manual_seed(seed)
            if not on_cpu:
                with self._as_current():
                    torch.get_device_module(self.device).manual_seed(seed)
            yield


@functools.cache
def get_runtime(device: str = "auto") -> Runtime:
    """The runtime for a value of `--device`. "auto" takes the first that works of CUDA, MPS and the CPU."""
    match = re.fullmatch(r"(auto|cpu|mps|cuda)(?:(?<=cuda):(\d+))?", device)
    if match is None:
        raise UsageError(f"Unknown device {device!r}. Choose auto, cpu, cuda, cuda:N or mps.")
    kind = match[1]
    index = int(match[2] or 0)
    card = index
    if card == 0 and process_count() > 1:
        card = int(os.environ["LOCAL_RANK"])
    if kind == "auto":
        kind = next(kind for kind in ("cuda", "mps", "cpu") if _has(kind, 0))
        if kind == "cuda" and (problem := _cuda_problem(card)):
            say(f"{problem} The CPU is used instead.")
            kind = "cpu"
        return get_runtime(kind)
    if not _has(kind, index):
        raise UsageError(f"There is no {device} device here. Use --device cpu, or leave the choice to --device auto.")
    if kind == "cuda" and (problem := _cuda_problem(card)):
        raise UsageError(f"{problem} Install a build of torch that supports the GPU, or use --device cpu.")
    if process_count() > 1:
        return _launched(kind)
    return Runtime(torch.device("cpu") if kind == "cpu" else torch.device(kind, card))


def _has(kind: str, index: int) -> bool:
    return {"cuda": torch.cuda.device_count() > index, "mps": torch.mps.is_available(), "cpu": True}[kind]


def _cuda_problem(index: int) -> str | None:
    """Why a card cannot compute, or None if it can.

    torch lists a card even where this build has no kernels for it, or the driver is too old.
    """
    try:
        with warnings.catch_warnings(action="ignore"):
            torch.ones(1, device=f"cuda:{index}").add_(1).item()
    except (RuntimeError, AssertionError) as error:
        return f"This build of torch cannot run on the NVIDIA card: {first_line(error).rstrip('.')}."
    return None


def _launched(kind: str) -> Runtime:
    """Join the other processes that torchrun started."""
    from lightning_fabric import Fabric
    from lightning_fabric.plugins.environments import TorchElasticEnvironment
    from lightning_fabric.strategies import DDPStrategy

    local = int(os.environ["LOCAL_WORLD_SIZE"])
    # Statistics are synchronised as they are computed, and some tuned weights (a mask token) never get used.
    strategy = DDPStrategy(broadcast_buffers=False, find_unused_parameters=True)
    nodes = process_count() // local
    plugins = [TorchElasticEnvironment()]
    with logging_at(logging.WARNING, "lightning_fabric"):
        fabric = Fabric(accelerator=kind, strategy=strategy, devices=local, num_nodes=nodes, plugins=plugins)  # type: ignore[arg-type]
        fabric.launch()
    return Runtime(fabric.device, fabric)


def has_vnni() -> bool:
    """Whether the processor adds up products of bytes in 32 bits."""
    capabilities = torch.cpu.get_capabilities()
    return bool(capabilities.get("avx512_vnni") or capabilities.get("avx_vnni"))
