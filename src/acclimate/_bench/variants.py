"""The rows of a benchmark: methods with their plug-ins and options."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

from acclimate._auto.pool import AutoPlan, plan_any
from acclimate._auto.prior import with_prior
from acclimate._errors import UsageError
from acclimate._fitting.plan import Plan, Request, check_groups, only_groups


@dataclass(frozen=True)
class Variant:
    title: str
    plan: Plan | AutoPlan
    estimates_prior: bool = False

    @property
    def uses_source(self) -> bool:
        return isinstance(self.plan, Plan) and self.plan.needs("source")

    @property
    def uses_gates(self) -> bool:
        return isinstance(self.plan, Plan) and self.plan.provides("gates")


def make_variants(
    specs: Sequence[str],
    plugins: Sequence[str],
    sweep: Mapping[str, Sequence[Any]],
    request: Request,
    setting: str,
    teacher: str,
    budget: float,
) -> list[Variant]:
    """Each spec is METHOD[+PLUGIN]...[:OPTION=VALUE,...]. A shared or swept option goes to the rows that have it."""
    variants: dict[str, Variant] = {}
    known = ["loop", "source"]
    for spec in specs:
        names, _, inline = spec.partition(":")
        method, *own_plugins = [*names.split("+"), *plugins]
        if not all("=" in pair for pair in inline.split(",") if pair):
            raise UsageError(
                f"Cannot read {spec!r}. Write a row as shot+elr, or as shot+elr:elr.beta=0.9,elr.weight=3."
            )
        own = dict(pair.split("=", 1) for pair in inline.split(",") if pair)
        groups = ["loop", method, *own_plugins]
        known += groups
        swept = only_groups(sweep, groups)
        for values in product(*swept.values()):
            shown = own | dict(zip(swept, values, strict=True))
            settings = only_groups(request.settings, groups) | shown
            prior = settings.pop("prior", "uniform")
            if prior not in ("uniform", "estimate"):
                raise UsageError(f"In a benchmark the prior is uniform or estimate, not {prior!r}.")
            row_request = replace(request, settings=settings)
            has_source = setting != "ssl" and method != "auto"
            plan = plan_any(method, own_plugins, row_request, has_source, setting != "uda", teacher, budget)
            title = "+".join([method, *own_plugins]) + "".join(f" {key}={value}" for key, value in shown.items())
            variants[title] = Variant(
                title, with_prior(plan, row_request) if prior == "estimate" else plan, prior == "estimate"
            )
    check_groups(request.settings, known)
    check_groups(sweep, [group for group in known if group != "source"])
    return list(variants.values())
