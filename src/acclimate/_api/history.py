"""`history`: a model's sites and steps, and the way back to an earlier one."""

import os
import shlex
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from acclimate._data.labels.labelled import known_classes
from acclimate._deploy.candidate import Candidate
from acclimate._deploy.folder import Deployment
from acclimate._deploy.replacing import roll_back
from acclimate._deployment_layout import deployment_around, in_service, is_deployment
from acclimate._errors import UsageError, listing
from acclimate._files import StrPath, write_bytes
from acclimate._loading.load import as_model
from acclimate._loading.model import Model
from acclimate._models.identity import memory_of_export
from acclimate._models.lineage import HistoryStep
from acclimate._models.sites import Memory, Site
from acclimate._models.storage import MODEL_FILE, model_folder, read_classes_and_memory, refuse_damaged_model
from acclimate._output.folder import Output
from acclimate._output.layout import EARLIER, GIVEN, MODEL_FILES, UNADAPTED, files_of_model, run_around, stored_id
from acclimate._publishing import read_whole
from acclimate._runs.inheritance import memory_with_answers


@dataclass(frozen=True)
class History:
    """A model's sites and the steps that made it, as `history --json` prints them.

    Attributes:
        id: The model's ID.
        sites: The source first. Each has its `name`, its `status`, how many `images` and `labels` the model remembers
            of it, its usual class `shares`, its `estimated_accuracy` and what was `measured`. The status is "served",
            "left" (the model has since been adapted away from it) or "seen" (it was never adapted to).
        steps: The oldest first. Each has the `id` of the model that it made, its `action`, `date`, `parent`, `site`,
            `images`, `labels`, `decision`, `measurements` and `spec`, and the `folder` that still holds that model.
        go_back: The command that brings back the latest earlier model that can still be found.
        others: By ID, the folders beside it that hold models which are none of its steps, such as one that an update
            replaced. `back_to` takes these too.
        promotions: For a deployment, each model that has gone into service, the oldest first: its `id`, the `date`,
            `how` ("deployed", "confirmed", "rolled-back" or "threshold"), the `site` that confirmed it, and its
            `precision`.
    """

    id: str
    sites: list[dict[str, Any]]
    steps: list[dict[str, Any]]
    go_back: str | None
    others: dict[str, str]
    promotions: list[dict[str, Any]]


def history(
    model: Model | StrPath, *, back_to: str | None = None, output: StrPath | None = None, force: bool = False
) -> History:
    """Return a model's sites and the steps that made it, or bring back an earlier model.

    Args:
        model: A model, a run, a deployment or an export.
        back_to: The `id` of an earlier step, or its start. That step's model is written to `output`, and its history
            is returned. With no `output`, a deployment puts it back into service.
        force: Replace the model in `output`, which is kept in a folder inside it.

    Raises:
        UsageError: The model of that step is no longer where it was.
    """
    path = Path(model).expanduser() if isinstance(model, str | os.PathLike) else None
    if path and is_deployment(path):
        if back_to is not None and (output is None or Path(output).expanduser().resolve() == path.resolve()):
            _roll_back(Deployment(path), back_to)
            return history(path)
        if back_to is None and output is None:
            return _of_deployment(Deployment(path))
    if (back_to is None) != (output is None):
        raise UsageError("To go back, give both --back-to and -o. With neither, this shows the history.")
    folder, classes, memory = _opened(model)
    folders = _folders_by_id(folder, memory.steps)
    if back_to is not None and output is not None:
        _copy(_folder_of(back_to, memory.steps, folders), output, force)
        return history(output)
    steps = [
        step.model_dump(exclude={"parent_folder", "run_folder"}) | {"folder": folders.get(step.id)}
        for step in memory.steps
    ]
    others = _set_aside(folder, folders, memory.steps)
    # The latest earlier step comes first, and then any model that was set aside.
    earlier = [step.id for step in reversed(memory.steps[:-1]) if step.id in folders] + list(others)
    return History(
        id=memory.steps[-1].id,
        sites=list(_site_rows(memory.sites, classes)),
        steps=steps,
        go_back=_command_to_go_back(model, folder, earlier[0]) if folder and earlier else None,
        others=others,
        promotions=[],
    )


def _of_deployment(deployment: Deployment) -> History:
    """The history of the model in service, with the answers that no model in service has learned yet."""
    found = history(deployment.current)
    sites = found.sites
    if candidate := Candidate.of(deployment):
        classes, memory = candidate.evidence()
        sites = list(_site_rows(memory.sites, known_classes(classes)))
    earlier = deployment.earlier_ids
    go_back = deployment.rollback_command(earlier[0]) if earlier else None
    promotions = [promotion.model_dump() for promotion in deployment.state.promotions]
    return replace(found, sites=sites, go_back=go_back, promotions=promotions)


def _roll_back(deployment: Deployment, wanted: str) -> None:
    """Only a model that has been in service can come back in this way."""
    kept = deployment.earlier_ids
    matches = [model_id for model_id in kept if wanted and model_id.startswith(wanted)]
    if wanted and not matches and deployment.model_id.startswith(wanted):
        # It is in service already.
        return
    if len(matches) != 1:
        choice = f"Choose one of these, the latest first: {listing(kept, 20)}." if kept else "It has had no other."
        raise UsageError(
            f"{wanted!r} is not the ID of exactly one earlier model that {deployment.path} keeps. {choice}"
        )
    roll_back(deployment, deployment.earlier_model(matches[0]))


