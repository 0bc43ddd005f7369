"""Which images a model has learned from, as short hashes in its record of training."""

import base64
from collections.abc import Iterable, Mapping
from typing import Any

_SHORT_HASH_BYTES = 6
# Hashes are random, so the lowest are a fair sample of a larger set.
_MOST_HASHES = 20_000


def with_images(training: Mapping[str, Any] | None, **kinds: Iterable[bytes]) -> dict[str, Any]:
    """A record that holds the images of `training` and these, which are `labelled` or `unlabelled`."""
    packed = {}
    for kind, hashes in kinds.items():
        keys = _known(training, kind) | {key[:_SHORT_HASH_BYTES] for key in hashes}
        packed[kind] = base64.b64encode(b"".join(sorted(keys)[:_MOST_HASHES])).decode()
    return {"trained_on": packed}


def count_known(training: Mapping[str, Any] | None, kind: str, hashes: Iterable[bytes]) -> int:
    """How many of these images the record of training holds as `labelled`, or as `unlabelled`."""
    known = _known(training, kind)
    return sum(key[:_SHORT_HASH_BYTES] in known for key in hashes)


def _known(training: Mapping[str, Any] | None, kind: str) -> set[bytes]:
    packed = base64.b64decode((training or {}).get("trained_on", {}).get(kind, ""))
    return {packed[start : start + _SHORT_HASH_BYTES] for start in range(0, len(packed), _SHORT_HASH_BYTES)}
