"""`adapt`: a better model for unlabelled images, and the evidence."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from acclimate._auto.pool import AutoPlan, plan_any
from acclimate._auto.prior import given_prior, with_estimated_prior, with_prior
from acclimate._auto.search import search
from acclimate._auto.teacher import Teacher
from acclimate._data.images import open_images
from acclimate._data.labels import open_labelled
from acclimate._defaults import DEFAULT_BUDGET, DEFAULT_TEACHER
from acclimate._environment import describe_environment
from acclimate._files import StrPath, write_json
from acclimate._fitting.fit import Data, fit_target
from acclimate._fitting.plan import Plan, Request
from acclimate._fitting.workbench import Workbench
from acclimate._models.storage import FORMAT_VERSION, write_model
from acclimate._progress import is_first_process
from acclimate._workflows.evidence import Review, outcome_of_method, outcome_of_search
from acclimate._workflows.model import Model, as_model
from acclimate._workflows.output import RUN_FILE, RUN_FILES, Output, resumable
from acclimate._workflows.predictions import Predictions


@dataclass(frozen=True, eq=False)
class Run:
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
    folder = None if output is None else Output(output, RUN_FILES, force)
    bench, start = Workbench(device), as_model(model)._classifier
    shares = None if prior in (None, "estimate") else given_prior(prior, start.classes)
    known = [None if given is None else open_labelled(given, start.classes, skip_bad) for given in (source, labelled)]
    data = Data(open_images(images, skip_bad), known[0], known[1], shares)
    guide = None
    if isinstance(plan, AutoPlan) and plan.teacher and data.target.are_pictures:
        guide = Teacher(plan.teacher, bench.runtime)

    resolved = plan.describe() | {"recipe": recipe, "prior": prior if shares is None else shares.tolist()}
    inputs = {"model": start.fingerprint, "images": data.target.fingerprint}
    inputs |= {name: part.fingerprint for name, part in zip(("source", "labelled"), known, strict=True) if part}
    with resumable(folder, bench, resolved | inputs):
        checked = time.monotonic()
        if prior == "estimate":
            data = with_estimated_prior(bench, start, data)
        if isinstance(plan, AutoPlan):
            outcome = outcome_of_search(search(bench, start, data, plan, guide))
        else:
            outcome = outcome_of_method(plan, fit_target(bench, start, data, plan))
        details: dict[str, Any] = {"format_version": FORMAT_VERSION, "settings": resolved | outcome.settings}
        if data.source and isinstance(plan, Plan) and not plan.needs("source"):
            before, after = (
                bench.accuracy(each.through_gate("source"), data.source) for each in (start, outcome.classifier)
            )
            details["source_accuracy"] = {"before": before, "after": after}
            kept = f"Its accuracy on the source images went from {before:.1%} to {after:.1%}."
            outcome = replace(outcome, explanation=f"{outcome.explanation} {kept}")
        adapted = time.monotonic()
        review = Review(outcome, data)
        predictions = Predictions._from_logits(data.target, outcome.after.logits, start.classes)
        details |= {"inputs": inputs, **review.summary(), **describe_environment(bench.runtime.device)}
        details["prior"] = None if data.prior is None else dict(zip(start.classes, data.prior.tolist(), strict=True))
        details["timings"] = {"checking": checked - started, "adapting": adapted - checked}
        if folder and is_first_process():
            write_model(outcome.classifier, folder.staging / "model")
            predictions.save(folder.staging / "predictions.csv")
            review.write(folder, details["settings"] | details["versions"])
            details["timings"]["total"] = time.monotonic() - started
            write_json(folder.staging / RUN_FILE, details)
    path = folder.path if folder else None
    return Run(Model(outcome.classifier), predictions, details["verdict"], review.warnings, details, path)
