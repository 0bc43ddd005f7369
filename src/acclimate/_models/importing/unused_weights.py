"""Refusing weights that came with a model and are not in it. They may be the ones that were trained."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import torch
from torch import Tensor

from acclimate._errors import UsageError, listing
from acclimate._models.class_list import output_counts
from acclimate._models.hub import Pretrained
from acclimate._models.importing.checkpoints import WeightsFile, read_checkpoint
from acclimate._models.importing.settings import STRICT, Hints
from acclimate._models.weights import under_hub_names

_WEIGHTS_SUFFIXES = (".safetensors", ".bin", ".pt", ".pth", ".ckpt")
# Hidden files, and what a trainer saves to go on from.
_NO_LAYERS = re.compile(r"\.|optimizer|scheduler|scaler|rng_state|random_states|training_args")
# Layers that no prediction goes through.
_SPARE = re.compile("pooler|loss|criterion|discriminator|domain|aux", re.IGNORECASE)
_ANYWAY = f"If they are not needed, run `acclimate import` on it with --arch-option {STRICT}=false."


def refuse_unused_in_files(origin: str, files: Sequence[Path], found: Pretrained, hints: Hints) -> None:
    """Refuse a folder whose files have layers that the loaded network lacks.

    The libraries load one file, and may drop what does not fit. They also rename layers, so values are compared.
    """
    if hints.strict is False:
        return
    for file in filter(holds_weights, files):
        unused = _not_among(_layers_in(file), found.network.state_dict().values())
        if unused and found.architecture.library == "transformers":
            # It may have split or joined them.
            unused = _not_among(unused, under_hub_names(found.network).values())
        if unused:
            raise UsageError(
                f"{origin} holds weights that its model does not use, in {file.name}: {listing(unused, 4)}. They may "
                "be the trained ones. Keep one version of the weights there, with the config.json that it was saved "
                f"with. For a class of your own, use acclimate.wrap.\n{_ANYWAY}"
            )


def holds_weights(file: Path) -> bool:
    """Whether a file's name is that of a network's weights."""
    return file.suffix.lower() in _WEIGHTS_SUFFIXES and not _NO_LAYERS.match(file.name)


def _layers_in(file: Path) -> dict[str, Tensor]:
    try:
        return _layers_of(read_checkpoint(file, ema=False).weights)
    except UsageError:
        return {}


def _layers_of(weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {
        key: value
        for key, value in weights.items()
        if key.endswith(("weight", "bias")) and value.is_floating_point() and not _SPARE.search(key)
    }


def _not_among(weights: Mapping[str, Tensor], used: Iterable[Tensor]) -> dict[str, Tensor]:
    by_size = defaultdict(list)
    for tensor in used:
        by_size[tensor.numel()].append(tensor)
    return {
        key: value
        for key, value in weights.items()
        if not any(_is_copy(value, tensor) for tensor in by_size[value.numel()])
    }


def _is_copy(first: Tensor, second: Tensor) -> bool:
    """Whether two tensors are the same, perhaps in half precision. The first few values tell most pairs apart."""
    one = first.flatten()
    other = second.flatten()
    pairs = ((one[:end].float(), other[:end].float()) for end in (16, None))
    return all(torch.allclose(*pair, rtol=0.01, atol=1e-6, equal_nan=True) for pair in pairs)


def refuse_unused_head(path: Path, checkpoint: WeightsFile, classes: int, hints: Hints) -> None:
    """Refuse a checkpoint with a head beside its network.

    A script may save the head that it trained beside the network, which then still has its first one.
    """
    if hints.strict is False:
        return
    widths = {value.shape[1] for value in checkpoint.weights.values() if value.ndim == 2}
    shapes = {(outputs, width) for outputs in output_counts(classes) for width in widths}
    heads = {key: value for key, value in _layers_of(checkpoint.parts).items() if tuple(value.shape) in shapes}
    unused = _not_among(heads, checkpoint.weights.values())
    if unused:
        raise UsageError(
            f"{path} holds the weights of a head beside its network, which does not use them: {listing(unused, 4)}. "
            f"Put them in the network, and save its state dict alone.\n{_ANYWAY}"
        )
