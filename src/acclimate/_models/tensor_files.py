"""Safetensors files that hold some JSON beside their tensors."""

import json
from collections.abc import Mapping
from typing import Any

import torch
from safetensors.torch import load, save
from torch import Tensor

_LENGTH_BYTES = 8


def plain_copies(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Safetensors takes no views, and no two tensors that share memory."""
    return {
        name: values.detach().cpu().clone(memory_format=torch.contiguous_format) for name, values in tensors.items()
    }


def as_bytes(tensors: Mapping[str, Tensor], facts: str) -> bytes:
    return save(plain_copies(tensors), {"facts": facts})


def from_bytes(content: bytes) -> tuple[dict[str, Tensor], Any]:
    """The library gives a file's metadata only from a path, which may by now hold other bytes than were checked."""
    tensors = load(content)
    header = json.loads(content[_LENGTH_BYTES:][: int.from_bytes(content[:_LENGTH_BYTES], "little")])
    return tensors, json.loads(header["__metadata__"]["facts"])


def under(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): values for name, values in tensors.items() if name.startswith(prefix)}
