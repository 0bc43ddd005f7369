"""The strategy for a named method: one run of the training loop, whose result is always handed over."""

from dataclasses import replace

import torch

from acclimate._adapt.adaptation import Adaptation
from acclimate._adapt.context import Context
from acclimate._adapt.prior import with_estimated_prior
from acclimate._engine.component import Capability
from acclimate._fitting.fit import fit_target
from acclimate._result import Tried


def run_method(context: Context) -> Adaptation:
    """Train the student with the method and the plug-ins that the user named."""
    plan = context.plan
    data = context.data
    assert plan
    if context.spec.prior == "estimate":
        data = with_estimated_prior(context.workbench, context.start, data)
    fitted = fit_target(context.workbench, context.start.changed(alarm=None), data, plan)

    changed = int((fitted.before.logits.argmax(1) != fitted.after.logits.argmax(1)).sum())
    summary = (plan.choices[0].kind.__doc__ or "").strip().partition("\n")[0]
    trace = list(fitted.record.trace.values())
    return Adaptation(
        model=fitted.classifier,
        before=fitted.before,
        after=fitted.after,
        # A source-free method is given the source only to be measured on it.
        data=data if plan.needs(Capability.SOURCE) else replace(data, source=None),
        chosen=plan.name,
        candidates=[Tried(plan.name, summary, changed, "asked-for")],
        settings={"loop.trunk_lr": fitted.schedule.trunk_lr},
        history=fitted.record.history,
        trace=torch.stack(trace).numpy() if trace else None,
        tables={
            f"{table}/{domain}/{column}": values.numpy(force=True)
            for table, domains in fitted.tables.items()
            for domain, columns in domains.items()
            for column, values in columns.items()
        },
    )
