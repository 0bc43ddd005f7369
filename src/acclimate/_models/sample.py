"""A sample of a site's images, kept as their features so that it outlives the files."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import torch
from torch import Tensor

# Half the room of fp32, with its whole range.
STORED_TYPE = torch.bfloat16


@dataclass(frozen=True, eq=False)
class Sample:
    """A row is one image. The lowest hashes are a fair sample of any set, so two samples merge into a fair one.

    Attributes:
        classes: The class that each image was last given, by its label or by the model.
        features: By the identity of the network that gave them. A row is NaN where that network never saw the image.
    """

    hashes: list[bytes] = field(default_factory=list)
    classes: Tensor = field(default_factory=lambda: torch.zeros(0, dtype=torch.long))
    features: Mapping[str, Tensor] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.hashes)

    @cached_property
    def rows(self) -> dict[bytes, int]:
        return {key: row for row, key in enumerate(self.hashes)}

    @property
    def row_bytes(self) -> int:
        return sum(values.shape[1] for values in self.features.values()) * STORED_TYPE.itemsize

    def subset(self, rows: Sequence[int] | Tensor) -> "Sample":
        index = torch.as_tensor(rows, dtype=torch.long)
        features = {space: values[index] for space, values in self.features.items()}
        return Sample([self.hashes[row] for row in index.tolist()], self.classes[index], features)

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
        return self.subset(self.has(space).nonzero()[:, 0])

    def in_spaces(self, spaces: Collection[str]) -> "Sample":
        return replace(self, features={space: values for space, values in self.features.items() if space in spaces})

    def merged(self, newer: "Sample") -> "Sample":
        """In order of hash. Where both have an image, the newer class and features count."""
        hashes = sorted({*self.hashes, *newer.hashes})
        places = {key: row for row, key in enumerate(hashes)}
        classes, features = torch.zeros(len(hashes), dtype=torch.long), dict[str, Tensor]()
        for part in (self, newer):
            rows = torch.tensor([places[key] for key in part.hashes], dtype=torch.long)
            classes[rows] = part.classes
            for space, values in part.features.items():
                if space not in features:
                    features[space] = torch.full((len(hashes), values.shape[1]), torch.nan, dtype=STORED_TYPE)
                features[space][rows[part.has(space)]] = values[part.has(space)].to(STORED_TYPE)
        return Sample(hashes, classes, features)

    def over(self, moves: Mapping[int, int]) -> "Sample":
        """For a model that keeps some classes. `moves` gives the new class of each."""
        kept = self.subset([row for row, label in enumerate(self.classes.tolist()) if label in moves])
        return replace(kept, classes=torch.tensor([moves[label] for label in kept.classes.tolist()], dtype=torch.long))
