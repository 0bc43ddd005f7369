"""Pictures for a page: an image at a smaller size, a heat map drawn over it, and either as a data URL."""

import base64
import io
from collections.abc import Sequence
from typing import Literal

import numpy as np
from PIL import Image

from acclimate._data.images import Images
from acclimate._engine.heat_maps import HeatMap

_THUMBNAIL_SIDE = 128
# The red, green, blue and opacity of a map, at these shares of its peak.
_LEVELS = (0, 0.5, 1)
_COLOURS = ((255, 0, 0, 0), (255, 40, 0, 120), (255, 230, 0, 180))
# The two stripes over whatever the model did not see, and how many of them cross a picture's longer side.
_STRIPES = ((40, 45, 55, 190), (120, 125, 135, 190))
_STRIPES_ACROSS = 60


def reduced(images: Images, index: int, side: int) -> Image.Image:
    """An image, made smaller if it is longer than `side`."""
    picture = images.picture(index, side // 2)
    picture.thumbnail((side, side))
    return picture


def at_side(images: Images, index: int, side: int) -> Image.Image:
    """An image whose longer side is `side`, so that a map on a tiny one is still smooth."""
    picture = images.picture(index, side // 2)
    scale = side / max(picture.size)
    return picture.resize((max(1, round(picture.width * scale)), max(1, round(picture.height * scale))))


def thumbnail(images: Images, index: int) -> str:
    return data_url(reduced(images, index, _THUMBNAIL_SIDE))


def data_url(picture: Image.Image, kind: Literal["jpeg", "png"] = "jpeg") -> str:
    """A picture's pixels alone. Pillow would pass on its file's comment, and a page may be mailed."""
    bare = picture.copy()
    bare.info = {}
    content = io.BytesIO()
    bare.save(content, kind, quality=85)
    return f"data:image/{kind};base64,{base64.b64encode(content.getvalue()).decode()}"


def heat_over(found: HeatMap, size: tuple[int, int]) -> np.ndarray:
    """A map's heat at each pixel of a picture of this width and height, or NaN where the model did not see it.

    The heat is 0 at the map's mean or under it, and 1 at its peak.
    """
    values = found.values.astype(np.float32) - found.values.mean(dtype=np.float32)
    values /= max(values.max(), np.finfo(np.float32).tiny)
    rows, columns = values.shape
    left, top, right, bottom = found.area
    across = columns / (right - left)
    down = rows / (bottom - top)
    extent = (-left * across, -top * down, (1 - left) * across, (1 - top) * down)
    heat = Image.fromarray(values).transform(
        size, Image.Transform.EXTENT, extent, Image.Resampling.BILINEAR, fillcolor=np.nan
    )
    return np.asarray(heat).clip(0, 1)


def map_layer(found: HeatMap, size: tuple[int, int]) -> Image.Image:
    """A map as a transparent picture of this width and height, to lay over the image."""
    heat = heat_over(found, size)
    layer = np.stack([np.interp(heat, _LEVELS, channel) for channel in zip(*_COLOURS, strict=True)], 2)
    rows, columns = np.nonzero(np.isnan(heat))
    layer[rows, columns] = np.array(_STRIPES)[(rows + columns) * _STRIPES_ACROSS // max(size) % 2]
    return Image.fromarray(layer.astype(np.uint8))


def with_map(picture: Image.Image, found: HeatMap) -> Image.Image:
    return Image.alpha_composite(picture.convert("RGBA"), map_layer(found, picture.size)).convert("RGB")


def map_caption(classes: Sequence[str]) -> str:
    """What a map of these classes shows."""
    names = " or ".join(f"“{name}”" for name in classes)
    return f"What speaks most for {names}"
