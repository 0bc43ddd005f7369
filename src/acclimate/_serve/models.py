"""The model that answers: opening any model for service, and following a deployment's promotions."""

import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from acclimate._data.preprocessing import blank_canvas
from acclimate._deployment_layout import ONNX_FILE, in_service
from acclimate._engine.predictor import Network
from acclimate._errors import UsageError, first_line
from acclimate._loading.predicting import onnx_classifier
from acclimate._progress import say
from acclimate._publishing import version_of
from acclimate._serve.metrics import Metrics

_SECONDS_BETWEEN_LOOKS = 0.25
# A failure to open a model may pass, as one for lack of memory does.
_SECONDS_BETWEEN_TRIES = 2


class Served(NamedTuple):
    model_id: str
    network: Network


def open_served(model: Any) -> Served:
    """Open any model, and run it once, so that one which cannot answer never goes into service."""
    classifier = onnx_classifier(model)
    served = Served(classifier.model_id, classifier) if classifier else _loaded(model)
    preprocessing = served.network.description.preprocessing
    if preprocessing.size:
        served.network.run([blank_canvas(preprocessing)])
    return served


def _loaded(given: Any) -> Served:
    """A model with no ONNX file that runs alone is exported in fp32. One that cannot be runs as `predict` runs it."""
    from acclimate._engine.onnx_export.writing import OnnxOptions, write_onnx
    from acclimate._loading.export_check import ExportCheck
    from acclimate._loading.load import as_model

    model = as_model(given)
    if model._classifier.can_only_be_asked:
        return Served(model.id, model._network("cpu"))
    say("Exporting the model to ONNX. A deployment has its file ready, and so starts sooner.")
    with TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        file = Path(folder, ONNX_FILE)
        try:
            write_onnx(model._classifier, model.id, file, OnnxOptions(), ExportCheck(model, file).of_onnx)
        except UsageError as refusal:
            say(f"It is served by torch instead: {first_line(refusal)}")
        return Served(model.id, onnx_classifier(file) or model._network("cpu"))


class ModelInService:
    """Holds the model that answers. A request reads `served` once, and so is answered by one model.

    Args:
        deployment: The one that `model` is of, if any.
    """

    def __init__(self, model: Any, deployment: Path | None, metrics: Metrics) -> None:
        self._deployment = deployment
        self._metrics = metrics
        self.problem: str | None = None
        # The version comes first, so that a promotion meanwhile is not missed.
        self._version = version_of(in_service(deployment)) if deployment else ()
        self._take(open_served(model))

    def _take(self, served: Served) -> None:
        self.served = served
        self._metrics.model.info({"id": served.model_id})

    @contextmanager
    def following(self) -> Iterator[None]:
        """Take up a deployment's promotions and rollbacks, for the length of the block."""
        stopped = threading.Event()
        with ThreadPoolExecutor(1) as follower:
            if self._deployment:
                follower.submit(self._follow, self._deployment, stopped)
            try:
                yield
            finally:
                stopped.set()

    def _follow(self, deployment: Path, stopped: threading.Event) -> None:
        while not stopped.wait(_SECONDS_BETWEEN_TRIES if self.problem else _SECONDS_BETWEEN_LOOKS):
            problem = None
            try:
                self._renew(deployment)
            except Exception as error:
                # Whatever is wrong with the new model, the old one still answers.
                problem = first_line(error)
                if problem != self.problem:
                    say(f"Warning: the model {self.served.model_id} stays in service. {problem}")
            self.problem = problem
            self._metrics.is_stale.set(problem is not None)

    def _renew(self, deployment: Path) -> None:
        version = version_of(in_service(deployment))
        if version != self._version:
            self._take(open_served(deployment))
            self._version = version
            say(f"Now serving the model {self.served.model_id}.")
