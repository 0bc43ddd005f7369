"""How the user's files are read where they do not say: the options, and refusing one that matches nothing."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import numpy as np
from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    PositiveFloat,
    PositiveInt,
    SerializerFunctionWrapHandler,
    ValidationError,
    model_serializer,
)

from acclimate._errors import UsageError

if TYPE_CHECKING:
    from acclimate._data.pixels.crops import BoxSource

# The value of --boxes that asks for whole frames.
NO_BOXES = "none"
DEFAULT_FPS = 1
# With more, a crop is nearly all surroundings, and the number is likelier to be pixels or a percentage.
_WIDEST_MARGIN = 2
_WRITTEN_IF_SET = ("boxes", "margin", "min_confidence", "fps")
PIXEL_OPTIONS = ("pixel_range", "bands", "page")
LABEL_OPTIONS = ("label_column", "first_label")
_CAUSES = {
    "split": "no input has splits to choose from. A table needs a column `split`. Of folders, give the split's own",
    "path_column": "no input is a table with that column. If a folder holds the table, give the table itself",
    "label_column": "no input is a table with that column. If a folder holds the table, give the table itself",
    "image_folder": "no input is a table that names its images",
    "first_label": "the labels are not numbers",
    "pixel_range": "it is for images that are not 8-bit, and there are none",
    "bands": "it is for TIFF files, deep images and arrays with several bands, and there are none",
    "page": "it is for TIFF and DICOM stacks, and there are none",
    "margin": "it is for boxes, and there are none. --boxes gives them",
    "min_confidence": "it is for boxes that have confidences, and there are none",
    "fps": "it is for video, and there is none",
}
OPTIONS = tuple(_CAUSES)
# These say no more than what is done without them.
_PLAIN_VALUES: dict[str, list[object]] = {
    "pixel_range": [(0, 255)],
    "bands": [(1, 2, 3)],
    "page": [1, "max"],
    "first_label": [0],
    "margin": [0],
    "min_confidence": [0],
    "fps": [DEFAULT_FPS],
}


def _rising(ends: tuple[float, float]) -> tuple[float, float]:
    if ends[0] >= ends[1]:
        raise ValueError("black must be less than white")
    return ends


def _drawable(bands: tuple[int, ...]) -> tuple[int, ...]:
    if len(bands) not in (1, 3, 4):
        raise ValueError("give one band for grey, three for red, green and blue, or those and a fourth for alpha")
    return bands


def _share_up_to(most: float) -> AfterValidator:
    def checked(share: float) -> float:
        if not 0 <= share <= most:
            raise ValueError(f"give a share from 0 to {most}, such as 0.1")
        return share

    return AfterValidator(checked)


Margin = Annotated[float, _share_up_to(_WIDEST_MARGIN)]
Confidence = Annotated[float, _share_up_to(1)]
Range = Annotated[tuple[float, float], AfterValidator(_rising)]
Bands = Annotated[tuple[PositiveInt, ...], AfterValidator(_drawable)]
Page = PositiveInt | Literal["max"]


class _Options(BaseModel):
    """Options that models and runs store. Those for boxes and video are written only where they are set."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @model_serializer(mode="wrap")
    def _without_unset(self, written: SerializerFunctionWrapHandler) -> dict[str, Any]:
        options = written(self).items()
        return {name: value for name, value in options if value is not None or name not in _WRITTEN_IF_SET}


class Reading(_Options):
    """What an image file or a table leaves open. Every function that reads them takes one, as `reading=`.

    A model stores the first four from the images that it was trained on or adapted to, and uses them from then on.

    Attributes:
        pixel_range: The values that are black and white, in images that are not 8-bit.
        bands: Those of a TIFF or an array that are red, green and blue, or the one that is grey. They count from 1.
        page: That of a stack, from 1, or "max" for each pixel's brightest value in any.
        margin: How much of the frame to keep on each side of a box, as a share of the box's width or height.
        boxes: The boxes to cut from the main images: a file, a folder, a DataFrame or a list of dicts. With "none",
            the frames of a data set of boxes are read whole.
        min_confidence: Boxes of a lower confidence are left out. By default only MegaDetector's faint ones are.
        fps: How many frames of a video to read for each second, by default 1. Videos that lie beside stills in a
            folder are read only if it is given.
        path_column: The title of a table's column of images. `label_column` is that of its labels.
        image_folder: Where the images that a table names are.
        first_label: The number, 0 or 1, that stands for the first class, where labels are numbers and not names.
        split: Which images to take from a table, an .npz, parquet files or a data set of boxes, such as "train".
            Without it, the test and validation splits are never trained on, and alone measure a model.

    Example:
        acclimate.train("cells.csv", reading=acclimate.Reading(pixel_range=(0, 4095), label_column="phase"))
    """

    pixel_range: Range | None = None
    bands: Bands | None = None
    page: Page | None = None
    margin: Margin | None = None
    boxes: Any = None
    min_confidence: Confidence | None = None
    fps: PositiveFloat | None = None
    path_column: str | None = None
    label_column: str | None = None
    image_folder: Path | None = None
    first_label: Literal[0, 1] | None = None
    split: str | None = None

    def __init__(self, **values: Any) -> None:
        try:
            super().__init__(**values)
        except ValidationError as error:
            problem = error.errors()[0]
            name = str(problem["loc"][0])
            why = problem["msg"].removeprefix("Value error, ")
            raise UsageError(f"--{name.replace('_', '-')} cannot be {values[name]!r}: {why}.") from None

    @property
    def _wants_whole_frames(self) -> bool:
        return isinstance(self.boxes, str) and self.boxes == NO_BOXES

    @property
    def _gives_boxes(self) -> bool:
        return self.boxes is not None and not self._wants_whole_frames


