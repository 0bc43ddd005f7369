"""`adapt`: a better model for unlabelled images, and the evidence."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from acclimate._auto.plan import AutoPlan, plan_any, with_extras
from acclimate._auto.prior import given_prior, with_prior
from acclimate._auto.prompts import given_descriptions
from acclimate._data.images import Images
from acclimate._data.labels import known_classes, open_labelled
from acclimate._data.reading import Reading
from acclimate._data.target_labels import as_several
from acclimate._defaults import DEFAULT_BUDGET, DEFAULT_NAMER, DEFAULT_TEACHER
from acclimate._files import StrPath, write_json
from acclimate._fitting.fit import Data
from acclimate._fitting.plan import Request
from acclimate._fitting.workbench import Workbench
from acclimate._progress import is_first_process
from acclimate._result import Result
from acclimate._workflows.auto_job import job_for
from acclimate._workflows.carrying_out import carried_out
from acclimate._workflows.guard import files_of
from acclimate._workflows.model import Model
from acclimate._workflows.output import BEST_GUESS, RUN_FILE, RUN_FILES, Output, resumable
from acclimate._workflows.predictions import Predictions
from acclimate._workflows.rounds import gather_labels
from acclimate._workflows.run import Run, write_models
from acclimate._workflows.run_files import request_record, write_evidence
from acclimate._workflows.starting import open_start


def adapt(
    model: Model | StrPath,
    images: Any,
    output: StrPath | None = None,
    *,
    method: str = "auto",
    plugins: Sequence[str] = (),
    settings: Mapping[str, Any] | None = None,
    source: Any = None,
    labelled: Any = None,
    teacher: StrPath | None = DEFAULT_TEACHER,
    namer: StrPath | None = DEFAULT_NAMER,
    describe: StrPath | Mapping[str, str] | None = None,
    unknown: bool = False,
    keep_source: bool = False,
    budget: float = DEFAULT_BUDGET,
    prior: StrPath | Mapping[str, float] | None = None,
    tune: str | None = None,
    recipe: str | None = None,
    epochs: int | None = None,
    batch_size: int | None = None,
    seed: int = 0,
    device: str = "auto",
    skip_bad: bool = False,
    force: bool = False,
    backbone: StrPath | None = None,
    classes: StrPath | Sequence[str] | None = None,
    reading: Reading | None = None,
) -> Run:
    """Adapt a model to unlabelled images. The model that is passed in does not change.

    Args:
        model: Any model, or a table of a model's predictions for these images.
        images: A folder, a list file, an .npz, an array or a Dataset. Labels in it are never read.
        output: A folder for the model, its predictions and the report. With one, an interrupted run resumes.
        method: "auto" tries several and may return the model unchanged. See `acclimate.methods()` for the rest.
        settings: Options by their full names, such as {"elr.beta": 0.7}.
        source: The labelled source images. auto makes a profile of them. A source-free method only reports its
            accuracy on them.
        labelled: A few labelled target images, or a list of such sets. auto also keeps the labels of earlier
            rounds: those of `model` if it is a run, and, where new ones are given, those in `output`.
        teacher: For auto, a second backbone. None or "none" needs no network.
        namer: For auto, an image-text model that reads the class names. It is skipped if it cannot be loaded.
        describe: For the namer, a description of each class: a mapping, or a `label,description` table.
        unknown: For auto: keep images of no known class out of teaching, and give the model a last class,
            "(unknown)". A model that has it keeps it.
        keep_source: For auto: make one model for both sites. It needs `source` or a profile.
        budget: For auto, the minutes that tuning deeper than the head may take.
        prior: The target's class shares: "uniform", "estimate", a mapping, or a `label,share` table.
        tune: "head", "last", "norm" or "all". The default is "head"; auto goes deeper where it helps.
        backbone: Only ask `model`, and teach a student on this backbone. An ONNX model or a table always gets a
            student, by default on DINOv2-small.
        classes: For a table of predictions, all the model's classes, as a list or a file.
    """
    started = time.monotonic()
    request = Request(tune, recipe, epochs, batch_size, seed, settings or {})
    plugins = [plugins] if isinstance(plugins, str) else plugins
    labelled = as_several(labelled)
    plan = plan_any(method, plugins, request, source is not None, bool(labelled), teacher, budget)
    plan = with_extras(plan, unknown, keep_source)
    is_auto = isinstance(plan, AutoPlan)
    # Equal shares are what a named method assumes anyway, and auto estimates the shares anyway.
    prior = None if prior == ("estimate" if is_auto else "uniform") else prior
    plan = plan if prior is None else with_prior(plan, request)
    tables = [f"{choice.kind.table}.csv" for choice in getattr(plan, "choices", ()) if choice.kind.table]
    given = [model, images, source, *labelled, teacher, namer, describe, prior, backbone, classes]
    folder = None if output is None else Output(output, (*tables, *RUN_FILES), force, given)
    bench, path = Workbench(device), folder.path if folder else None
    start = open_start(bench, model, images, backbone, classes, reading, seed, skip_bad)
    if isinstance(plan, AutoPlan) and start.model and start.model._classifier.rejects:
        plan = replace(plan, unknown=True)
    names = known_classes(start.student.classes) if is_auto else start.student.classes
    shares = None if prior in (None, "estimate") else given_prior(prior, names)
    descriptions = given_descriptions(describe, names)
    # The source is read as the model was trained, whatever a flag says of the new images.
    rules = start.rules.following(start.rules.stored)
    old_site = None if source is None else open_labelled(source, names, rules)
    earlier = [model, path if labelled else None] if is_auto else []
    labels = gather_labels(labelled, earlier, path, start.target, names)
    known, of_no_class = labels.by_kind(names)
    data = Data(start.target, old_site, known, shares, of_no_class)
    if folder:
        folder.spare([start.target, old_site, labels.labelled])
    strategy = job_for(bench, start, data, plan, teacher, namer, descriptions) if isinstance(plan, AutoPlan) else plan

    resolved = plan.describe() | {"recipe": recipe, "prior": prior if shares is None else shares.tolist()}
    parts = {"source": old_site, "labelled": known, "labelled unknown": of_no_class}
    inputs = start.fingerprints | {name: part.fingerprint for name, part in parts.items() if part}
    # The namer is no part of this: a checkpoint of teaching is named by what it teaches.
    with resumable(folder, bench, resolved | inputs | ({"prior": None} if prior == "uniform" else {})):
        checked = time.monotonic()
        saved, result, details = carried_out(bench, start, data, strategy, prior == "estimate", seed)
        details |= {"settings": resolved | details["settings"], "inputs": inputs}
        details["timings"] = {"checking": checked - started, "adapting": time.monotonic() - checked}
        predictions = _predictions(result, start.target, saved["model"].classes)
        result = replace(result, labels=labels.to_keep)
        if folder and is_first_process():
            again = vars(request) | {"method": method, "plugins": list(plugins), "budget": budget, "source": source}
            again |= {"teacher": teacher, "namer": namer, "describe": descriptions, "unknown": unknown}
            again |= {"keep_source": keep_source, "backbone": backbone if start.model else None}
            again["prior"] = prior if shares is None or prior == "uniform" else details["prior"]
            result = replace(result, request=request_record(again, start.target, folder.path))
            write_models(folder.staging, saved)
            predictions.save(folder.staging / "predictions.csv")
            write_evidence(folder, result, data, details["settings"] | details["versions"])
            details["timings"]["total"] = time.monotonic() - started
            write_json(folder.staging / RUN_FILE, details)
    adapted = saved["model"]._at(path)
    guess = saved[BEST_GUESS]._at(path and path / BEST_GUESS) if BEST_GUESS in saved else None
    predictions = replace(predictions, _inputs=[file for part in (adapted, *given) for file in files_of(part)])
    return Run(adapted, predictions, details["verdict"], details["warnings"], details, path, result, guess)


def _predictions(result: Result, target: Images, classes: list[str]) -> Predictions:
    order, names = target.given_order, target.names
    return Predictions._of([names[i] for i in order], result.after[order, : len(classes)], classes, target.skipped)
