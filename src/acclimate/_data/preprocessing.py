"""How a picture becomes a model's input.

It takes two steps. `canvas_array` resizes one picture, and crops it to the input's size plus a margin, still in 8 bits.
Then `input_array` crops a batch of canvases to the input's size and normalises it. `tensors.py` has both for torch.
"""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Annotated, Any, Literal, NamedTuple, Self

import numpy as np
from PIL import Image
from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from acclimate._data.images import Images
from acclimate._data.pixels.scale import Scale
from acclimate._data.pixels.sources import Source
from acclimate._errors import UsageError, first_line
from acclimate._progress import say
from acclimate._records import Stored

Interpolation = Literal["nearest", "bilinear", "bicubic", "lanczos", "box", "hamming"]
Level = Annotated[int, Field(ge=0, le=255)]
# The usual crop, of 224 from 256, keeps 43% of a 16:9 frame. That is the widest that ordinary cameras give.
_LEAST_AREA = 0.4
_WIDEST = 2
# A few panoramas among photographs are no fault of the model's.
_SHARE_OF_PICTURES = 1 / 3


class Area(NamedTuple):
    """A rectangle, in shares of a picture's width and height."""

    left: float
    top: float
    right: float
    bottom: float


WHOLE_PICTURE = Area(0, 0, 1, 1)


class Preprocessing(Stored):
    """Resize, crop the centre, scale to 0..1, then subtract `mean` and divide by `std`.

    Attributes:
        size: The side of the square input, or its (height, width). None leaves pictures at their own size.
        resize: The shorter side before cropping. It defaults to `size`. A (height, width) is a box to cover.
        squash: Resize both sides to `resize`, and so lose the aspect ratio.
        pad: Fit the whole picture inside `resize`, and fill the rest with this red, green and blue: a letterbox.
        mean: One value for a grey model, three for a colour one.
        bgr: The model reads blue, green, red, as OpenCV gives them. `mean` and `std` are in that order too.
        floor_crop: Where the crop cannot be centred exactly, move it up and left, as transformers does.
        whole: The teacher and the namer see all of each picture, and not their own crop of it.
    """

    OPTIONAL = ("pad", "bgr", "floor_crop", "whole")

    size: PositiveInt | tuple[PositiveInt, PositiveInt] | None = None
    resize: PositiveInt | tuple[PositiveInt, PositiveInt] | None = None
    squash: bool = False
    pad: tuple[Level, Level, Level] | None = None
    interpolation: Interpolation = "bilinear"
    mean: tuple[float, ...] = Field((0.0, 0.0, 0.0))
    std: tuple[PositiveFloat, ...] = Field((1.0, 1.0, 1.0))
    bgr: bool = False
    floor_crop: bool = False
    whole: bool = False

    @model_validator(mode="after")
    def _check(self) -> Self:
        if len(self.mean) not in (1, 3) or len(self.std) != len(self.mean):
            raise ValueError("mean and std need one value each for grey input, or three each for colour")
        if self.resize and (self.size is None or min(_borders(self)) < 0):
            raise ValueError("resize must be at least the image size")
        if self.pad and self.squash:
            raise ValueError("a picture is either squashed or padded")
        if self.pad and self.size is None:
            raise ValueError("padding needs an image size")
        return self

    def __str__(self) -> str:
        scaling = f"mean {list(self.mean)}, std {list(self.std)}" + (", as BGR" if self.bgr else "")
        if self.size is None:
            return f"no resizing, {scaling}"
        height, width = input_shape(self)
        return f"resize {self._resize_text()} ({self.interpolation}), crop the centre {height} x {width}, {scaling}"

    def _resize_text(self) -> str:
        if self.pad:
            height, width = resized_shape(self)
            return f"to fit inside {height} x {width}, padded with {list(self.pad)}"
        if isinstance(self.resize, tuple):
            height, width = self.resize
            verb = "fill" if self.squash else "cover"
            return f"to {verb} {height} x {width}"
        sides = "both sides" if self.squash else "the shorter side"
        return f"{sides} to {self.resize or min(input_shape(self))}"


def input_shape(preprocessing: Preprocessing) -> tuple[int, int]:
    """The height and the width of the model's input. The preprocessing must have a size."""
    size = preprocessing.size
    assert size is not None
    return (size, size) if isinstance(size, int) else size


def is_unstated(preprocessing: Preprocessing) -> bool:
    """Whether it is the default, which neither resizes nor normalises."""
    return preprocessing.size is None and set(preprocessing.mean) == {0} and set(preprocessing.std) == {1}


def note_if_unstated(preprocessing: Preprocessing, are_pictures: bool) -> None:
    """Tell the user if pictures go into a model that states no preprocessing."""
    if is_unstated(preprocessing) and are_pictures:
        say("The model states no preprocessing, so pictures go in at their own size, scaled to 0..1.")


def _borders(preprocessing: Preprocessing) -> tuple[int, int]:
    """How much taller and wider than the input a picture is made, at least."""
    height, width = input_shape(preprocessing)
    resize = preprocessing.resize
    if isinstance(resize, tuple):
        return resize[0] - height, resize[1] - width
    extra = resize - min(height, width) if resize else 0
    return extra, extra


