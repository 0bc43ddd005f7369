"""The commands that bring a model in, change it and take it out."""

from typing import Annotated, Any

from typer import Argument, Option, Typer

import acclimate
from acclimate._cli import options as shared
from acclimate._cli.groups import with_reading_flags
from acclimate._cli.help_layout import HeadedCommand
from acclimate._cli.options import passed_on
from acclimate._cli.printing import show
from acclimate._defaults import DEFAULT_TEACHER

app = Typer()


@app.command("import", cls=HeadedCommand)
@with_reading_flags
def import_model(
    checkpoint: Annotated[
        str,
        Argument(
            metavar="CHECKPOINT",
            help="The model to import: a .pt, .pth, .ckpt, .safetensors or .onnx file, a hub name, or a folder that "
            "SHOT's own code wrote.",
        ),
    ],
    output: shared.Output,
    arch: Annotated[
        str | None,
        Option(
            metavar="NAME", help="The checkpoint's architecture, such as torchvision/resnet50 or timm/convnext_tiny."
        ),
    ] = None,
    classes: Annotated[
        str | None,
        Option(
            metavar="FILE",
            help="A file of the class names, one on each line, in the order of the model's outputs. Default: the "
            "names that the checkpoint states.",
        ),
    ] = None,
    check: Annotated[
        str | None,
        Option(
            metavar="LABELLED",
            help="Labelled images like those that the model was trained on. The usual ways to preprocess are tried on "
            "up to 60 of them, and a clear winner is taken.",
        ),
    ] = None,
    image_size: Annotated[
        str | None,
        Option(metavar="SIDE|HxW", help="The size of the network's input in pixels, such as 224 or 128x256."),
    ] = None,
    resize: Annotated[
        str | None,
        Option(
            metavar="SIDE|HxW",
            help="The length that the shorter side is resized to before the centre crop, such as 256.",
        ),
    ] = None,
    squash: Annotated[
        bool | None,
        Option("--squash/--keep-aspect", help="Stretch each image to the new size, or keep its aspect ratio."),
    ] = None,
    pad: Annotated[
        str | None,
        Option(
            metavar="GREY|R,G,B",
            help="Fit each whole image inside the new size, and pad it with this colour (a letterbox). 0 is black, and "
            "255 is white.",
        ),
    ] = None,
    interpolation: Annotated[
        str | None, Option(metavar="NAME", help="How to resize: nearest, bilinear, bicubic or lanczos.")
    ] = None,
    mean: Annotated[
        str | None,
        Option(metavar="R,G,B", help="The mean to subtract from pixel values of 0 to 1, such as 0.485,0.456,0.406."),
    ] = None,
    std: Annotated[
        str | None,
        Option(metavar="R,G,B", help="The standard deviation to divide them by then, such as 0.229,0.224,0.225."),
    ] = None,
    ema: Annotated[
        bool | None,
        Option(
            "--ema/--no-ema",
            help="Where the checkpoint has both, take the moving average of the weights, or the raw weights. Default: "
            "the raw weights.",
        ),
    ] = None,
    bgr: Annotated[
        bool | None,
        Option("--bgr/--rgb", help="The order of the colour channels that the model expects. OpenCV gives BGR."),
    ] = None,
    activation: Annotated[
        str | None,
        Option(
            metavar="NAME", help="The activation function between the layers of a head that has several. Default: relu."
        ),
    ] = None,
    arch_options: Annotated[
        list[str] | None,
        Option(
            "--arch-option",
            metavar="NAME=VALUE",
            help="An argument for the architecture's constructor, such as global_pool=max. Repeatable.",
        ),
    ] = None,
    force: shared.Force = False,
    reading: Any = None,
) -> None:
    """Import a checkpoint, an ONNX file or a hub model.

    A checkpoint may be of any timm or torchvision architecture, which --arch names. Afterwards, add the statistics of
    its training images with `profile`, if you still have those.

    The options from --image-size to --std, and --bgr, say how images were preprocessed in training. Each defaults to
    what the file states, or else to a guess, and the command prints where each came from. --check tests them.
    """
    model = acclimate.import_model(
        **passed_on(
            locals(),
            pad=shared.numbers(pad, "--pad"),
            mean=shared.numbers(mean, "--mean"),
            std=shared.numbers(std, "--std"),
            image_size=shared.size(image_size, "--image-size"),
            resize=shared.size(resize, "--resize"),
            arch_options=shared.literals(arch_options),
        )
    )
    show(f"Saved a model with {len(model.classes)} classes in {output}.\nPreprocessing: {model.preprocessing}")


