"""The `Evidence`: all that is known of one target, as plain arrays that can be saved and judged again."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from acclimate._core.space import Space

# The space of a model whose original is lost and that was adapted to this site, so that it has learned the
# other opinions' mistakes.
EVERY_SPACE = "every"


class StoredLogits(NamedTuple):
    """A network's own logits, to be stored with the site under this name. A row that it never saw is NaN."""

    name: str
    logits: Tensor


@dataclass(frozen=True, eq=False)
class Opinion:
    """A member of the ensemble: one classifier's logits for the rows.

    Attributes:
        space: The network whose features it reads. Opinions from one space share their mistakes.
        shift: How far the images are from those that it learned from, in ways that no class explains.
        error: Its error on such images, if that is known.
        assumes_shares: Whether it was made by taking the class shares to be the usual ones.
        to_store: What it was made from, if that cannot be had again once the pictures are gone.
    """

    name: str
    logits: Tensor
    space: str
    shift: float = math.inf
    error: float | None = None
    assumes_shares: bool = False
    to_store: StoredLogits | None = None

    def subset(self, rows: Tensor) -> "Opinion":
        to_store = StoredLogits(self.to_store.name, self.to_store.logits[rows]) if self.to_store else None
        return replace(self, logits=self.logits[rows], to_store=to_store)

    def is_apart_from(self, other: "Opinion") -> bool:
        """Whether the two read different features, so that their mistakes are their own."""
        return self.space != other.space and EVERY_SPACE not in (self.space, other.space)


@dataclass(frozen=True, eq=False)
class Evidence:
    """The input of `decide`: the opinions of a target, its features and its labels. A row is one scene.

    Attributes:
        opinions: The first is that of the user's original model.
        space: How alike the images look.
        label_rows: The images that the user labelled, as `labels`.
        prior: The class shares, if the user gave them.
        usual_shares: Those of the source, if they are known.
        likeness: With a profile, how like a source class each image is.
        source_accuracy: With a profile that was made with this very model, its accuracy on those images.
        unknown_rows: The images that the user labelled as of no class.
        bulk_rows: Of the labelled images, those that the user picked out and was not asked about.
        serving: The classes that the model in service gives, if that is not the original. It is the one to beat, and
            has no vote.
        groups: For boxes and video, a number for each row. Those with the same stay in one fold.
        dropped: Only for a detector's boxes: whether the given model drops each as false.
    """

    opinions: tuple[Opinion, ...]
    space: Space
    label_rows: Tensor = field(default_factory=lambda: torch.zeros(0, dtype=torch.long))
    labels: Tensor = field(default_factory=lambda: torch.zeros(0, dtype=torch.long))
    prior: Tensor | None = None
    usual_shares: Tensor | None = None
    likeness: Tensor | None = None
    source_accuracy: Tensor | None = None
    unknown_rows: Tensor = field(default_factory=lambda: torch.zeros(0, dtype=torch.long))
    bulk_rows: Tensor = field(default_factory=lambda: torch.zeros(0, dtype=torch.long))
    serving: Tensor | None = None
    groups: Tensor | None = None
    dropped: Tensor | None = None

    def __len__(self) -> int:
        return len(self.model.logits)

    @property
    def model(self) -> Opinion:
        return self.opinions[0]

    @property
    def to_beat(self) -> Tensor:
        """The class that each image gets if nothing is adopted."""
        return self.model.logits.argmax(1) if self.serving is None else self.serving

    @property
    def class_count(self) -> int:
        return self.model.logits.shape[1]

    @property
    def raw_opinions(self) -> tuple[Opinion, ...]:
        """The opinions that assume nothing about the class shares."""
        return tuple(opinion for opinion in self.opinions if not opinion.assumes_shares)

    @property
    def has_second_opinion(self) -> bool:
        return len(self.raw_opinions) > 1

    def with_opinions(self, *more: Opinion) -> Self:
        return replace(self, opinions=(*self.opinions, *more))

    def with_labels(self, rows: Tensor, labels: Tensor) -> Self:
        """With these labels too. One past the last class says that a row is of none."""
        is_known = labels < self.class_count
        return replace(
            self,
            label_rows=torch.cat([self.label_rows, rows[is_known]]),
            labels=torch.cat([self.labels, labels[is_known]]),
            unknown_rows=torch.cat([self.unknown_rows, rows[~is_known]]),
        )

    def without_labels(self) -> Self:
        return replace(self, label_rows=self.label_rows[:0], labels=self.labels[:0])

    def split_by_bulk(self) -> tuple[Self, Self]:
        """Two copies: one with only the labels that were asked for, and one with only those given in bulk."""
        is_bulk = torch.isin(self.label_rows, self.bulk_rows)
        asked_for = replace(self, label_rows=self.label_rows[~is_bulk], labels=self.labels[~is_bulk])
        bulk = replace(self, label_rows=self.label_rows[is_bulk], labels=self.labels[is_bulk])
        return asked_for, bulk

    def subset(self, rows: Tensor) -> Self:
        """The evidence of these rows alone, which are numbered afresh."""
        places = torch.full((len(self),), -1).index_copy(0, rows, torch.arange(len(rows)))
        is_kept = places[self.label_rows] >= 0
        unknown = places[self.unknown_rows]
        bulk = places[self.bulk_rows]
        return replace(
            self,
            opinions=tuple(opinion.subset(rows) for opinion in self.opinions),
            space=Space(self.space.features[rows], self.space.config),
            label_rows=places[self.label_rows][is_kept],
            labels=self.labels[is_kept],
            likeness=None if self.likeness is None else self.likeness[rows],
            serving=None if self.serving is None else self.serving[rows],
            groups=None if self.groups is None else self.groups[rows],
            dropped=None if self.dropped is None else self.dropped[rows],
            unknown_rows=unknown[unknown >= 0],
            bulk_rows=bulk[bulk >= 0],
        )

    def arrays(self) -> dict[str, np.ndarray]:
        """The evidence as a run stores it. The names of the fields are the stored keys."""
        tensors = {name: values for name, values in vars(self).items() if isinstance(values, Tensor)}
        tensors["features"] = self.space.features
        tensors |= {f"opinions/{opinion.name}": opinion.logits for opinion in self.opinions}
        records = [
            {name: value for name, value in vars(opinion).items() if name not in ("logits", "to_store")}
            for opinion in self.opinions
        ]
        return {name: values.numpy() for name, values in tensors.items()} | {"records": np.array(json.dumps(records))}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        records = json.loads(arrays["records"].item())
        opinions = tuple(
            Opinion(logits=torch.tensor(arrays[f"opinions/{record['name']}"]), **record) for record in records
        )
        rest = {each.name: torch.tensor(arrays[each.name]) for each in fields(cls) if each.name in arrays}
        return cls(opinions, Space(torch.tensor(arrays["features"])), **rest)
