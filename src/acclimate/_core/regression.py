"""Carrying what is known of some images to others that look like them."""

import torch
from torch import Tensor
from torch.nn import functional

_SHARPNESS = 2.0
_NOISE = 0.3


def kernel_ridge(known: Tensor, values: Tensor, wanted: Tensor) -> Tensor:
    """Kernel ridge regression from unit vectors to `values`, with the kernel exp(s · (cosine − 1))."""
    mean = values.mean(0)
    gram = torch.exp(_SHARPNESS * (known @ known.T - 1))
    weights = torch.linalg.solve(gram + _NOISE * torch.eye(len(known)), values - mean)
    return torch.exp(_SHARPNESS * (wanted @ known.T - 1)) @ weights + mean


def translated(features: Tensor, pairs_here: Tensor, pairs_there: Tensor) -> Tensor:
    """Map features into another network's space, by regression on images that both networks have seen."""
    mean = pairs_here.float().mean(0)
    known = functional.normalize(pairs_here.float() - mean)
    wanted = functional.normalize(features.float() - mean)
    return kernel_ridge(known, pairs_there.float(), wanted)
