"""Near-identical frames, such as a camera on a timer takes, so that each scene counts once."""

from functools import cache

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from acclimate._data.images import Images
from acclimate._engine.neighbours import all_nearest

_COMPARED = 32
# Of the mean squared distance between two images' features.
_FEATURE_DISTANCE = 0.15
_SIDE, _PIXEL_CORRELATION = 16, 0.95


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

    unit, are_pictures = functional.normalize(features.float()), images.are_pictures
    similarity, neighbours = all_nearest(unit, _COMPARED)
    is_close = (1 - similarity) < _FEATURE_DISTANCE * (1 - unit.mean(0).square().sum())
    first = list(range(len(images)))
    for row in range(1, len(images)):
        if images.hashes[row] == images.hashes[row - 1]:
            first[row] = first[row - 1]
        elif are_pictures:
            # Only the first frame of a scene is compared with, so that slow drift never chains two scenes together.
            earlier = dict.fromkeys(first[other] for other in neighbours[row][is_close[row]].tolist() if other < row)
            first[row] = next((each for each in earlier if thumbnail(row) @ thumbnail(each) > _PIXEL_CORRELATION), row)
    return torch.tensor(first)
