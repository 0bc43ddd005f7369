"""`profile.safetensors`: the source as the teacher sees it and as the model's own trunk does, and its appearance."""

import hashlib
import json
import math
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

import torch
from torch import Tensor

from acclimate._data.labels.labelled import known_classes
from acclimate._models.appearance import Appearance
from acclimate._models.profile import Profile, Validation
from acclimate._models.tensor_files import as_bytes, plain_copies, prefixed, under

TEACHERS_PART = "source"
OWN_PART = "own"
PATCHES_PART = "patches"
# Room for a site's profile, which only `upgrade` makes use of.
SITE_PART = "site"
APPEARANCE = "appearance"
_ACCURACY_OF = "accuracy of "
_PARTS = (TEACHERS_PART, OWN_PART, SITE_PART)


@dataclass(frozen=True)
class StoredProfiles:
    """What the file holds: the profile in each of its `parts` that has one, and the source's appearance."""

    parts: Mapping[str, Profile] = field(default_factory=dict)
    appearance: Appearance = field(default_factory=Appearance)


def profiles_as_bytes(
    parts: Mapping[str, Profile], classes: Sequence[str], weights: str, appearance: Appearance | None = None
) -> bytes:
    """The file's content, for the model whose weights have the checksum `weights`."""
    tensors: dict[str, Tensor] = {}
    facts: dict[str, Any] = {part: {} for part in _PARTS}
    for part, profile in parts.items():
        facts[part], arrays = profile_parts(profile)
        tensors |= prefixed(f"{part}.", arrays)
    if appearance:
        tensors[APPEARANCE] = torch.from_numpy(appearance.measures)
    facts["classes"] = _checksum_of_classes(classes)
    return as_bytes(tensors, json.dumps(signed(tensors, facts, weights)))


def signed(tensors: Mapping[str, Tensor], facts: dict[str, Any], weights: str) -> dict[str, Any]:
    """The facts with the file's own checksum and that of the model's weights, since it can be added to a model."""
    facts = facts | {"weights": weights}
    return facts | {"checksum": _checksum(facts, tensors)}


def check_profile_file(
    tensors: Mapping[str, Tensor], facts: Mapping[str, Any], classes: Sequence[str], weights: str
) -> None:
    """Raise ValueError unless the file is whole, and was made for this model."""
    content = {name: value for name, value in facts.items() if name != "checksum"}
    if facts["checksum"] != _checksum(content, tensors):
        raise ValueError("it does not match its checksum")
    if facts["classes"] != _checksum_of_classes(classes):
        raise ValueError("it was made for other classes")
    if facts["weights"] != weights:
        raise ValueError("it belongs to another model")


def profiles_from(tensors: Mapping[str, Tensor], facts: Mapping[str, Any], classes: Sequence[str]) -> StoredProfiles:
    """Undo `profiles_as_bytes`."""
    count = len(known_classes(classes))
    present = [part for part in (*_PARTS, PATCHES_PART) if facts.get(part)]
    parts = {part: profile_from(facts[part], under(f"{part}.", tensors), count) for part in present}
    if APPEARANCE not in tensors:
        return StoredProfiles(parts)
    return StoredProfiles(parts, Appearance(tensors[APPEARANCE].numpy()))


def profile_parts(profile: Profile) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """Split a profile into what is stored as JSON and what is stored as tensors."""
    values = {field.name: getattr(profile, field.name) for field in fields(profile)}
    arrays = {name: value for name, value in values.items() if isinstance(value, Tensor)}
    facts = {
        "teacher": profile.teacher,
        "space": profile.space,
        "measured": _as_measured(profile.validation),
        "preprocessing": profile.preprocessing,
        "precision": profile.precision,
    }
    return facts, arrays


def profile_from(facts: Mapping[str, Any], arrays: Mapping[str, Any], classes: int) -> Profile:
    """Undo `profile_parts`. Raises ValueError for a wrong shape, or a value that is not finite."""
    validation = _validation_from(facts["measured"])
    optional: dict[str, Any] = {name: facts.get(name) for name in ("preprocessing", "precision")}
    profile = Profile(facts["teacher"], facts["space"], validation, **arrays, **optional)
    width, axes = profile.axes.shape
    shapes = {
        "mean": (width,),
        "spread": (width,),
        "counts": (classes,),
        "axes": (width, axes),
        "class_means": (classes, axes),
        "covariance": (axes, axes),
    }
    for name, shape in shapes.items():
        values = getattr(profile, name)
        if values.shape != shape or not values.isfinite().all():
            raise ValueError(f"its `{name}` cannot be used")
    return profile


def _as_measured(validation: Validation) -> dict[str, float]:
    figures = {name: value for name, value in vars(validation).items() if isinstance(value, int | float)}
    return figures | {_ACCURACY_OF + model: accuracy for model, accuracy in validation.accuracies.items()}


def _validation_from(measured: Mapping[str, float]) -> Validation:
    if not all(map(math.isfinite, measured.values())):
        raise ValueError("its measurements cannot be used")
    accuracies = {
        name.removeprefix(_ACCURACY_OF): value for name, value in measured.items() if name.startswith(_ACCURACY_OF)
    }
    return Validation(
        error=measured.get("error"),
        typical=measured["typical"],
        far=measured["far"],
        sharpness=measured.get("sharpness"),
        accuracies=accuracies,
        accuracy=measured.get("accuracy"),
        residual=measured.get("residual"),
        residual_spread=measured.get("residual_spread"),
    )


def _checksum(facts: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> str:
    digest = hashlib.sha256(json.dumps(facts).encode())
    for name, values in sorted(plain_copies(tensors).items()):
        digest.update(f"{name}{tuple(values.shape)}".encode() + values.numpy().tobytes())
    return digest.hexdigest()


def _checksum_of_classes(classes: Sequence[str]) -> int:
    return zlib.crc32(json.dumps(known_classes(classes)).encode())
