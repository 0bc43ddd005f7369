"""The commands that make a model or a run, and correct a run."""

from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option, Typer

import acclimate
from acclimate._cli import options as shared
from acclimate._cli.groups import with_extensions, with_reading_flags
from acclimate._cli.help_layout import HeadedCommand
from acclimate._cli.options import passed_on
from acclimate._cli.printing import show, show_json
from acclimate._defaults import DEFAULT_BACKBONE, DEFAULT_BUDGET, DEFAULT_NAMER, DEFAULT_TEACHER

app = Typer()
# The exit statuses of `confirm`.
_REFUTED = 3
_NEEDS_ANSWERS = 4


@app.command()
def demo(
    output: Annotated[
        str | None,
        Option(
            "--output",
            "-o",
            metavar="DIR",
            help="Keep the models and the report in this folder. Default: nothing is saved, or with --full, "
            "acclimate-demo.",
        ),
    ] = None,
    full: Annotated[
        bool,
        Option(
            "--full",
            help="Use the default networks, and confirm the new model. It downloads 900 MB, and takes a few minutes.",
        ),
    ] = False,
    seed: shared.Seed = 0,
    device: shared.Device = "auto",
    force: shared.Force = False,
) -> None:
    """Adapt from printed to handwritten digits.

    It trains a small network on printed digits, adapts it to handwritten ones without their labels, and prints its
    accuracy before and after. Without --full it downloads nothing.
    """
    result = acclimate.demo(output, full=full, seed=seed, device=device, force=force)
    if result.confirmation:
        show(result.confirmation.verdict)
    show(f"Accuracy on handwritten digits\n  before: {result.before:.1%}\n  after:  {result.after:.1%}")
    show(f"Report: {result.run.path / 'report.html'}" if result.run.path else "Add -o DIR to keep the report.")


@app.command(cls=HeadedCommand)
@with_extensions
@with_reading_flags
def adapt(
    model: Annotated[
        str,
        Argument(
            metavar="MODEL",
            help="The model to adapt: a folder that `train`, `import`, `adapt` or `deploy` wrote, a hub name, an ONNX "
            "file, a table of a model's predictions for these images, or a detector's boxes in them.",
        ),
    ],
    images: shared.ImagesArgument,
    output: shared.Output,
    method: Annotated[
        str,
        Option(
            metavar="NAME",
            help="The adaptation method, such as shot. auto weighs several kinds of evidence, and returns your "
            "model unchanged if they favour no other. `acclimate methods` lists them all.",
        ),
    ] = "auto",
    plugins: shared.Plugins = None,
    settings: shared.Settings = None,
    source: Annotated[
        str | None,
        Option(
            metavar="LABELLED",
            help="The labelled images that the model was trained on. auto takes their statistics as further evidence, "
            "and methods such as dann train on them.",
        ),
    ] = None,
    labelled: Annotated[
        list[str] | None,
        Option(
            # Unless the flag is named, some releases of typer spell it as its metavar.
            "--labelled",
            metavar="LABELLED",
            help="Labels for a few images of the new site, such as a filled-in label-next.csv. Repeatable, but two "
            "files that disagree about an image are refused. auto also uses the labels that the model remembers and, "
            "if you give new ones, those of the run that you overwrite. There, the newer label wins.",
        ),
    ] = None,
    teacher: shared.Teacher = DEFAULT_TEACHER,
    namer: shared.Namer = DEFAULT_NAMER,
    describe: Annotated[
        str | None,
        Option(
            metavar="FILE",
            help="For auto: a table with the columns label and description. It gives the namer plain words for each "
            "class, such as `MO,a monocyte in a blood smear`.",
        ),
    ] = None,
    unknown: Annotated[
        bool,
        Option(
            "--unknown",
            help="For auto: give the model a last class, (unknown), for images that belong to none of its classes. "
            "Its exports then have one more output, and later adaptations keep the class. It finds things that look "
            "very different, and rejects a few known images. It mostly misses a new kind that looks like the old "
            "ones, unless you label a few.",
        ),
    ] = False,
    keep_source: Annotated[
        bool | None,
        Option(
            "--keep-source/--no-keep-source",
            help="For auto: whether the model also stays accurate on its training images and at every site that it "
            "was adapted to. Default: it does. --no-keep-source fits the new site alone, and may tune the backbone. "
            "--tune and a named --method may give up earlier sites too, so an explicit --keep-source refuses them.",
            show_default=False,
        ),
    ] = None,
    site: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="A name for the camera or place that the images come from, such as line-2. The model remembers each "
            "site. Default: the known site that the images resemble, or else a new one.",
        ),
    ] = None,
    find: shared.Find = None,
    false_alarms: shared.FalseAlarms = None,
    budget: shared.Budget = DEFAULT_BUDGET,
    prior: Annotated[
        str | None,
        Option(
            metavar="source|uniform|estimate|FILE",
            help="How common each class is among IMAGES: source (as in training), uniform, estimate (from the "
            "images), or a table with the columns label and share. source goes by the model's profile or --source. A "
            "table may hold fractions, percentages or counts, and a class that it leaves out is absent. Default: "
            "estimate for auto, and uniform for the other methods.",
        ),
    ] = None,
    backbone: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="Train a new model on this backbone from MODEL's predictions, and adapt that one. An ONNX file or a "
            f"table is always treated so, by default with {DEFAULT_BACKBONE}.",
        ),
    ] = None,
    classes: Annotated[
        str | None,
        Option(
            metavar="FILE",
            help="Where MODEL is a table or a detector's boxes: a file that names all its classes, one on each line.",
        ),
    ] = None,
    tune: shared.Tune = None,
    recipe: shared.Recipe = None,
    epochs: shared.Epochs = None,
    batch_size: shared.BatchSize = None,
    seed: shared.Seed = 0,
    device: shared.Device = "auto",
    skip_bad: shared.SkipBad = False,
    force: shared.Force = False,
    as_json: shared.Json = False,
    reading: Any = None,
) -> None:
    """Adapt a model to unlabelled images, and write a report.

    The output folder, called a run, holds the model to use, its predictions and report.html. Other commands take it as
    their MODEL. If a run is interrupted, the same command resumes it. Next, `confirm` the run's model.

    The default method is called auto, and needs no options. It downloads two pretrained networks once: the teacher and
    the namer. It scales an adapted model's confidences so that their mean is its estimated accuracy. That changes no
    class, but if the estimate is wrong, so are the confidences.
    """
    run = acclimate.adapt(**passed_on(locals(), settings=shared.pairs(settings), as_json=None))
    if as_json:
        show_json({"output": str(run.path)} | run.details)
        return
    show("\n".join([run.verdict, *(f"Warning: {warning}" for warning in run.warnings)]))
    show(f"The report is {Path(output, 'report.html').absolute()}.")