def _command_to_go_back(model: Model | StrPath, folder: Path, earlier_id: str) -> str:
    """The command that writes an earlier model beside this one, with the paths spelt as the user spelt them."""
    shown = Path(model).expanduser() if isinstance(model, str | os.PathLike) else folder
    home = _run_or_model(folder)
    output = home.with_name(f"model-{earlier_id}")
    if shown.absolute() == home:
        output = shown.parent / output.name
    return shlex.join(["acclimate", "history", str(shown), "--back-to", earlier_id, "-o", str(output)])


def _run_or_model(folder: Path) -> Path:
    """The RUN or the DEPLOYMENT that a model's folder is in or, with none, that folder."""
    return run_around(folder) or deployment_around(folder) or folder


def _opened(model: Any) -> tuple[Path | None, list[str], Memory]:
    """A model's folder, classes and memory. A stored model is not built, so one that was wrapped needs no module."""
    path = in_service(Path(model).expanduser().absolute()) if isinstance(model, str | os.PathLike) else None
    stored = read_whole(path, _stored_classes_and_memory) if path else None
    if path and stored:
        folder = model_folder(path)
        classes, memory = stored
    else:
        exported = memory_of_export(path) if path else Memory()
        if exported.steps:
            return None, [], exported
        given = as_model(model)
        folder, classes, memory = given._folder, given.classes, given._memory
    return folder, known_classes(classes), memory_with_answers(folder, memory, classes)


def _stored_classes_and_memory(path: Path) -> tuple[list[str], Memory] | None:
    folder = model_folder(path)
    return read_classes_and_memory(folder) if folder else None


def _site_rows(sites: Sequence[Site], classes: list[str]) -> Iterator[dict[str, Any]]:
    """A row for each site. If it has changed its look, that describes the look that is served, or else the latest."""
    for name in dict.fromkeys(site.name for site in sites):
        looks = [site for site in sites if site.name == name]
        site = max(reversed(looks), key=lambda look: look.is_served)
        counts = site.class_counts(len(classes))
        yield {
            "name": name,
            "status": site.status.value,
            "images": int(counts.sum()),
            "labels": len({key for look in looks for key in look.labels}),
            "shares": dict(zip(classes, (counts / counts.sum()).tolist(), strict=True)) if counts.any() else None,
            "estimated_accuracy": site.accuracy,
            "measured": site.measured.as_json() if site.measured else None,
        }


def _folders_by_id(folder: Path | None, steps: Sequence[HistoryStep]) -> dict[str, str]:
    """The folder of each model that can be found from this one, by its ID."""
    # A RUN's copy of its parent is named only where the parent itself is gone.
    places = sorted(_places_to_look(folder, steps), key=lambda place: place.name in (UNADAPTED, GIVEN))
    found: dict[str, str] = {}
    for place in places:
        model_id = stored_id(place) if (place / MODEL_FILE).is_file() else None
        if model_id:
            found.setdefault(model_id, str(place))
    return found


def _places_to_look(folder: Path | None, steps: Sequence[HistoryStep]) -> list[Path]:
    """Where each step read and wrote, the same names beside this model in case a project has moved, and their runs."""
    recorded = [Path(place) for step in steps for place in (step.parent_folder, step.run_folder) if place]
    places = recorded[::-1]
    if folder:
        project = _run_or_model(folder).parent
        moved = [project / Path(*place.parts[-depth:]) for place in recorded for depth in (1, 2)]
        places = [folder, *places, *moved]
    for place in dict.fromkeys(places):
        places += sorted(file.parent for file in _run_or_model(place).glob(f"*/{MODEL_FILE}"))
    return list(dict.fromkeys(places))


def _set_aside(folder: Path | None, folders: dict[str, str], steps: Sequence[HistoryStep]) -> dict[str, str]:
    """Those of the `folders` that this run or model keeps as copies, and that are none of its steps."""
    if folder is None:
        return {}
    home = _run_or_model(folder)
    own_ids = {step.id for step in steps}
    return {
        model_id: place
        for model_id, place in folders.items()
        if model_id not in own_ids and Path(place).parent == home and Path(place).name.startswith((EARLIER, UNADAPTED))
    }


def _folder_of(wanted: str, steps: Sequence[HistoryStep], folders: dict[str, str]) -> Path:
    """The folder of the one model whose ID starts with `wanted`."""
    ids = dict.fromkeys([*(step.id for step in steps), *folders])
    matches = [model_id for model_id in ids if wanted and model_id.startswith(wanted)]
    if len(matches) != 1:
        known = listing((step.id for step in reversed(steps)), 20)
        raise UsageError(
            f"{wanted!r} is not the ID of exactly one model. Choose one of these, which are the latest: {known}."
        )
    (model_id,) = matches
    if model_id not in folders:
        recorded = [step.parent_folder for step in steps if step.parent == model_id and step.parent_folder]
        was = f" It was in {recorded[0]}." if recorded else ""
        raise UsageError(
            f"The model {model_id} cannot be found, and it cannot be rebuilt, since a model does not store the "
            f"weights of earlier ones.{was}"
        )
    return Path(folders[model_id])


def _copy(model: Path, output: StrPath, force: bool) -> None:
    """Publish a stored model in `output`. A model that is there is set aside."""
    folder = Output(output, MODEL_FILES, force, [model])
    run = run_around(folder.path.absolute())
    if run and folder.path.exists():
        raise UsageError(
            f"{folder.path} is a part of the run {run}, whose other files describe it. Choose a new folder."
        )
    folder.to_set_aside = ["."]
    with folder.working():
        read_whole(model, partial(_copy_files, folder.staging))
        refuse_damaged_model(folder.staging)


def _copy_files(staging: Path, place: Path) -> None:
    """Copy a model's files into an emptied `staging`, since `read_whole` may call this again."""
    shutil.rmtree(staging, ignore_errors=True)
    staging.mkdir()
    for name in files_of_model(place):
        write_bytes(staging / name, (place / name).read_bytes())
