"""Heat maps: which parts of an image raise a classifier's score. Every map that is shown comes from `heat_map`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from acclimate._data.images import Images
from acclimate._data.preprocessing import WHOLE_PICTURE, Area, seen_area
from acclimate._data.tensors import canvas, centre
from acclimate._engine.spatial_layers import Axis, Grid, SpatialLayer, spatial_layers
from acclimate._errors import UsageError, first_line
from acclimate._models.classifier import Classifier

# Any size will do, since only a picture's shape is asked for.
_SHAPE_SIDE = 256
_TINY = 1e-20


class NoMapError(UsageError):
    """A model allows no heat map. The message says why, in words for its owner."""


@dataclass(frozen=True, eq=False)
class HeatMap:
    """How much each part of an image speaks for some classes.

    Attributes:
        values: An even grid of any size over the network's input. Only the differences between them have a meaning.
        area: Where that input lies on the picture.
    """

    values: np.ndarray
    classes: Sequence[str]
    area: Area = WHOLE_PICTURE


def picture_map(classifier: Classifier, images: Images, index: int, device: torch.device) -> HeatMap:
    """The heat map of one of the images, with its place on the picture. Raises NoMapError if there is none."""
    if not images.are_pictures:
        raise NoMapError("There is no heat map, since the inputs are not pictures.")
    preprocessing = classifier.preprocessing
    pixels = canvas(images, index, preprocessing)
    classifier.trunk.placed(device)
    found = heat_map(classifier.to(device).eval(), centre(pixels[None].to(device), preprocessing))
    if pixels.is_floating_point():
        # An input that came ready is neither resized nor cropped.
        return found
    return replace(found, area=seen_area(images.picture(index, _SHAPE_SIDE).size, preprocessing))


def heat_map(classifier: Classifier, inputs: Tensor) -> HeatMap:
    """The map of the sought classes if the classifier has an alarm, and otherwise of the class that it predicts.

    Args:
        inputs: A batch of one preprocessed image, on the classifier's device.

    Raises:
        NoMapError: The network is a black box, has no spatial layer, or gives no gradients.
    """
    if classifier.can_only_be_asked:
        raise NoMapError(
            "This model allows no heat map, since it is an ONNX file, which only gives answers. Import the network "
            "that it was exported from to get one."
        )
    try:
        with torch.inference_mode(False), torch.enable_grad():
            return _hires_cam(classifier, inputs)
    except torch.OutOfMemoryError:
        raise
    except RuntimeError as error:
        raise NoMapError(
            f"This model allows no heat map, since its network gives no gradients: {first_line(error)}"
        ) from error


def _hires_cam(classifier: Classifier, inputs: Tensor) -> HeatMap:
    """HiResCAM (Draelos and Carin, 2020) at the last spatial layer that the score depends on.

    A cell's value is its activations times their gradients. Behind a class token, that layer is the input of the last
    attention. We first take the mean cell off the activations, so a value is what the score would lose, to first order,
    if that cell were an average one.
    """
    height, width = inputs.shape[-2:]
    # The weights may be frozen, and the network may change its input in place.
    tracked = inputs.clone().requires_grad_().clone()
    with spatial_layers(classifier.trunk.network, height, width) as layers:
        logits = classifier(tracked)[0]
    classes = classifier.alarm.classes if classifier.alarm else [classifier.classes[int(logits.argmax())]]
    is_mapped = torch.tensor([name in classes for name in classifier.classes])
    logits = logits.cpu()
    score = logits[is_mapped].max() - logits[~is_mapped].max()

    # The halfway patches reach the score directly, and all the patches through the class token.
    paths = 2 if classifier.trunk.architecture.pools_patches else 1
    maps = [_at_each_pixel(values, grid, height, width) for values, grid in islice(_cell_values(score, layers), paths)]
    if not maps:
        raise NoMapError(
            "This model allows no heat map, since its answer cannot be traced to any layer that is laid out over the "
            "image."
        )
    return HeatMap(torch.stack([values / values.std().clamp_min(_TINY) for values in maps]).sum(0).numpy(), classes)


def _cell_values(score: Tensor, layers: Sequence[SpatialLayer]) -> Iterator[tuple[Tensor, Grid]]:
    """What each cell adds to the score, for each layer that it depends on, from the last."""
    for layer in reversed(layers):
        (gradients,) = torch.autograd.grad(score, layer.output, retain_graph=True, allow_unused=True)
        if gradients is not None and layer.by_cell(gradients).any():
            activations = layer.by_cell(layer.output.detach())
            values = ((activations - activations.mean(0)) * layer.by_cell(gradients)).sum(1)
            yield values.float().cpu(), layer.grid


def _at_each_pixel(values: Tensor, grid: Grid, height: int, width: int) -> Tensor:
    """Interpolate the cells' values over the input, with each at its cell's true centre."""

    def places(axis: Axis, pixels: int) -> Tensor:
        cells = ((torch.arange(pixels) + 0.5) / pixels - axis.first) / axis.step
        return (2 * cells + 1) / axis.cells - 1

    points = torch.stack(torch.meshgrid(places(grid.columns, width), places(grid.rows, height), indexing="xy"), 2)
    cells = values.nan_to_num(0, 0, 0).view(1, 1, *grid.shape)
    return functional.grid_sample(cells, points[None], "bicubic", "border", align_corners=False)[0, 0]
