"""What a student is trained on at a site: a pseudo-label and a sample weight for each row."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from acclimate._core.logistic import LABEL_WEIGHT, Examples

# A class's images are weighted by its size to a power. Without labels a class may be rare only because the labelling
# is wrong, so the classes are only half evened out.
_POWER_WITH_LABELS = -1.0
_POWER_WITHOUT = -0.5
# Added to the size of each class.
_EXTRA_IMAGES = 4


@dataclass(frozen=True)
class WeightedTargets:
    """Each row's class and sample weight. A row that is held out has the weight zero."""

    classes: Tensor
    weights: Tensor

    @classmethod
    def of(cls, probabilities: Tensor, label_rows: Tensor, has_stated_shares: bool = False) -> "WeightedTargets":
        """From a labelling. A row weighs as much as its class is likely, and more if that class is rare."""
        confidence, classes = probabilities.max(1)
        weights = confidence.index_fill(0, label_rows, LABEL_WEIGHT)
        if len(label_rows):
            power = _POWER_WITH_LABELS
        elif has_stated_shares:
            power = 0.0
        else:
            power = _POWER_WITHOUT
        # One class may be nearly all of a site. The student must still learn the others.
        sizes = torch.bincount(classes, minlength=probabilities.shape[1])
        balanced = weights * (sizes[classes] + _EXTRA_IMAGES) ** power
        return cls(classes, balanced * weights.sum() / balanced.sum())

    def without(self, is_held_out: Tensor) -> "WeightedTargets":
        return replace(self, weights=self.weights.masked_fill(is_held_out, 0))

    def on(self, features: Tensor) -> Examples:
        """The examples to train on, given each row's features."""
        return Examples(features, self.classes, self.weights).where(self.weights > 0)
