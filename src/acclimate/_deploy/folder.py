"""`Deployment`: the reader and writer of a deployment's folder. Every change of its model is one atomic step.

The folder holds:
    current/           the model in service, with the `model.onnx` that is served
    earlier-model-ID/  the first model and the five latest, which share their backbones
    run-N/             the latest run, with any candidate and copies of the pictures that it may ask about
    confirm.csv        the questions, while a candidate waits
    review/            the pictures that `serve --keep-for-review` has kept
    deployment.json    the `State`
"""

import json
import os
import re
import shlex
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from datetime import UTC, datetime
from pathlib import Path

from torch import nn

from acclimate._data.images import Images
from acclimate._deploy.served_file import write_served
from acclimate._deploy.state import How, Promotion, State
from acclimate._deployment_layout import CURRENT, DEPLOYMENT_FILE, RUN_PREFIX, deployment_around, is_deployment
from acclimate._errors import UsageError, first_line
from acclimate._files import passing_lock, remove, write_json
from acclimate._loading.load import load
from acclimate._loading.model import Model
from acclimate._models.backbone_files import SharedBackbones
from acclimate._models.storage import MODEL_FILE
from acclimate._output.folder import explaining_a_full_disk
from acclimate._output.layout import CONFIRM_FILE, EARLIER, link_model, sharing_backbones, stored_id
from acclimate._output.locking import locked
from acclimate._publishing import STAGING, WORK, publish, settle

# Besides the first, so many models are kept to go back to.
KEPT_MODELS = 5
# In seconds. Each camera's update may start in the same minute, and must wait for the others.
_LONGEST_WAIT = 6 * 3600
_ONNX_FILES = "*.onnx*"
_ANSWERS_LOCK = ".answers.lock"


def deployment_meant(path: Path) -> Path | None:
    """The deployment at this path, or the one whose run it is. Such a run changes only with its deployment."""
    if is_deployment(path):
        return path
    place = path.resolve()
    return deployment_around(place) if re.fullmatch(rf"{RUN_PREFIX}\d+", place.name) else None


class Deployment:
    """The folder of a deployment. Whatever changes it must hold `locked`.

    Args:
        module: If its model is a wrapped module, an instance of that class.
    """

    def __init__(self, path: Path, module: nn.Module | None = None) -> None:
        self.path = path
        self.module = module
        self.current = path / CURRENT
        self.table = path / CONFIRM_FILE

    @property
    def state(self) -> State:
        """Its record, which is empty before the first model."""
        if not is_deployment(self.path):
            return State()
        file = self.path / DEPLOYMENT_FILE
        try:
            record = json.loads(file.read_bytes())
            if record["format_version"] > State().format_version:
                raise UsageError(f"{self.path} was written by a newer acclimate. Upgrade acclimate to open it.")
            return State.model_validate(record)
        except UsageError:
            raise
        except (ValueError, KeyError, TypeError) as error:
            raise UsageError(f"{file} is damaged: {first_line(error)}") from None

    def save(self, state: State) -> None:
        if state != self.state:
            write_json(self.path / DEPLOYMENT_FILE, state.model_dump(mode="json"))

    @property
    def model_id(self) -> str:
        """That of the model in service."""
        return self.state.promotions[-1].id

    def model(self) -> Model:
        """The model in service."""
        return load(self.current, module=self.module)

    @property
    def run(self) -> Path | None:
        """The folder of the latest run, which has any candidate."""
        name = self.state.run_name
        return self.path / name if name else None

    def earlier_model(self, model_id: str) -> Path:
        """Where a model goes when it leaves service."""
        return self.path / f"{EARLIER}-{model_id}"

    @property
    def earlier_ids(self) -> list[str]:
        """The models that can be put back into service, the latest first."""
        served = dict.fromkeys(promotion.id for promotion in reversed(self.state.promotions))
        return [model_id for model_id in served if self.earlier_model(model_id).is_dir()]

    def rollback_command(self, model_id: str) -> str:
        return shlex.join(["acclimate", "history", str(self.path), "--back-to", model_id])

    @contextmanager
    def locked(self, seconds_to_wait: float = _LONGEST_WAIT) -> Iterator[None]:
        """Be its one writer. Whatever its record no longer names is deleted, before and after."""
        with explaining_a_full_disk(self.path), locked(self.path, seconds_to_wait):
            self._prune()
            try:
                yield
            finally:
                # A failure may have cut a promotion short.
                settle(self.path)
                self._prune()

    def answers_locked(self) -> AbstractContextManager[None]:
        """Hold this to save an answer in its run, or to end that run, so that no answer comes too late to be kept."""
        return passing_lock(self.path / _ANSWERS_LOCK, _LONGEST_WAIT)

    def put_in_service(self, model: Model, how: How, site: str | None = None, images: Images | None = None) -> None:
        """Replace the model in service, which is kept to go back to. `images` are some to try its ONNX file on."""
        staging = self.path / WORK / STAGING
        remove(staging)
        places = [self.path, *sharing_backbones(model._folder or self.current)]
        model._write(staging / CURRENT, SharedBackbones(places))
        precision = write_served(model, staging / CURRENT, images)
        leaving = stored_id(self.current) if (self.current / MODEL_FILE).is_file() else None
        if leaving and leaving != model.id:
            link_model(self.current, staging / self.earlier_model(leaving).name)
        date = datetime.now(UTC).isoformat(timespec="seconds")
        state = self.state.after(Promotion(id=model.id, date=date, how=how, site=site, precision=precision))
        write_json(staging / DEPLOYMENT_FILE, state.model_dump(mode="json"))

        own_files = ("*.safetensors", MODEL_FILE, _ONNX_FILES)
        replaced = [f"{CURRENT}/{file.name}" for pattern in own_files for file in self.current.glob(pattern)]
        publish(self.path, replaced)
        settle(self.path)

    def _prune(self) -> None:
        """Delete the runs before the latest, any that a kill left unfinished, and the oldest earlier models."""
        state = self.state
        if not state.promotions:
            return
        served = [promotion.id for promotion in state.promotions]
        latest_first = list(dict.fromkeys(reversed(served)))
        kept_ids = {served[0], *latest_first[1 : KEPT_MODELS + 1]} - {served[-1]}
        spent = [self.earlier_model(model_id) for model_id in {*served} - kept_ids]
        runs = (f"{RUN_PREFIX}{number}" for number in range(max(1, state.runs - 1), state.runs + 2))
        spent += [self.path / name for name in runs if name != state.run_name]
        for folder in filter(os.path.lexists, spent):
            remove(folder)
