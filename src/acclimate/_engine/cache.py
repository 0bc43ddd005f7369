"""The activation cache: immutable, checksummed shards of rows, keyed by image content.

A shard appears by rename and is never edited, so runs can share the cache with no lock, and a crash leaves only
whole shards. Its name ends in the checksum of its bytes, so a damaged one is dropped and computed again.
So is one that another run has evicted. Where the cache is read-only, new shards stay in this process's memory.
"""

import errno
import hashlib
import os
import threading
import uuid
import weakref
import zlib
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from itertools import groupby
from pathlib import Path
from typing import TypeVar

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load, save

from acclimate._cache_folder import activations_folder, cache_limit, trim_cache
from acclimate._errors import UsageError
from acclimate._files import write_bytes
from acclimate._progress import say
from acclimate._records import Stored
from acclimate._version import __version__

_KEY_BYTES = 32
_MOST_UNSAVED_BYTES = 2**30
# For more of a shard's rows than this, the whole file is read.
_MOST_SLICED_ROWS = 8
_open_outputs: "weakref.WeakSet[CachedOutputs]" = weakref.WeakSet()
Record = TypeVar("Record", bound=Stored)


class EvictedError(Exception):
    """Some of the wanted rows are no longer in the cache."""


def trim() -> None:
    """Bring the cache under its limit, sparing what this process still reads from."""
    trim_cache({shard for outputs in list(_open_outputs) for shard in outputs.shards})


class _Unsaved:
    """The newest of the shards that could not be written, by the paths that they would have."""

    def __init__(self) -> None:
        self.shards: dict[Path, tuple[Sequence[bytes], torch.Tensor]] = {}
        self._lock = threading.Lock()

    def hold(self, shard: Path, keys: Sequence[bytes], values: torch.Tensor) -> None:
        with self._lock:
            shards = self.shards | {shard: (keys, values.clone())}
            while sum(rows.nbytes for _, rows in shards.values()) > _MOST_UNSAVED_BYTES:
                del shards[next(iter(shards))]
            # Readers go through the old mapping with no lock.
            self.shards = shards


_unsaved = _Unsaved()


@cache
def _say_unwritable(folder: Path, reason: str | None) -> None:
    say(f"Cannot write to the cache in {folder}: {reason}. What is computed now will not be kept.")


class CachedOutputs:
    """The cached outputs of one frozen function. `identity` names all that they depend on, apart from their keys."""

    def __init__(self, identity: str) -> None:
        self._folder = activations_folder() / hashlib.sha256(identity.encode()).hexdigest()[:32]
        self._places: dict[bytes, tuple[Path, int]] = {}
        self.shards: set[Path] = set()
        cache_limit()  # A mistyped limit is refused before the work, and not after it.
        _open_outputs.add(self)

    def missing(self, keys: Collection[bytes]) -> set[bytes]:
        """Look at the shards that are new to this object, and return the keys that none of them holds."""
        for shard, (unsaved_keys, _) in _unsaved.shards.items():
            if shard.parent == self._folder and shard not in self.shards:
                self._register(shard, unsaved_keys)
        wanted = set(keys) - self._places.keys()
        for shard in sorted(set(self._folder.glob("*.safetensors")) - self.shards):
            if not wanted:
                break
            if held := _verified_keys(shard, wanted):
                # Eviction goes by the last use. A cache that cannot be written to still serves.
                with suppress(OSError):
                    os.utime(shard)
                self._register(shard, held)
                wanted.difference_update(held)
        return wanted

    def put(self, keys: Sequence[bytes], values: torch.Tensor) -> None:
        """Store one new shard, with a row of `values` for each key."""
        packed = torch.frombuffer(bytearray(b"".join(keys)), dtype=torch.uint8)
        content = save({"keys": packed, "values": values.contiguous()})
        shard = self._folder / f"{uuid.uuid4().hex}-{_checksum(content)}.safetensors"
        try:
            write_bytes(shard, content)
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise UsageError(
                    f"Cannot write to the cache in {activations_folder()}: {error.strerror}. Free some space (see "
                    "`acclimate cache`), or set ACCLIMATE_CACHE to another folder. What is cached so far is kept."
                ) from None
            _say_unwritable(activations_folder(), error.strerror)
            _unsaved.hold(shard, keys, values)
        self._register(shard, keys)

    def get(self, keys: Sequence[bytes]) -> torch.Tensor:
        """A row for each key that `missing` has found or `put` has stored. Raises EvictedError for any other."""
        if any(key not in self._places for key in keys):
            raise EvictedError
        places = sorted((*self._places[key], position) for position, key in enumerate(keys))
        result = torch.empty(0)
        for shard, group in groupby(places, key=lambda place: place[0]):
            _, rows, positions = zip(*group, strict=True)
            try:
                values = _read_rows(shard, list(rows))
            except (OSError, RuntimeError):
                # safetensors opens a file twice, and torch reports its loss in between as a RuntimeError.
                if os.access(shard, os.R_OK):
                    raise
                self._places = {key: place for key, place in self._places.items() if place[0] != shard}
                raise EvictedError from None
            if not len(result):
                result = torch.empty((len(keys), *values.shape[1:]), dtype=values.dtype)
            result[list(positions)] = values
        return result

    def _register(self, shard: Path, keys: Sequence[bytes]) -> None:
        self.shards.add(shard)
        for row, key in enumerate(keys):
            self._places.setdefault(key, (shard, row))


def _verified_keys(shard: Path, wanted: set[bytes]) -> list[bytes]:
    """All of a shard's keys, if it has a wanted one and matches its checksum. A damaged shard is deleted."""
    try:
        with safe_open(shard, "pt") as file:
            keys = _unpacked(file.get_tensor("keys"))
        if wanted.isdisjoint(keys):
            return []
        if not shard.stem.endswith(_checksum(shard.read_bytes())):
            raise SafetensorError("wrong checksum")
    except (OSError, SafetensorError, ValueError, RuntimeError):
        # One that cannot be read at all has been evicted, or is another user's.
        if os.access(shard, os.R_OK):
            say(f"A cache entry is damaged, and will be computed again: {shard}")
            with suppress(OSError):
                shard.unlink()
        return []
    return keys


def _read_rows(shard: Path, rows: list[int]) -> torch.Tensor:
    if unsaved := _unsaved.shards.get(shard):
        _, values = unsaved
        return values[rows]
    if len(rows) > _MOST_SLICED_ROWS:
        return load(shard.read_bytes())["values"][rows]
    with safe_open(shard, "pt") as file:
        return torch.cat([file.get_slice("values")[row : row + 1] for row in rows])


def _unpacked(packed: torch.Tensor) -> list[bytes]:
    content = packed.view(torch.uint8).numpy().tobytes()
    return [content[start : start + _KEY_BYTES] for start in range(0, len(content), _KEY_BYTES)]


def _checksum(content: bytes) -> str:
    return f"{zlib.crc32(content):08x}"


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
