"""The profile: statistics of a model's source in a teacher's space, stored beside the model."""

import json
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import Self

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from acclimate._errors import UsageError, first_line

PROFILE_FILE = "profile.safetensors"
# Together these keep the file under 10 MB, for any teacher and any number of classes.
_MOST_AXES, _MOST_VALUES = 512, 1_800_000


@dataclass(frozen=True, eq=False)
class Profile:
    """A feature is standardised by `mean` and `spread`, and then turned onto `axes`, where the rest is given.

    Attributes:
        teacher: Its name, for people to read. `space` identifies its weights and how it was fed.
        measured: Accuracies on the source. There are none where the classes are the model's own predictions.
        covariance: Within a class, shared by all of them.
        counts: The images of each class.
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
        kept = min(_MOST_AXES, max(1, _MOST_VALUES // (features.shape[1] + classes)))
        axes = torch.linalg.svd(standard, full_matrices=False).Vh[:kept].T
        turned, counts = standard @ axes, torch.bincount(labels, minlength=classes)
        means = turned.new_zeros(classes, axes.shape[1]).index_add_(0, labels, turned) / counts.clamp_min(1)[:, None]
        within = turned - means[labels]
        return cls(teacher, space, measured or {}, mean, spread, axes, means, within.T @ within / len(within), counts)

    def standardised(self, features: Tensor) -> Tensor:
        return (features - self.mean) / self.spread

    @cached_property
    def _precision(self) -> Tensor:
        # The mean variance is added, since a direction that was quiet in the source need not be so in the target.
        shrinkage = (self.covariance.trace() / len(self.mean)).clamp_min(1e-3)
        return torch.linalg.inv(self.covariance + shrinkage * torch.eye(len(self.covariance)))

    def logits(self, standard: Tensor) -> Tensor:
        """Linear discriminant analysis of standardised features, with no prior. An unseen class scores the mean."""
        weights = self._precision @ self.class_means.T
        logits = standard @ (self.axes @ weights) - (self.class_means * weights.T).sum(1) / 2
        seen = self.counts > 0
        return torch.where(seen, logits, logits[:, seen].mean(1, keepdim=True))

    def shift(self, features: Tensor) -> float:
        """How far these images' mean has moved in ways that no change of class shares explains.

        It is a squared Mahalanobis distance, scaled so that a typical image is 1 from the mean of its class.
        """
        whitening = torch.linalg.cholesky(self._precision)
        move, classes = self.standardised(features).mean(0) @ self.axes @ whitening, self.class_means @ whitening
        _, lengths, directions = torch.linalg.svd(classes, full_matrices=False)
        # With as many classes as axes, a change of shares would explain everything.
        directions = directions[lengths > 1e-3 * lengths[0]][: len(move) // 2]
        unexplained = move - directions.T @ (directions @ move)
        return float(unexplained.square().sum() / (self._precision * self.covariance).sum().clamp_min(1e-6))

    def as_bytes(self, classes: Sequence[str]) -> bytes:
        values = {each.name: getattr(self, each.name) for each in fields(self)}
        tensors = {name: value.contiguous() for name, value in values.items() if isinstance(value, Tensor)}
        facts = {name: value for name, value in values.items() if name not in tensors}
        return save(tensors, {"facts": json.dumps(facts | {"classes": _checksum(classes)})})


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
        return Profile(**facts, **tensors)
    except (OSError, SafetensorError, ValueError, KeyError, TypeError) as error:
        raise UsageError(
            f"{path} is damaged: {first_line(error)}\nDelete it. `acclimate profile` makes a new one."
        ) from None


def _checksum(classes: Sequence[str]) -> int:
    return zlib.crc32(json.dumps(list(classes)).encode())
