"""A sample of a site's images, kept as their features so that it outlives the files."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from acclimate._groups import ALONE

# Half the room of fp32, with its whole range.
STORED_TYPE = torch.bfloat16
# In the place of a class: an image that has no target yet, and one that is to be taught as (unknown).
NO_TARGET = -1
NO_CLASS = -2


def as_stored(values: Tensor) -> Tensor:
    """Round values as a sample does, so that images count the same today as when their stored features are used."""
    return values.to(STORED_TYPE).float()


@dataclass(frozen=True, eq=False)
class Sample:
    """The stored features of some of a site's images, with a row for each image.

    The lowest hashes are a fair sample of any set, so two samples merge into a fair one.

    Attributes:
        classes: The class that each image was last given, by its label or by the model.
        features: By the identity of the network that gave them. A row is NaN where that network never saw the image.
        opinions: Logits, by the identity of the original model or the namer that gave them, with NaN in the same way.
        targets: The class that a model is to be taught for each image, or NO_TARGET, or NO_CLASS.
        weights: Each target's weight in training. It is zero for an image that is held out, to measure the model on.
        grouped: For each box, and each frame of a video, the key of its frame or clip, by content hash.
    """

    hashes: list[bytes]
    classes: Tensor
    features: Mapping[str, Tensor]
    targets: Tensor
    weights: Tensor
    opinions: Mapping[str, Tensor] = field(default_factory=dict)
    grouped: Mapping[bytes, int] = field(default_factory=dict)

    @classmethod
    def of(cls, hashes: Sequence[bytes], classes: Tensor, features: Mapping[str, Tensor]) -> "Sample":
        """A sample of images that have no targets yet."""
        return cls(list(hashes), classes, features, torch.full_like(classes, NO_TARGET), torch.zeros(len(classes)))

    @classmethod
    def empty(cls) -> "Sample":
        return cls.of([], torch.zeros(0, dtype=torch.long), {})

    def __len__(self) -> int:
        return len(self.hashes)

    @cached_property
    def rows(self) -> dict[bytes, int]:
        """The row of each content hash."""
        return {key: row for row, key in enumerate(self.hashes)}

    @property
    def group_keys(self) -> np.ndarray:
        return np.array([self.grouped.get(key, ALONE) for key in self.hashes], dtype=np.int64)

    def with_group_keys(self, keys: Iterable[int]) -> "Sample":
        return replace(self, grouped={image: int(key) for image, key in zip(self.hashes, keys, strict=True) if key})

    @property
    def row_bytes(self) -> int:
        """The room that one image's features take."""
        return sum(values.shape[1] for values in self.features.values()) * STORED_TYPE.itemsize

    def subset(self, rows: Sequence[int] | Tensor) -> "Sample":
        index = torch.as_tensor(rows, dtype=torch.long)
        return Sample(
            [self.hashes[row] for row in index.tolist()],
            self.classes[index],
            {space: values[index] for space, values in self.features.items()},
            self.targets[index],
            self.weights[index],
            {name: logits[index] for name, logits in self.opinions.items()},
            self.grouped,
        )

    def where(self, is_kept: Tensor) -> "Sample":
        return self.subset(is_kept.nonzero()[:, 0])

    def only(self, hashes: Collection[bytes]) -> "Sample":
        return self.subset([row for row, key in enumerate(self.hashes) if key in hashes])

    def without(self, hashes: Collection[bytes]) -> "Sample":
        return self.only(self.rows.keys() - hashes)

    def has(self, space: str) -> Tensor:
        """Which rows have features in this space."""
        if space not in self.features:
            return torch.zeros(len(self), dtype=torch.bool)
        return ~self.features[space][:, 0].isnan()

    def seen_in(self, space: str) -> "Sample":
        """The rows that have features in this space."""
        return self.where(self.has(space))

    def in_spaces(self, spaces: Collection[str]) -> "Sample":
        """A copy that drops the features of all other spaces."""
        return replace(self, features={space: values for space, values in self.features.items() if space in spaces})

    def without_targets(self) -> "Sample":
        return replace(
            Sample.of(self.hashes, self.classes, self.features), opinions=self.opinions, grouped=self.grouped
        )

    def merged(self, newer: "Sample") -> "Sample":
        """Both samples, in order of hash. Where both have an image, whatever the newer one knows of it counts."""
        hashes = sorted({*self.hashes, *newer.hashes})
        places = {key: row for row, key in enumerate(hashes)}
        whole = Sample.of(hashes, torch.zeros(len(hashes), dtype=torch.long), {})
        features: dict[str, Tensor] = {}
        opinions: dict[str, Tensor] = {}
        for part in (self, newer):
            rows = torch.tensor([places[key] for key in part.hashes], dtype=torch.long)
            has_target = part.targets != NO_TARGET
            whole.classes[rows] = part.classes
            whole.targets[rows[has_target]] = part.targets[has_target]
            whole.weights[rows[has_target]] = part.weights[has_target]
            _fill_in(features, part.features, rows, len(hashes))
            _fill_in(opinions, part.opinions, rows, len(hashes))
        return replace(whole, features=features, opinions=opinions, grouped={**self.grouped, **newer.grouped})

    def over(self, moves: Mapping[int, int]) -> "Sample":
        """The rows of some of the classes, with no opinions. `moves` gives the new class of each."""
        kept = self.subset([row for row, label in enumerate(self.classes.tolist()) if label in moves])
        places = {**moves, NO_CLASS: NO_CLASS}

        def moved(labels: Tensor) -> Tensor:
            return torch.tensor([places.get(label, NO_TARGET) for label in labels.tolist()], dtype=torch.long)

        targets = moved(kept.targets)
        weights = kept.weights.masked_fill(targets == NO_TARGET, 0)
        return Sample(kept.hashes, moved(kept.classes), kept.features, targets, weights, grouped=self.grouped)


def _fill_in(tables: dict[str, Tensor], parts: Mapping[str, Tensor], rows: Tensor, length: int) -> None:
    """Write each part's known rows into the table of its name, at `rows`."""
    for name, values in parts.items():
        if name not in tables:
            tables[name] = torch.full((length, values.shape[1]), torch.nan, dtype=STORED_TYPE)
        is_known = ~values[:, 0].isnan()
        tables[name][rows[is_known]] = values[is_known].to(STORED_TYPE)
