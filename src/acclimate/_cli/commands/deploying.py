"""The commands that ready a model for service, and keep it there."""

from dataclasses import asdict
from typing import Annotated, Any

from typer import Argument, Exit, Option, Typer

import acclimate
from acclimate._cli import options as shared
from acclimate._cli.groups import with_reading_flags
from acclimate._cli.options import passed_on
from acclimate._cli.printing import show, show_json

app = Typer()
# The exit statuses of `update`.
_CANNOT_TELL = 2
_WAITING = 3
_SURGED = 4
_CAMERA_FAULT = 5


@app.command()
def threshold(
    model: shared.ModelArgument,
    false_alarms: Annotated[
        str,
        Option(
            metavar="RATE", help="The share of the other images that may now raise a false alarm, such as 0.01 or 1%."
        ),
    ],
    output: shared.Output,
    force: shared.Force = False,
) -> None:
    """Change a model's rate of false alarms.

    It moves the threshold of a model that was made with --find, and needs no images. A lower rate catches less of the
    rare class.
    """
    acclimate.threshold(**locals())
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
    """Check a deployment against a site's latest images, and adapt if need be.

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
