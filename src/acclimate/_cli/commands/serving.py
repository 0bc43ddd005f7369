"""The commands for a model that is in use."""

from dataclasses import asdict
from typing import Annotated, Any

from typer import Exit, Option, Typer

import acclimate
from acclimate._cli import options as shared
from acclimate._cli.evaluation_text import evaluation_text
from acclimate._cli.groups import with_reading_flags
from acclimate._cli.help_layout import HeadedCommand
from acclimate._cli.history_text import history_text
from acclimate._cli.options import passed_on
from acclimate._cli.printing import drift_text, show, show_json, show_table
from acclimate._progress import say

app = Typer()
# The exit statuses of `drift`: by whether the images have drifted, and for a rare class that has become common.
_DRIFT_STATUS = {False: 0, None: 2, True: 3}
_SURGED = 4


@app.command(cls=HeadedCommand)
@with_reading_flags
def predict(
    model: shared.ModelArgument,
    images: shared.ImagesArgument,
    output: Annotated[
        str | None,
        Option("--output", "-o", metavar="FILE.csv", help="The CSV file to write. Default: standard output."),
    ] = None,
    top_k: Annotated[
        int, Option(metavar="K", help="Give the K likeliest classes. It adds label_2, confidence_2 and so on.")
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
            "--sort",
            help="For a model made with --find: put the highest score first, which is the likeliest find. It holds "
            "every row in memory.",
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
        bool, Option("--per-clip", help="For video: give one answer for each clip, with no column seconds.")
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
    adds review, as true or false.

    It works in batches, in bounded memory. It uses no cache, so it runs on a read-only disk, but boxes and video need a
    temporary folder.

    A deployment or an exported ONNX file runs in ONNX Runtime on the CPU, which starts quickly. A deployment's file may
    be in int8. With --device cuda or mps, its model runs in torch instead, in fp32.
    """
    arguments = passed_on(locals())
    # `acclimate.predict` keeps every row in memory, and this prints each batch as it comes.
    from acclimate._api.predict import written_batches

    for number, batch in enumerate(written_batches(**arguments)):
        if output is None:
            show_table(batch.to_csv(header=number == 0))
    if output is not None:
        say(f"Wrote {output}.")


@app.command(cls=HeadedCommand)
@with_reading_flags
def evaluate(
    model: shared.ModelArgument,
    labelled: shared.LabelledArgument,
    against: Annotated[
        str | None,
        Option(
            metavar="MODEL",
            help="A second model to compare with on the same images, such as the original. The difference in accuracy "
            "gets a paired interval, and --json adds McNemar's exact test.",
        ),
    ] = None,
    domain: Annotated[
        str | None,
        Option(
            metavar="source|target",
            help="For a model from `train --gates`: predict with the gate of this domain. Default: the gate that the "
            "model was saved with.",
        ),
    ] = None,
    find: Annotated[
        list[str] | None,
        Option(
            "--find",
            metavar="CLASS",
            help="Also give the recall and the false alarms for this rare class, with any model. Repeat it to count "
            "several classes as one. Default: those that the model was made to find.",
        ),
    ] = None,
    false_alarms: Annotated[
        str | None,
        Option(
            metavar="RATE",
            help="With --find: the rate of false alarms at which to give the recall, such as 0.01 or 1%. Default: the "
            "model's own rate, or 5%.",
        ),
    ] = None,
    as_json: shared.Json = False,
    device: shared.Device = "auto",
    skip_bad: shared.SkipBad = False,
    reading: Any = None,
) -> None:
    """Measure a model on labelled images.

    It gives the accuracy, each class's recall and precision, and the commonest mistakes. With images labelled
    (unknown), it adds the H-score: the harmonic mean of their recall and the known classes' mean recall. A deployment
    is measured by the ONNX file that it serves, on the CPU.

    The 95% intervals assume a random sample whose size was fixed beforehand. A clip's frames count once in them, and so
    do a frame's boxes. To label until the answer is clear, use Check on the page of `label`.

    It warns of images that acclimate trained or adapted the model on, but cannot know an imported model's training
    images.
    """
    result = acclimate.evaluate(**passed_on(locals(), as_json=None))
    if as_json:
        show_json({key: value for key, value in asdict(result).items() if value not in (None, {})})
    else:
        show(evaluation_text(result))


@app.command(cls=HeadedCommand)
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

    Images have drifted if they look unlike every site that the model serves: where it was trained, or has been adapted
    to. It reads at most 2,000 of them, and needs no labels. The model must have a profile, or have been adapted.

    It exits with 0 if there is no drift, and with 3 for drift or a camera fault. 4 means that the rare class of --find
    has become much commoner. 2 means bad input, or fewer than 20 distinct images.
    """
    found = acclimate.drift(**passed_on(locals(), as_json=None))
    if as_json:
        show_json(asdict(found))
    else:
        show(drift_text(found))
    raise Exit(_SURGED if found.surged else _DRIFT_STATUS[found.drifted])


@app.command(cls=HeadedCommand)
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

    It lists the sites that the model knows, and each step that made it, with that step's ID. For a deployment, it
    also lists each model that has been in service. A model does not hold its predecessors' weights, so going back needs
    the folder that the earlier one is in.
    """
    found = acclimate.history(**passed_on(locals(), as_json=None))
    if as_json:
        show_json(asdict(found))
    elif back_to:
        show(f"The model {found.id} is in service." if found.promotions else f"Saved the model {found.id} in {output}.")
    else:
        show(history_text(found))
