"""Which files a MODEL and a RUN have, and which of their models labels taught."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from acclimate._deployment_layout import RUN_PREFIX, deployment_around
from acclimate._models.folder_format import BACKBONE_FILES, MODEL_FILE, PROFILE_FILE, SITES_FILE, WEIGHTS_FILE
from acclimate._output.upgrade import had_labels_without_steps, id_without_steps
from acclimate._publishing import second_name

RUN_FILE = "run.json"
RESULT_FILE = "result.npz"
PREDICTIONS_FILE = "predictions.csv"
REPORT_FILE = "report.html"
CONFIRM_FILE = "confirm.csv"
EXPLANATION_FILE = "explanation.html"

# The model folders of a RUN.
MODEL = "model"
BEST_GUESS = "best-guess"
UNADAPTED = "unadapted-model"
EARLIER = "earlier-model"
TEACHER_MODEL = "teacher-model"
# Where nothing was adopted, `model` has the given weights, but knows more. This is the model exactly as it was given.
GIVEN = ".given-model"

# The last name of each marks the folder as finished.
MODEL_FILES = (PROFILE_FILE, SITES_FILE, WEIGHTS_FILE, MODEL_FILE)
RUN_FILES = (
    *(f"{folder}/{name}" for folder in (GIVEN, UNADAPTED, BEST_GUESS, TEACHER_MODEL, MODEL) for name in MODEL_FILES),
    PREDICTIONS_FILE,
    REPORT_FILE,
    CONFIRM_FILE,
    "transferability.csv",
    RESULT_FILE,
    RUN_FILE,
)


def files_of_model(folder: Path) -> list[str]:
    """The names of a stored model's files. A backbone's is not fixed, and so is not among `MODEL_FILES`."""
    backbones = sorted(file.name for file in folder.glob(BACKBONE_FILES))
    return [name for name in (*backbones, *MODEL_FILES) if (folder / name).is_file()]


def link_model(folder: Path, copy: Path) -> None:
    """Copy a stored model by hard links, which take no room."""
    for name in files_of_model(folder):
        second_name(folder / name, copy / name)


def run_around(folder: Path) -> Path | None:
    """The RUN that a model's folder is a part of, if any."""
    return folder.parent if (folder.parent / RUN_FILE).is_file() else None


def recommends_teacher(run: Path) -> bool:
    """Whether a folder is a RUN that recommends its `teacher-model`."""
    return _lenient_json(run / RUN_FILE).get("recommended") == TEACHER_MODEL


def sharing_backbones(model: Path) -> list[Path]:
    """The folders whose models may have the backbones that a model's successors need."""
    if deployment := deployment_around(model):
        return [deployment, *deployment.glob(f"{RUN_PREFIX}*")]
    run = run_around(model)
    return [run] if run else []


def taught_by_labels(folder: Path, model: str, replacement: Path) -> bool:
    """Whether a model in `folder` has learned from the user's labels, and would be lost to `replacement`."""
    steps = _steps(folder / model)
    if not steps:
        return model in (MODEL, BEST_GUESS) and had_labels_without_steps(_lenient_json(folder / RUN_FILE))
    if not any(step.get("labels") for step in steps):
        return False
    # The model that a run was started from may still be where it was.
    parents = [Path(step["parent_folder"]) for step in _steps(folder / MODEL)[-1:] if step.get("parent_folder")]
    staged = [file.parent for file in replacement.rglob(MODEL_FILE)]
    others = [other for other in (*parents, *staged) if other != (folder / model).absolute()]
    # Every step is compared, since a bare export has the same ID and none of the steps.
    return not any(_ids(_steps(other)) == _ids(steps) for other in others)


def stored_id(model: Path) -> str | None:
    """The ID of the model in a folder, if there is one."""
    if steps := _steps(model):
        return steps[-1].get("id")
    return id_without_steps(model)


def is_wrapped(model: Path) -> bool:
    """Whether the model in a folder is a wrapped module, which can be opened only with its code."""
    architecture = _lenient_json(model / MODEL_FILE).get("architecture")
    return isinstance(architecture, dict) and architecture.get("library") == "custom"


def _ids(steps: list[dict[str, Any]]) -> list[Any]:
    return [step.get("id") for step in steps]


def _steps(model: Path) -> list[dict[str, Any]]:
    """A stored model's history, as far as it can be read."""
    steps = _lenient_json(model / MODEL_FILE).get("steps")
    if not isinstance(steps, list):
        return []
    return [step for step in steps if isinstance(step, dict)]


def _lenient_json(path: Path) -> dict[str, Any]:
    """A JSON file's content, or nothing. A damaged file must not stop --force from replacing it."""
    with suppress(OSError, ValueError, TypeError):
        return dict(json.loads(path.read_bytes()))
    return {}
