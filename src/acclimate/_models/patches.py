"""What a vision transformer's patches add to its one vector for an image: their extremes, and how odd those are.

A small defect hardly moves the class token, but it is the highest or the lowest patch in some channels. Max pooling
keeps that in a vector of fixed length, which depends on no other image. So it can be cached, profiled and remembered
like any features, and no patch token is ever stored.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from acclimate._groups import each_alone, folds_of
from acclimate._models.profile import Profile, spread_of

# A vector with patches has the class token, each channel's highest value, and each channel's lowest.
PARTS = 3
# The ending of the name of a space of such vectors.
PATCH_SPACE = " with patches"
# The principal components that count as a site's usual variation.
USUAL_AXES = 10
# So many patches a side are averaged first, since a single one is noisy.
WINDOW = 2
_FOLDS = 5
# Ten components gain nothing from more images.
_MOST_FITTED = 500
# The median absolute deviation of a normal distribution, in standard deviations.
_NORMAL_MAD = 0.6745
TINY = 1e-6


def with_extremes(class_token: Tensor, patches: Tensor, rows: int, columns: int) -> Tensor:
    """Join N x D class tokens with the extremes of their N x (rows · columns) x D patch tokens."""
    grid = patches.mT.unflatten(2, (rows, columns))
    windows = functional.avg_pool2d(grid, min(WINDOW, rows, columns), stride=1).flatten(2)
    return torch.cat([class_token, windows.amax(2), windows.amin(2)], 1)


class UsualImages(NamedTuple):
    """How a site's images vary, for anomaly detection by the residual from their principal components.

    Attributes:
        mean: With `spread`, standardises the features.
        axes: D x USUAL_AXES. With few images, the last are zero.
        typical: The median log residual of images that it was not fitted to. `deviation` is their robust spread.
    """

    mean: Tensor
    spread: Tensor
    axes: Tensor
    typical: Tensor
    deviation: Tensor

    @classmethod
    def of_profile(cls, profile: Profile) -> "UsualImages":
        """Those of the source, from a profile that `with_residuals` has completed."""
        measured = profile.validation
        axes = profile.axes[:, : _axes_for(int(profile.counts.sum()))]
        typical = torch.tensor(measured.residual or 0.0)
        return cls(profile.mean, profile.spread, _padded(axes), typical, torch.tensor(measured.residual_spread or 1.0))

    def oddness(self, features: Tensor) -> Tensor:
        """How unlike the site each image is, in standard deviations over a usual one."""
        standard = (features - self.mean) / self.spread
        residual = standard.square().sum(1) - (standard @ self.axes).square().sum(1)
        return (residual.clamp_min(TINY).log() - self.typical) / self.deviation


def usual_images(features: Tensor, is_usual: Tensor, groups: np.ndarray | None = None) -> tuple[UsualImages, Tensor]:
    """Fit a site's rows that are `is_usual`. Also return each row's oddness, from a fit that never saw its group."""
    folds = torch.from_numpy(folds_of(each_alone(len(features)) if groups is None else groups, _FOLDS))
    residuals = torch.empty(len(features))
    for fold in range(_FOLDS):
        is_held = folds == fold
        residuals[is_held] = _principal(features[is_usual & ~is_held]).oddness(features[is_held])
    typical = residuals[is_usual].median()
    deviation = ((residuals[is_usual] - typical).abs().median() / _NORMAL_MAD).clamp_min(0.01)
    usual = _principal(features[is_usual])._replace(typical=typical, deviation=deviation)
    return usual, (residuals - typical) / deviation


def _principal(features: Tensor) -> UsualImages:
    """The principal components of some rows. Its oddness is still the plain log residual."""
    features = features[:_MOST_FITTED]
    mean = features.mean(0)
    spread = spread_of(features)
    standard = (features - mean) / spread
    # There are fewer images than features, so their Gram matrix is the smaller one.
    _, vectors = torch.linalg.eigh(standard @ standard.T)
    axes = functional.normalize(standard.T @ vectors.flip(1)[:, : _axes_for(len(features))], dim=0)
    return UsualImages(mean, spread, _padded(axes), torch.zeros(()), torch.ones(()))


def _axes_for(images: int) -> int:
    return min(USUAL_AXES, images // 4)


def _padded(axes: Tensor) -> Tensor:
    return functional.pad(axes, (0, USUAL_AXES - axes.shape[1]))


def with_residuals(profile: Profile, features: Tensor, groups: np.ndarray) -> Profile:
    """The profile of these features, with what `UsualImages.of_profile` needs."""
    usual, _ = usual_images(features, torch.ones(len(features), dtype=torch.bool), groups)
    validation = replace(profile.validation, residual=float(usual.typical), residual_spread=float(usual.deviation))
    return replace(profile, validation=validation)


class Oddness(nn.Module):
    """A neck that adds one feature: how odd an image is at the site where it is least so."""

    def __init__(self, sites: Sequence[UsualImages]) -> None:
        super().__init__()
        for name, values in zip(UsualImages._fields, zip(*sites, strict=True), strict=True):
            self.register_buffer(name, torch.stack(values))

    @classmethod
    def blank(cls, sites: int, width: int) -> "Oddness":
        """One of the right shape to load weights into."""
        shapes = (width,), (width,), (width, USUAL_AXES), (), ()
        return cls([UsualImages(*map(torch.zeros, shapes))] * sites)

    def forward(self, features: Tensor) -> Tensor:
        sites = zip(*(getattr(self, name).unbind() for name in UsualImages._fields), strict=True)
        at_each = torch.stack([UsualImages(*site).oddness(features) for site in sites], 1)
        return torch.cat([features, at_each.amin(1, keepdim=True)], 1)
