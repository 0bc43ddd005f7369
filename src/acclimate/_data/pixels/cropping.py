"""Noticing that a model's crop leaves out much of each picture."""

import math
from collections import Counter

from acclimate._data.pixels.preprocessing import Preprocessing, input_shape, resized_shape
from acclimate._data.pixels.scale import Scale

# The usual crop, of 224 from 256, keeps 43% of a 16:9 frame. That is the widest that ordinary cameras give.
_LEAST_AREA = 0.4
_WIDEST = 2
# A few panoramas among photographs are no fault of the model's.
_SHARE_OF_PICTURES = 1 / 3


def warn_of_crop(scale: Scale, preprocessing: Preprocessing) -> None:
    """Warn, once for the set that `scale` has seen, if the centre crop leaves out much of its pictures."""
    if preprocessing.size is None or preprocessing.squash or preprocessing.pad:
        return
    aspects = scale.aspects
    cut = Counter({aspect: count for aspect, count in aspects.items() if _loses_much(aspect, preprocessing)})
    if not cut or cut.total() < _SHARE_OF_PICTURES * aspects.total():
        return
    typical = sorted(cut.elements())[cut.total() // 2]
    side = math.sqrt(math.prod(input_shape(preprocessing)))
    height = max(32, round(side * typical**-0.5))
    width = max(32, round(side * typical**0.5))
    scale.notices.warn_once(
        "crop",
        f"The model's centre crop drops much of {cut.total()} of the {aspects.total()} pictures. It keeps about "
        f"{_kept_area(typical, preprocessing):.0%} of each, and the model never sees the rest. To keep it all, train "
        f"with --squash, or with --image-size {height}x{width}, which has their shape. If your own model was trained "
        "on whole pictures, import it with --squash, or with --pad 0 if they were padded.",
    )


def _loses_much(aspect: float, preprocessing: Preprocessing) -> bool:
    height, width = input_shape(preprocessing)
    stretch = aspect * height / width
    return max(stretch, 1 / stretch) >= _WIDEST or _kept_area(aspect, preprocessing) < _LEAST_AREA


def _kept_area(aspect: float, preprocessing: Preprocessing) -> float:
    """The share of a picture that the crop keeps. `aspect` is its width over its height."""
    height, width = resized_shape(preprocessing)
    return math.prod(input_shape(preprocessing)) / max(height**2 * aspect, width**2 / aspect)
