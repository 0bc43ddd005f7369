"""`serve`: a model's predictions over HTTP."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from acclimate._defaults import DEFAULT_HOST, DEFAULT_PORT
from acclimate._deployment_layout import deployment_of
from acclimate._errors import UsageError
from acclimate._files import StrPath
from acclimate._host import wait_until_stopped
from acclimate._serve.gate import Access
from acclimate._serve.server import address_of, listening, serving

if TYPE_CHECKING:
    from acclimate._loading.model import Model


def serve(
    model: "Model | StrPath",
    *,
    host: str = DEFAULT_HOST,
    port: int = DEFAULT_PORT,
    keep_for_review: bool = False,
    token: str | None = None,
) -> None:
    """Answer `POST /predict`, `GET /health` and `GET /metrics`, and print the address.

    On Ctrl-C or SIGTERM it finishes the requests in hand, and returns.

    Args:
        model: A deployment, whose promotions it takes up, an ONNX file, or any other model, which is exported first.
        port: With 0, any that is free.
        keep_for_review: Store the pictures that go to review in the deployment, where `label` asks about them.
        token: What clients must send as `Authorization: Bearer TOKEN`. The default is ACCLIMATE_TOKEN, if that is set.

    Raises:
        UsageError: The model cannot be opened, the port is taken, or `host` is not loopback and there is no token.
    """
    deployment = deployment_of(Path(model).expanduser()) if isinstance(model, str | os.PathLike) else None
    if keep_for_review and not deployment:
        raise UsageError("--keep-for-review stores pictures in a deployment. Make one with `acclimate deploy`.")
    access = Access(host, (token or os.environ.get("ACCLIMATE_TOKEN", "")).strip())
    with listening(access, port) as listener:
        # Whoever connects before the model is open waits for it.
        print(address_of(listener), flush=True)
        with serving(model, deployment, keep_for_review, access, listener):
            wait_until_stopped()