@app.command(cls=HeadedCommand)
@with_reading_flags
def profile(
    model: shared.ModelArgument,
    source: Annotated[
        str, Argument(metavar="SOURCE", help="The images that the model was trained on, with or without their labels.")
    ],
    output: Annotated[
        str, Option("--output", "-o", metavar="DIR", help="The folder to write the model in. It may be MODEL itself.")
    ],
    teacher: Annotated[
        str,
        Option(
            metavar="NAME",
            help="The teacher: the frozen pretrained network in whose features the statistics are taken. Give `adapt` "
            "the same one.",
        ),
    ] = DEFAULT_TEACHER,
    device: shared.Device = "auto",
    skip_bad: shared.SkipBad = False,
    force: shared.Force = False,
    reading: Any = None,
) -> None:
    """Add statistics of its training images to a model.

    These are called its profile. With one, `adapt` is more reliable and estimates the accuracy, and `drift` has
    something to compare with. A profile holds no image. `train` adds one by itself.
    """
    acclimate.profile(**passed_on(locals()))
    show(f"Saved the model with its profile in {output}.")


@app.command("classes", cls=HeadedCommand)
def select_classes(
    model: shared.ModelArgument,
    output: Annotated[
        str | None, Option("--output", "-o", metavar="DIR", help="The folder to write the changed model in.")
    ] = None,
    keep: Annotated[
        list[str] | None,
        Option(metavar="CLASS", help="Keep this class, and drop those that are not named. Repeatable."),
    ] = None,
    rename: Annotated[
        list[str] | None,
        Option(
            metavar="CLASS=NAME",
            help="Rename a class, such as pug=dog. Classes that get the same name are merged. Repeatable.",
        ),
    ] = None,
    table: Annotated[
        str | None,
        Option(
            metavar="FILE",
            help="A file with a class to keep on each line, or a table with the columns label and name that also "
            "renames them.",
        ),
    ] = None,
    force: shared.Force = False,
) -> None:
    """List a model's classes, or keep, rename and merge some of them.

    With no options, it lists them. Give a class by its name, a synonym, or its position from 0. With only --rename, the
    other classes are kept. The model's profile, sites and labels follow the change.
    """
    if bool(keep or rename or table) != (output is not None):
        raise acclimate.UsageError(
            "To change the classes, give -o together with --keep, --rename or --table. To list them, give none of "
            "these."
        )
    if output is None:
        show("\n".join(acclimate.load(model).classes))
        return
    made = acclimate.select_classes(**passed_on(locals(), rename=shared.pairs(rename, "--rename")))
    show(f"Saved a model with {len(made.classes)} classes in {output}.")


@app.command(cls=HeadedCommand)
def export(
    model: shared.ModelArgument,
    output: Annotated[
        str,
        Option(
            "--output",
            "-o",
            metavar="PATH",
            help="What to write. FILE.onnx is an ONNX model, FILE.pt or FILE.safetensors is a state dict for the "
            "model's original class, and a name with no suffix is a folder for transformers.",
        ),
    ],
    bare: Annotated[
        bool,
        Option(
            "--bare",
            help="Write a model folder for sharing, with no statistics of your images, no labels and no history.",
        ),
    ] = False,
    with_preprocessing: Annotated[
        bool,
        Option(
            "--with-preprocessing",
            help="For ONNX: build the preprocessing in, so that the model takes 8-bit RGB images of any size and "
            "returns probabilities.",
        ),
    ] = False,
    int8: Annotated[
        bool,
        Option(
            "--int8",
            help="For ONNX: round a transformer, such as the teacher's model, to 8 bits. The file is a quarter of the "
            "size and faster on a CPU, and a few labels near a tie change. It is refused for a convolutional "
            "network, and for a model with a threshold for review.",
        ),
    ] = False,
    force: shared.Force = False,
) -> None:
    """Write a model as ONNX or weights, for use without acclimate.

    It runs what it has written on a few test pictures, and writes nothing if the answers differ from those of
    `predict`. An ONNX file takes preprocessed `images` and gives `logits`, and its metadata has the classes and the
    preprocessing.
    """
    show(f"Wrote {acclimate.export(**passed_on(locals()))}.")
