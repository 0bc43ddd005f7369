"""`adapt`: a better model for unlabelled images, and the evidence."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, cast

from acclimate._auto.plan import AutoPlan, plan_any
from acclimate._auto.prior import given_prior, with_estimated_prior, with_prior
from acclimate._auto.prompts import given_descriptions
from acclimate._auto.results import run_method
from acclimate._auto.strategy import run_auto
from acclimate._data.images import open_images
from acclimate._data.labels import open_labelled
from acclimate._data.target_labels import as_several
from acclimate._defaults import DEFAULT_BUDGET, DEFAULT_NAMER, DEFAULT_TEACHER
from acclimate._engine.component import Capability
from acclimate._environment import describe_environment
from acclimate._files import StrPath, write_json
from acclimate._fitting.fit import Data
from acclimate._fitting.plan import Plan, Request
from acclimate._fitting.workbench import Workbench
from acclimate._models.storage import FORMAT_VERSION, write_model
from acclimate._models.trained_on import with_images
from acclimate._progress import is_first_process
from acclimate._report import wording
from acclimate._result import Reason, Result
from acclimate._workflows.auto_job import job_for, with_profile
from acclimate._workflows.guard import ReadFromFiles, files_of
from acclimate._workflows.model import Model, as_model
from acclimate._workflows.output import BEST_GUESS, RUN_FILE, RUN_FILES, UNADAPTED, Output, resumable
from acclimate._workflows.predictions import Predictions
from acclimate._workflows.rounds import gather_labels
from acclimate._workflows.run_files import request_record, write_evidence


@dataclass(frozen=True, eq=False)
class Run(ReadFromFiles):
    """The result of `adapt`.

    Attributes:
        verdict: What was done and why, in plain words.
        details: The content of run.json.
        path: The folder that it was saved in, if any.
        best_guess: Where the decision is "unsure", the adapted model that was not adopted.
    """

    model: Model
    predictions: Predictions
    verdict: str
    warnings: list[str]
    details: dict[str, Any] = field(repr=False)
    path: Path | None
    _result: Result = field(default=None, repr=False)  # type: ignore[assignment]
    best_guess: Model | None = None

    @property
    def decision(self) -> str:
        """One of "adopt", "keep" and "unsure". Unless it is "adopt", `model` is the one that was given."""
        return str(self.details["decision"])

    @property
    def unreliable(self) -> bool:
        """Whether `model` is probably poor on these images, even if it is better than before."""
        return bool(self.details["unreliable"])

    @property
    def estimated_accuracy(self) -> dict[str, float] | None:
        """With a profile, "before" and "after", from 0 to 1. These are estimates made without labels."""
        return self.details["estimated_accuracy"]

    def _files_read(self) -> list[Path]:
        return self.model._files_read()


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
) -> Run:
    """Adapt a model to unlabelled images. The model that is passed in does not change.

    Args:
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
        budget: For auto, the minutes that tuning deeper than the head may take.
        prior: The target's class shares: "uniform", "estimate", a mapping, or a `label,share` table.
        tune: "head", "last", "norm" or "all". The default is "head"; auto goes deeper where it helps.
    """
    started = time.monotonic()
    request = Request(tune, recipe, epochs, batch_size, seed, settings or {})
    plugins = [plugins] if isinstance(plugins, str) else plugins
    labelled = as_several(labelled)
    plan = plan_any(method, plugins, request, source is not None, bool(labelled), teacher, budget)
    is_auto = isinstance(plan, AutoPlan)
    # Equal shares are what a named method assumes anyway, and auto estimates the shares anyway.
    prior = None if prior == ("estimate" if is_auto else "uniform") else prior
    plan = plan if prior is None else with_prior(plan, request)
    tables = [f"{choice.kind.table}.csv" for choice in getattr(plan, "choices", ()) if choice.kind.table]
    given = [model, images, source, *labelled, teacher, namer, describe, prior]
    folder = None if output is None else Output(output, (*tables, *RUN_FILES), force, given)
    bench, original = Workbench(device), as_model(model)
    start = original._classifier
    shares = None if prior in (None, "estimate") else given_prior(prior, start.classes)
    descriptions = given_descriptions(describe, start.classes)
    old_site, target = (
        None if source is None else open_labelled(source, start.classes, skip_bad),
        open_images(images, skip_bad),
    )
    path = folder.path if folder else None
    earlier = [model, path if labelled else None] if is_auto else []
    labels = gather_labels(labelled, earlier, path, target, start.classes, skip_bad)
    known = [old_site, labels.labelled]
    data = Data(target, old_site, labels.labelled, shares)
    if folder:
        folder.spare([target, *known])
    job = job_for(bench, original, data, plan, teacher, namer, descriptions) if isinstance(plan, AutoPlan) else None

    resolved = plan.describe() | {"recipe": recipe, "prior": prior if shares is None else shares.tolist()}
    inputs = {"model": start.fingerprint, "images": data.target.fingerprint}
    inputs |= {name: part.fingerprint for name, part in zip(("source", "labelled"), known, strict=True) if part}
    # The namer is no part of this: a checkpoint of teaching is named by what it teaches.
    with resumable(folder, bench, resolved | inputs | ({"prior": None} if prior == "uniform" else {})):
        checked, profile = time.monotonic(), original._profile
        if job:
            job, found = with_profile(job)
            models, result = run_auto(job, student=start)
            result = replace(result, reasons=[*result.reasons, *found])
            profile = job.profile if job.profile and job.teacher else profile
            resolved |= {"namer": job.namer and job.namer.name, "chosen": result.chosen}
        else:
            data = with_estimated_prior(bench, start, data) if prior == "estimate" else data
            models, result = run_method(bench, start, data, cast(Plan, plan))
        details: dict[str, Any] = {"format_version": FORMAT_VERSION, "settings": resolved | result.settings}
        if data.source and isinstance(plan, Plan) and not plan.needs(Capability.SOURCE):
            before, after = (bench.accuracy(each.for_domain("source"), data.source) for each in (start, models.chosen))
            details["source_accuracy"] = kept = {"before": before, "after": after}
            result = replace(result, reasons=[*result.reasons, Reason("source-accuracy", kept)])
        details |= {"inputs": inputs, **_summary(result, data), **describe_environment(bench.runtime.device)}
        details["timings"] = {"checking": checked - started, "adapting": time.monotonic() - checked}
        order, names = data.target.given_order, data.target.names
        predictions = Predictions._of(
            [names[i] for i in order], result.after[order], result.classes, data.target.skipped
        )
        taught = [
            key
            for part in (None if "source_accuracy" in details else old_site, labels.labelled)
            if part
            for key in part.images.hashes
        ]
        learned = with_images(original._training, labelled=taught, unlabelled=target.hashes)
        training = original._training if models.chosen is start else learned
        result = replace(result, labels=labels.to_keep)
        if folder and is_first_process():
            again = vars(request) | {"method": method, "plugins": list(plugins), "budget": budget}
            again |= {"teacher": teacher, "namer": namer, "describe": descriptions, "source": source}
            again["prior"] = prior if shares is None or prior == "uniform" else details["prior"]
            result = replace(result, request=request_record(again, target, folder.path))
            write_model(models.chosen, folder.staging / "model", training, profile)
            if models.chosen is not start:
                write_model(start, folder.staging / UNADAPTED, original._training, profile)
            if models.best_guess:
                write_model(models.best_guess, folder.staging / BEST_GUESS, learned, profile)
            predictions.save(folder.staging / "predictions.csv")
            write_evidence(folder, result, data, details["settings"] | details["versions"])
            details["timings"]["total"] = time.monotonic() - started
            write_json(folder.staging / RUN_FILE, details)
    adapted = Model(models.chosen, training, path, profile)
    guess = Model(models.best_guess, learned, path and path / BEST_GUESS, profile) if models.best_guess else None
    predictions = replace(predictions, _inputs=[file for part in (adapted, *given) for file in files_of(part)])
    return Run(adapted, predictions, details["verdict"], details["warnings"], details, path, result, guess)


def _summary(result: Result, data: Data) -> dict[str, Any]:
    sets = [data.target, *(part.images for part in (data.source, data.labelled) if part)]
    return {
        "decision": result.decision,
        "unreliable": result.unreliable,
        "estimated_accuracy": {when: result.estimates[when] for when in ("before", "after")}
        if result.estimates
        else None,
        "verdict": wording.verdict(result),
        "warnings": wording.warnings(result),
        "images": len(data.target),
        "changed": int((result.before.argmax(1) != result.after.argmax(1)).sum()),
        "skipped": {name: reason for images in sets for name, reason in images.skipped.items()},
        "candidates": wording.candidate_rows(result),
        "history": result.history,
        "prior": None if data.prior is None else dict(zip(result.classes, data.prior.tolist(), strict=True)),
    }
