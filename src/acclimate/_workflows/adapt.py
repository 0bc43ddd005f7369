"""`adapt`: a better model for unlabelled images, and the evidence."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from acclimate._auto.job import Job
from acclimate._auto.plan import AutoPlan, plan_any
from acclimate._auto.prior import given_prior, with_estimated_prior, with_prior
from acclimate._auto.results import run_method
from acclimate._auto.strategy import run_auto
from acclimate._auto.teacher import Teacher
from acclimate._data.images import open_images
from acclimate._data.labels import open_labelled
from acclimate._defaults import DEFAULT_BUDGET, DEFAULT_TEACHER
from acclimate._engine.component import Capability
from acclimate._environment import describe_environment
from acclimate._files import StrPath, write_json
from acclimate._fitting.fit import Data
from acclimate._fitting.plan import Plan, Request
from acclimate._fitting.workbench import Workbench
from acclimate._models.storage import FORMAT_VERSION, write_model
from acclimate._progress import is_first_process
from acclimate._report import wording
from acclimate._result import Reason, Result
from acclimate._workflows.guard import ReadFromFiles, files_of
from acclimate._workflows.model import Model, as_model
from acclimate._workflows.output import RUN_FILE, RUN_FILES, Output, resumable
from acclimate._workflows.predictions import Predictions
from acclimate._workflows.run_files import write_evidence


@dataclass(frozen=True, eq=False)
class Run(ReadFromFiles):
    """The result of `adapt`.

    Attributes:
        verdict: What was done and why, in plain words.
        details: The content of run.json.
        path: The folder that it was saved in, if any.
    """

    model: Model
    predictions: Predictions
    verdict: str
    warnings: list[str]
    details: dict[str, Any] = field(repr=False)
    path: Path | None
    _result: Result = field(default=None, repr=False)  # type: ignore[assignment]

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
        source: The labelled source images. A source-free method only reports its accuracy on them.
        labelled: A few labelled target images.
        teacher: For auto, a second backbone. None or "none" needs no network.
        budget: For auto, the minutes that tuning deeper than the head may take.
        prior: The target's class shares: "uniform", "estimate", a mapping, or a `label,share` table.
        tune: "head", "last", "norm" or "all". The default is "head"; auto goes deeper where it helps.
    """
    started = time.monotonic()
    request = Request(tune, recipe, epochs, batch_size, seed, settings or {})
    plugins = [plugins] if isinstance(plugins, str) else plugins
    plan = plan_any(method, plugins, request, source is not None, labelled is not None, teacher, budget)
    prior = None if prior == "uniform" else prior
    plan = plan if prior is None else with_prior(plan, request)
    tables = [f"{choice.kind.table}.csv" for choice in getattr(plan, "choices", ()) if choice.kind.table]
    given = [model, images, source, labelled, teacher, prior]
    folder = None if output is None else Output(output, (*tables, *RUN_FILES), force, given)
    bench, start = Workbench(device), as_model(model)._classifier
    shares = None if prior in (None, "estimate") else given_prior(prior, start.classes)
    known = [None if part is None else open_labelled(part, start.classes, skip_bad) for part in (source, labelled)]
    data = Data(open_images(images, skip_bad), known[0], known[1], shares)
    if folder:
        folder.spare([data.target, *known])
    guide = None
    if isinstance(plan, AutoPlan) and plan.teacher and data.target.are_pictures:
        guide = teacher if isinstance(teacher, Teacher) else Teacher(plan.teacher, bench.runtime)

    resolved = plan.describe() | {"recipe": recipe, "prior": prior if shares is None else shares.tolist()}
    inputs = {"model": start.fingerprint, "images": data.target.fingerprint}
    inputs |= {name: part.fingerprint for name, part in zip(("source", "labelled"), known, strict=True) if part}
    with resumable(folder, bench, resolved | inputs):
        checked = time.monotonic()
        if prior == "estimate":
            data = with_estimated_prior(bench, start, data)
        if isinstance(plan, AutoPlan):
            classifier, result = run_auto(Job(bench, start, data, plan, guide), student=start)
        else:
            classifier, result = run_method(bench, start, data, plan)
        details: dict[str, Any] = {"format_version": FORMAT_VERSION, "settings": resolved | result.settings}
        if result.was_judged:
            details["settings"]["chosen"] = result.chosen
        if data.source and isinstance(plan, Plan) and not plan.needs(Capability.SOURCE):
            before, after = (bench.accuracy(each.for_domain("source"), data.source) for each in (start, classifier))
            details["source_accuracy"] = kept = {"before": before, "after": after}
            result = replace(result, reasons=[*result.reasons, Reason("source-accuracy", kept)])
        details |= {"inputs": inputs, **_summary(result, data), **describe_environment(bench.runtime.device)}
        details["timings"] = {"checking": checked - started, "adapting": time.monotonic() - checked}
        order, names = data.target.given_order, data.target.names
        predictions = Predictions._of(
            [names[i] for i in order], result.after[order], result.classes, data.target.skipped
        )
        if folder and is_first_process():
            write_model(classifier, folder.staging / "model")
            predictions.save(folder.staging / "predictions.csv")
            write_evidence(folder, result, data, details["settings"] | details["versions"])
            details["timings"]["total"] = time.monotonic() - started
            write_json(folder.staging / RUN_FILE, details)
    path = folder.path if folder else None
    adapted = Model(classifier, home=path)
    predictions = replace(predictions, _inputs=[file for part in (adapted, *given) for file in files_of(part)])
    return Run(adapted, predictions, details["verdict"], details["warnings"], details, path, result)


def _summary(result: Result, data: Data) -> dict[str, Any]:
    sets = [data.target, *(part.images for part in (data.source, data.labelled) if part)]
    return {
        "verdict": f"{wording.headline(result)} {wording.explanation(result)}",
        "warnings": wording.warnings(result),
        "images": len(data.target),
        "changed": int((result.before.argmax(1) != result.after.argmax(1)).sum()),
        "skipped": {name: reason for images in sets for name, reason in images.skipped.items()},
        "candidates": wording.candidate_rows(result),
        "history": result.history,
        "prior": None if data.prior is None else dict(zip(result.classes, data.prior.tolist(), strict=True)),
    }
