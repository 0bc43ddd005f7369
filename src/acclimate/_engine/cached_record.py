"""A few facts that are slow to find out, kept in the cache so that a warm run need not find them again."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from typing import TypeVar

import torch

from acclimate._engine.cache import CachedOutputs, EvictedError
from acclimate._errors import UsageError
from acclimate._records import Stored
from acclimate._version import __version__

Record = TypeVar("Record", bound=Stored)


def cached_record(kind: type[Record], identity: Callable[[], str | None], make: Callable[[], Record]) -> Record:
    """A record from the cache, or else from `make`, which is then cached.

    `identity` names what the record is about, if it can. It is asked again after `make`, which may download that.
    """
    fields = str(list(kind.model_fields))
    content = cached_bytes("records", fields, identity, lambda: make().model_dump_json().encode())
    return kind.model_validate_json(content)


def cached_bytes(part: str, kind: str, identity: Callable[[], str | None], make: Callable[[], bytes]) -> bytes:
    """Like `cached_record` for any content, which is kept in that `part` of the cache."""

    def keys(named: str | None) -> list[bytes]:
        return [hashlib.sha256(f"{_versions()} {kind} {named}".encode()).digest()]

    stored = CachedOutputs(part)
    with suppress(EvictedError):
        wanted = keys(identity())
        stored.missing(wanted)
        return stored.get(wanted).numpy().tobytes()
    content = make()
    # A cache that is full still serves.
    with suppress(UsageError):
        if named := identity():
            stored.put(keys(named), torch.frombuffer(bytearray(content), dtype=torch.uint8)[None])
    return content


@cache
def _versions() -> list[str]:
    """The releases that a cached fact holds for. Another one may build the same network in another way."""
    return [__version__, *map(version, ("torch", "timm", "transformers"))]
