"""The usual ways to prepare a picture for a network, and the flags of `import` that choose them."""

from collections.abc import Iterator
from typing import Any

from acclimate._data.preprocessing import Preprocessing, at_size, input_shape
from acclimate._models.processors import IMAGENET_MEAN, IMAGENET_STD, as_size

ZERO_TO_ONE: dict[str, Any] = {"mean": (0.0,), "std": (1.0,)}
ZERO_TO_255: dict[str, Any] = {"mean": (0.0,), "std": (1 / 255,)}
MINUS_ONE_TO_ONE: dict[str, Any] = {"mean": (0.5,), "std": (0.5,)}
_RANGES = {
    "pixels from 0 to 1": ZERO_TO_ONE,
    "pixels from -1 to 1": MINUS_ONE_TO_ONE,
    "pixels from 0 to 255": ZERO_TO_255,
}
_USUAL_SIDES = (32, 64, 96, 128, 160, 224, 256, 299, 384)
_LARGEST_OWN_SIDE = 512
_USUAL_CROP = 224 / 256
# Black, YOLO's grey and white.
_USUAL_PADDING = (0, 114, 255)


def usual_preprocessing(channels: int, size: int | tuple[int, int]) -> Preprocessing:
    """torchvision's usual preprocessing, at this size."""
    scaling: dict[str, Any] = {"mean": IMAGENET_MEAN, "std": IMAGENET_STD} if channels == 3 else ZERO_TO_ONE
    if isinstance(size, tuple):
        return Preprocessing(size=size, squash=True, **scaling)
    return Preprocessing(size=size, resize=round(size / _USUAL_CROP), **scaling)


def _scalings(channels: int, bgr: bool) -> dict[str, dict[str, Any]]:
    """The usual means and deviations, by their names."""
    found = {name: {"mean": span["mean"] * channels, "std": span["std"] * channels} for name, span in _RANGES.items()}
    if channels == 1:
        grey = {"mean": (round(sum(IMAGENET_MEAN) / 3, 3),), "std": (round(sum(IMAGENET_STD) / 3, 3),)}
        return {"ImageNet's mean and deviation": grey, **found}
    # Caffe's models, and Keras's copies of them, have the mean in the order of their own colours.
    centred = {"mean": IMAGENET_MEAN[::-1] if bgr else IMAGENET_MEAN, "std": ZERO_TO_255["std"] * 3}
    imagenet = {"mean": IMAGENET_MEAN, "std": IMAGENET_STD}
    return {"ImageNet's mean and deviation": imagenet, **found, "pixels from 0 to 255, less ImageNet's mean": centred}


def other_colours(now: Preprocessing) -> Iterator[Preprocessing]:
    """This preprocessing with each usual scaling, in each order of the colours."""
    channels = len(now.mean)
    orders = (False, True) if channels == 3 else (False,)
    for bgr in orders:
        for scaling in _scalings(channels, bgr).values():
            yield now.model_copy(update=scaling | {"bgr": bgr})


def other_sizes(now: Preprocessing, own: tuple[int, int]) -> Iterator[Preprocessing]:
    """This preprocessing at each usual size, and at a picture's `own`, since small ones often go in as they are."""
    if now.size is not None:
        # The cost grows with the area, so the largest are tried only for a model that is thought to be large.
        largest = max(224, 2 * max(input_shape(now)))
        yield from (at_size(now, side) for side in _USUAL_SIDES if side <= largest)
        if max(own) <= _LARGEST_OWN_SIDE:
            yield now.model_copy(update={"size": as_size(*own), "resize": None})


def other_crops(now: Preprocessing) -> Iterator[Preprocessing]:
    """This preprocessing with each usual way to crop, squash or pad."""
    if now.size is not None:
        height, width = input_shape(now)
        wider = as_size(round(height / _USUAL_CROP), round(width / _USUAL_CROP))
        for resize, squash in ((wider, False), (None, False), (None, True)):
            yield now.model_copy(update={"resize": resize, "squash": squash, "pad": None})
        for level in _USUAL_PADDING:
            yield now.model_copy(update={"resize": None, "squash": False, "pad": (level,) * 3})


def as_flags(preprocessing: Preprocessing) -> dict[str, str]:
    """The flag that gives each setting."""

    def sides(value: int | tuple[int, int]) -> str:
        return str(value) if isinstance(value, int) else f"{value[0]}x{value[1]}"

    def numbers(values: tuple[float, ...]) -> str:
        return ",".join(f"{value:.6g}" for value in (values if len(set(values)) > 1 else values[:1]))

    flags = {}
    if preprocessing.size is not None:
        flags["size"] = f"--image-size {sides(preprocessing.size)}"
        flags["resize"] = f"--resize {sides(preprocessing.resize or min(input_shape(preprocessing)))}"
        flags["squash"] = "--squash" if preprocessing.squash else "--keep-aspect"
        if preprocessing.pad:
            flags["squash"] = f"--pad {numbers(preprocessing.pad)}"
        flags["interpolation"] = f"--interpolation {preprocessing.interpolation}"
    flags |= {"mean": f"--mean {numbers(preprocessing.mean)}", "std": f"--std {numbers(preprocessing.std)}"}
    return flags | {"bgr": "--bgr" if preprocessing.bgr else "--rgb"}


def changed_settings(new: Preprocessing, old: Preprocessing) -> list[str]:
    """The names of the settings whose flags make one preprocessing of the other."""
    was = as_flags(old)
    changed = {name for name, flag in as_flags(new).items() if flag != was[name]}
    # These mean something only together.
    if changed & {"mean", "std"}:
        changed |= {"mean", "std"}
    if "size" in changed:
        changed.add("resize")
    return [name for name in was if name in changed]


def difference(new: Preprocessing, old: Preprocessing) -> str:
    """The flags that make one of the other, and the name of any new scaling."""
    flags = as_flags(new)
    changed = changed_settings(new, old)
    scalings = _scalings(len(new.mean), new.bgr) if "mean" in changed else {}
    names = [f"({name})" for name, scaling in scalings.items() if scaling == {"mean": new.mean, "std": new.std}]
    return " ".join([*(flags[name] for name in changed), *names])