@app.command(cls=HeadedCommand)
def confirm(
    run: Annotated[str, Argument(metavar="RUN", help="The folder that `adapt` or `deploy` wrote.")],
    table: Annotated[
        str | None,
        Argument(
            metavar="TABLE",
            help="A table with the columns path and label. Default: RUN/confirm.csv.",
            show_default=False,
        ),
    ] = None,
    as_json: shared.Json = False,
) -> None:
    """Confirm or refute an adapted model, from a few labels.

    RUN/confirm.csv lists images on which the new model and yours differ. Fill in its labels from the top, since it is
    read up to the first empty one. About five are often enough. Delete a row to skip its image. `label` asks the same
    questions in the browser.

    A refuted model is replaced by the one that you gave. In a deployment, a confirmed candidate goes into service,
    unless another site would lose by it.

    It exits with 0 if the model is confirmed or there is nothing to confirm, 3 if it is refuted, and 4 if it needs more
    answers.
    """
    found = acclimate.confirm(run, table)
    if as_json:
        show_json(asdict(found))
    elif found.waiting:
        show(f"{found.verdict}\nThe next image to label is {found.waiting[0]}.")
    else:
        show(found.verdict)
    if found.confirmed is False:
        raise Exit(_REFUTED)
    if found.waiting:
        raise Exit(_NEEDS_ANSWERS)


@app.command(cls=HeadedCommand)
@with_extensions
def label(
    run: Annotated[str, Argument(metavar="RUN", help="The folder that `adapt` or `deploy` wrote.")],
    port: Annotated[
        int,
        Option(
            metavar="N",
            min=0,
            max=65535,
            help="The port to serve the page on. Default: any free port.",
            show_default=False,
        ),
    ] = 0,
    browser: Annotated[bool, Option(help="Open the page in a browser, or only print its address.")] = True,
    images: Annotated[
        str | None, Option("--images", metavar="IMAGES", help="Where the run's images are now, if they have moved.")
    ] = None,
    device: shared.Device = "auto",
) -> None:
    """Open a run or a deployment in the browser, to label images.

    Your labels can teach the model, or measure its accuracy. A deployment's candidate goes into service once they
    confirm it. The page is served on this computer alone, until you press Ctrl-C.
    """
    acclimate.label(**passed_on(locals()))


@app.command(cls=HeadedCommand)
@with_reading_flags
def explain(
    model: shared.ModelArgument,
    images: shared.ImagesArgument,
    output: shared.Output,
    labelled: Annotated[
        list[str] | None,
        Option(
            "--labelled",
            metavar="LABELLED",
            help="Labelled images to look for similar ones among. A run adds its own labels and answers, and its "
            "--source. At most 500 are searched, in that order and evenly by class. Repeatable.",
        ),
    ] = None,
    device: shared.Device = "auto",
    skip_bad: shared.SkipBad = False,
    force: Annotated[bool, Option("--force", help="Replace an earlier page and its PNG files.")] = False,
    reading: Any = None,
) -> None:
    """Show why a model gives each image its class.

    It takes at most 500 images. It writes DIR/explanation.html, which needs no other file, and a PNG for each image.
    The page has the prediction, a heat map and the four most similar labelled images. For a run, it puts the original
    and the adapted model side by side, with teacher-model if that is recommended.

    A heat map shows what speaks for the predicted class against the next likeliest. For a model made with --find, it
    shows what speaks for the rare class. Every map has a yellow peak, even with nothing to find. An ONNX file allows no
    map.
    """
    explained = acclimate.explain(**passed_on(locals()))
    from acclimate._data.wording import counted
    from acclimate._output.layout import EXPLANATION_FILE

    page = Path(output, EXPLANATION_FILE).expanduser().absolute()
    show(f"Explained {counted(len(explained), 'image')}. The page is {page}.")


@app.command(cls=HeadedCommand)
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

    A model is a backbone, which turns an image into numbers called features, and a small head, which turns those into
    classes. By default the backbone is pretrained, and only the head is trained.

    A tenth of each class is held out, which --set source.held_out=0.1 changes. The epoch that does best on it is kept,
    so the printed accuracy is a little optimistic. Near-identical frames are held out together, but two views of one
    patient or part are not recognised. To measure on new ones, `evaluate` on a separate folder.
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
