"""Canvases and model inputs as tensors, which are normalised on the device that they are on."""

import torch

from acclimate._data.images import Images
from acclimate._data.pixels.sources import Source
from acclimate._data.preprocessing import Preprocessing, canvas_array, refuse_mixed_sizes, without_margin
from acclimate._transfer import sent_to


def canvas(
    images: Images | Source, index: int, preprocessing: Preprocessing, pictures_only: bool = False
) -> torch.Tensor:
    """`canvas_array`, as a tensor."""
    return torch.from_numpy(canvas_array(images, index, preprocessing, pictures_only))


def stack(canvases: list[torch.Tensor]) -> torch.Tensor:
    """Make a batch of canvases, and refuse them if they differ in size."""
    refuse_mixed_sizes(canvases)
    return torch.stack(canvases)


def centre(canvases: torch.Tensor, preprocessing: Preprocessing) -> torch.Tensor:
    """Turn a batch of canvases into model inputs, with no augmentation: crop off the margin, and normalise."""
    if canvases.is_floating_point():
        return canvases
    return normalise(without_margin(canvases, preprocessing).float(), preprocessing)


def normalise(pixels: torch.Tensor, preprocessing: Preprocessing) -> torch.Tensor:
    """Scale 0..255 to 0..1, subtract the mean and divide by the standard deviation."""
    mean = sent_to(torch.tensor(preprocessing.mean).view(-1, 1, 1), pixels.device)
    std = sent_to(torch.tensor(preprocessing.std).view(-1, 1, 1), pixels.device)
    return ((pixels / 255 - mean) / std).contiguous(memory_format=torch.channels_last)