def resized_shape(preprocessing: Preprocessing) -> tuple[int, int]:
    """The height and the width that a picture is made to cover, or is padded to, before the crop."""
    height, width = input_shape(preprocessing)
    taller, wider = _borders(preprocessing)
    return height + taller, width + wider


def margin(preprocessing: Preprocessing) -> int:
    """The border that is kept around the centre crop, for random crops to move into."""
    return min(_borders(preprocessing)) // 2 if preprocessing.resize else 0


def at_size(preprocessing: Preprocessing, size: int | tuple[int, int]) -> Preprocessing:
    """The same preprocessing for another input size, keeping the share that is cropped."""
    if not preprocessing.resize:
        return preprocessing.model_copy(update={"size": size})
    side = min(input_shape(preprocessing))
    resized = side + min(_borders(preprocessing))
    resize: int | tuple[int, ...]
    if isinstance(size, int):
        resize = round(resized * size / side)
    else:
        resize = tuple(round(resized * length / side) for length in size)
    return preprocessing.model_copy(update={"size": size, "resize": resize})


def of_whole_pictures(preprocessing: Preprocessing, squash: bool = True) -> Preprocessing:
    """The same preprocessing with no border cropped.

    A letterbox stays one. Otherwise, unless it squashes, a picture of another shape than the input loses its ends.
    """
    squash = squash and not preprocessing.pad
    return preprocessing.model_copy(update={"resize": None, "squash": squash, "whole": True})


def canvas_array(
    images: Images | Source, index: int, preprocessing: Preprocessing, pictures_only: bool = False
) -> np.ndarray:
    """Read one image, resized and cropped to the input's size plus the margin, as uint8 C x H x W.

    An input that came ready stays as it is, in float, unless `pictures_only`.
    """
    ready = None if pictures_only else images.tensor(index, any_float=is_unstated(preprocessing))
    if ready is not None:
        return ready
    if preprocessing.size is None:
        picture = images.picture(index)
    else:
        height, width = input_shape(preprocessing)
        border = margin(preprocessing)
        # Nearest-neighbour resizing picks single pixels, which shrinking would have averaged.
        needed_side = None if preprocessing.interpolation == "nearest" else max(height, width) + 2 * border
        picture = _resize_and_crop(images.picture(index, needed_side), preprocessing)
    if len(preprocessing.mean) == 1:
        return np.array(picture.convert("L")).reshape(1, picture.height, picture.width)
    pixels = np.array(picture)
    if preprocessing.bgr:
        pixels = pixels[..., ::-1].copy()
    return pixels.transpose(2, 0, 1)


def blank_canvas(preprocessing: Preprocessing) -> np.ndarray:
    """A black canvas, on which to try a network. The preprocessing must have a size."""
    sides = (side + 2 * margin(preprocessing) for side in input_shape(preprocessing))
    return np.zeros((len(preprocessing.mean), *sides), np.uint8)


def refusal_of(shape: Sequence[int], error: Exception) -> UsageError:
    """What to tell the user of a network's failure on inputs of this shape."""
    return UsageError(
        f"The model cannot take inputs of shape {tuple(shape)}: {first_line(error)}\n"
        "Check the image size and the preprocessing."
    )


def seen_area(size: tuple[int, int], preprocessing: Preprocessing) -> Area:
    """Where the model's input lies on a picture of this width and height. A letterbox reaches beyond the picture."""
    if preprocessing.size is None:
        return WHOLE_PICTURE
    height, width = input_shape(preprocessing)
    new_width, new_height = _resized_size(size, preprocessing)
    left, top = _crop_corner(new_width, new_height, preprocessing)
    if preprocessing.pad:
        (new_width, new_height), corner = _fitted(size, new_width, new_height)
        left -= corner[0]
        top -= corner[1]
    return Area(left / new_width, top / new_height, (left + width) / new_width, (top + height) / new_height)


def _resized_size(size: tuple[int, int], preprocessing: Preprocessing) -> tuple[int, int]:
    """The width and the height that a picture is resized or padded to, before the crop."""
    width, height = size
    new_height, new_width = resized_shape(preprocessing)
    if preprocessing.pad or preprocessing.squash:
        return new_width, new_height
    # Rounded as torchvision rounds, or timm for a box, so that an imported model sees the pixels it was trained on.
    to_pixels: Callable[[float], int] = round if isinstance(preprocessing.resize, tuple) else int
    if width * new_height > height * new_width:
        return to_pixels(new_height * width / height), new_height
    return new_width, to_pixels(new_width * height / width)


def _crop_corner(new_width: int, new_height: int, preprocessing: Preprocessing) -> tuple[int, int]:
    """The left and the top of the model's input, in a resized picture."""
    height, width = input_shape(preprocessing)
    offset: Callable[[float], int] = int if preprocessing.floor_crop else round
    return offset((new_width - width) / 2), offset((new_height - height) / 2)


