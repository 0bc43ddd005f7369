"""The arguments and options that several commands share, and the parsing of their values."""

import ast
import re
from typing import Annotated, Any

from typer import Argument, Option

from acclimate._defaults import DEFAULT_BACKBONE
from acclimate._errors import UsageError

ModelArgument = Annotated[
    str,
    Argument(
        metavar="MODEL",
        help="A folder that `train`, `import`, `adapt` or `deploy` wrote, an ONNX file, or a classifier on the Hugging "
        "Face hub.",
    ),
]
ImagesArgument = Annotated[
    str,
    Argument(
        metavar="IMAGES",
        help="A folder of images, which is searched at any depth. It may also be one image, a video, a table of paths, "
        "an .npz, or a file or a data set of boxes.",
    ),
]
LabelledArgument = Annotated[
    str,
    Argument(
        metavar="LABELLED",
        help="Labelled images: a folder with a subfolder for each class, a table with the columns path and label, "
        "a list file, an .npz, or a file or a data set of boxes.",
    ),
]
Output = Annotated[str, Option("--output", "-o", metavar="DIR", help="The folder to write the result in.")]
Backbone = Annotated[
    str | None,
    Option(
        metavar="NAME",
        help="The pretrained network to build on: a timm or transformers model by its hub name or folder, such as "
        "timm/resnet18.a1_in1k. small-cnn is for tiny images, and is trained from scratch. Default: "
        f"{DEFAULT_BACKBONE}.",
    ),
]
ImageSize = Annotated[
    int | None, Option(metavar="SIDE", help="The side of the network's input, in pixels. Default: the backbone's own.")
]
Plugins = Annotated[
    list[str] | None,
    Option(
        "--with",
        metavar="PLUGIN",
        help="Add a plug-in, such as elr, to a named method. `acclimate methods` lists them. Repeatable.",
    ),
]
Settings = Annotated[
    list[str] | None,
    Option(
        "--set",
        metavar="NAME=VALUE",
        help="Set an option of a method, a plug-in or the training loop, such as elr.beta=0.7 or loop.lr=0.003. "
        "`acclimate methods` lists them. Repeatable.",
    ),
]
Tune = Annotated[
    str | None,
    Option(
        metavar="head|norm|last|all",
        help="Which layers to train. head trains only the layers on top of the backbone (the pretrained network), "
        "norm adds the backbone's "
        "normalisation layers, last adds its last stage, and all trains everything. Default: head, unless "
        "the method, the recipe or the backbone calls for more.",
    ),
]
Recipe = Annotated[
    str | None,
    Option(
        metavar="paper[:DATASET]",
        help="Use the network and the training schedule of the method's paper, such as paper:office-home. DATASET "
        "is office31 (the default), office-home, visda or domainnet.",
    ),
]
Epochs = Annotated[
    int | None,
    Option(metavar="N", help="The number of passes over the images. Default: set by the method or the recipe."),
]
BatchSize = Annotated[int | None, Option(metavar="N", help="The number of images in a training step. Default: 64.")]
Seed = Annotated[int, Option(metavar="N", help="The random seed for the weights, the batches and the splits.")]
Device = Annotated[
    str, Option(metavar="NAME", help="Where to compute: cpu, cuda, cuda:N or mps. auto takes a GPU if there is one.")
]
SkipBad = Annotated[
    bool, Option("--skip-bad", help="Leave out and record the images that cannot be read, instead of stopping.")
]
Json = Annotated[bool, Option("--json", help="Print the result as JSON. An error has the keys error and status.")]
Force = Annotated[bool, Option("--force", help="Overwrite the output if it already exists.")]
Teacher = Annotated[
    str,
    Option(
        metavar="NAME|none",
        help="For auto: the teacher, a frozen pretrained network whose features tell which images look alike. "
        "Give a hub name or a folder. With none, the model's own features are used and nothing is downloaded.",
    ),
]
Namer = Annotated[
    str,
    Option(
        metavar="NAME|none",
        help="For auto: the namer, a SigLIP or CLIP model that classifies images from the class names alone "
        "(zero-shot). Give a hub name or a folder, or none to do without it.",
    ),
]
Budget = Annotated[
    float, Option(metavar="MINUTES", help="For auto: the minutes that it may spend on training layers of the backbone.")
]
Find = Annotated[
    list[str] | None,
    Option(
        "--find",
        metavar="CLASS",
        help="A rare class to catch, such as a defect. The aim is then its recall at a stated rate of false "
        "alarms, and not the accuracy. Repeat it to count several classes as one.",
    ),
]
FalseAlarms = Annotated[
    str | None,
    Option(
        metavar="RATE",
        help="With --find: the share of the other images that may raise a false alarm, such as 0.01 or 1%. "
        "Default: the model's own rate, or 5%.",
    ),
]
_EXAMPLES = {"--rename": "pug=dog", "--arch-option": "global_pool=max", "--pixel-range": "0,4095", "--bands": "4,3,2"}


def passed_on(arguments: dict[str, Any], **parsed: Any) -> dict[str, Any]:
    """The arguments for a public function, from the `locals()` of the command whose parameters have the same names.

    `parsed` replaces some of them. One that is None is left out, and so takes the function's default.
    """
    return {name: value for name, value in (arguments | parsed).items() if value is not None}


def pairs(texts: list[str] | None, flag: str = "--set") -> dict[str, str]:
    """The values of a repeatable NAME=VALUE flag, by name."""
    for text in texts or []:
        if "=" not in text:
            raise UsageError(f"{flag} takes NAME=VALUE, such as {_EXAMPLES.get(flag, 'elr.beta=0.7')}, not {text!r}.")
    return dict(text.split("=", 1) for text in texts or [])


def sweeps(texts: list[str] | None) -> dict[str, list[str]]:
    """The values to try for each option, from NAME=A,B,... flags."""
    return {name: values.split(",") for name, values in pairs(texts, "--sweep").items()}


def numbers(text: str | None, flag: str) -> list[float] | None:
    """The numbers in a flag's value, between commas or spaces."""
    if text is None:
        return None
    try:
        return [float(part) for part in text.replace(",", " ").split()]
    except ValueError:
        raise UsageError(
            f"{flag} takes numbers, such as {_EXAMPLES.get(flag, '0.485,0.456,0.406')}, not {text!r}."
        ) from None


def size(text: str | None, flag: str) -> int | tuple[int, int] | None:
    """A side, or a height and a width."""
    if text is None:
        return None
    match = re.fullmatch(r"(\d+)(?:[x,](\d+))?", text)
    if not match:
        raise UsageError(f"{flag} takes a side, such as 224, or a height and a width, such as 128x256, not {text!r}.")
    return (int(match[1]), int(match[2])) if match[2] else int(match[1])


def literals(texts: list[str] | None) -> dict[str, object]:
    """The NAME=VALUE pairs of --arch-option. A value is a Python literal where it reads as one, and else text."""

    def value(text: str) -> object:
        try:
            return ast.literal_eval(text.capitalize() if text in ("true", "false") else text)
        except (ValueError, SyntaxError):
            return text

    return {name: value(text) for name, text in pairs(texts, "--arch-option").items()}
