"""A transformers image processor as a `Preprocessing`.

Each processor reads its settings in its own way, so what it does is measured on a few pictures, and then checked.
"""

from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from acclimate._data.preprocessing import Preprocessing, input_shape
from acclimate._errors import first_line
from acclimate._host import quiet_transformers
from acclimate._models.probes import inputs_of
from acclimate._progress import say

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)
# How near our preprocessing is to a processor, as a mean difference in grey levels.
# Pillow and torchvision round differently when they resize.
_SAME = 0.6
_CLOSE = 6.0
PROCESSOR_FILES = ("preprocessor_config.json", "processor_config.json")


def as_size(height: int, width: int) -> int | tuple[int, int]:
    """A size as a `Preprocessing` takes it: one side for a square, and otherwise both."""
    return height if height == width else (height, width)


def processor_settings(name: str) -> dict[str, Any]:
    """The settings of the image processor in a folder. They are empty where a model was saved without it."""
    if not any(Path(name, file).is_file() for file in PROCESSOR_FILES):
        return {}
    import transformers

    try:
        with quiet_transformers():
            return transformers.ImageProcessingMixin.get_image_processor_dict(name)[0]
    except OSError:
        return {}


@quiet_transformers()
def saved_preprocessing(name: str, settings: dict[str, Any], is_classifier: bool) -> Preprocessing:
    """The preprocessing that the processor in a folder does. If it cannot be run, its `settings` decide."""
    import transformers

    stated = stated_preprocessing(settings)
    try:
        processor = transformers.AutoImageProcessor.from_pretrained(
            name, local_files_only=True, trust_remote_code=False
        )
        return measured_preprocessing(processor, stated, is_classifier, name)
    except Exception as error:
        # The model itself has loaded, and its settings mostly say enough.
        say(f"Cannot run the image processor of {name}: {first_line(error)}\nGoing by its settings: {stated}.")
        return stated


def stated_preprocessing(settings: dict[str, Any]) -> Preprocessing:
    """The preprocessing that these settings mean to most processors."""

    def sides(value: Any) -> tuple[int, int]:
        if isinstance(value, int):
            return value, value
        if "height" in value:
            return value["height"], value["width"]
        return value["shortest_edge"], value["shortest_edge"]

    given = settings.get("size", 224)
    size = sides(given)
    resize = None
    kind = settings.get("image_processor_type") or settings.get("feature_extractor_type") or ""
    keeps_aspect = "shortest_edge" in given if isinstance(given, dict) else kind.startswith(("CLIP", "ConvNext", "Bit"))
    if settings.get("do_center_crop") and "crop_size" in settings:
        resize = min(size)
        size = sides(settings["crop_size"])
    elif settings.get("crop_pct") and keeps_aspect:
        # The ConvNeXt processor, which ResNets also use, squashes from 384 pixels up.
        keeps_aspect = size[0] < 384
        if keeps_aspect:
            resize = int(size[0] / settings["crop_pct"])
    normalises = settings.get("do_normalize", True)
    return Preprocessing.model_validate(
        {
            "size": as_size(*size),
            "resize": max(resize, min(size)) if resize else None,
            "squash": not keeps_aspect,
            "interpolation": Image.Resampling(settings.get("resample", 2)).name.lower(),
            "mean": settings.get("image_mean", IMAGENET_MEAN) if normalises else (0, 0, 0),
            "std": settings.get("image_std", IMAGENET_STD) if normalises else (1, 1, 1),
        }
    )


def measured_preprocessing(processor: Any, stated: Preprocessing, is_classifier: bool, name: str) -> Preprocessing:
    """Run a processor on made-up pictures, and find the preprocessing that comes nearest to it."""

    def run(picture: Image.Image, **options: Any) -> np.ndarray:
        picture = picture.convert("L") if len(stated.mean) == 1 else picture
        return processor(picture, return_tensors="pt", **options)["pixel_values"][0].float().numpy()

    colours = _colours(run, stated)
    geometries = [
        stated.model_dump(include={"size", "resize", "squash", "interpolation"}),
        *_geometries(run, processor),
    ]
    candidates = [
        stated.model_copy(update=geometry | colours | {"floor_crop": floors})
        for geometry in geometries
        for floors in (False, True)
    ]
    probes = [(picture, run(picture)) for picture in _probes(max(input_shape(stated)))]

    @cache
    def error(candidate: Preprocessing) -> float:
        return max(_error(candidate, *probe) for probe in probes)

    same = (candidate for candidate in candidates if error(candidate) <= _SAME)
    best = next(same, None) or min(candidates, key=error)
    if error(best) > _CLOSE:
        say(f"Warning: {name} prepares images in a way that acclimate cannot copy. The nearest is: {best}.")
    # A backbone's head is yet to be trained, so there a crop that is one pixel off is as good.
    return best if is_classifier else best.model_copy(update={"floor_crop": False})


def _colours(run: Any, stated: Preprocessing) -> dict[str, Any]:
    """Measure the order of the colours, and the mean and deviation where they are not as stated."""

    def middle(colour: tuple[int, int, int]) -> np.ndarray:
        seen = run(Image.new("RGB", (64, 64), colour))
        return seen[:, seen.shape[1] // 2, seen.shape[2] // 2].astype(np.float64)

    black = middle((0, 0, 0))
    white = middle((255, 255, 255))
    red = middle((255, 0, 0))
    std = 1 / (white - black)
    found: dict[str, Any] = {"bgr": len(red) == 3 and bool((red - black)[2] * std[2] > 0.5)}
    for name, values in (("mean", -black * std), ("std", std)):
        if len(values) != len(stated.mean) or not np.allclose(values, getattr(stated, name), atol=1e-5):
            found[name] = tuple(float(f"{value:.6g}") + 0.0 for value in values)
    return found


def _geometries(run: Any, processor: Any) -> Iterator[dict[str, Any]]:
    """Measure how the processor resizes and crops, from a wide and a tall picture."""
    wide = Image.new("RGB", (96, 64))
    tall = Image.new("RGB", (64, 96))
    size = tuple(run(wide).shape[1:])
    interpolation = Image.Resampling(int(getattr(processor, "resample", None) or 0)).name.lower()
    of_wide = tuple(run(wide, do_center_crop=False).shape[1:])
    of_tall = tuple(run(tall, do_center_crop=False).shape[1:])
    sides = of_wide if of_wide == of_tall else (of_wide[0], of_tall[1])
    if sides[0] < size[0] or sides[1] < size[1]:
        return
    resize: Any = sides
    if sides == size:
        resize = None
    elif size[0] == size[1] and sides[0] == sides[1]:
        resize = sides[0]
    yield {
        "size": as_size(*size),
        "resize": resize,
        "squash": of_wide == of_tall,
        "interpolation": interpolation,
    }


def _probes(side: int) -> Iterator[Image.Image]:
    """Pictures with fine detail, in shapes whose crops fall on both odd and even offsets."""
    detail = np.random.default_rng(0).integers(256, size=(side // 3 + 2, side // 3 + 2, 3), dtype=np.uint8)
    for more in range(4):
        shape = 2 * side, 2 * side + 2 * (side // 4 + more)
        yield Image.fromarray(detail).resize(shape if more % 3 else shape[::-1], Image.Resampling.BILINEAR)


def _error(ours: Preprocessing, picture: Image.Image, theirs: np.ndarray) -> float:
    """The mean difference between our inputs and the processor's, in grey levels."""
    made = inputs_of([picture], ours)[0]
    if made.shape != theirs.shape:
        return float("inf")
    return 255 * float((np.abs(made - theirs) * np.reshape(ours.std, (-1, 1, 1))).mean())
