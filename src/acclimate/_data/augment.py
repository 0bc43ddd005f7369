"""Augmentation of a whole batch as one affine resampling, on the batch's own device."""

import math
from typing import Literal

import torch
from torch.nn import functional

from acclimate._data.preprocessing import Preprocessing, margin
from acclimate._data.tensors import centre, normalise
from acclimate._transfer import sent_to

# `jitter` never mirrors, since a mirrored digit, letter or road sign is another class. The rest are the papers'.
Augmentation = Literal["none", "jitter", "flip", "crop-flip", "resized-crop-flip"]
DRAWS_PER_IMAGE = 6


def augment(
    canvases: torch.Tensor, preprocessing: Preprocessing, kind: Augmentation, draws: torch.Tensor
) -> torch.Tensor:
    """Turn a batch of canvases into augmented model inputs.

    `draws` holds `DRAWS_PER_IMAGE` uniform random numbers for each image, so the caller owns the seed.
    """
    if kind == "none" or canvases.ndim != 4:
        return centre(canvases, preprocessing)
    is_ready = canvases.is_floating_point()
    border = 0 if is_ready else margin(preprocessing)
    count, channels, height, width = canvases.shape
    shape = [count, channels, height - 2 * border, width - 2 * border]
    crop_share = torch.tensor([shape[3] / width, shape[2] / height])
    matrices = sent_to(_matrices(kind, draws, crop_share, border), canvases.device)
    grid = functional.affine_grid(matrices, shape, align_corners=False)
    pixels = functional.grid_sample(canvases.float(), grid, padding_mode="border", align_corners=False)
    return pixels if is_ready else normalise(pixels, preprocessing)


def _matrices(kind: Augmentation, draws: torch.Tensor, crop_share: torch.Tensor, border: int) -> torch.Tensor:
    """Each image's 2 x 3 affine matrix.

    `crop_share` is the share of the canvas's width and height that the input has.
    """
    signed = 2 * draws - 1
    position = signed[:, :2]
    zoom = signed[:, 2:3]
    stretch = signed[:, 3:4]
    turn = signed[:, 4]
    flip = signed[:, 5]
    stretch = torch.cat([stretch, -stretch], dim=1)
    extent = crop_share.expand(len(draws), 2)
    shift = torch.zeros_like(position)
    angle = torch.zeros_like(turn)
    if kind == "jitter":
        extent = extent * torch.exp(0.2 * zoom + 0.08 * stretch)
        shift = 0.12 * position
        angle = math.radians(10) * turn
    elif kind == "crop-flip" and border:
        # Whole pixels, so that the crop is not blurred.
        shift = (position * border).round() / border * (1 - extent)
    elif kind == "resized-crop-flip":
        area = 0.54 + 0.46 * zoom
        extent = (area.sqrt() * torch.exp(math.log(4 / 3) / 2 * stretch)).clamp(max=1)
        shift = position * (1 - extent)
    across = extent[:, 0] if kind == "jitter" else torch.where(flip < 0, -extent[:, 0], extent[:, 0])
    down = extent[:, 1]
    cos = angle.cos()
    sin = angle.sin()
    rows = [across * cos, -down * sin, shift[:, 0], across * sin, down * cos, shift[:, 1]]
    return torch.stack(rows, dim=1).view(-1, 2, 3)
