"""Carrying what is known of some images to others that look like them."""

import torch
from torch import Tensor
from torch.nn import functional

_SHARPNESS, _NOISE = 2.0, 0.3


def kernel_ridge(known: Tensor, values: Tensor, wanted: Tensor) -> Tensor:
    """Kernel ridge regression from unit vectors to `values`, with the kernel exp(s · (cosine − 1))."""
    mean, gram = values.mean(0), torch.exp(_SHARPNESS * (known @ known.T - 1))
    weights = torch.linalg.solve(gram + _NOISE * torch.eye(len(known)), values - mean)
    return torch.exp(_SHARPNESS * (wanted @ known.T - 1)) @ weights + mean


def translated(features: Tensor, pairs_here: Tensor, pairs_there: Tensor) -> Tensor:
    """Features in another network's space, going by images that both networks have seen."""
    known, wanted = (functional.normalize(each.float() - pairs_here.float().mean(0)) for each in (pairs_here, features))
    return kernel_ridge(known, pairs_there.float(), wanted)
