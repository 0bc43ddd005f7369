"""Safetensors files that hold some JSON beside their tensors."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load, save
from torch import Tensor

from acclimate._errors import UsageError

_LENGTH_BYTES = 8
_FEWEST_LOST_BYTES = 2**16


def plain_copies(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Contiguous copies on the CPU. Safetensors takes no views, and no two tensors that share memory."""
    return {
        name: values.detach().cpu().clone(memory_format=torch.contiguous_format) for name, values in tensors.items()
    }


def as_bytes(tensors: Mapping[str, Tensor], facts: str) -> bytes:
    """The content of a file with these tensors and this JSON."""
    return save(plain_copies(tensors), {"facts": facts})


def weights_as_bytes(state: Mapping[str, Tensor], metadata: dict[str, str] | None = None) -> bytes:
    """The content of a file of weights, which transformers can also read."""
    return save(plain_copies(state), metadata={"format": "pt"} | (metadata or {}))


def from_bytes(content: bytes) -> tuple[dict[str, Tensor], Any]:
    """A file's tensors and its JSON.

    The library gives a file's metadata only from a path, which may by now hold other bytes than were checked.
    """
    tensors = load(content)
    length = int.from_bytes(content[:_LENGTH_BYTES], "little")
    header = json.loads(content[_LENGTH_BYTES : _LENGTH_BYTES + length])
    return tensors, json.loads(header["__metadata__"]["facts"])


def refuse_half_copied(path: Path) -> None:
    """Raise UsageError for a file of weights that ends in zeros.

    A copy that was cut off may have its full length, in zeros. No network's weights end in a tenth of zeros.
    """
    size = path.stat().st_size
    with path.open("rb") as file:
        file.seek(max(0, size - max(size // 10, _FEWEST_LOST_BYTES)))
        if size and not file.read().strip(b"\0"):
            raise UsageError(f"{path} is damaged: it ends in zeros, as a copy that was cut off does. Copy it again.")


def under(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The tensors whose names begin with the prefix, with that taken off."""
    return {name.removeprefix(prefix): values for name, values in tensors.items() if name.startswith(prefix)}


def prefixed(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {prefix + name: values for name, values in tensors.items()}
