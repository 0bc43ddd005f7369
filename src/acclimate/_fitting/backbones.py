"""The classifier that source training starts from."""

import os
from collections.abc import Sequence
from numbers import Integral

import torch

from acclimate._data.images import Images
from acclimate._data.preprocessing import much_cropped, of_whole_pictures
from acclimate._defaults import DEFAULT_BACKBONE
from acclimate._errors import UsageError
from acclimate._fitting.plan import Request
from acclimate._fitting.recipes import paper_backbone, paper_preprocessing
from acclimate._fitting.workbench import Workbench
from acclimate._models.architectures import Architecture
from acclimate._models.class_list import checked_classes
from acclimate._models.classifier import Classifier
from acclimate._models.hub import fetch
from acclimate._models.top import Top
from acclimate._models.trunk import Trunk
from acclimate._progress import say

_LARGEST_IMAGE_SIZE = 2048


def backbone_name(given: object, request: Request, semi_supervised: bool = False) -> str:
    """The backbone that the user gave, or else the recipe's, or else the default."""
    if not isinstance(given, str | os.PathLike | None):
        raise UsageError(
            f"The backbone must be a hub name or a folder, not a {type(given).__name__}. To use a network that is "
            "trained already, pass it to acclimate.wrap."
        )
    if given:
        return str(given)
    if request.paper:
        return paper_backbone(request.paper, semi_supervised)
    return DEFAULT_BACKBONE


def untrained(
    workbench: Workbench,
    backbone: str,
    image_size: int | Sequence[int] | None,
    request: Request,
    classes: Sequence[str],
    images: Images,
    squash: bool = False,
) -> Classifier:
    """A backbone with a placeholder for its neck and head, and the preprocessing that suits these images."""
    size = _checked_size(image_size)
    classes = checked_classes(classes)
    with workbench.runtime.seeded(request.seed):
        found = fetch(backbone, size)
    preprocessing = paper_preprocessing(found.preprocessing, size) if request.paper else found.preprocessing
    if squash or isinstance(size, tuple):
        preprocessing = of_whole_pictures(preprocessing, squash or preprocessing.squash)
    # Boxes of an ordinary shape keep the crop, with which benchmarks/false_boxes.py drops many more false ones.
    if not (squash or request.paper or images.scale.holds_inputs) and much_cropped(images.scale, preprocessing):
        say("The new model sees each picture whole, since a centre crop would drop much of it.")
        preprocessing = of_whole_pictures(preprocessing)
    # A height and a width are stored as a list, and the model must have the same fingerprint once it is loaded.
    trunk = Trunk(found.network, Architecture.model_validate_json(found.architecture.model_dump_json()))
    placeholder = Classifier(trunk, Top.from_linear(torch.zeros(len(classes), 1), None), classes, preprocessing)
    width = workbench.encoder(placeholder, "head", images).width
    return placeholder.changed(top=Top.from_linear(torch.zeros(len(classes), width), None), pixels=images.scale.pixels)


def _checked_size(given: int | Sequence[int] | None) -> int | tuple[int, int] | None:
    """An image size as one side, or as a height and a width where those differ."""
    if given is None:
        return None
    sides = list(given) if isinstance(given, Sequence) else [given, given]
    if len(sides) != 2 or not all(isinstance(side, Integral) and 1 <= side <= _LARGEST_IMAGE_SIZE for side in sides):
        raise UsageError(
            f"The image size must be from 1 to {_LARGEST_IMAGE_SIZE}, as a side or a height and a width, not {given!r}."
        )
    height, width = map(int, sides)
    return height if height == width else (height, width)
