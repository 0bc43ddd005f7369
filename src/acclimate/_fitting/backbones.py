"""The classifier that source training starts from."""

from collections.abc import Sequence

import torch

from acclimate._data.images import Images
from acclimate._defaults import DEFAULT_BACKBONE
from acclimate._errors import UsageError
from acclimate._fitting.plan import Request
from acclimate._fitting.recipes import paper_backbone, paper_preprocessing
from acclimate._fitting.workbench import Workbench
from acclimate._models.classifier import Classifier, checked_classes
from acclimate._models.hub import fetch
from acclimate._models.top import Top
from acclimate._models.trunk import Trunk

_LARGEST_IMAGE_SIZE = 2048


def backbone_name(given: object, request: Request, semi_supervised: bool = False) -> str:
    return str(given or (paper_backbone(request.paper, semi_supervised) if request.paper else DEFAULT_BACKBONE))


def untrained(
    bench: Workbench, backbone: str, image_size: int | None, request: Request, classes: Sequence[str], images: Images
) -> Classifier:
    """A backbone with a placeholder for its neck and head."""
    if image_size is not None and not 1 <= image_size <= _LARGEST_IMAGE_SIZE:
        raise UsageError(f"The image size must be from 1 to {_LARGEST_IMAGE_SIZE}, not {image_size}.")
    classes = checked_classes(classes)
    with bench.runtime.seeded(request.seed):
        found = fetch(backbone, image_size)
    preprocessing = paper_preprocessing(found.preprocessing, image_size) if request.paper else found.preprocessing
    trunk = Trunk(found.network, found.architecture)
    placeholder = Classifier(trunk, Top.from_linear(torch.zeros(len(classes), 1), None), classes, preprocessing)
    width = bench.encoder(placeholder, "head", images).width
    return placeholder.changed(top=Top.from_linear(torch.zeros(len(classes), width), None), pixels=images.scale.pixels)
