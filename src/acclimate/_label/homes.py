"""What the page is open on, a run or a deployment, and all in which those two differ."""

import threading
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from pathlib import Path
from typing import Any

from torch import nn

from acclimate._api.threshold import set_in_service, threshold
from acclimate._data.tables.answers import ANSWERS_FILE
from acclimate._deploy.candidate import Candidate
from acclimate._deploy.folder import Deployment, deployment_meant
from acclimate._errors import UsageError
from acclimate._label.opened import OpenRun
from acclimate._label.promoting import Promoter
from acclimate._label.reviewing import Reviewing
from acclimate._loading.load import load
from acclimate._loading.model import Model
from acclimate._models.storage import MODEL_FILE, read_description
from acclimate._output.layout import is_wrapped, stored_id
from acclimate._report.deployed import DeployedView, Service
from acclimate._report.view import View
from acclimate._runs.answers import Answers
from acclimate._runs.links import ADDRESS_FILE, remove_stray_links
from acclimate._runs.switching import is_against_answers

_RUN_SCREENS = ["teach", "browse", "answers", "check"]
# A run's model with a threshold is kept under this and the ID of the model without it, so no later one can take it on.
_WITH_THRESHOLD = "threshold-"
_SECONDS_TO_WAIT = 10


class RunHome:
    """A run by itself, which the page adapts again and takes models from.

    Args:
        networks: The lock to hold while running or tracing a network.
    """

    reviewing: Reviewing | None = None

    def __init__(self, path: Path, module: nn.Module | None, device: str, networks: threading.Lock) -> None:
        self.path = path
        self._module = module
        self._device = device
        self.networks = networks
        self.answers_place = path / ANSWERS_FILE

    @property
    def run_folder(self) -> Path | None:
        return self.path

    def answering(self) -> AbstractContextManager[None]:
        """Keep `run_folder` from changing while an answer is saved there."""
        return nullcontext()

    def refuse_changes(self) -> None:
        """Raise UsageError unless the page may adapt the run, choose how, and take its models."""

    def view(self, run: OpenRun, answers: Answers) -> View:
        return run.view(answers)

    def bring_in_step(self, run: OpenRun, view: View) -> bool:
        """Make the folder agree with the answers. Returns whether that took a switch to its other model."""
        if is_against_answers(run.result, view.status.judgement):
            # If that fails, the result offers it as the next step, which then says why.
            with suppress(UsageError, OSError):
                run.switch(by_owner=False)
                return True
        run.refresh(view)
        return False

    def state(self, view: View | None) -> dict[str, Any]:
        """The screens that the page offers, the one to open first, and whether it has to keep asking for news."""
        return {
            "screens": ["result", *_RUN_SCREENS, "options"],
            "first_screen": "result",
            "can_adapt": True,
            "has_threshold": bool(view and self.with_threshold(view)),
            "seconds_to_refresh": None,
        }

    def model_in_use(self, view: View) -> Path:
        """The model that a threshold is for."""
        return self.path / view.recommended

    def load(self, model: Path) -> Model:
        return load(model, module=self._module if is_wrapped(model) else None)

    def with_threshold(self, view: View) -> Path | None:
        """Where the model in use is with its threshold, if it has one."""
        model = self.model_in_use(view)
        stored = (folder for folder in (self._threshold_folder(model), model) if (folder / MODEL_FILE).is_file())
        return next((folder for folder in stored if (review := read_description(folder).review) and review.rules), None)

    def about_threshold(self, view: View) -> str:
        """Which model gets the threshold, and where that goes."""
        model = self.model_in_use(view).absolute()
        folder = self._threshold_folder(model)
        words = f"This is for {model}, and saves a copy with the threshold as {folder}."
        if {*folder.parent.glob(f"{_WITH_THRESHOLD}*")} - {folder}:
            words += f" The other “{_WITH_THRESHOLD}” folders there hold other models, such as those before an update."
        return words

    def set_threshold(self, view: View, accuracy: float) -> None:
        model = self.model_in_use(view)
        with self.networks:
            threshold(
                self.load(model), self._threshold_folder(model), accuracy=accuracy, force=True, device=self._device
            )

    def _threshold_folder(self, model: Path) -> Path:
        return model.with_name(f"{_WITH_THRESHOLD}{stored_id(model)}")


class DeploymentHome(RunHome):
    """A deployment, whose runs come and go with `update`, and whose queue for review is there without one."""

    reviewing: Reviewing

    def __init__(self, path: Path, module: nn.Module | None, device: str, networks: threading.Lock) -> None:
        super().__init__(path, module, device, networks)
        remove_stray_links(path, [ADDRESS_FILE])
        self._deployment = Deployment(path, module)
        self.promoter = Promoter(self._deployment, networks)
        self.reviewing = Reviewing(self._deployment)
        self.answers_place = path

    @property
    def run_folder(self) -> Path | None:
        return self._deployment.run

    def answering(self) -> AbstractContextManager[None]:
        return self._deployment.answers_locked()

    def refuse_changes(self) -> None:
        raise UsageError(
            "The page does not do that for a deployment. Your answers teach the next `acclimate update`, and the model "
            f"in service is {self._deployment.current}."
        )

    def view(self, run: OpenRun, answers: Answers) -> View:
        status = run.view(answers).status
        standing = self.promoter.standing(Candidate(self._deployment, run), status.judgement)
        return DeployedView(run.result, status, Service(self.path.absolute(), self._deployment.model_id, standing))

    def bring_in_step(self, run: OpenRun, view: View) -> bool:
        """The promoter does that, under the deployment's lock."""
        return False

    def state(self, view: View | None) -> dict[str, Any]:
        review = self.reviewing.state()
        first_screen = "review" if self.reviewing.has_questions else "result"
        if view and view.status.judgement.needs_answers:
            first_screen = "teach"
        return {
            "screens": ["result", *(_RUN_SCREENS if view else []), "review"],
            "first_screen": first_screen,
            "can_adapt": False,
            "has_threshold": False,
            "seconds_to_refresh": 0.5 if view and self.promoter.is_busy else 5,
            "review": review,
        }

    def model_in_use(self, view: View) -> Path:
        return self._deployment.current

    def about_threshold(self, view: View) -> str:
        return f"This is for the model in service, {self._deployment.model_id}, and takes effect at once."

    def set_threshold(self, view: View, accuracy: float) -> None:
        with ExitStack() as held:
            try:
                held.enter_context(self._deployment.locked(_SECONDS_TO_WAIT))
            except UsageError:
                raise UsageError("An update or a promotion is under way. Try again once it has ended.") from None
            with self.networks:
                set_in_service(self._deployment, self._deployment.model(), accuracy, self._device)


def home_of(folder: Path, module: nn.Module | None, device: str, networks: threading.Lock) -> RunHome:
    if deployment := deployment_meant(folder):
        return DeploymentHome(deployment, module, device, networks)
    return RunHome(folder, module, device, networks)
