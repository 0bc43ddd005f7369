"""What a student is taught of a site: a class and a weight for each image."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from acclimate._core.logistic import LABEL_WEIGHT, Examples

# A class's images are weighted by its size to a power, once it is taken to have so many more. Without labels a class
# may be rare only because the labelling is wrong, so the classes are only half evened out.
_POWER_WITH_LABELS, _POWER_WITHOUT, _EXTRA_IMAGES = -1.0, -0.5, 4


@dataclass(frozen=True)
class WeightedTargets:
    """An image that is held out has the weight zero."""

    targets: Tensor
    weights: Tensor

    @classmethod
    def of(cls, probabilities: Tensor, label_rows: Tensor, has_stated_shares: bool = False) -> "WeightedTargets":
        """Each image weighs as much as its class is sure, and more if that is rare, unless the user has said so."""
        confidence, targets = probabilities.max(1)
        weights = confidence.index_fill(0, label_rows, LABEL_WEIGHT)
        # One class may be nearly all of a site. The student must still learn the others.
        sizes = torch.bincount(targets, minlength=probabilities.shape[1])
        power = _POWER_WITH_LABELS if len(label_rows) else 0.0 if has_stated_shares else _POWER_WITHOUT
        balanced = weights * (sizes[targets] + _EXTRA_IMAGES) ** power
        return cls(targets, balanced * weights.sum() / balanced.sum())

    def without(self, is_held_out: Tensor) -> "WeightedTargets":
        return replace(self, weights=self.weights.masked_fill(is_held_out, 0))

    def on(self, features: Tensor) -> Examples:
        return Examples(features, self.targets, self.weights).where(self.weights > 0)
