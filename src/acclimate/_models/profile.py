"""The profile: statistics of a model's source in a teacher's space, stored beside the model."""

import json
import math
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor
from torch.nn.functional import normalize, pad

from acclimate._data.labels import known_classes
from acclimate._errors import UsageError, first_line

PROFILE_FILE = "profile.safetensors"
# These keep the file's three parts under 10 MB together, for any teacher and any number of classes.
_MOST_AXES, _MOST_VALUES = 512, 760_000
_PARTS = ("own", "site")


@dataclass(frozen=True, eq=False)
class Profile:
    """A feature is standardised by `mean` and `spread`, and then turned onto `axes`, where the rest is given.

    Attributes:
        teacher: Its name, for people to read. `space` identifies its weights and how it was fed.
        measured: Accuracies, and how far held-out images lie: "typical" on average, and "far" at the 99th percentile.
        covariance: Within a class, shared by all of them.
        counts: The images of each class.
        own: The same images, as the model's own trunk sees them.
        site: The images that the model was last adapted to.
    """

    teacher: str
    space: str
    measured: dict[str, float]
    mean: Tensor
    spread: Tensor
    axes: Tensor
    class_means: Tensor
    covariance: Tensor
    counts: Tensor
    own: "Profile | None" = None
    site: "Profile | None" = None

    @classmethod
    def of(
        cls,
        features: Tensor,
        labels: Tensor,
        classes: int,
        teacher: str,
        space: str,
        measured: dict[str, float] | None = None,
    ) -> Self:
        mean, spread = features.mean(0), spread_of(features)
        standard = (features - mean) / spread
        width = features.shape[1]
        kept = min(_MOST_AXES, max(1, _MOST_VALUES // (width + classes + min(width, _MOST_AXES))))
        axes = torch.linalg.svd(standard, full_matrices=False).Vh[:kept].T
        turned, counts = standard @ axes, torch.bincount(labels, minlength=classes)
        means = turned.new_zeros(classes, axes.shape[1]).index_add_(0, labels, turned) / counts.clamp_min(1)[:, None]
        within = turned - means[labels]
        return cls(teacher, space, measured or {}, mean, spread, axes, means, within.T @ within / len(within), counts)

    def over(self, moves: Mapping[int, int]) -> "Profile":
        """For a model that keeps some classes. `moves` gives the new class of each, and two may become one."""
        old, new = torch.tensor(list(moves)), torch.tensor(list(moves.values()))
        weights, means, classes = self.counts[old], self.class_means[old], int(new.max()) + 1
        counts = weights.new_zeros(classes).index_add_(0, new, weights)
        sums = means.new_zeros(classes, means.shape[1]).index_add_(0, new, means * weights[:, None])
        merged = sums / counts.clamp_min(1)[:, None]
        # What told two merged classes apart is now spread within a class.
        apart = means - merged[new]
        covariance = self.covariance + (apart.T * weights) @ apart / weights.sum().clamp_min(1)
        parts: Any = {name: part.over(moves) for name in _PARTS if (part := getattr(self, name))}
        parts = {name: part if part.counts.any() else None for name, part in parts.items()}
        return replace(self, class_means=merged, covariance=covariance, counts=counts, **parts)

    def standardised(self, features: Tensor) -> Tensor:
        return (features - self.mean) / self.spread

    @cached_property
    def _shrinkage(self) -> Tensor:
        """The mean variance. It is added, since a direction that was quiet in the source need not be in the target."""
        return (self.covariance.trace() / len(self.mean)).clamp_min(1e-3)

    @cached_property
    def _precision(self) -> Tensor:
        return torch.linalg.inv(self.covariance + self._shrinkage * torch.eye(len(self.covariance)))

    @cached_property
    def _whitening(self) -> Tensor:
        return torch.linalg.cholesky(self._precision)

    @cached_property
    def _class_directions(self) -> Tensor:
        _, lengths, directions = torch.linalg.svd(self.class_means @ self._whitening, full_matrices=False)
        # With as many classes as axes, a change of shares would explain everything.
        return directions[lengths > 1e-3 * lengths[0]][: len(self._whitening) // 2]

    def logits(self, standard: Tensor) -> Tensor:
        """Linear discriminant analysis of standardised features, with no prior. An unseen class scores the mean."""
        weights = self._precision @ self.class_means.T
        logits = standard @ (self.axes @ weights) - (self.class_means * weights.T).sum(1) / 2
        seen = self.counts > 0
        return torch.where(seen, logits, logits[:, seen].mean(1, keepdim=True))

    def logits_once_moved(self, features: Tensor) -> Tensor:
        """With these images moved onto the source, feature by feature. That assumes the source's class shares."""
        return self.logits(self._moved(features))

    def _moved(self, features: Tensor) -> Tensor:
        # Where classes have been left out, the rest are no longer centred.
        centre = self.counts.float() @ self.class_means / self.counts.sum() @ self.axes.T
        standard = (features - features.mean(0)) / spread_of(features)
        return standard + centre if centre.norm() > 1e-2 else standard

    def likeness(self, features: Tensor) -> Tensor:
        """Each image's best cosine to a class: the mean of that as it is, and once it is moved and whitened."""
        means, origin = self.class_means[self.counts > 0], origin_of(features)
        as_is = features - origin, means @ self.axes.T * self.spread + self.mean - origin
        moved = self._moved(features) @ self.axes @ self._whitening, means @ self._whitening
        best = [(normalize(rows) @ normalize(classes).T).max(1).values for rows, classes in (as_is, moved)]
        return (best[0] + best[1]) / 2

    def whitened(self, features: Tensor) -> Tensor:
        """Coordinates in which distances are Mahalanobis distances: those along the axes, then what they leave."""
        standard = self.standardised(features)
        turned = standard @ self.axes
        return torch.cat([turned @ self._whitening, (standard - turned @ self.axes.T) / self._shrinkage.sqrt()], 1)

    def distances(self, features: Tensor) -> Tensor:
        """From each image to the nearest class."""
        centres = pad(self.class_means[self.counts > 0] @ self._whitening, (0, len(self.mean)))
        return torch.cdist(self.whitened(features), centres).min(1).values

    def unexplained(self, features: Tensor) -> Tensor:
        """`whitened`, less all that tells the classes apart, so that no change of class shares moves its mean."""
        points, directions = self.whitened(features), pad(self._class_directions, (0, len(self.mean)))
        return points - points @ directions.T @ directions

    def shift(self, features: Tensor) -> float:
        """The squared move of these images' mean, where 1 is a source image's distance from its class."""
        move = self.unexplained(features.mean(0, keepdim=True))[0, : len(self._whitening)]
        return float(move.square().sum() / (self._precision * self.covariance).sum().clamp_min(1e-6))

    def drawn(self, count: int, seed: int) -> tuple[Tensor, Tensor]:
        """Features and classes, drawn as if each class were Gaussian."""
        generator = torch.Generator().manual_seed(seed)
        labels = torch.multinomial(self.counts.float(), count, replacement=True, generator=generator)
        variances, directions = torch.linalg.eigh(self.covariance)
        # Processors disagree on the signs of axes and directions. Going there and back, the signs cancel.
        root = directions * variances.clamp_min(0).sqrt() @ directions.T
        noise = torch.randn(count, len(self.axes), generator=generator) @ self.axes @ root
        return (self.class_means[labels] + noise) @ self.axes.T * self.spread + self.mean, labels

    def as_bytes(self, classes: Sequence[str]) -> bytes:
        tensors: dict[str, Tensor] = {}
        facts = {}
        for name, part in {"source": self, "own": self.own, "site": self.site}.items():
            values = {each.name: getattr(part, each.name) for each in fields(self) if part and each.name not in _PARTS}
            tensors |= {
                f"{name}.{key}": value.clone(memory_format=torch.contiguous_format)
                for key, value in values.items()
                if isinstance(value, Tensor)
            }
            facts[name] = {key: value for key, value in values.items() if not isinstance(value, Tensor)}
        return save(tensors, {"facts": json.dumps({**facts, "classes": _checksum(classes)})})


def origin_of(features: Tensor) -> Tensor:
    """Where to measure cosines from. Features that are never negative all point one way, unless they are centred."""
    return features.mean(0) * bool(features.min() >= 0)


def spread_of(features: Tensor) -> Tensor:
    """Each feature's standard deviation, with a floor so that a constant one stays small."""
    spread = features.std(0, correction=0)
    return spread.clamp_min(0.01 * float(spread.mean()) + 1e-12)


def read_profile(folder: Path, classes: Sequence[str]) -> Profile | None:
    path = folder / PROFILE_FILE
    if not path.exists():
        return None
    try:
        with safe_open(path, "pt") as file:
            facts = json.loads(file.metadata()["facts"])
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        if facts.pop("classes") != _checksum(classes):
            raise ValueError("it was made for other classes")
        for key, tensor in tensors.items():
            part, name = key.split(".")
            facts[part][name] = tensor
        own, site = (Profile(**facts[part]) if facts[part] else None for part in _PARTS)
        profile = Profile(**facts["source"], own=own, site=site)
        for each in filter(None, (profile, own, site)):
            _check(each, len(known_classes(classes)))
        return profile
    except (OSError, SafetensorError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise UsageError(
            f"{path} is damaged: {first_line(error)}\nDelete it. `acclimate profile` makes a new one."
        ) from None


def _check(profile: Profile, classes: int) -> None:
    width, axes = profile.axes.shape
    shapes = {"mean": (width,), "spread": (width,), "counts": (classes,), "axes": (width, axes)}
    for name, shape in (shapes | {"class_means": (classes, axes), "covariance": (axes, axes)}).items():
        if getattr(profile, name).shape != shape or not getattr(profile, name).isfinite().all():
            raise ValueError(f"its `{name}` cannot be used")
    if not all(math.isfinite(profile.measured[name]) for name in {"typical", "far", *profile.measured}):
        raise ValueError("its measurements cannot be used")


def _checksum(classes: Sequence[str]) -> int:
    return zlib.crc32(json.dumps(known_classes(classes)).encode())
