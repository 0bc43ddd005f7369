"""Running a `RunSpec`: reading its inputs, adapting, and writing the RUN."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from torch.nn import functional

from acclimate._auto.prior import given_prior, source_prior
from acclimate._auto.prompts import given_descriptions
from acclimate._data.labels.labelled import open_labelled
from acclimate._data.unmatched import refuse_unmatched
from acclimate._files import StrPath
from acclimate._fitting.fit import Data
from acclimate._fitting.workbench import Workbench
from acclimate._models.backbone_files import SharedBackbones
from acclimate._progress import Stage, is_first_process, reach
from acclimate._workflows.auto_strategy import Auto, loaded_teacher
from acclimate._workflows.confirming import Disagreements
from acclimate._workflows.guard import files_of
from acclimate._workflows.layout import BEST_GUESS, GIVEN, MODEL, RUN_FILES, TEACHER_MODEL, UNADAPTED, run_around
from acclimate._workflows.model import Model
from acclimate._workflows.near_chance import with_preprocessing_checked
from acclimate._workflows.outcome import outcome_of
from acclimate._workflows.output import Output, resumable
from acclimate._workflows.problem import RunContext, Strategy
from acclimate._workflows.run import Run, details_of
from acclimate._workflows.run_files import Listed, listed, predictions_of, request_record, write_run
from acclimate._workflows.run_labels import by_kind, gather_labels, open_given
from acclimate._workflows.spec import RunSpec, name_of
from acclimate._workflows.starting import open_start
from acclimate._workflows.switching import as_answers_say
from acclimate._workflows.viewing import readable_answers, view_of, viewed_details


@dataclass(frozen=True)
class Inputs:
    """The data of a run, as paths or in memory. `teacher` and `namer` may be loaded already.

    Attributes:
        listed: The names and the order to give the images in the predictions, if not their own.
        model_folder: Where the model came from, if it was not read from there.
        original: The user's own model, where `model` is that with new classes.
        choices: The arguments that were chosen on the page.
    """

    model: Any
    images: Any
    labelled: Sequence[Any] = ()
    source: Any = None
    classes: StrPath | Sequence[str] | None = None
    teacher: Any = None
    namer: Any = None
    listed: Listed | None = None
    model_folder: str | None = None
    original: Model | None = None
    choices: Mapping[str, Any] = field(default_factory=dict)


def run_output(path: StrPath, strategy: Strategy, force: bool, inputs: Sequence[Any]) -> Output:
    tables = [f"{kind.table}.csv" for kind in strategy.components if kind.table]
    return Output(path, (*tables, *RUN_FILES), force, inputs)


def places_of(spec: RunSpec, inputs: Inputs) -> list[Any]:
    data = [inputs.model, inputs.images, inputs.source, *inputs.labelled, inputs.classes]
    return [*data, spec.teacher, spec.namer, spec.describe, spec.prior, spec.backbone]


def run_spec(spec: RunSpec, strategy: Strategy, inputs: Inputs, folder: Output | None, device: str) -> Run:
    started, workbench, path = time.monotonic(), Workbench(device), folder.path if folder else None
    start = open_start(workbench, inputs.model, inputs.images, inputs.classes, spec)
    names = strategy.classes(start.student)
    prior = None if spec.prior == strategy.assumed_prior else spec.prior
    # A table that is called "source" was a prior before the word was.
    is_of_source = prior == "source" and not Path("source").is_file()
    shares = None if is_of_source or prior in (None, "estimate") else given_prior(prior, names)
    descriptions = given_descriptions(spec.describe, names)
    # The source is read as the model was trained, whatever a flag says of the new images.
    rules = start.rules.following(start.rules.stored)
    source = None if inputs.source is None else open_labelled(inputs.source, names, rules)
    if is_of_source:
        shares = source_prior(start.memory.profile, source)
        shares = functional.pad(shares, (0, len(names) - len(shares)))
    new_labels = open_given(inputs.labelled, start.target, names)
    refuse_unmatched(start.rules, has_labels=source is not None or bool(inputs.labelled))
    strategy = strategy.checked(start, source is not None)
    teacher = loaded_teacher(workbench, strategy.teacher, inputs.teacher, start)
    if teacher and isinstance(strategy, Auto) and strategy.find:
        teacher = teacher.in_fp32()
    labels = gather_labels(new_labels, start, path, names, teacher, strategy.uses_memory)
    known, of_no_class = by_kind(labels.pictured, names)
    if folder:
        folder.spare([start.target, source, labels.pictured])
        folder.memories = {MODEL: labels.left_behind} if labels.left_behind else {}
        folder.remembered = () if new_labels else ("labelled", "labelled unknown")

    settings = strategy.describe() | {"recipe": spec.recipe, "prior": prior if shares is None else shares.tolist()}
    parts = {"source": source, "labelled": known, "labelled unknown": of_no_class}
    prints = start.fingerprints | {name: part.fingerprint for name, part in parts.items() if part}
    # The namer is no part of this: a checkpoint of teaching is named by what it teaches.
    identity = settings | prints | {"site": spec.site, "earlier images": start.memory.fingerprint}
    # The record holds what was in the files that were named, since those may change.
    as_shares = prior if shares is None or prior == "uniform" else dict(zip(names, shares.tolist(), strict=True))
    recorded = replace(spec, describe=descriptions, prior=as_shares, backbone=spec.backbone if start.model else None)
    if teacher:
        recorded = replace(recorded, teacher=teacher.exact_name)
    with resumable(folder, workbench, identity | ({"prior": None} if prior == "uniform" else {})):
        checked = time.monotonic()
        given, student, original = start.ready(workbench, spec.seed)
        data, namer = Data(start.target, source, known, shares, of_no_class), inputs.namer or spec.namer
        places = inputs.model_folder or name_of(given._folder), str(path.absolute()) if path else None
        models, helpers = (given, student, original), (teacher, namer)
        context = RunContext(recorded, workbench, start, *models, data, labels.memory, *helpers, descriptions, *places)
        outcome = with_preprocessing_checked(outcome_of(strategy, context, labels), context)
        details = details_of(outcome, context, settings, start.fingerprints)
        details["timings"] = {"checking": checked - started, "adapting": time.monotonic() - checked}
        answers = readable_answers(outcome.result, path)
        outcome = as_answers_say(outcome, Disagreements(outcome.result).judge(answers))
        details["model_id"] = outcome.models[MODEL].id
        rows, result = inputs.listed or listed(start.target), outcome.result
        predictions = predictions_of(result, rows, outcome.models[MODEL], start.target.skipped)
        if folder:
            request = request_record(recorded, start.target, result, rows, folder.path, inputs.choices)
            result = replace(result, request=request)
        view = view_of(result, details, path, answers)
        details |= viewed_details(view)
        if folder and is_first_process():
            own = {name: inputs.original for name in (UNADAPTED, GIVEN) if inputs.original and name in outcome.models}
            learned_from = replace(outcome.solution.data, source=source)
            parent = inputs.model_folder or given._folder
            backbones = SharedBackbones(filter(None, [folder.path, parent and run_around(Path(parent))]))
            for name, model in (outcome.models | own).items():
                model._write(folder.staging / name, backbones)
            write_run(folder, view, predictions, learned_from, details, started)
        reach(Stage.PUBLISHING)
    adapted = outcome.models[MODEL]._at(path)
    others = {name: model._at(path and path / name) for name, model in outcome.models.items()}
    read = [file for part in (adapted, *places_of(spec, inputs)) for file in files_of(part)]
    return Run(
        adapted,
        replace(predictions, _inputs=read),
        details["verdict"],
        details["warnings"],
        details,
        path,
        result,
        others.get(BEST_GUESS),
        others.get(TEACHER_MODEL),
    )
