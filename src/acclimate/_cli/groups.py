"""Groups of flags that many commands take. Each group becomes at most one argument of a command's function."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any

from typer import Option

import acclimate
from acclimate._cli.options import numbers

Command = Callable[..., None]
_PIXELS = {
    "pixel_range": Annotated[
        str | None,
        Option(
            metavar="BLACK,WHITE",
            help="For images that are not 8-bit: the pixel values that stand for black and for white, such as "
            "0,4095. Default: the range that the model stores, or else one that is found from the images.",
        ),
    ],
    "bands": Annotated[
        str | None,
        Option(
            metavar="R,G,B",
            help="The bands of a TIFF or an array to read as red, green and blue, counted from 1, such as "
            "4,3,2. A single band is read as grey. Default: those that the model stores, or else the first "
            "three.",
        ),
    ],
    "page": Annotated[
        str | None,
        Option(
            metavar="N|max",
            help="The page of a TIFF or DICOM stack to read, counted from 1, or max for each pixel's brightest "
            "value. Default: the page that the model stores, or else the first.",
        ),
    ],
}
_BOXES = {
    "boxes": Annotated[
        str | None,
        Option(
            metavar="FILE|DIR|none",
            help="Boxes to cut from the images, each of which then counts as an image: a table with the columns path, "
            "x1, y1, x2 and y2, or YOLO's, COCO's, Pascal VOC's or MegaDetector's files. Default: those of a data set "
            "in its usual layout. With none, its frames are read whole.",
        ),
    ],
    "margin": Annotated[
        float | None,
        Option(
            metavar="SHARE",
            help="How much of the frame to keep on each side of a box, as a share of the box's size, such as 0.1. "
            "Default: the margin that the model stores, or else 0.",
        ),
    ],
    "min_confidence": Annotated[
        float | None,
        Option(
            metavar="SHARE",
            help="Leave out the boxes whose confidence is lower. Default: for MegaDetector, the typical threshold that "
            "its file states, or 0.2. For other formats, 0.",
        ),
    ],
}
_VIDEO = {
    "fps": Annotated[
        float | None,
        Option(
            metavar="N",
            help="How many frames of a video to read for each second, such as 5 or 0.1. Videos that lie beside stills "
            "in a folder are read only if it is given. Default: 1.",
        ),
    ],
}
_TABLES = {
    "path_column": Annotated[
        str | None,
        Option(metavar="TITLE", help="The title of the table's column that names the images. Default: it is detected."),
    ],
    "label_column": Annotated[
        str | None,
        Option(metavar="TITLE", help="The title of the table's column that holds the labels. Default: it is detected."),
    ],
    "image_folder": Annotated[
        str | None,
        Option(
            metavar="DIR",
            help="The folder that holds the images which a table names. Default: they are looked for near the "
            "table, and in the working folder.",
        ),
    ],
    "first_label": Annotated[
        int | None,
        Option(metavar="0|1", help="Where labels are numbers: the number that stands for the first class. Default: 0."),
    ],
    "split": Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="The split to read from a table, an .npz, parquet files or a data set of boxes, such as train.",
        ),
    ],
}
READING_FLAGS = _PIXELS | _BOXES | _VIDEO | _TABLES
_EXTENSIONS = {
    "extensions": Annotated[
        list[str] | None,
        Option(
            "--extension",
            metavar="FILE.py|MODULE",
            help="Run a Python file or module that registers your own methods. Repeatable.",
        ),
    ]
}


def _taking(flags: dict[str, Any], handle: Callable[..., dict[str, Any]]) -> Callable[[Command], Command]:
    """A decorator that adds flags to a command. `handle` gets their values, and gives the command's own arguments.

    Typer reads a command's flags from its signature, so they are added to that.
    """

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def with_flags(**arguments: Any) -> None:
            handled = handle(**{name: arguments.pop(name) for name in flags})
            command(**arguments, **handled)

        own = [parameter for name, parameter in inspect.signature(command).parameters.items() if name != "reading"]
        kind = inspect.Parameter.KEYWORD_ONLY
        added = [inspect.Parameter(name, kind, default=None, annotation=flag) for name, flag in flags.items()]
        with_flags.__signature__ = inspect.Signature([*own, *added])  # type: ignore[attr-defined]
        with_flags.__annotations__ = {parameter.name: parameter.annotation for parameter in (*own, *added)}
        return with_flags

    return decorate


def _reading(pixel_range: str | None, bands: str | None, **rest: Any) -> dict[str, Any]:
    parsed = {"pixel_range": numbers(pixel_range, "--pixel-range"), "bands": numbers(bands, "--bands")}
    return {"reading": acclimate.Reading(**parsed, **rest)}


def _loaded(extensions: list[str] | None) -> dict[str, Any]:
    from acclimate._fitting.extensions import load_extension

    for name in extensions or []:
        load_extension(name)
    return {}


# The command gets these flags as one `Reading`, in its parameter `reading`.
with_reading_flags = _taking(READING_FLAGS, _reading)
# The extensions are loaded before the command runs, and it gets nothing.
with_extensions = _taking(_EXTENSIONS, _loaded)
