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
    """Safetensors takes no views, and no two tensors that share memory."""
    return {
        name: values.detach().cpu().clone(memory_format=torch.contiguous_format) for name, values in tensors.items()
    }


def as_bytes(tensors: Mapping[str, Tensor], facts: str) -> bytes:
    return save(plain_copies(tensors), {"facts": facts})


def weights_as_bytes(state: Mapping[str, Tensor], metadata: dict[str, str] | None = None) -> bytes:
    return save(plain_copies(state), metadata={"format": "pt"} | (metadata or {}))


def from_bytes(content: bytes) -> tuple[dict[str, Tensor], Any]:
    """The library gives a file's metadata only from a path, which may by now hold other bytes than were checked."""
    tensors = load(content)
    header = json.loads(content[_LENGTH_BYTES:][: int.from_bytes(content[:_LENGTH_BYTES], "little")])
    return tensors, json.loads(header["__metadata__"]["facts"])


def refuse_half_copied(path: Path) -> None:
    """A copy that was cut off may have its full length, in zeros. No network's weights end in a tenth of zeros."""
    size = path.stat().st_size
    with path.open("rb") as file:
        file.seek(max(0, size - max(size // 10, _FEWEST_LOST_BYTES)))
        if size and not file.read().strip(b"\0"):
            raise UsageError(f"{path} is damaged: it ends in zeros, as a copy that was cut off does. Copy it again.")


def under(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): values for name, values in tensors.items() if name.startswith(prefix)}


def prefixed(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {prefix + name: values for name, values in tensors.items()}
