"""Which images a model has learned from, as short hashes in its record of training."""

import base64
from collections.abc import Iterable, Mapping
from typing import Any

_BYTES = 6
# Hashes are random, so the lowest are a fair sample of a larger set.
_MOST = 20_000


def with_images(training: Mapping[str, Any] | None, **kinds: Iterable[bytes]) -> dict[str, Any]:
    """A record that holds the images of `training` and these, which are `labelled` or `unlabelled`."""
    found = {kind: _known(training, kind) | {key[:_BYTES] for key in keys} for kind, keys in kinds.items()}
    return {
        "trained_on": {kind: base64.b64encode(b"".join(sorted(keys)[:_MOST])).decode() for kind, keys in found.items()}
    }


def count_known(training: Mapping[str, Any] | None, kind: str, hashes: Iterable[bytes]) -> int:
    known = _known(training, kind)
    return sum(key[:_BYTES] in known for key in hashes)


def _known(training: Mapping[str, Any] | None, kind: str) -> set[bytes]:
    packed = base64.b64decode((training or {}).get("trained_on", {}).get(kind, ""))
    return {packed[start : start + _BYTES] for start in range(0, len(packed), _BYTES)}
