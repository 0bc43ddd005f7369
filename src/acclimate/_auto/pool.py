"""The pool: all the evidence about one target, as plain arrays that can be saved and judged again."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from acclimate._auto.space import Space

MODEL, PROFILE, PROFILE_AS_IS, NAMER = "model", "profile", "profile, as is", "namer"
# With this ending, an opinion is that of the model with new BatchNorm statistics.
RESTATED = ", new statistics"


@dataclass(frozen=True, eq=False)
class Pool:
    """A row is one image, which stands for any that are nearly identical to it.

    Attributes:
        opinions: Class logits, by the name of the opinion that gave them.
        space: How alike the images look.
        label_rows: The images that the user labelled, as `labels`.
        prior: The class shares, if the user gave them.
        facts: Single numbers, where they are known. `_auto.gathering` says what each means.
        likeness: With a profile, how like a source class each image is.
        unknown_rows: The images that the user labelled as of no class.
    """

    opinions: Mapping[str, Tensor]
    space: Space
    label_rows: Tensor = field(default_factory=lambda: torch.zeros(0, dtype=torch.long))
    labels: Tensor = field(default_factory=lambda: torch.zeros(0, dtype=torch.long))
    prior: Tensor | None = None
    facts: Mapping[str, float] = field(default_factory=dict)
    likeness: Tensor | None = None
    unknown_rows: Tensor = field(default_factory=lambda: torch.zeros(0, dtype=torch.long))

    def __len__(self) -> int:
        return len(self.opinions[MODEL])

    @property
    def class_count(self) -> int:
        return self.opinions[MODEL].shape[1]

    @property
    def is_restated(self) -> bool:
        return MODEL + RESTATED in self.opinions

    @property
    def has_second_opinion(self) -> bool:
        """Whether anything but the model can say which class a group of images is."""
        return PROFILE in self.opinions or NAMER in self.opinions

    def has(self, name: str) -> bool:
        return (name + RESTATED if self.is_restated else name) in self.opinions

    def soundest(self, name: str) -> Tensor:
        """An opinion of the model's, with new statistics if they were found to help."""
        return self.opinions[name + RESTATED if self.is_restated else name]

    def with_opinions(self, more: Mapping[str, Tensor]) -> Self:
        return replace(self, opinions={**self.opinions, **more})

    def subset(self, rows: Tensor) -> "Pool":
        places = torch.full((len(self),), -1).index_copy(0, rows, torch.arange(len(rows)))
        is_kept, unknown = places[self.label_rows] >= 0, places[self.unknown_rows]
        return Pool(
            {name: logits[rows] for name, logits in self.opinions.items()},
            Space(self.space.features[rows]),
            places[self.label_rows][is_kept],
            self.labels[is_kept],
            self.prior,
            self.facts,
            None if self.likeness is None else self.likeness[rows],
            unknown[unknown >= 0],
        )

    def arrays(self) -> dict[str, np.ndarray]:
        tensors = {"features": self.space.features, "label_rows": self.label_rows, "labels": self.labels}
        optional = {"prior": self.prior, "likeness": self.likeness, "unknown_rows": self.unknown_rows}
        tensors |= {name: values for name, values in optional.items() if values is not None}
        tensors |= {f"opinions/{name}": values for name, values in self.opinions.items()}
        facts = {f"facts/{name}": np.array(value) for name, value in self.facts.items()}
        return {name: values.numpy() for name, values in tensors.items()} | facts

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        tensors = {name: torch.tensor(values) for name, values in arrays.items()}

        def group(prefix: str) -> dict[str, Tensor]:
            return {name.removeprefix(prefix): values for name, values in tensors.items() if name.startswith(prefix)}

        facts = {name: float(value) for name, value in group("facts/").items()}
        rest = {
            name: tensors[name]
            for name in ("label_rows", "labels", "prior", "likeness", "unknown_rows")
            if name in tensors
        }
        return cls(group("opinions/"), Space(tensors["features"]), facts=facts, **rest)
