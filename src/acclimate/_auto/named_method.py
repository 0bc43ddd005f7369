"""A run of the one method that the user named."""

import torch

from acclimate._auto.results import RunModels, result_of
from acclimate._fitting.fit import Data, fit_target
from acclimate._fitting.plan import Plan
from acclimate._fitting.workbench import Workbench
from acclimate._models.classifier import Classifier
from acclimate._result import Result, Tried


def run_method(workbench: Workbench, start: Classifier, data: Data, plan: Plan) -> tuple[RunModels, Result]:
    fitted = fit_target(workbench, start, data, plan)
    changed = int((fitted.before.logits.argmax(1) != fitted.after.logits.argmax(1)).sum())
    summary = (plan.choices[0].kind.__doc__ or "").strip().partition("\n")[0]
    trace = list(fitted.record.trace.values())
    return RunModels(fitted.classifier), result_of(
        start,
        data.target,
        fitted.before,
        fitted.after,
        False,
        plan.name,
        [Tried(plan.name, summary, changed, "asked-for")],
        history=fitted.record.history,
        settings={"loop.trunk_lr": fitted.schedule.trunk_lr},
        trace=torch.stack(trace).numpy() if trace else None,
        tables={
            f"{table}/{domain}/{column}": values.numpy(force=True)
            for table, domains in fitted.tables.items()
            for domain, columns in domains.items()
            for column, values in columns.items()
        },
    )
