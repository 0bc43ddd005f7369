"""The loop's settings, its optimisers and its sampling."""

import math
from functools import lru_cache
from typing import Literal

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import nn
from torch.optim import SGD, AdamW, Optimizer

from acclimate._data.augment import Augmentation
from acclimate._engine.component import BaseOptions


class Schedule(BaseOptions):
    """The loop's settings, which `--set loop.NAME=VALUE` changes. In their formulas, t runs from 0 to 1."""

    epochs: PositiveInt = 15
    """Passes over the images."""
    batch_size: int = Field(64, ge=2)
    """Images in a step, shared equally between the source and the target."""
    min_steps: NonNegativeInt = 8
    """The fewest steps in an epoch."""
    max_steps: PositiveInt | None = None
    """The most steps in an epoch."""
    lr: PositiveFloat = 1e-2
    """The SGD rate of the neck, the head and any adversary."""
    trunk_lr: PositiveFloat | None = None
    """The trunk's rate. The default depends on the architecture and on --tune."""
    trunk_optimiser: Literal["adamw", "sgd"] = "adamw"
    """AdamW copes with the scale of any pretrained weights."""
    momentum: float = Field(0.9, ge=0, lt=1)
    """SGD's momentum."""
    nesterov: bool = True
    """Whether the momentum is Nesterov's."""
    weight_decay: NonNegativeFloat = 1e-3
    """For both optimisers."""
    decay: Literal["inverse", "step", "cosine", "none"] = "inverse"
    """`inverse` is (1 + decay_speed · t)^-0.75; `step` is a tenth from t = 0.75."""
    decay_speed: NonNegativeFloat = 10
    """See `decay`."""
    augmentation: Augmentation = "jitter"
    """Used with --tune norm or all, and for GJS's views."""
    feature_dropout: float = Field(0.0, ge=0, lt=1)
    """Dropout on the trunk's output, which stands in for augmentation on cached features."""
    freeze_statistics: bool = False
    """Keep BatchNorm's statistics as they are."""
    domain_statistics: bool = True
    """Normalise the source by its own statistics in the neck, and keep the target's."""
    compile: bool = False
    """Run the tuned part of the trunk through torch.compile."""
    trace: bool = False
    """Keep each epoch's predictions in the run's result."""

    def rate_factor(self, progress: float) -> float:
        """The factor on every learning rate, once this share of training is done."""
        if self.decay == "inverse":
            return float((1 + self.decay_speed * progress) ** -0.75)
        if self.decay == "cosine":
            return (1 + math.cos(math.pi * progress)) / 2
        return 0.1 if self.decay == "step" and progress >= 0.75 else 1.0

    def optimisers(self, top: list[nn.Parameter], trunk: list[nn.Parameter]) -> list[Optimizer]:
        """One optimiser for the neck, the head and the components, and another for the backbone if it is tuned."""
        top_optimiser = self._sgd(top, self.lr)
        if not trunk:
            return [top_optimiser]
        rate = self.trunk_lr or self.lr / 10
        if self.trunk_optimiser == "sgd":
            return [top_optimiser, self._sgd(trunk, rate)]
        return [top_optimiser, AdamW(trunk, rate, weight_decay=self.weight_decay, fused=True)]

    def _sgd(self, parameters: list[nn.Parameter], rate: float) -> SGD:
        nesterov = self.nesterov and self.momentum > 0
        # Unlike a plain list, a group may be empty.
        groups = [{"params": parameters}]
        return SGD(groups, rate, self.momentum, weight_decay=self.weight_decay, nesterov=nesterov, fused=True)

    def steps_per_epoch(self, images: int, batch_size: int) -> int:
        """One pass over the images, within `min_steps` and `max_steps`."""
        steps = max(batches_per_pass(images, batch_size), self.min_steps)
        return min(steps, self.max_steps or steps)


def batches_per_pass(count: int, batch_size: int) -> int:
    """How many batches a pass has. They are nearly equal, so none is left with a single image."""
    return max(1, min(math.ceil(count / batch_size), count // 2))


def batch_index(count: int, batch_size: int, step: int, seed: int, stream: int) -> torch.Tensor:
    """A step's images. They depend on nothing but the arguments, so a resumed run needs only the step's number."""
    batches = batches_per_pass(count, batch_size)
    lap, position = divmod(step, batches)
    start = position * count // batches
    end = (position + 1) * count // batches
    return _shuffled(count, seed, stream, lap)[start:end]


@lru_cache(maxsize=4)
def _shuffled(count: int, seed: int, stream: int, lap: int) -> torch.Tensor:
    return torch.from_numpy(np.random.default_rng([seed, stream, lap]).permutation(count))
