"""`confirm`: the page's first questions, answered in a table."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from acclimate._api.run import Run
from acclimate._data.tables.records import is_frame
from acclimate._deploy.candidate import Candidate
from acclimate._deploy.folder import Deployment, deployment_meant
from acclimate._errors import UsageError
from acclimate._files import StrPath
from acclimate._label.opened import OpenRun, saved_folder
from acclimate._output.layout import CONFIRM_FILE, MODEL
from acclimate._runs.confirm_table import answers_in, record_answers
from acclimate._runs.finding_images import find_images
from acclimate._runs.folder import RunFolder


@dataclass(frozen=True)
class Confirmation:
    """What your answers say of a run.

    Attributes:
        confirmed: True if the recommended model is better than the one that you gave, and False if every new model is
            refuted. None if that needs more answers, or there is nothing to confirm.
        recommended: The model to use, by the name of its folder in the run: "model" or "teacher-model".
        verdict: The same in plain words, with what to do next.
        answers: How many of the questions have been answered.
        waiting: The images to answer next, in order. There are none once the run is settled.
    """

    confirmed: bool | None
    recommended: str
    verdict: str
    answers: int
    waiting: list[str]


def confirm(run: Run | StrPath, table: Any = None) -> Confirmation:
    """Confirm or refute a run's new models, from your labels for a few images on which they differ from yours.

    A refuted model is replaced in `RUN/model` by the one that you gave, and a confirmed best guess takes its place. The
    answers stay with the run, and teach its next update.

    Args:
        run: A run that was saved, or its folder, or a deployment. There, a confirmed candidate goes into service,
            unless another site would lose by it, which refutes it too.
        table: A file or a DataFrame with the columns `path` and `label`, and for boxes `x1,y1,x2,y2`. The default
            is the run's `confirm.csv`. It is read up to its first empty label.

    Raises:
        UsageError: The table cannot be read, or names a class that the model lacks. No answer is then recorded.
    """
    path = saved_folder(run)
    if table is not None and not is_frame(table):
        table = Path(table).expanduser()
    if deployment := deployment_meant(path):
        # A deployment's run has a copy of the table, which may be the one that was filled in.
        copy = path / CONFIRM_FILE if table is None and deployment != path else None
        return _of_deployment(Deployment(deployment), table, copy)
    folder = _opened(path)
    own_table = folder.table_to_confirm() if table is None else folder.path / CONFIRM_FILE
    questions = folder.question_paths
    if questions:
        record_answers(folder, answers_in(own_table if table is None else table, folder, own_table))

    folder = folder.as_answers_say()
    view = folder.view(folder.answers())
    judgement = view.status.judgement
    waiting = []
    if judgement.confirmed is None:
        waiting = [questions[key] for key in judgement.waiting or judgement.skipped if key in questions]
    return Confirmation(judgement.confirmed, view.recommended, view.verdict, len(judgement.used), waiting)


def _of_deployment(deployment: Deployment, table: Any, copy: Path | None) -> Confirmation:
    with deployment.locked():
        candidate = Candidate.of(deployment)
        if candidate is None:
            if table is not None:
                raise UsageError(f"{deployment.path} has no candidate, so there are no questions to answer.")
            return Confirmation(None, MODEL, "No candidate waits, so there is nothing to confirm.", 0, [])
        candidate.read_table(table)
        if copy and copy.is_file():
            candidate.read_table(copy, only_new=True)
        standing = candidate.settle()
    return Confirmation(standing.confirmed, standing.model, standing.verdict, standing.answers, standing.waiting)


def _opened(path: Path) -> RunFolder:
    """The run with its questions. Its images may be gone, so they are looked for only if it needs them."""
    run = RunFolder.open(path)
    return OpenRun(run, find_images(run)) if run.upgrade.needs_images else run
