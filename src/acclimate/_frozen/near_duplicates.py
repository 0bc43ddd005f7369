"""Grouping near-duplicate frames, such as a camera on a timer takes, into scenes. This is our own heuristic."""

from functools import cache

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from acclimate._data.images import Images
from acclimate._engine.neighbours import all_nearest

# A frame is compared with so many of its nearest neighbours.
_COMPARED = 32
# Of a thumbnail, in pixels.
_SIDE = 16
# The mean distance between thumbnails is that of the first so many.
_TYPICAL_OF = 64
# Each is a share of the mean squared distance between two of the images, since some sets are alike throughout.
_FEATURE_DISTANCE = 0.06
_PIXEL_DISTANCE = 0.1


def scenes(images: Images, features: Tensor) -> Tensor:
    """For each image, the first one that it repeats, or else itself.

    Both the features and the pixels must match. A network sees all of a class as alike, and a thumbnail sees all
    of one product as alike.
    """

    @cache
    def thumbnail(row: int) -> Tensor:
        small = images.picture(row, 2 * _SIDE).resize((_SIDE, _SIDE), Image.Resampling.BOX)
        pixels = torch.from_numpy(np.asarray(small, dtype=np.float32)).reshape(_SIDE**2, -1)
        return functional.normalize((pixels - pixels.mean(0)).flatten(), dim=0)

    @cache
    def pixel_limit() -> float:
        thumbnails = [thumbnail(row) for row in range(min(len(images), _TYPICAL_OF))]
        return _PIXEL_DISTANCE * mean_distance(torch.stack(thumbnails))

    def is_repeat(row: int, earlier: int) -> bool:
        return 1 - float(thumbnail(row) @ thumbnail(earlier)) < pixel_limit()

    unit = functional.normalize(features.float())
    are_pictures = images.are_pictures
    similarity, neighbours = all_nearest(unit, _COMPARED)
    is_close = (1 - similarity) < _FEATURE_DISTANCE * mean_distance(unit)
    first = list(range(len(images)))
    for row in range(1, len(images)):
        if images.hashes[row] == images.hashes[row - 1]:
            first[row] = first[row - 1]
        elif are_pictures:
            # Only the first frame of a scene is compared with, so that slow drift never chains two scenes together.
            earlier = dict.fromkeys(first[other] for other in neighbours[row][is_close[row]].tolist() if other < row)
            first[row] = next((other for other in earlier if is_repeat(row, other)), row)
    return torch.tensor(first)


def mean_distance(unit: Tensor) -> float:
    """One less the mean cosine between two rows."""
    return float(1 - unit.mean(0).square().sum())
