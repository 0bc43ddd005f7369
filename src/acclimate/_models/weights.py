"""Reading other people's checkpoints without running their code, and loading weights strictly."""

import argparse
import pathlib
import pickle
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from acclimate._errors import UsageError, first_line, listing

_NESTING_KEYS = ("state_dict", "model_state_dict", "model", "net")
_WRAPPER_PREFIXES = ("module.", "model.", "_orig_mod.")
# Plain values that training scripts save beside the weights: their arguments, paths and NumPy scores.
_PLAIN_VALUES: list[Any] = [
    argparse.Namespace,
    pathlib.PosixPath,
    np.dtype,
    np.float64(0).__reduce__()[0],
    *(type(np.dtype(kind)) for kind in ("float32", "float64", "int32", "int64")),
]


def read_checkpoint(path: Path) -> dict[str, Tensor]:
    """The weights in a .pt, .pth, .ckpt or safetensors file, wherever in it they are nested."""
    try:
        if path.suffix.lower() == ".safetensors":
            return load_file(path)
        with torch.serialization.safe_globals(_PLAIN_VALUES):
            content = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        needed = re.search(r"GLOBAL (\S+)", str(error))
        if needed is None:
            raise UsageError(f"{path} is not a PyTorch or safetensors checkpoint, or it is damaged.") from None
        raise UsageError(
            f"{path} holds pickled code ({needed[1]}), which acclimate never runs. Where you trust the file, load "
            'it and save the weights alone: torch.save(model.state_dict(), "weights.pt")'
        ) from None
    except (RuntimeError, EOFError, KeyError, IndexError, OSError, SafetensorError) as error:
        raise UsageError(
            f"Cannot read {path} as a checkpoint: {first_line(error)[:200]}\n"
            'Save the weights again with torch.save(model.state_dict(), "weights.pt").'
        ) from None
    while isinstance(content, Mapping) and (
        nested := [k for k in _NESTING_KEYS if isinstance(content.get(k), Mapping)]
    ):
        content = content[nested[0]]
    if not isinstance(content, Mapping) or not content or not all(isinstance(v, Tensor) for v in content.values()):
        holds = f"the keys {listing(content)}" if isinstance(content, Mapping) else f"a {type(content).__name__}"
        raise UsageError(f"{path} holds {holds}. The weights must be at the top, or under {listing(_NESTING_KEYS)}.")
    return dict(content)


def without_wrappers(weights: dict[str, Tensor], expected: Collection[str]) -> dict[str, Tensor]:
    """Remove what DataParallel, Lightning and torch.compile put in front of each key."""

    def plain(key: str) -> str:
        key = key.replace("._orig_mod.", ".")
        while key not in expected and key.startswith(_WRAPPER_PREFIXES):
            key = key.partition(".")[2]
        return key

    # A LightningModule may hold the network under any name.
    outermost = {key.partition(".")[0] for key in weights}
    if len(outermost) == 1 and expected and not any(plain(key) in expected for key in weights):
        inner = {key.partition(".")[2]: value for key, value in weights.items()}
        if any(plain(key) in expected for key in inner):
            weights = inner
    renamed = {plain(key): value for key, value in weights.items()}
    # Were two keys to become one, a second copy of the network would silently replace the first.
    return renamed if len(renamed) == len(weights) else weights


def load_strictly(module: nn.Module, weights: dict[str, Tensor], origin: str) -> None:
    expected = module.state_dict()
    # Old checkpoints lack BatchNorm's step counter, which no prediction depends on.
    weights = {key: value for key, value in expected.items() if key.endswith("num_batches_tracked")} | weights
    problems = {
        "missing": [f"{key} {list(value.shape)}" for key, value in expected.items() if key not in weights],
        "unexpected": [f"{key} {list(value.shape)}" for key, value in weights.items() if key not in expected],
        "wrong shape": [
            f"{key} is {list(value.shape)}, expected {list(expected[key].shape)}"
            for key, value in weights.items()
            if key in expected and value.shape != expected[key].shape
        ],
    }
    if lines := "".join(f"\n  {kind}: {listing(keys, 6)}" for kind, keys in problems.items() if keys):
        raise UsageError(
            f"The weights in {origin} do not fit the architecture:{lines}\n"
            "Check the architecture's name and the number of classes."
        )
    module.load_state_dict(weights)