def _resize_and_crop(picture: Image.Image, preprocessing: Preprocessing) -> Image.Image:
    """The centre of the resized picture, at the input's size plus the margin."""
    height, width = input_shape(preprocessing)
    border = margin(preprocessing)
    new_width, new_height = _resized_size(picture.size, preprocessing)
    resample = Image.Resampling[preprocessing.interpolation.upper()]
    if preprocessing.pad:
        picture = _letterboxed(picture, new_width, new_height, preprocessing.pad, resample)
    left, top = (edge - border for edge in _crop_corner(new_width, new_height, preprocessing))
    right = left + width + 2 * border
    bottom = top + height + 2 * border
    if max(new_width, new_height) > 64 * max(height, width):
        # Scaled up whole, a thin strip would take gigabytes.
        scale = picture.width / new_width
        box = (left * scale, top * scale, min(right * scale, picture.width), min(bottom * scale, picture.height))
        return picture.resize((right - left, bottom - top), resample, box)
    return picture.resize((new_width, new_height), resample).crop((left, top, right, bottom))


def _letterboxed(
    picture: Image.Image, width: int, height: int, colour: tuple[int, int, int], resample: Image.Resampling
) -> Image.Image:
    fitted_size, corner = _fitted(picture.size, width, height)
    padded = Image.new("RGB", (width, height), colour)
    padded.paste(picture.resize(fitted_size, resample), corner)
    return padded


def _fitted(size: tuple[int, int], width: int, height: int) -> tuple[tuple[int, int], tuple[int, int]]:
    """The size of a picture inside a letterbox, and its top left corner there."""
    fitted_width = max(1, min(width, round(height * size[0] / size[1])))
    fitted_height = max(1, min(height, round(width * size[1] / size[0])))
    return (fitted_width, fitted_height), ((width - fitted_width) // 2, (height - fitted_height) // 2)


def refuse_mixed_sizes(canvases: Sequence[Any]) -> None:
    """Refuse arrays or tensors that cannot make one batch."""
    if len({item.shape for item in canvases}) > 1:
        raise UsageError(
            "The images differ in size, and the model does not say what size it takes. "
            "Pass preprocessing=acclimate.Preprocessing(size=...) to acclimate.wrap, or resize in your Dataset."
        )


def without_margin(canvases: Any, preprocessing: Preprocessing) -> Any:
    """Crop an array or a tensor of canvases to the input's size."""
    border = margin(preprocessing)
    return canvases[..., border : -border or None, border : -border or None]


def input_array(canvases: Sequence[np.ndarray], preprocessing: Preprocessing) -> np.ndarray:
    """Turn canvases into a batch of model inputs. It has the very values that `centre` gives on the CPU."""
    refuse_mixed_sizes(canvases)
    batch = np.stack(canvases)
    if batch.dtype.kind == "f":
        return batch
    pixels = np.ascontiguousarray(without_margin(batch, preprocessing), np.float32)
    mean, std = np.array([preprocessing.mean, preprocessing.std], np.float32)[..., None, None]
    return (pixels / 255 - mean) / std


def much_cropped(scale: Scale, preprocessing: Preprocessing) -> list[float]:
    """The sorted aspect ratios of the pictures that a centre crop would lose much of. Empty if those are few."""
    if preprocessing.size is None:
        return []
    aspects = scale.aspects
    cut = Counter({aspect: count for aspect, count in aspects.items() if _loses_much(aspect, preprocessing)})
    return sorted(cut.elements()) if cut.total() >= _SHARE_OF_PICTURES * aspects.total() else []


def warn_of_crop(scale: Scale, preprocessing: Preprocessing) -> None:
    """Warn, once in a command, if a model's centre crop leaves out much of the pictures that `scale` has seen."""
    cut = much_cropped(scale, preprocessing)
    if not cut or preprocessing.squash or preprocessing.pad:
        return
    kept = _kept_area(cut[len(cut) // 2], preprocessing)
    scale.notices.warn_once(
        "crop",
        f"The model's centre crop drops much of {len(cut)} of the {scale.aspects.total()} pictures. It keeps about "
        f"{kept:.0%} of each, and the model never sees the rest. If it was trained on whole pictures, import it again "
        "with `acclimate import --squash`, or with --pad 0 if they were padded. Otherwise `acclimate train` on "
        "such pictures makes a model that sees them whole.",
        is_printed="crop" not in scale.rules.warned,
    )
    scale.rules.warned.add("crop")


def _loses_much(aspect: float, preprocessing: Preprocessing) -> bool:
    height, width = input_shape(preprocessing)
    stretch = aspect * height / width
    return max(stretch, 1 / stretch) >= _WIDEST or _kept_area(aspect, preprocessing) < _LEAST_AREA


def _kept_area(aspect: float, preprocessing: Preprocessing) -> float:
    """The share of a picture that the crop keeps. `aspect` is its width over its height."""
    height, width = resized_shape(preprocessing)
    return math.prod(input_shape(preprocessing)) / max(height**2 * aspect, width**2 / aspect)
