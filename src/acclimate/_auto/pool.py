"""The pool: all the evidence about one target, as plain arrays that can be saved and judged again."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from acclimate._auto.space import Space

MODEL = "model"


@dataclass(frozen=True, eq=False)
class Pool:
    """Every array but the last two has a row for each image.

    Attributes:
        opinions: Class probabilities, by the name of the opinion that gave them.
        space: How alike the images look.
        label_rows: The images that the user labelled, as `labels`.
    """

    opinions: Mapping[str, Tensor]
    space: Space
    label_rows: Tensor
    labels: Tensor

    def __len__(self) -> int:
        return len(self.opinions[MODEL])

    def with_opinions(self, more: Mapping[str, Tensor]) -> Self:
        return replace(self, opinions={**self.opinions, **more})

    def arrays(self) -> dict[str, np.ndarray]:
        tensors = {"features": self.space.features, "label_rows": self.label_rows, "labels": self.labels}
        tensors |= {f"opinions/{name}": values for name, values in self.opinions.items()}
        return {name: values.numpy() for name, values in tensors.items()}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        tensors = {name: torch.from_numpy(values) for name, values in arrays.items()}
        opinions = {name.partition("/")[2]: values for name, values in tensors.items() if name.startswith("opinions/")}
        return cls(opinions, Space(tensors["features"]), tensors["label_rows"], tensors["labels"])
