"""The commands that ready a model for service, and keep it there."""

from dataclasses import asdict
from typing import Annotated, Any

from typer import Argument, Exit, Option, Typer

import acclimate
from acclimate._cli import options as shared
from acclimate._cli.groups import with_reading_flags
from acclimate._cli.help_layout import HeadedCommand
from acclimate._cli.options import passed_on
from acclimate._cli.printing import show, show_json
from acclimate._cli.threshold_text import threshold_text
from acclimate._defaults import DEFAULT_HOST, DEFAULT_PORT

app = Typer()
# The exit statuses of `update`.
_CANNOT_TELL = 2
_WAITING = 3
_SURGED = 4
_CAMERA_FAULT = 5


@app.command(cls=HeadedCommand)
@with_reading_flags
def threshold(
    model: shared.ModelArgument,
    output: Annotated[
        str,
        Option("--output", "-o", metavar="DIR", help="The folder to write the model in, or its own DEPLOYMENT."),
    ],
    accuracy: Annotated[
        str | None,
        Option(metavar="RATE", help="How accurate the predictions that skip review must be, such as 0.95 or 95%."),
    ] = None,
    labelled: Annotated[
        str | None,
        Option(
            "--labelled",
            metavar="LABELLED",
            help="For --accuracy: a random sample of one site's images, with labels. Images that the model has learned "
            "from are left out. Near-duplicates count once, as do a frame's boxes and a clip's frames. Default: your "
            "answers under Check, on the page of `label`.",
        ),
    ] = None,
    false_alarms: Annotated[
        str | None,
        Option(
            metavar="RATE",
            help="For a model made with --find: the share of the other images that may now raise a false alarm, such "
            "as 0.01 or 1%.",
        ),
    ] = None,
    force: shared.Force = False,
    device: shared.Device = "auto",
    skip_bad: shared.SkipBad = False,
    reading: Any = None,
) -> None:
    """Set which predictions go to review, or a rate of false alarms.

    --accuracy finds the confidence above which a site's predictions are that accurate, with 90% assurance. `predict`
    then adds the column review, which is true for the images that a person should see. Run it once for each site. 95%
    takes about 50 labels with no mistake, and usually hundreds. With too few, it says how many more.

    An image also goes to review unless it looks like those of a site with a threshold. A model that is later made from
    this one sends every image to review, until it has a threshold of its own.

    A model made with --find takes --false-alarms instead. That needs no images, and a lower rate catches less of the
    rare class.
    """
    made = acclimate.threshold(**locals())
    if accuracy is not None:
        show(threshold_text(made.thresholds[-1]))
    show(f"Saved the model with its new threshold in {output}.")


@app.command(cls=HeadedCommand)
def deploy(
    model: Annotated[
        str,
        Argument(
            metavar="MODEL",
            help="Any model. A run gives its recommended one, and RUN/model or RUN/teacher-model gives that one.",
        ),
    ],
    output: Annotated[
        str, Option("--output", "-o", metavar="DEPLOYMENT", help="The deployment's folder, which is made if need be.")
    ],
    force: Annotated[
        bool, Option("--force", help="Take a run's new model although it is refuted, or not yet confirmed.")
    ] = False,
) -> None:
    """Start a deployment, or put a new model into service in one.

    A deployment is a folder that `update` keeps accurate and `serve` serves. Other commands take it as their MODEL or
    RUN. The file that is served is DEPLOYMENT/current/model.onnx. It is in int8 where the model's labels hold in that,
    and otherwise in fp32.

    It keeps its first model and the five latest, for `history --back-to`. A new model takes on the labels that you have
    given, and a waiting candidate is dropped.
    """
    deployed = acclimate.deploy(**locals())
    show(f"The model {deployed.model_id} is in service in {output}. Its ONNX file is {deployed.precision}.")


@app.command(cls=HeadedCommand)
@with_reading_flags
def update(
    deployment: Annotated[str, Argument(metavar="DEPLOYMENT", help="The folder that `deploy` wrote.")],
    images: shared.ImagesArgument,
    site: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="The name of the camera or place that the images come from. Default: the site that they resemble.",
        ),
    ] = None,
    as_json: shared.Json = False,
    teacher: Annotated[
        str | None,
        Option(metavar="NAME|none", help="The teacher, as for `adapt`. Default: the one that the model was made with."),
    ] = None,
    namer: Annotated[
        str | None,
        Option(metavar="NAME|none", help="The namer, as for `adapt`. Default: the one that the model was made with."),
    ] = None,
    device: shared.Device = "auto",
    skip_bad: shared.SkipBad = False,
    reading: Any = None,
) -> None:
    """Check a deployment on a site's new images, and adapt if needed.

    A site is one camera or place. Run this for each site every night, as from cron. It reads at most 2,000 of the
    images, and leaves out faulty frames. It adapts if they have drifted, if the model has seen few such images, or if
    your answers show mistakes to learn from.

    A new model waits as a candidate until your answers confirm it, on the page of `label` or in DEPLOYMENT/confirm.csv.
    It then goes into service, unless another site would lose over 3 points of accuracy. One candidate waits at a time,
    and sites take turns. After 14 days with no answer, it gives way to a new one.

    It exits with 0 if nothing is needed, and with 3 if a candidate waits for your answers. 4 means that the rare class
    of --find has become much commoner, and 5 that most frames are black, blank or frozen. 2 means bad input, or fewer
    than 20 distinct images.
    """
    found = acclimate.update(**passed_on(locals(), as_json=None))
    if as_json:
        show_json(asdict(found))
    else:
        show(found.verdict)
    if found.camera_fault:
        raise Exit(_CAMERA_FAULT)
    if found.surged:
        raise Exit(_SURGED)
    if found.waiting:
        raise Exit(_WAITING)
    if found.drifted is None:
        raise Exit(_CANNOT_TELL)


@app.command(cls=HeadedCommand)
def serve(
    model: Annotated[
        str, Argument(metavar="MODEL", help="A deployment, an ONNX file, or any other model, which is exported first.")
    ],
    host: Annotated[
        str, Option("--host", metavar="HOST", help="The address to listen on. Any but loopback needs a token.")
    ] = DEFAULT_HOST,
    port: Annotated[
        int, Option("--port", metavar="PORT", help="The port to listen on. 0 takes any that is free.")
    ] = DEFAULT_PORT,
    keep_for_review: Annotated[
        bool,
        Option(
            "--keep-for-review",
            help="Store the pictures that go to review in DEPLOYMENT/review, where `label` asks about them. It keeps "
            "up to 500 pictures or 256 MiB, and the oldest unanswered ones go first.",
        ),
    ] = False,
    token: Annotated[
        str | None,
        Option(
            "--token",
            metavar="TOKEN",
            help="What clients must send as `Authorization: Bearer TOKEN`. Other users can read a command line, so "
            "prefer the environment's ACCLIMATE_TOKEN.",
        ),
    ] = None,
) -> None:
    """Serve a model's predictions over HTTP.

    POST /predict takes an image as its body, or several as a multipart form. It answers with JSON that has model_id and
    predictions, each with the columns of `predict`. There are also GET /health and Prometheus's GET /metrics.

    When a deployment gets a new model, it is taken up without a restart. Ctrl-C and SIGTERM finish the requests in
    hand.
    """
    acclimate.serve(**locals())