class Pixels(_Options):
    """How a model's images were read. The model stores it, so that later images are read alike.

    `pixel_range` holds for samples of `sample_type` or, with none, for all but 8-bit ones. `margin` is None until the
    model has been given boxes or a margin.
    """

    pixel_range: Range | None = None
    sample_type: str | None = None
    bands: Bands | None = None
    page: Page | None = None
    margin: Margin | None = None

    def overruled_by(self, given: Reading) -> "Pixels":
        """The same, with any range, bands, page or margin that the user gave in place of its own."""
        changes: dict[str, Any] = {"bands": given.bands or self.bands, "page": given.page or self.page}
        if given.pixel_range:
            changes |= {"pixel_range": given.pixel_range, "sample_type": None}
        if given.margin is not None:
            changes["margin"] = given.margin
        return self.model_copy(update=changes)

    def reads_like(self, other: "Pixels") -> bool:
        """Whether the two give the same pictures. No margin is a margin of 0."""
        is_same_margin = (self.margin or 0) == (other.margin or 0)
        return is_same_margin and self.model_copy(update={"margin": other.margin}) == other


# What it means for a model or a run to record no `Pixels`: 16-bit samples run to 65,535.
UNRECORDED_PIXELS = Pixels(pixel_range=(0, 65535), sample_type="uint16")


Purpose = Literal["learn", "measure"]


@dataclass(frozen=True)
class ReadingRules:
    """All that one command knows about how to read its inputs.

    Attributes:
        given: The user's options.
        stored: The model's.
        floats_are_inputs: The model states no preprocessing, so arrays of floats go to it as they are.
        predict: The model's classes for some images, to check numeric labels against.
        skip_bad: Unreadable images are left out, and do not stop the command.
        purpose: What this input's labels are for. Where no split was chosen, labels to "learn" come from no test or
            validation split, and labels to "measure" with come only from those.
        matched: The options that have applied to one of the command's inputs so far. Copies of the rules share it.
        box_inputs: The box files and the frames of all its inputs so far, which no output may replace. Shared too.
        warned: The topics of the warnings that are printed only once, however many inputs have cause. Shared too.
        main_boxes: Its main images, if they are boxes and are read alike, so that labels for them decode no frame.
    """

    given: Reading = field(default_factory=Reading)
    stored: Pixels = field(default_factory=Pixels)
    floats_are_inputs: bool = False
    predict: Callable[[Any], np.ndarray] | None = None
    skip_bad: bool = False
    purpose: Purpose | None = None
    matched: set[str] = field(default_factory=set, compare=False)
    box_inputs: set[Path] = field(default_factory=set, compare=False)
    warned: set[str] = field(default_factory=set, compare=False)
    main_boxes: "BoxSource | None" = field(default=None, compare=False)

    @property
    def pixels(self) -> Pixels:
        """The range, bands, page and margin that are in force."""
        return self.stored.overruled_by(self.given)

    def following(self, pixels: Pixels) -> "ReadingRules":
        """The rules for a further input: what `pixels` settles comes before the user's choice, and --boxes is spent."""
        settled = {name: None for name in (*PIXEL_OPTIONS, "margin") if getattr(pixels, name) is not None}
        if self.given._gives_boxes:
            settled["boxes"] = None
        return replace(self, given=self.given.model_copy(update=settled), stored=pixels)


NO_RULES = ReadingRules()


def as_reading(given: Any) -> Reading:
    """The `reading=` option as a `Reading`. It may be None, or the mapping that a run's record keeps."""
    return given if isinstance(given, Reading) else Reading(**given or {})


def refuse_unmatched(rules: ReadingRules, has_labels: bool, options: Collection[str] = OPTIONS) -> None:
    """Refuse a reading option that applied to none of a command's inputs, since ignoring it would mislead.

    Call it when all the inputs are open. One `Reading` may serve for training and then for images with no labels.
    """
    for option in options:
        value = getattr(rules.given, option)
        is_idle = option in LABEL_OPTIONS and not has_labels
        changes_nothing = value in (None, getattr(rules.stored, option, None), *_PLAIN_VALUES.get(option, ()))
        if not (option in rules.matched or is_idle or changes_nothing):
            flag = "--" + option.replace("_", "-")
            raise UsageError(f"{flag} matches nothing: {_CAUSES[option]}. Correct it, or leave it out.")
