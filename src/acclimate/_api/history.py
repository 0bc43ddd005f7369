"""`history`: a model's sites and steps, and the way back to an earlier one."""

import os
import shlex
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from acclimate._data.labels.labelled import known_classes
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
    """What `history --json` prints.

    Attributes:
        id: The model's identity.
        sites: The source first. Each has its `name`, its `status`, how many `images` and `labels` the model remembers
            of it, its usual class `shares`, its `estimated_accuracy` and what was `measured`. The status is "served",
            "left" (the model has since been adapted away from it) or "seen" (it was never adapted to).
        steps: The oldest first. Each has the `id` of the model that it made, its `action`, `date`, `parent`, `site`,
            `images`, `labels`, `decision`, `measurements` and `spec`, and the `folder` that still holds that model.
        go_back: The command that brings back the latest earlier model that can still be found.
        others: By ID, the folders beside it that hold models which are none of its steps, such as one that an update
            replaced. `back_to` takes these too.
    """

    id: str
    sites: list[dict[str, Any]]
    steps: list[dict[str, Any]]
    go_back: str | None
    others: dict[str, str]


def history(
    model: Model | StrPath, *, back_to: str | None = None, output: StrPath | None = None, force: bool = False
) -> History:
    """Return a model's sites and the steps that made it, or bring back an earlier model.

    Args:
        model: A model, a run or an export.
        back_to: The `id` of an earlier step, or its start. That step's model is written to `output`, and its history
            is returned.
        force: Replace the model in `output`, which is kept in a folder inside it.

    Raises:
        UsageError: The model of that step is no longer where it was.
    """
    if (back_to is None) != (output is None):
        raise UsageError("To go back, give both --back-to and -o. With neither, this shows the history.")
    folder, classes, memory = _opened(model)
    folders = _folders_by_id(folder, memory.steps)
    if back_to is not None and output is not None:
        _copy(_folder_of(back_to, memory.steps, folders), output, force)
        return history(output)
    places = {"parent_folder", "run_folder"}
    steps = [step.model_dump(exclude=places) | {"folder": folders.get(step.id)} for step in memory.steps]
    others = _set_aside(folder, folders, memory.steps)
    earlier = next((step.id for step in reversed(memory.steps[:-1]) if step.id in folders), next(iter(others), None))
    command = None
    if earlier and folder:
        shown = Path(model).expanduser() if isinstance(model, str | os.PathLike) else folder
        home = run_around(folder) or folder
        beside = home.with_name(f"model-{earlier}")
        place = shown.parent / beside.name if shown.absolute() == home else beside
        command = shlex.join(["acclimate", "history", str(shown), "--back-to", earlier, "-o", str(place)])
    return History(memory.steps[-1].id, list(_site_rows(memory.sites, classes)), steps, command, others)


def _opened(model: Any) -> tuple[Path | None, list[str], Memory]:
    """A stored model is not built, so one that was wrapped needs no module."""
    path = Path(model).expanduser().absolute() if isinstance(model, str | os.PathLike) else None

    def stored(place: Path) -> tuple[list[str], Memory] | None:
        return read_classes_and_memory(folder) if (folder := model_folder(place)) else None

    if path and (found := read_whole(path, stored)):
        folder, (classes, memory) = model_folder(path), found
    elif path and (exported := memory_of_export(path)).steps:
        return None, [], exported
    else:
        given = as_model(model)
        folder, classes, memory = given._folder, given.classes, given._memory
    return folder, known_classes(classes), memory_with_answers(folder, memory, classes)


def _site_rows(sites: Sequence[Site], classes: list[str]) -> Iterator[dict[str, Any]]:
    """A site that has changed its look is one row, which describes the look that is served, or else the latest."""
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
            "measured": site.measured,
        }


def _folders_by_id(folder: Path | None, steps: Sequence[HistoryStep]) -> dict[str, str]:
    """Models are looked for where each step read and wrote, and beside this one in case a project has moved."""
    parents = [Path(place) for step in steps for place in (step.parent_folder, step.run_folder) if place]
    places = [*filter(None, [folder]), *reversed(parents)]
    if folder:
        project = (run_around(folder) or folder).parent
        places += [project / Path(*parent.parts[-depth:]) for parent in parents for depth in (1, 2)]
    for place in dict.fromkeys(places):
        places += sorted(file.parent for file in (run_around(place) or place).glob(f"*/{MODEL_FILE}"))
    found: dict[str, str] = {}
    # A RUN's copy of its parent is named only where the parent itself is gone.
    for place in sorted(dict.fromkeys(places), key=lambda place: place.name in (UNADAPTED, GIVEN)):
        if (place / MODEL_FILE).is_file() and (identity := stored_id(place)):
            found.setdefault(identity, str(place))
    return found


def _set_aside(folder: Path | None, folders: dict[str, str], steps: Sequence[HistoryStep]) -> dict[str, str]:
    home, own = folder and (run_around(folder) or folder), {step.id for step in steps}
    inside = {identity: Path(place) for identity, place in folders.items() if Path(place).parent == home}
    return {
        identity: str(place)
        for identity, place in inside.items()
        if identity not in own and place.name.startswith((EARLIER, UNADAPTED))
    }


def _folder_of(wanted: str, steps: Sequence[HistoryStep], folders: dict[str, str]) -> Path:
    identities = dict.fromkeys([*(step.id for step in steps), *folders])
    matches = [identity for identity in identities if wanted and identity.startswith(wanted)]
    if len(matches) != 1:
        known = listing((step.id for step in reversed(steps)), 20)
        raise UsageError(
            f"{wanted!r} is not the ID of exactly one model. Choose one of these, which are the latest: {known}."
        )
    if matches[0] not in folders:
        was = next(
            (f" It was in {step.parent_folder}." for step in steps if step.parent == matches[0] and step.parent_folder),
            "",
        )
        raise UsageError(
            f"The model {matches[0]} cannot be found, and it cannot be rebuilt, since a model does not store the "
            f"weights of earlier ones.{was}"
        )
    return Path(folders[matches[0]])


def _copy(model: Path, output: StrPath, force: bool) -> None:
    folder = Output(output, MODEL_FILES, force, [model])
    if folder.path.exists() and (run := run_around(folder.path.absolute())):
        raise UsageError(
            f"{folder.path} is a part of the run {run}, whose other files describe it. Choose a new folder."
        )
    folder.to_set_aside = ["."]
    with folder.working():
        read_whole(model, partial(_copy_files, folder.staging))
        refuse_damaged_model(folder.staging)


def _copy_files(staging: Path, place: Path) -> None:
    shutil.rmtree(staging, ignore_errors=True)
    staging.mkdir()
    for name in files_of_model(place):
        write_bytes(staging / name, (place / name).read_bytes())
