"""The command that trains a first model."""

from collections.abc import Mapping
from typing import Annotated, Any

from typer import Option, Typer

import acclimate
from acclimate._cli import options as shared
from acclimate._cli.groups import with_reading_flags
from acclimate._cli.options import passed_on
from acclimate._cli.printing import show
from acclimate._defaults import DEFAULT_TEACHER

app = Typer()


@app.command()
@with_reading_flags
def train(
    labelled: shared.LabelledArgument,
    output: shared.Output,
    backbone: shared.Backbone = None,
    image_size: Annotated[
        str | None,
        Option(
            metavar="SIDE|HxW",
            help="The size of the network's input in pixels: a side such as 224, or a height and a width such as "
            "128x256. Default: the backbone's own.",
        ),
    ] = None,
    squash: Annotated[
        bool, Option("--squash", help="Stretch each image to the input's shape, so that nothing is cropped from it.")
    ] = False,
    gates: Annotated[
        bool,
        Option("--gates", help="Also learn the gates with which --method gsfda keeps the accuracy on these images."),
    ] = False,
    profile: Annotated[
        bool,
        Option(
            help="Store a profile with the model: statistics of the training images, which `adapt` and `drift` "
            f"compare new images with. It needs {DEFAULT_TEACHER}, and is left out if that cannot be loaded."
        ),
    ] = True,
    tune: shared.Tune = None,
    recipe: shared.Recipe = None,
    epochs: shared.Epochs = None,
    batch_size: shared.BatchSize = None,
    settings: shared.Settings = None,
    seed: shared.Seed = 0,
    device: shared.Device = "auto",
    skip_bad: shared.SkipBad = False,
    force: shared.Force = False,
    reading: Any = None,
) -> None:
    """Train a classifier on labelled images.

    A tenth of the images is held out, to choose the best epoch and to measure the accuracy.
    """
    model = acclimate.train(
        **passed_on(locals(), settings=shared.pairs(settings), image_size=shared.size(image_size, "--image-size"))
    )
    show(f"Saved a model with {len(model.classes)} classes in {output}. {_held_out_text(model._training)}")


def _held_out_text(training: Mapping[str, Any]) -> str:
    if training["held_out_accuracy"] is None:
        return "No image was held out, so its accuracy is unmeasured."
    images = training["held_out_images"]
    scenes = training["held_out_scenes"]
    low, high = training["held_out_interval"]
    counted = "1 image" if images == 1 else f"{images} images"
    if scenes < images:
        counted += " of 1 scene" if scenes == 1 else f" of {scenes} scenes"
    return (
        f"Held-out accuracy: {training['held_out_accuracy']:.1%} on {counted} (95% interval {low:.1%} to {high:.1%})."
    )
