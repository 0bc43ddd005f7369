"""The commands for a model that is in use."""

from dataclasses import asdict
from typing import Annotated, Any

from typer import Exit, Option, Typer

import acclimate
from acclimate._cli import options as shared
from acclimate._cli.evaluation_text import evaluation_text
from acclimate._cli.groups import with_reading_flags
from acclimate._cli.history_text import history_text
from acclimate._cli.options import passed_on
from acclimate._cli.printing import drift_text, show, show_json, show_table
from acclimate._progress import say

app = Typer()
# The exit statuses of `drift`: by whether the images have drifted, and for a rare class that has become common.
_DRIFT_STATUS = {False: 0, None: 2, True: 3}
_SURGED = 4


@app.command()
@with_reading_flags
def predict(
    model: shared.ModelArgument,
    images: shared.ImagesArgument,
    output: Annotated[
        str | None,
        Option("--output", "-o", metavar="FILE.csv", help="The CSV file to write. Default: standard output."),
    ] = None,
    top_k: Annotated[
        int, Option(metavar="K", help="Give the K likeliest classes for each image, in further columns.")
    ] = 1,
    embeddings: Annotated[
        str | None,
        Option(
            metavar="FILE.npy", help="Also write each image's feature vector to this file, in the order of the rows."
        ),
    ] = None,
    sort: Annotated[
        bool,
        Option(
            "--sort", help="For a model made with --find: list first the images most likely to be of the rare class."
        ),
    ] = False,
    write_boxes: Annotated[
        str | None,
        Option(
            metavar="FILE|DIR",
            help="Also write the boxes back in their own format, with the model's classes and without those that it "
            "calls (unknown). YOLO's and VOC's files go in a folder.",
        ),
    ] = None,
    per_clip: Annotated[
        bool, Option("--per-clip", help="For video: give one steadied answer for each clip, and not one a frame.")
    ] = False,
    device: shared.Device = "auto",
    skip_bad: shared.SkipBad = False,
    force: Annotated[
        bool, Option("--force", help="Overwrite the output even if it is not an earlier table of predictions.")
    ] = False,
    quiet: Annotated[bool, Option("--quiet", "-q", help="Show no progress and no notices.")] = False,
    reading: Any = None,
) -> None:
    """Classify images, and write the result as a CSV table.

    Its columns are path, label and confidence. For boxes, x1, y1, x2 and y2 follow the path, and for video, seconds. A
    model that was made with --find adds score, which is over zero for an alarm. One with a threshold for an accuracy
    adds review.
    """
    arguments = passed_on(locals())
    # `acclimate.predict` keeps every row in memory, and this prints each batch as it comes.
    from acclimate._api.predict import written_batches

    for number, batch in enumerate(written_batches(**arguments)):
        if output is None:
            show_table(batch.to_csv(header=number == 0))
    if output is not None:
        say(f"Wrote {output}.")


@app.command()
@with_reading_flags
def evaluate(
    model: shared.ModelArgument,
    labelled: shared.LabelledArgument,
    against: Annotated[
        str | None,
        Option(metavar="MODEL", help="A second model to compare with on the same images, such as the original."),
    ] = None,
    domain: Annotated[
        str | None,
        Option(
            metavar="source|target",
            help="For a model from `train --gates`: predict with the gate of this domain. Default: the gate that the "
            "model was saved with.",
        ),
    ] = None,
    find: shared.Find = None,
    false_alarms: shared.FalseAlarms = None,
    as_json: shared.Json = False,
    device: shared.Device = "auto",
    skip_bad: shared.SkipBad = False,
    reading: Any = None,
) -> None:
    """Measure a model on labelled images.

    It gives the accuracy, each class's recall and precision, and the commonest mistakes.
    """
    result = acclimate.evaluate(**passed_on(locals(), as_json=None))
    if as_json:
        show_json({key: value for key, value in asdict(result).items() if value not in (None, {})})
    else:
        show(evaluation_text(result))


@app.command()
@with_reading_flags
def drift(
    model: shared.ModelArgument,
    images: shared.ImagesArgument,
    output: Annotated[
        str | None,
        Option("--output", "-o", metavar="FILE.html", help="Also write a page with a chart of what has changed."),
    ] = None,
    as_json: shared.Json = False,
    site: Annotated[
        str | None,
        Option(
            metavar="NAME", help="Compare only with the site of this name. Default: every site that the model serves."
        ),
    ] = None,
    teacher: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="Where the teacher network that the model's profile was made with is now, if it was a folder and has "
            "moved.",
        ),
    ] = None,
    device: shared.Device = "auto",
    skip_bad: shared.SkipBad = False,
    force: Annotated[
        bool, Option("--force", help="Overwrite the output even if it is not an earlier page of this command.")
    ] = False,
    reading: Any = None,
) -> None:
    """Say whether new images have drifted, and what has changed.

    It compares IMAGES with the sites that the model serves: where it was trained, or has been adapted to. It needs no
    labels. It exits 0 with no drift, 3 with drift or a camera fault, and 2 if it cannot tell. For a model that was made
    with --find, it exits 4 if the rare class has become much commoner.
    """
    found = acclimate.drift(**passed_on(locals(), as_json=None))
    if as_json:
        show_json(asdict(found))
    else:
        show(drift_text(found))
    raise Exit(_SURGED if found.surged else _DRIFT_STATUS[found.drifted])


@app.command()
def history(
    model: shared.ModelArgument,
    as_json: shared.Json = False,
    back_to: Annotated[
        str | None,
        Option(
            metavar="ID",
            help="Write the earlier model with this ID to the folder given by -o. With no -o, a deployment puts it "
            "back into service. The start of the ID is enough.",
        ),
    ] = None,
    output: Annotated[
        str | None, Option("--output", "-o", metavar="DIR", help="With --back-to: the folder to write the model in.")
    ] = None,
    force: shared.Force = False,
) -> None:
    """Show a model's history, or go back to an earlier model.

    It lists the sites that the model knows, and each step that made it, with that step's ID.
    """
    found = acclimate.history(**passed_on(locals(), as_json=None))
    if as_json:
        show_json(asdict(found))
    elif back_to:
        show(f"The model {found.id} is in service." if found.promotions else f"Saved the model {found.id} in {output}.")
    else:
        show(history_text(found))
