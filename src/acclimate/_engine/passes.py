"""Full passes over an image set without gradients, and control of BatchNorm's statistics."""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import torch
from torch import Tensor, nn

from acclimate._engine.activations import Activations, Encoder
from acclimate._engine.component import Batch
from acclimate._engine.sharding import WholeBatchStatistics, gather_rows, own_share
from acclimate._models.top import Top
from acclimate._progress import progress

_FEATURE_ROWS = 4096
_STATISTICS_BATCH = 64


def batch_norms(module: nn.Module) -> list[nn.Module]:
    """The layers of a module that keep running statistics."""
    return [layer for layer in module.modules() if getattr(layer, "track_running_stats", False)]


@contextmanager
def statistics_kept(layers: list[nn.Module]) -> Iterator[None]:
    """Let these BatchNorm layers normalise a batch by its own statistics, without remembering them."""
    for layer in layers:
        layer.track_running_stats = False  # type: ignore[assignment]
    try:
        yield
    finally:
        for layer in layers:
            layer.track_running_stats = True  # type: ignore[assignment]


@contextmanager
def statistics_averaged(layers: list[nn.Module], batches_before: int) -> Iterator[None]:
    """Let a batch count in these BatchNorm layers' statistics as much as each of the batches before it."""
    momenta = [layer.momentum for layer in layers]
    for layer in layers:
        layer.momentum = 1 / (batches_before + 1)  # type: ignore[assignment]
    try:
        yield
    finally:
        for layer, momentum in zip(layers, momenta, strict=True):
            layer.momentum = momentum


@torch.no_grad()
def trunk_features(encoder: Encoder, activations: Activations, index: Tensor) -> Tensor:
    """The backbone's output for the images at `index`, in evaluation mode."""
    if encoder.seam.position == "features":
        return encoder.features(activations[index])
    encoder.seam.eval()
    own = index[own_share(len(index), encoder.runtime)]
    parts = [encoder.features(activations[part]) for part in own.split(encoder.pass_size) if len(part)]
    rows = torch.cat(parts) if parts else torch.zeros(0, encoder.width, device=encoder.runtime.device)
    return gather_rows(rows, len(index), encoder.runtime)


@torch.no_grad()
def forward_pass(encoder: Encoder, top: Top, activations: Activations, with_features: bool = True) -> Batch:
    """The neck's features and the logits of every image, in evaluation mode."""
    device = encoder.runtime.device
    count = len(activations)
    top.to(device).eval()
    features = torch.empty(count, top.width if with_features else 0, device=device)
    logits = torch.empty(count, top.class_count, device=device)
    reporting: AbstractContextManager[Callable[[int], None]]
    if encoder.seam.position == "features":
        # Only the neck and the head run, which is too quick for a progress bar.
        batch_size = _FEATURE_ROWS
        reporting = nullcontext(lambda _: None)
    else:
        batch_size = 4 * encoder.pass_size * encoder.runtime.world_size
        reporting = progress("Running the tuned layers", count)
    with reporting as advance:
        for index in torch.arange(count).split(batch_size):
            part = slice(int(index[0]), int(index[-1]) + 1)
            neck_output, logits[part] = top(trunk_features(encoder, activations, index))
            if with_features:
                features[part] = neck_output
            advance(len(index))
    return Batch(torch.arange(count, device=device), features, logits)


@torch.no_grad()
def reestimate_statistics(encoder: Encoder, activations: Activations) -> Tensor:
    """Replace the backbone's BatchNorm statistics with those of these images, as AdaBN does.

    Returns the images' features, in which each batch's own statistics stand in for the new ones.
    """
    runtime = encoder.runtime
    count = len(activations)
    layers = batch_norms(encoder.seam)
    features = []
    for layer in layers:
        layer.train()
    batches = torch.arange(count).tensor_split(math.ceil(count / _STATISTICS_BATCH))
    for done, index in enumerate(batches):
        across_processes = WholeBatchStatistics() if runtime.world_size > 1 else nullcontext()
        with statistics_averaged(layers, done), across_processes:
            own = encoder.features(activations[index[own_share(len(index), runtime)]])
        features.append(gather_rows(own, len(index), runtime))
    for layer in layers:
        layer.eval()
    return torch.cat(features)
