"""One function a command."""

import dataclasses
import json
from typing import Annotated, Any

from typer import Argument, Exit, Option, Typer
from typer.core import TyperCommand

import acclimate
from acclimate._cli import options as shared
from acclimate._cli.evaluation_text import evaluation_text
from acclimate._cli.groups import with_extensions, with_pixel_flags, with_reading_flags
from acclimate._cli.history_text import history_text
from acclimate._cli.printing import drift_text, method_text, show
from acclimate._defaults import DEFAULT_BUDGET, DEFAULT_NAMER, DEFAULT_TEACHER

app = Typer(
    help="Adapt an image classifier to a new camera, site or style, from unlabelled images.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)


def _passed_on(arguments: dict[str, Any], **parsed: Any) -> dict[str, Any]:
    """A command's parameters have the names of its function's. One that was not given takes the function's default."""
    return {name: value for name, value in (arguments | parsed).items() if value is not None}


def _print_version(wanted: bool) -> None:
    if wanted:
        show(f"acclimate {acclimate.__version__}")
        raise Exit


@app.callback()
def _root(
    version: Annotated[bool, Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    pass


@app.command()
def demo(
    output: Annotated[str | None, Option("--output", "-o", help="Keep the models and the report here.")] = None,
    seed: shared.Seed = 0,
    device: shared.Device = "auto",
    force: shared.Force = False,
) -> None:
    """Adapt from printed to handwritten digits, with no download."""
    result = acclimate.demo(output, seed=seed, device=device, force=force)
    show(f"Accuracy on handwritten digits\n  before: {result.before:.1%}\n  after:  {result.after:.1%}")
    show(f"Report: {result.run.path / 'report.html'}" if result.run.path else "Add -o DIR to keep the report.")


@app.command()
@with_reading_flags
def train(
    labelled: shared.LabelledArgument,
    output: shared.Output,
    backbone: shared.Backbone = None,
    image_size: shared.ImageSize = None,
    gates: Annotated[bool, Option("--gates", help="Learn G-SFDA's gates too.")] = False,
    profile: Annotated[bool, Option(help="Store statistics of the images with the model, for adapting.")] = True,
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
    """Train a classifier on labelled images."""
    model = acclimate.train(**_passed_on(locals(), settings=shared.pairs(settings)))
    held_out = "" if model.held_out_accuracy is None else f" Held-out accuracy: {model.held_out_accuracy:.1%}."
    show(f"Saved a model with {len(model.classes)} classes in {output}.{held_out}")


@app.command()
@with_reading_flags
def profile(
    model: shared.ModelArgument,
    source: Annotated[str, Argument(help="The images that the model was trained on, with or without their labels.")],
    output: Annotated[str, Option("--output", "-o", help="The folder to write. It may be MODEL itself.")],
    teacher: Annotated[str, Option(metavar="NAME", help="The teacher that `adapt` will use.")] = DEFAULT_TEACHER,
    device: shared.Device = "auto",
    skip_bad: shared.SkipBad = False,
    force: shared.Force = False,
    reading: Any = None,
) -> None:
    """Add statistics of its source to a model, which make adapting far surer."""
    acclimate.profile(**_passed_on(locals()))
    show(f"Saved the model with its profile in {output}.")


@app.command()
@with_extensions
@with_reading_flags
def adapt(
    model: Annotated[str, Argument(help="A model or run folder, a hub name, an ONNX file or a table of predictions.")],
    images: shared.ImagesArgument,
    output: shared.Output,
    method: Annotated[str, Option(help="See `acclimate methods`.")] = "auto",
    plugins: shared.Plugins = None,
    settings: shared.Settings = None,
    source: Annotated[str | None, Option(metavar="LABELLED", help="The labelled source images.")] = None,
    labelled: Annotated[
        list[str] | None, Option(metavar="LABELLED", help="A few labelled target images. Repeatable.")
    ] = None,
    teacher: shared.Teacher = DEFAULT_TEACHER,
    namer: shared.Namer = DEFAULT_NAMER,
    describe: Annotated[str | None, Option(metavar="FILE", help="For the namer: a label,description table.")] = None,
    unknown: Annotated[bool, Option("--unknown", help="For auto: label images of no known class (unknown).")] = False,
    keep_source: Annotated[bool, Option("--keep-source", help="For auto: keep every earlier site too.")] = False,
    site: Annotated[
        str | None, Option(metavar="NAME", help="Where the images are from. Default: the site that they resemble.")
    ] = None,
    find: shared.Find = None,
    false_alarms: shared.FalseAlarms = None,
    budget: shared.Budget = DEFAULT_BUDGET,
    prior: Annotated[
        str | None, Option(metavar="source|uniform|estimate|FILE", help="The target's class shares.")
    ] = None,
    backbone: Annotated[
        str | None, Option(metavar="NAME", help="Only ask MODEL, and teach a student on this backbone.")
    ] = None,
    classes: Annotated[str | None, Option(metavar="FILE", help="For a table of predictions: all its classes.")] = None,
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
    """Adapt a model to unlabelled images, and write a report."""
    run = acclimate.adapt(**_passed_on(locals(), settings=shared.pairs(settings), as_json=None))
    if as_json:
        show(json.dumps({"output": str(run.path)} | run.details, indent=2))
        return
    show("\n".join([run.verdict, *(f"Warning: {warning}" for warning in run.warnings)]))
    show(f"The model, its predictions and report.html are in {output}.")


@app.command()
@with_extensions
def label(
    run: Annotated[str, Argument(help="The folder that `adapt` wrote.")],
    port: Annotated[
        int, Option(metavar="N", min=0, max=65535, help="Default: any that is free.", show_default=False)
    ] = 0,
    browser: Annotated[bool, Option(help="Whether to open the page.")] = True,
    images: Annotated[
        str | None, Option("--images", metavar="IMAGES", help="Where the images are, if they have moved.")
    ] = None,
    device: shared.Device = "auto",
) -> None:
    """Label a few images in the browser, to fix a run's model and to measure it."""
    acclimate.label(**_passed_on(locals()))


@app.command()
@with_reading_flags
def predict(
    model: shared.ModelArgument,
    images: shared.ImagesArgument,
    output: Annotated[str | None, Option("--output", "-o", help="A CSV file. Default: standard output.")] = None,
    top_k: Annotated[int, Option(metavar="K", help="Add columns for the next likeliest classes, up to K.")] = 1,
    embeddings: Annotated[str | None, Option(metavar="FILE.npy", help="Write each row's features here.")] = None,
    sort: Annotated[bool, Option("--sort", help="For a model made with --find: the likeliest finds first.")] = False,
    device: shared.Device = "auto",
    skip_bad: shared.SkipBad = False,
    force: Annotated[bool, Option("--force", help="Overwrite a file that is not a predictions table.")] = False,
    quiet: Annotated[bool, Option("--quiet", "-q", help="Show no progress and no notices.")] = False,
    reading: Any = None,
) -> None:
    """Classify images, as CSV with the columns path,label,confidence."""
    arguments = _passed_on(locals())
    from acclimate._workflows.predict import written_batches

    for number, batch in enumerate(written_batches(**arguments)):
        if output is None:
            show(batch.to_csv(header=number == 0))


@app.command()
@with_reading_flags
def evaluate(
    model: shared.ModelArgument,
    labelled: shared.LabelledArgument,
    against: Annotated[str | None, Option(metavar="MODEL", help="Compare with this model, image by image.")] = None,
    domain: Annotated[str | None, Option(metavar="source|target", help="For G-SFDA: the gate to use.")] = None,
    find: shared.Find = None,
    false_alarms: shared.FalseAlarms = None,
    as_json: shared.Json = False,
    device: shared.Device = "auto",
    skip_bad: shared.SkipBad = False,
    reading: Any = None,
) -> None:
    """Measure a model on labelled images: its accuracy, and how much of each class it finds."""
    result = acclimate.evaluate(**_passed_on(locals(), as_json=None))
    present = {key: value for key, value in dataclasses.asdict(result).items() if value not in (None, {})}
    show(json.dumps(present, indent=2) if as_json else evaluation_text(result))


@app.command()
def threshold(
    model: shared.ModelArgument,
    false_alarms: Annotated[str, Option(metavar="RATE", help="The new share of good images to stop, such as 1%.")],
    output: shared.Output,
    force: shared.Force = False,
) -> None:
    """Change the rate of false alarms of a model that was made with --find, without adapting again."""
    acclimate.threshold(**locals())
    show(f"Saved the model with its new threshold in {output}.")


@app.command()
@with_reading_flags
def drift(
    model: shared.ModelArgument,
    images: shared.ImagesArgument,
    as_json: shared.Json = False,
    site: Annotated[
        str | None, Option(metavar="NAME", help="Compare only with this site. Default: with all that it serves.")
    ] = None,
    teacher: Annotated[str | None, Option(metavar="NAME", help="The profile's teacher, if it has moved.")] = None,
    device: shared.Device = "auto",
    skip_bad: shared.SkipBad = False,
    reading: Any = None,
) -> None:
    """Say whether to adapt again. Exits 0 with no drift, 3 with drift, and 2 if it cannot tell.

    For a model that was made with --find, it exits 4 if the sought class has become much commoner.
    """
    found = acclimate.drift(**_passed_on(locals(), as_json=None))
    show(json.dumps(dataclasses.asdict(found), indent=2) if as_json else drift_text(found))
    raise Exit(4 if found.surged else {False: 0, True: 3, None: 2}[found.drifted])


@app.command()
def history(
    model: shared.ModelArgument,
    as_json: shared.Json = False,
    back_to: Annotated[str | None, Option(metavar="ID", help="Write the model of this earlier step to -o.")] = None,
    output: Annotated[str | None, Option("--output", "-o", help="With --back-to, the folder to write.")] = None,
    force: shared.Force = False,
) -> None:
    """Show a model's sites and the steps that made it, or go back to one of those."""
    found = acclimate.history(**_passed_on(locals(), as_json=None))
    if as_json:
        show(json.dumps(dataclasses.asdict(found), indent=2))
    else:
        show(f"Saved the model {found.id} in {output}." if back_to else history_text(found))


@app.command()
@with_extensions
@with_reading_flags
def diagnose(
    model: shared.ModelArgument,
    images: shared.ImagesArgument,
    output: shared.Output,
    labels: Annotated[str | None, Option(metavar="LABELLED", help="True labels for some or all of IMAGES.")] = None,
    source: Annotated[str | None, Option(metavar="IMAGES", help="Source images, to measure the shift from.")] = None,
    curves: Annotated[bool, Option("--curves", help="Draw the early-time curves. Needs --labels.")] = False,
    methods: Annotated[
        list[str] | None, Option("--method", help="Draw the curves of this, such as nrc+elr. Repeatable.")
    ] = None,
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
    """Show how a model sees some images, as plots and JSON."""
    result = acclimate.diagnose(**_passed_on(locals(), settings=shared.pairs(settings)))
    figures = ("mean_confidence", "neighbour_agreement", "accuracy", "proxy_a_distance")
    show("\n".join(f"{name.replace('_', ' ')}: {result[name]:.3f}" for name in figures if name in result))
    show(f"The plots and diagnosis.json are in {output}.")


@app.command("import")
@with_pixel_flags
def import_model(
    checkpoint: Annotated[str, Argument(help="A .pt, .pth, .ckpt, safetensors or ONNX file, or SHOT's folder.")],
    output: shared.Output,
    arch: Annotated[str | None, Option(help="Such as torchvision/resnet50 or timm/convnext_tiny.")] = None,
    classes: Annotated[
        str | None, Option(metavar="FILE", help="The class names in output order, one on each line.")
    ] = None,
    image_size: Annotated[
        str | None, Option(metavar="SIDE|HxW", help="The size of the input. Default: the architecture's own.")
    ] = None,
    resize: Annotated[str | None, Option(metavar="SIDE|HxW", help="The shorter side before the centre crop.")] = None,
    squash: Annotated[bool | None, Option("--squash/--keep-aspect", help="Resize both sides.")] = None,
    interpolation: Annotated[str | None, Option(help="nearest, bilinear, bicubic or lanczos.")] = None,
    mean: Annotated[str | None, Option(metavar="R,G,B", help="Subtracted from pixels in 0..1.")] = None,
    std: Annotated[str | None, Option(metavar="R,G,B", help="What the pixels are then divided by.")] = None,
    ema: Annotated[bool | None, Option("--ema/--no-ema", help="Take the averaged weights. Default: the raw.")] = None,
    bgr: Annotated[bool | None, Option("--bgr/--rgb", help="The order of the colours that the model reads.")] = None,
    activation: Annotated[
        str | None, Option(help="Between the layers of a head that has several. Default: relu.")
    ] = None,
    arch_options: Annotated[
        list[str] | None, Option("--arch-option", metavar="NAME=VALUE", help="For the constructor. Repeatable.")
    ] = None,
    force: shared.Force = False,
    reading: Any = None,
) -> None:
    """Make a model from a timm or torchvision checkpoint, or from an ONNX file."""
    model = acclimate.import_model(
        **_passed_on(
            locals(),
            mean=shared.numbers(mean, "--mean"),
            std=shared.numbers(std, "--std"),
            image_size=shared.size(image_size, "--image-size"),
            resize=shared.size(resize, "--resize"),
            arch_options=shared.literals(arch_options),
        )
    )
    show(f"Saved a model with {len(model.classes)} classes in {output}.\nPreprocessing: {model.preprocessing}")
    show("If training used anything else, import again with --image-size, --resize, --squash, --mean or --std.")


@app.command("classes")
def select_classes(
    model: shared.ModelArgument,
    output: Annotated[str | None, Option("--output", "-o", help="The folder to write.")] = None,
    keep: Annotated[list[str] | None, Option(metavar="CLASS", help="Keep only these. Repeatable.")] = None,
    rename: Annotated[
        list[str] | None, Option(metavar="CLASS=NAME", help="Classes that get one name are merged. Repeatable.")
    ] = None,
    table: Annotated[str | None, Option(metavar="FILE", help="A class to keep on each line, or label,name.")] = None,
    force: shared.Force = False,
) -> None:
    """List a model's classes, or keep, rename and merge some of them."""
    if bool(keep or rename or table) != (output is not None):
        raise acclimate.UsageError(
            "Give -o together with --keep, --rename or --table. With none, this lists the classes."
        )
    if output is None:
        show("\n".join(acclimate.load(model).classes))
        return
    made = acclimate.select_classes(**_passed_on(locals(), rename=shared.pairs(rename, "--rename")))
    show(f"Saved a model with {len(made.classes)} classes in {output}.")


@app.command()
def export(
    model: shared.ModelArgument,
    output: Annotated[str, Option("--output", "-o", help="FILE.onnx, or FILE.pt or .safetensors, or a folder.")],
    bare: Annotated[
        bool, Option("--bare", help="Write a model folder with no profile, sites, labels or history, for sharing.")
    ] = False,
    force: shared.Force = False,
) -> None:
    """Write a model as ONNX, or as weights for its original class."""
    show(f"Wrote {acclimate.export(model, output, force=force, bare=bare)}.")


class _NumberListCommand(TyperCommand):
    """Reads `--seeds 0 1 2`, although an option takes only one value."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        spread: list[str] = []
        for argument in args:
            is_further = spread[-2:-1] in (["--seeds"], ["--labels"]) and argument.isdecimal()
            spread += [spread[-2], argument] if is_further else [argument]
        return super().parse_args(ctx, spread)


@app.command(cls=_NumberListCommand)
@with_extensions
@with_reading_flags
def bench(
    dataset: Annotated[
        str,
        Argument(
            help="office31, office-home, visda, domainnet, pacs, digits, folder, field, harm, unknown, drift, days, "
            "batches or find."
        ),
    ],
    root: Annotated[str, Argument(help="The folder that holds the domains.")],
    output: Annotated[str | None, Option("--output", "-o", help="Default: results/DATASET.")] = None,
    methods: Annotated[list[str] | None, Option("--method", help="A row, such as nrc or shot+elr. Repeatable.")] = None,
    plugins: shared.Plugins = None,
    seeds: Annotated[list[int] | None, Option("--seeds", "--seed", metavar="N...", help="Default: 0 1 2.")] = None,
    setting: Annotated[str, Option(metavar="uda|ssda|ssl", help="Which images have labels.")] = "uda",
    pairs: Annotated[
        list[str] | None, Option("--pair", metavar="SOURCE:TARGET", help="Only this pair. Repeatable.")
    ] = None,
    sweep: Annotated[list[str] | None, Option(metavar="NAME=A,B,...", help="A row for each value. Repeatable.")] = None,
    backbone: shared.Backbone = None,
    image_size: shared.ImageSize = None,
    classes: Annotated[str | None, Option(metavar="FILE", help="Only these classes.")] = None,
    max_images: Annotated[int | None, Option(help="At most this many images from each domain.")] = None,
    unseen: Annotated[float, Option(metavar="SHARE", help="Also score a share that adaptation never sees.")] = 0.0,
    labels: Annotated[
        list[int] | None, Option(metavar="N...", help="Also score auto with so many target labels.")
    ] = None,
    find: Annotated[
        list[str] | None, Option("--find", metavar="CLASS", help="For find: a set's rare class. Repeatable.")
    ] = None,
    oracle: Annotated[bool, Option("--oracle", help="Add the best epoch by target labels, marked as such.")] = False,
    gates: Annotated[bool, Option(help="Whether G-SFDA's source model has gates.")] = True,
    teacher: shared.Teacher = DEFAULT_TEACHER,
    namer: shared.Namer = DEFAULT_NAMER,
    budget: shared.Budget = DEFAULT_BUDGET,
    tune: shared.Tune = None,
    recipe: shared.Recipe = None,
    epochs: shared.Epochs = None,
    batch_size: shared.BatchSize = None,
    settings: shared.Settings = None,
    device: shared.Device = "auto",
    skip_bad: shared.SkipBad = False,
    force: Annotated[bool, Option("--force", help="Overwrite results that bench did not write.")] = False,
    reading: Any = None,
) -> None:
    """Compare methods on a data set, and write Markdown and JSON."""
    show(acclimate.bench(**_passed_on(locals(), sweep=shared.sweeps(sweep), settings=shared.pairs(settings))).markdown)


@app.command()
@with_extensions
def methods() -> None:
    """List the methods and plug-ins, with their options and papers."""
    show("\n\n".join(map(method_text, acclimate.methods())))


@app.command()
def cache(clear: Annotated[bool, Option("--clear", help="Delete it.")] = False) -> None:
    """Show the activation cache's folder and size, or clear it."""
    info = acclimate.clear_cache() if clear else acclimate.cache_info()
    held = f"{info.bytes / 1e6:,.1f} MB in {info.path}"
    show(f"Cleared {held}" if clear else f"{held}\nThe limit is {info.limit / 1e9:g} GB; ACCLIMATE_CACHE_GB sets it.")
