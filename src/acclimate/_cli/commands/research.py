"""The commands for studying the methods."""

from typing import Annotated, Any

from typer import Argument, Option, Typer

import acclimate
from acclimate._cli import options as shared
from acclimate._cli.groups import with_extensions, with_reading_flags
from acclimate._cli.help_layout import HeadedCommand
from acclimate._cli.options import passed_on
from acclimate._cli.printing import method_text, show
from acclimate._defaults import DEFAULT_BUDGET, DEFAULT_NAMER, DEFAULT_TEACHER

app = Typer()


@app.command(cls=HeadedCommand)
@with_extensions
@with_reading_flags
def diagnose(
    model: shared.ModelArgument,
    images: shared.ImagesArgument,
    output: shared.Output,
    labels: Annotated[
        str | None,
        Option(metavar="LABELLED", help="The true labels of some or all of IMAGES. They are used only for scoring."),
    ] = None,
    source: Annotated[
        str | None,
        Option(
            metavar="IMAGES",
            help="Images that the model was trained on. It adds a map of both sets, and the proxy A-distance between "
            "them, from 0 (alike) to 2.",
        ),
    ] = None,
    curves: Annotated[
        bool,
        Option(
            "--curves",
            help="Self-train with several losses for noisy labels, and plot the accuracy step by step (the early-time "
            "curves). It needs --labels.",
        ),
    ] = False,
    methods: Annotated[
        list[str] | None,
        Option(
            "--method", metavar="NAME", help="Plot those curves for this method instead, such as nrc+elr. Repeatable."
        ),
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
    """Plot how a model behaves on some images.

    It plots the confidence, the predicted class shares and how well neighbouring images agree, and writes the figures
    to diagnosis.json. It changes no model. The training options apply only to the curves.
    """
    result = acclimate.diagnose(**passed_on(locals(), settings=shared.pairs(settings)))
    figures = ("mean_confidence", "neighbour_agreement", "accuracy", "proxy_a_distance")
    show("\n".join(f"{name.replace('_', ' ')}: {result[name]:.3f}" for name in figures if name in result))
    show(f"The plots and diagnosis.json are in {output}.")


class _NumberListCommand(HeadedCommand):
    """A command that reads `--seeds 0 1` as `--seeds 0 --seeds 1`, since an option takes only one value."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        spread: list[str] = []
        for argument in args:
            last_flag = spread[-2] if len(spread) > 1 else None
            if last_flag in ("--seeds", "--labels") and argument.isdecimal():
                spread.append(last_flag)
            spread.append(argument)
        return super().parse_args(ctx, spread)


@app.command(cls=_NumberListCommand)
@with_extensions
@with_reading_flags
def bench(
    dataset: Annotated[
        str,
        Argument(
            metavar="DATASET",
            help="A data set (office31, office-home, visda, domainnet, pacs, digits, or folder for your own domains), "
            "or a suite: field (every pair in several data sets), harm (skewed, small and dirty targets), "
            "unknown (images of no known class), drift (how well `drift` detects), days (three sites over nine "
            "days), batches (one site in ten batches) or find (a rare class).",
        ),
    ],
    root: Annotated[
        str,
        Argument(
            metavar="ROOT", help="The folder that holds the data: a folder, a list file or an .npz for each domain."
        ),
    ],
    output: Annotated[
        str | None,
        Option("--output", "-o", metavar="DIR", help="The folder to write the results in. Default: results/DATASET."),
    ] = None,
    methods: Annotated[
        list[str] | None,
        Option(
            "--method",
            metavar="ROW",
            help="A method to compare, which is a row of the table, such as nrc, shot+elr or shot+elr:elr.beta=0.9. "
            "Repeatable. Default: shot+elr for a data set, and a suite's own rows.",
        ),
    ] = None,
    plugins: shared.Plugins = None,
    seeds: Annotated[
        list[int] | None,
        Option("--seeds", "--seed", metavar="N...", help="The random seeds to repeat each run with. Default: 0 1 2."),
    ] = None,
    setting: Annotated[
        str,
        Option(
            metavar="uda|ssda|ssl",
            help="Which images have labels: the source (uda), the source and 1% of the target (ssda), or 3 target "
            "images of each class with no source (ssl).",
        ),
    ] = "uda",
    pairs: Annotated[
        list[str] | None,
        Option(
            "--pair", metavar="SOURCE:TARGET", help="Run only this pair of domains, such as amazon:webcam. Repeatable."
        ),
    ] = None,
    sweep: Annotated[
        list[str] | None,
        Option(
            metavar="NAME=A,B,...",
            help="Add a row for each value of an option, such as elr.beta=0.5,0.7,0.9. Repeatable.",
        ),
    ] = None,
    backbone: shared.Backbone = None,
    image_size: shared.ImageSize = None,
    classes: Annotated[
        str | None, Option(metavar="FILE", help="Use only the classes that this file lists, one on each line.")
    ] = None,
    max_images: Annotated[
        int | None, Option(metavar="N", help="Use at most this many images from each domain.")
    ] = None,
    unseen: Annotated[
        float,
        Option(
            metavar="SHARE",
            help="Keep this share of each target away from adaptation, such as 0.2, and score it in a column of its "
            "own.",
        ),
    ] = 0.0,
    labels: Annotated[
        list[int] | None,
        Option(metavar="N...", help="Also score auto after each of these numbers of target labels, such as 16 48."),
    ] = None,
    find: Annotated[
        list[str] | None,
        Option(
            "--find",
            metavar="CLASS",
            help="For the find suite: the class to make rare. Give it once for each data set.",
        ),
    ] = None,
    oracle: Annotated[
        bool,
        Option(
            "--oracle",
            help="Add a column for the best epoch. It is chosen by the target's labels, so it is marked as an oracle.",
        ),
    ] = False,
    gates: Annotated[
        bool, Option(help="Whether gsfda starts from a source model that was trained with its gates.")
    ] = True,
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
    force: Annotated[
        bool, Option("--force", help="Overwrite result files even if `bench` did not write them.")
    ] = False,
    reading: Any = None,
) -> None:
    """Compare adaptation methods on a data set.

    It trains a model on each domain, adapts it to each other domain, and scores the last epoch. It writes results.md
    and results.json. If it is interrupted, the same command goes on from the runs that are finished.
    """
    result = acclimate.bench(**passed_on(locals(), sweep=shared.sweeps(sweep), settings=shared.pairs(settings)))
    show(result.markdown)


@app.command()
@with_extensions
def methods() -> None:
    """List the methods and plug-ins, with options and papers."""
    show("\n\n".join(map(method_text, acclimate.methods())))


@app.command()
def cache(
    clear: Annotated[bool, Option("--clear", help="Delete the cache. Models and runs do not depend on it.")] = False,
) -> None:
    """Show the folder and the size of the cache, or clear it.

    The cache holds the outputs of frozen networks for each image, so that a second run need not compute them again.
    It is in your user cache folder, or in ACCLIMATE_CACHE. Past 10 GB, or ACCLIMATE_CACHE_GB, the entries that were
    used longest ago are removed.
    """
    info = acclimate.clear_cache() if clear else acclimate.cache_info()
    held = f"{info.bytes / 1e6:,.1f} MB in {info.path}"
    limit = f"The limit is {info.limit / 1e9:g} GB. Set ACCLIMATE_CACHE_GB to change it."
    show(f"Cleared {held}" if clear else f"{held}\n{limit}")
