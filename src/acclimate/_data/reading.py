"""How the user's files are read where they do not say: the options, and refusing one that matches nothing."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import AfterValidator, BaseModel, ConfigDict, PositiveInt, ValidationError

from acclimate._errors import UsageError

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
}
OPTIONS = tuple(_CAUSES)
# These say no more than what is done without them.
_PLAIN_VALUES: dict[str, list[object]] = {
    "pixel_range": [(0, 255)],
    "bands": [(1, 2, 3)],
    "page": [1, "max"],
    "first_label": [0],
}


def _rising(ends: tuple[float, float]) -> tuple[float, float]:
    if ends[0] >= ends[1]:
        raise ValueError("black must be less than white")
    return ends


def _drawable(bands: tuple[int, ...]) -> tuple[int, ...]:
    if len(bands) not in (1, 3, 4):
        raise ValueError("give one band for grey, three for red, green and blue, or those and a fourth for alpha")
    return bands


Range = Annotated[tuple[float, float], AfterValidator(_rising)]
Bands = Annotated[tuple[PositiveInt, ...], AfterValidator(_drawable)]
Page = PositiveInt | Literal["max"]


class Reading(BaseModel):
    """What an image file or a table leaves open. Every function that reads them takes one, as `reading=`.

    A model stores the first three from the images that it was trained on or adapted to, and uses them from then on.

    Attributes:
        pixel_range: The values that are black and white, in images that are not 8-bit.
        bands: Those of a TIFF or an array that are red, green and blue, or the one that is grey. They count from 1.
        page: That of a stack, from 1, or "max" for each pixel's brightest value in any.
        path_column: The title of a table's column of images. `label_column` is that of its labels.
        image_folder: Where the images that a table names are.
        first_label: The number, 0 or 1, that stands for the first class, where labels are numbers and not names.
        split: Which images to take from a table, an .npz or parquet files that hold several sets, such as "train".

    Example:
        acclimate.train("cells.csv", reading=acclimate.Reading(pixel_range=(0, 4095), label_column="phase"))
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    pixel_range: Range | None = None
    bands: Bands | None = None
    page: Page | None = None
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


class Pixels(BaseModel):
    """How a model's images were read. The model stores it, so that later images are read alike.

    `pixel_range` holds for samples of `sample_type` or, with none, for all but 8-bit ones.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    pixel_range: Range | None = None
    sample_type: str | None = None
    bands: Bands | None = None
    page: Page | None = None

    def overruled_by(self, given: Reading) -> "Pixels":
        """The same, with any range, bands or page that the user gave in place of its own."""
        changes: dict[str, Any] = {"bands": given.bands or self.bands, "page": given.page or self.page}
        if given.pixel_range:
            changes |= {"pixel_range": given.pixel_range, "sample_type": None}
        return self.model_copy(update=changes)


# What it means for a model or a run to record no `Pixels`: 16-bit samples run to 65,535.
UNRECORDED_PIXELS = Pixels(pixel_range=(0, 65535), sample_type="uint16")


@dataclass(frozen=True)
class ReadingRules:
    """All that one command knows about how to read its inputs.

    Attributes:
        given: The user's options.
        stored: The model's.
        floats_are_inputs: The model states no preprocessing, so arrays of floats go to it as they are.
        predict: The model's classes for some images, to check numeric labels against.
        skip_bad: Unreadable images are left out, and do not stop the command.
        matched: The options that have applied to one of the command's inputs so far. Copies of the rules share it.
    """

    given: Reading = field(default_factory=Reading)
    stored: Pixels = field(default_factory=Pixels)
    floats_are_inputs: bool = False
    predict: Callable[[Any], np.ndarray] | None = None
    skip_bad: bool = False
    matched: set[str] = field(default_factory=set, compare=False)

    @property
    def pixels(self) -> Pixels:
        """The range, bands and page that are in force."""
        return self.stored.overruled_by(self.given)

    def following(self, pixels: Pixels) -> "ReadingRules":
        """The same rules, with whatever `pixels` settles put before the user's own choice."""
        settled = {name: None for name in ("pixel_range", "bands", "page") if getattr(pixels, name)}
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
