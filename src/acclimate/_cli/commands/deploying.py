"""The commands that ready a model for service, and keep it there."""

from dataclasses import asdict
from typing import Annotated, Any

from typer import Argument, Exit, Option, Typer

import acclimate
from acclimate._cli import options as shared
from acclimate._cli.groups import with_reading_flags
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


@app.command()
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
            help="For --accuracy: a random sample of one site's images, with labels. Default: the run's check.",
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
    then adds the column review. --false-alarms needs no images, and a lower rate catches less of the rare class.
    """
    made = acclimate.threshold(**locals())
    if accuracy is not None:
        show(threshold_text(made.thresholds[-1]))
    show(f"Saved the model with its new threshold in {output}.")


@app.command()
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

    A deployment is a folder that `update` keeps accurate and `serve` serves. Other commands take it as their MODEL. It
    keeps its earlier models, for `history --back-to`.
    """
    deployed = acclimate.deploy(**locals())
    show(f"The model {deployed.model_id} is in service in {output}. Its ONNX file is {deployed.precision}.")


@app.command()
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
        str | None, Option(metavar="NAME|none", help="As for `adapt`. Default: the one that the model was made with.")
    ] = None,
    namer: Annotated[
        str | None, Option(metavar="NAME|none", help="As for `adapt`. Default: the one that the model was made with.")
    ] = None,
    device: shared.Device = "auto",
    skip_bad: shared.SkipBad = False,
    reading: Any = None,
) -> None:
    """Check a deployment on a site's new images, and adapt if needed.

    It is made for cron. A new model waits as a candidate until your answers confirm it, on the page of `label` or in
    DEPLOYMENT/confirm.csv. It exits 0 if nothing is needed, 3 if a candidate waits, 4 if a rare class has become much
    commoner, 5 if the camera seems broken, and 2 if the images are too few to tell.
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


@app.command()
def serve(
    model: Annotated[
        str, Argument(metavar="MODEL", help="A deployment, an ONNX file, or any other model, which is exported first.")
    ],
    host: Annotated[
        str, Option("--host", metavar="HOST", help="The address to listen on. Any but loopback needs a token.")
    ] = DEFAULT_HOST,
    port: Annotated[int, Option("--port", metavar="PORT", help="With 0, any that is free.")] = DEFAULT_PORT,
    keep_for_review: Annotated[
        bool,
        Option("--keep-for-review", help="Store the pictures that go to review in the deployment, within a limit."),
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

    POST /predict takes an image as its body, or several as a multipart form, and answers with JSON. There are also GET
    /health and Prometheus's GET /metrics. A deployment's promotions are taken up without a restart.
    """
    acclimate.serve(**locals())
