"""The work of `adapt`, once all that it was given has been read and checked."""

from dataclasses import replace
from typing import Any

from acclimate._auto.job import Job
from acclimate._auto.old_site import old_site_cost
from acclimate._auto.prior import with_estimated_prior
from acclimate._auto.results import run_method
from acclimate._auto.strategy import run_auto
from acclimate._engine.component import Capability
from acclimate._environment import describe_environment
from acclimate._fitting.fit import Data
from acclimate._fitting.plan import Plan
from acclimate._fitting.workbench import Workbench
from acclimate._models.storage import FORMAT_VERSION
from acclimate._result import Reason, Result
from acclimate._workflows.auto_job import with_profile
from acclimate._workflows.model import Model
from acclimate._workflows.run import models_to_save, summary
from acclimate._workflows.starting import Start

_MEASURED = 300


def carried_out(
    bench: Workbench, start: Start, data: Data, strategy: Job | Plan, estimates_prior: bool, seed: int
) -> tuple[dict[str, Model], Result, dict[str, Any]]:
    """The models by the names of their folders, the evidence, and most of run.json."""
    (original, student), job = start.ready(bench, seed), None
    if isinstance(strategy, Job):
        job, reasons = with_profile(replace(strategy, model=student.known_part()))
        models, result = run_auto(job, original._classifier)
        settings = {"namer": job.namer and job.namer.name, "chosen": result.chosen}
    else:
        data = with_estimated_prior(bench, student, data) if estimates_prior else data
        (models, result), reasons, settings = run_method(bench, student, data, strategy), [], {}
    details: dict[str, Any] = {"format_version": FORMAT_VERSION, "settings": settings | result.settings}
    learns_source = isinstance(strategy, Job) or strategy.needs(Capability.SOURCE)
    if (taught := models.best_guess or models.chosen) is not original._classifier and start.model:
        # A source-free method is given the source for this alone. For the others, a sample will do.
        source = data.source
        measured = source.subset(range(len(source))[:_MEASURED]) if source and learns_source else source
        reasons.append(cost := old_site_cost(bench, original._classifier, taught, measured, original._profile))
        details |= {cost.code.replace("-", "_"): cost.values} if cost.values else {}
    if start.asked:
        backbone = student.trunk.architecture.origin or student.trunk.architecture.name
        reasons.append(Reason("student" if start.model else "imitation", {"backbone": backbone}))
    reasons += [Reason("reading", {"warning": warning}) for warning in data.target.scale.notices.warnings]
    result = replace(result, reasons=[*result.reasons, *reasons])
    details |= summary(result, data) | {"pixels": student.pixels.model_dump(mode="json")}
    saved = models_to_save(bench, original, models, result, data if learns_source else replace(data, source=None), job)
    return saved, result, details | describe_environment(bench.runtime.device)
