"""What a student is taught: a target and a weight for each image, and a few drawn images of each source class."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn import functional

from acclimate._auto.core.logits import one_hot
from acclimate._auto.replay import LABEL_WEIGHT, REPLAYED
from acclimate._models.profile import Profile

_SHARPENING, _HARDNESS = 4, 0.7
# Each source class is worth this many images, over three times as many draws.
_SOURCE_IMAGES, _DRAWS_FOR_AN_IMAGE = 4, 3
# In logits, before it is divided by the root of a class's size.
_MARGIN = 20


@dataclass(frozen=True)
class Lesson:
    """An image's weight is its `sureness` times its class's weight."""

    targets: Tensor
    sureness: Tensor
    class_weights: Tensor

    @classmethod
    def of(cls, probabilities: Tensor, label_rows: Tensor) -> "Lesson":
        # Near-ties would teach nothing, so the likeliest class always gets most of the target.
        sharp = functional.normalize(probabilities**_SHARPENING, p=1)
        sureness, counts = probabilities.amax(1).index_fill(0, label_rows, LABEL_WEIGHT), one_hot(sharp).sum(0)
        # Labels can show that one class is nearly all of the target. The student must still learn the others.
        class_weights = 1 / (counts + _SOURCE_IMAGES) if len(label_rows) else torch.ones_like(counts)
        return cls(torch.lerp(sharp, one_hot(sharp), _HARDNESS), sureness, class_weights)

    @property
    def weights(self) -> Tensor:
        return self.sureness * self.class_weights[self.targets.argmax(1)]

    @property
    def margins(self) -> Tensor:
        """To add to the student's logits once it is taught.

        It learns a class of a few images by heart, whatever their weight, and would miss later ones. So each class gets
        a margin that falls as 1 / √(its images).
        """
        margins = _MARGIN * self.class_weights.sqrt()
        return margins - margins.mean()

    def subset(self, rows: Tensor) -> "Lesson":
        return replace(self, targets=self.targets[rows], sureness=self.sureness[rows])

    def with_source(self, profile: Profile, features: Tensor, seed: int) -> tuple["Lesson", Tensor]:
        """The lesson with draws from the profile after its images, whose `features` these are. Also those draws.

        A student forgets a class that the target hardly has. The draws remind it, once moved to where the target lies.
        """
        classes, even = len(profile.counts), replace(profile, counts=profile.counts.clamp_max(1))
        drawn, labels = even.drawn(min(_DRAWS_FOR_AN_IMAGE * _SOURCE_IMAGES * classes, REPLAYED), seed)
        move = features.mean(0) - self.targets.mean(0) @ profile.centres
        targets = torch.cat([self.targets, functional.one_hot(labels, classes)])
        sureness = torch.cat([self.sureness, torch.full((len(labels),), _SOURCE_IMAGES * classes / len(labels))])
        return replace(self, targets=targets, sureness=sureness), drawn + move
