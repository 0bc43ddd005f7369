"""`deploy`: start a deployment, or put a new model into service in one."""

import os
import shlex
from dataclasses import dataclass
from pathlib import Path

from acclimate._analysis.checks import Judgement
from acclimate._api.run import Run
from acclimate._deploy.folder import Deployment
from acclimate._deploy.replacing import replace_model
from acclimate._deployment_layout import CURRENT, DEPLOYMENT_FILE, deployment_around, is_deployment
from acclimate._errors import UsageError
from acclimate._files import StrPath
from acclimate._loading.load import as_model, load
from acclimate._loading.model import Model
from acclimate._models.storage import MODEL_FILE
from acclimate._output.layout import BEST_GUESS, CONFIRM_FILE, MODEL, RUN_FILE, TEACHER_MODEL
from acclimate._progress import say
from acclimate._publishing import whole_place
from acclimate._result import Result
from acclimate._runs.confirming import Disagreements
from acclimate._runs.folder import RunFolder


@dataclass(frozen=True)
class Deployed:
    """The model that has gone into service in the deployment at `path`.

    Attributes:
        precision: That of its ONNX file: "int8" where its labels hold in that, "fp32", or "as given".
    """

    path: Path
    model_id: str
    precision: str

    def __fspath__(self) -> str:
        return str(self.path)


def deploy(model: Model | Run | StrPath, output: StrPath, *, force: bool = False) -> Deployed:
    """Put a model into service in a deployment, which is made if need be. `update` then looks after it.

    The model that was in service is kept to go back to, as are the first and up to five of the latest. The labels that
    you have given stay, but a waiting candidate is dropped.

    Args:
        model: Any model. A run gives its recommended one, and `RUN/model` or `RUN/teacher-model` that one.
        force: Take a run's new model although your answers have refuted it, or not yet confirmed it.
    """
    path = Path(output).expanduser()
    _refuse_unfit_folder(path)
    chosen = _chosen(model, force)
    deployment = Deployment(path)
    with deployment.locked():
        replace_model(deployment, chosen, "deployed")
        precision = deployment.state.promotions[-1].precision
    if not any(site.can_be_compared for site in chosen._memory.sites):
        say(
            "The model has no profile, so `update` cannot tell its training images from drift, or guard its accuracy "
            "on them. Add one with `acclimate profile`, and deploy that model."
        )
    return Deployed(path, chosen.id, precision)


def _refuse_unfit_folder(path: Path) -> None:
    """A new deployment takes over some names in its folder, so none of them may be the user's."""
    if is_deployment(path) or is_deployment(whole_place(path)):
        return
    if path.exists() and not path.is_dir():
        raise UsageError(f"{path} is a file, and a deployment is a folder.")
    if deployment_around(path.absolute()):
        raise UsageError(f"{path} is a part of a deployment. Give that deployment's own folder.")
    taken = [name for name in (MODEL_FILE, RUN_FILE, CONFIRM_FILE, DEPLOYMENT_FILE) if (path / name).exists()]
    taken += [
        file.parent.name for pattern in (f"{CURRENT}/*", "run-[0-9]*/*") for file in path.glob(pattern) if file.exists()
    ]
    if taken:
        raise UsageError(f"{path} is not a deployment, and has {taken[0]} in it. Choose another folder.")


def _chosen(given: Model | Run | StrPath, force: bool) -> Model:
    """The model that the argument means. A run's new model must be confirmed, unless it is forced."""
    if isinstance(given, Run):
        return _of_saved_run(given.path, force) if given.path else _of_unsaved_run(given, force)
    if isinstance(given, str | os.PathLike) and (Path(given).expanduser() / RUN_FILE).is_file():
        return _of_saved_run(Path(given).expanduser(), force)
    model = as_model(given)
    run = RunFolder.around(model._folder)
    if run and model._folder and not force:
        _refuse_unless_confirmed(run.result, _judgement_of(run), model._folder.name, run.path)
    return model


def _of_unsaved_run(run: Run, force: bool) -> Model:
    if not force:
        _refuse_unless_confirmed(run._result, Disagreements(run._result).judge(None), None, None)
    return run.teacher_model if run.teacher_model and run.recommended == TEACHER_MODEL else run.model


def _of_saved_run(path: Path, force: bool) -> Model:
    """Its recommended model. Answers that `confirm` has not acted on yet count too."""
    run = RunFolder.around(path / MODEL)
    if run is None:
        if not force:
            raise UsageError(f"Nothing shows that the model of {path} is better. Pass --force to deploy it.")
        return load(path)
    judgement = _judgement_of(run)
    if not force:
        _refuse_unless_confirmed(run.result, judgement, None, path)
    if judgement.prefers_teacher:
        return load(path / TEACHER_MODEL)
    is_guess_confirmed = judgement.confirmed and not run.result.is_adapted
    return load(path / (BEST_GUESS if is_guess_confirmed else MODEL))


def _judgement_of(run: RunFolder) -> Judgement:
    return run.record.disagreements.judge(run.answers(is_strict=False))


def _refuse_unless_confirmed(result: Result, judgement: Judgement, name: str | None, run: Path | None) -> None:
    """Refuse the run's model of this `name`, or with none its recommended one."""
    if name is None:
        is_better = judgement.confirmed
        has_questions = bool(judgement.adapted or judgement.teacher)
    elif name == TEACHER_MODEL:
        is_better = judgement.teacher.is_better if judgement.teacher else None
        has_questions = True
    else:
        is_better = judgement.adapted.is_better if judgement.adapted else None
        has_questions = judgement.adapted is not None and (name == BEST_GUESS or result.is_adapted)
    if is_better or not has_questions:
        return
    if is_better is False:
        raise UsageError(
            "Your answers have refuted that run's new model, so nothing was deployed. Deploy the model that it was "
            "made from, or pass --force."
        )
    remedy = (
        f"Answer its questions with `{shlex.join(['acclimate', 'label', str(run)])}`"
        if run
        else "Save and confirm the run"
    )
    raise UsageError(f"That run's new model is unconfirmed, so nothing was deployed. {remedy}, or pass --force.")
