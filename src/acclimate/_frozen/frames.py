"""Measuring pictures from their pixels alone, with no network. The measures are our own."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import torch
from PIL import Image

from acclimate._analysis.camera_faults import Frames
from acclimate._analysis.diagnostics import evenly_spaced
from acclimate._data.images import Images
from acclimate._data.pixels.sources import decoded
from acclimate._engine.cache import CachedOutputs, EvictedError
from acclimate._models.appearance import COLUMNS, MOST_PICTURES, SHARPNESS_SIDES, Appearance, Measure

# The cache knows the rows by this name, so it must change whenever a measure does.
CACHED_AS = "frames 1"
_THUMBNAIL_SIDE = 32
# Cameras write the time at the top or the bottom, so those rows of a thumbnail are left out.
_MIDDLE = slice(6, 26)
_BATCH = 256
# The weights of red, green and blue in a grey level, from ITU-R BT.601.
_LUMA = np.array([0.299, 0.587, 0.114], dtype=np.float32)


def measured_frames(images: Images, most: int = MOST_PICTURES) -> Frames:
    """Measure a fair sample of the images, or read that from the cache. Inputs that are not pictures give no frames."""
    if not images.are_pictures:
        return Frames()
    # Copies of a frame lie side by side, so the first images would hold all of them or none.
    images = images.subset(evenly_spaced(len(images), most))
    cache = CachedOutputs(CACHED_AS)
    missing = cache.missing(images.hashes)
    places = {key: index for index, key in enumerate(images.hashes) if key in missing}
    if places:
        cache.put(list(places), _measured_rows(images, list(places.values())))
    with suppress(EvictedError):
        return frames_from(cache.get(images.hashes).numpy(), images.hashes)
    return frames_from(_measured_rows(images, range(len(images))).numpy(), images.hashes)


def frames_from(rows: np.ndarray, hashes: Sequence[bytes]) -> Frames:
    """The frames whose rows `measured` gave."""
    return Frames(Appearance(rows[:, :COLUMNS], hashes), rows[:, COLUMNS:])


def _measured_rows(images: Images, indices: Sequence[int]) -> torch.Tensor:
    def read(index: int) -> np.ndarray:
        return measured(images.picture(index, SHARPNESS_SIDES[0]))

    batches = [indices[start : start + _BATCH] for start in range(0, len(indices), _BATCH)]
    rows = [row for _, batch in decoded(images.source, read, batches, on_cpu=True) for row in batch]
    return torch.from_numpy(np.stack(rows))


def measured(picture: Image.Image) -> np.ndarray:
    """A picture's measures, followed by the middle of its grey thumbnail. Its novelty is left for its batch to give."""
    thumbnail = np.asarray(picture.resize((_THUMBNAIL_SIDE, _THUMBNAIL_SIDE), Image.Resampling.BOX), dtype=np.float32)
    grey = thumbnail @ _LUMA
    colour = thumbnail.mean((0, 1))
    row = np.zeros(COLUMNS, dtype=np.float32)
    row[[Measure.RED, Measure.GREEN, Measure.BLUE]] = colour
    row[Measure.SPREAD] = grey.std()
    row[Measure.COLOURFULNESS] = _colourfulness(thumbnail / (colour + 1))
    row[[Measure.WIDTH, Measure.HEIGHT]] = picture.info.get("whole_size", picture.size)
    row[Measure.RANGE] = np.ptp(grey[_MIDDLE])
    row[Measure.SHARPNESS :] = _sharpness_by_side(picture)
    return np.concatenate([row, grey[_MIDDLE].ravel()])


def _colourfulness(balanced: np.ndarray) -> float:
    """Of a picture whose channels are each divided by their mean, so that neither a tint nor the exposure counts."""
    grey = balanced @ _LUMA
    return float((balanced - grey[..., None]).std() / (grey.std() + 1e-3))


def _sharpness_by_side(picture: Image.Image) -> list[float]:
    grey = picture.convert("L").convert("F")
    found = []
    for side in SHARPNESS_SIDES:
        scale = side / min(grey.size)
        if scale > 1:
            found.append(np.nan)
            continue
        grey = grey.resize((round(scale * grey.width), round(scale * grey.height)), Image.Resampling.BILINEAR)
        found.append(_sharpness(np.asarray(grey)))
    return found


def _sharpness(grey: np.ndarray) -> float:
    """The size of the second differences over that of the first, which is the typical frequency of the edges.

    It is Hjorth's mobility of the gradient. Being a ratio, it does not change with brightness or contrast.
    """
    first = 0.0
    second = 0.0
    for axis in (0, 1):
        slopes = np.diff(grey, axis=axis)
        first += float(np.square(slopes).mean())
        second += float(np.square(np.diff(slopes, axis=axis)).mean())
    return (second / first) ** 0.5 if first else np.nan
