"""Sharing a backbone's work between processes, frozen or in training, so that the result is that of one process."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, distributed
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from acclimate._data.images import Images
from acclimate._data.pixels.sources import decoded
from acclimate._data.tensors import stack
from acclimate._engine.runtime import Runtime
from acclimate._progress import progress


def own_share(count: int, runtime: Runtime) -> slice:
    """The part of a batch of `count` images that this process computes."""
    return slice(runtime.rank * count // runtime.world_size, (runtime.rank + 1) * count // runtime.world_size)


def gather_rows(rows: Tensor, count: int, runtime: Runtime) -> Tensor:
    """The whole batch from each process's `own_share` of it. Gradients flow back to this process's rows."""
    if runtime.world_size == 1:
        return rows
    share = own_share(count, runtime)
    whole = rows.new_zeros(count, rows.shape[1])
    whole[share] = rows.detach()
    distributed.all_reduce(whole)
    # DDP averages the ranks' gradients, but each rank's is a different part of one sum.
    own = rows.detach() + runtime.world_size * (rows - rows.detach())
    return torch.cat([whole[: share.start], own, whole[share.stop :]])


def agree_on_gradients(parameters: list[torch.nn.Parameter]) -> None:
    """Give every process the first one's gradients for these parameters.

    Every rank computes them alike, but a GPU's rounding may differ, and the copies must never drift apart.
    """
    gradients = [parameter.grad for parameter in parameters if parameter.grad is not None]
    flat = torch.cat([gradient.flatten() for gradient in gradients])
    distributed.broadcast(flat, 0)
    for gradient, agreed in zip(gradients, flat.split([gradient.numel() for gradient in gradients]), strict=True):
        gradient.copy_(agreed.view(gradient.shape))


class _SumOverRanks(torch.autograd.Function):
    """An all-reduce that gradients flow back through."""

    @staticmethod
    def forward(context: Any, values: Tensor) -> Tensor:
        total = values.clone(memory_format=torch.contiguous_format)
        distributed.all_reduce(total)
        return total

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        return _SumOverRanks.apply(gradient)


class WholeBatchStatistics(TorchFunctionMode):
    """BatchNorm over every process's images. Unlike SyncBatchNorm, it runs on a CPU and inside any subclass."""

    def __torch_function__(self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if function is functional.batch_norm and kwargs.get("training"):
            return _batch_norm(*args, **kwargs)
        return function(*args, **kwargs)


def _batch_norm(
    values: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None,
    bias: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
) -> Tensor:
    """`functional.batch_norm` in training mode, with the mean and the variance taken over all processes."""
    all_but_channels = [0, *range(2, values.ndim)]
    shape = [-1] + [1] * (values.ndim - 2)
    wide = values.float()
    own_count = wide.new_full((1,), wide.numel() / wide.shape[1])
    totals = _SumOverRanks.apply(torch.cat([wide.sum(all_but_channels), own_count]))
    count = totals[-1].detach()
    mean = totals[:-1] / count
    centred = wide - mean.view(shape)
    variance = _SumOverRanks.apply(centred.square().sum(all_but_channels)) / count
    if running_mean is not None and running_var is not None:
        running_mean.lerp_(mean.detach(), momentum)
        running_var.lerp_(variance.detach() * count / (count - 1), momentum)
    scale = (variance + eps).rsqrt()
    if weight is not None:
        scale = scale * weight
    result = centred * scale.view(shape)
    if bias is not None:
        result = result + bias.view(shape)
    return result.to(values.dtype)


def shared_pass(
    images: Images,
    rows: Sequence[int],
    read: Callable[[int], Tensor],
    compute: Callable[[Sequence[int], Tensor], Tensor],
    runtime: Runtime,
    batch_size: int,
    title: str,
) -> Iterator[tuple[Sequence[int], Tensor]]:
    """Each batch of `rows` in order, with what `compute` makes of its pixels. Every process gets every batch."""
    batches = [rows[start : start + batch_size] for start in range(0, len(rows), batch_size)]
    own = decoded(images.source, read, batches[runtime.rank :: runtime.world_size], runtime.device.type == "cpu")
    with progress(title, len(rows)) as advance:
        for _ in range(math.ceil(len(batches) / runtime.world_size)):
            # In the last round, some processes may have no batch left.
            computed = None
            if own_batch := next(own, None):
                batch, canvases = own_batch
                computed = (batch, compute(batch, stack(canvases)))
            for batch, outputs in filter(None, runtime.gather_objects(computed)):
                advance(len(batch))
                yield batch, outputs
