"""The rows of a benchmark: methods with their plug-ins and options."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

from acclimate._adapt.plans import checked_plan, settings_of
from acclimate._bench.black_box import FORMS
from acclimate._engine.component import Capability, Component
from acclimate._errors import UsageError, listing
from acclimate._fitting.plan import Plan, Request, check_groups, only_groups
from acclimate._fitting.recipes import Settings
from acclimate._runs.spec import RunSpec

_SWITCHES = {"source": "no", "profile": "yes", "unknown": "no"}


@dataclass(frozen=True)
class Variant:
    """`arguments` are for `adapt`, and `source_options` for `train`. `plan` is that of a named method."""

    title: str
    arguments: dict[str, Any]
    spec: RunSpec
    plan: Plan | None
    uses_source: bool
    source_options: dict[str, Any]
    has_profile: bool
    asked: str | None = None

    @property
    def kept_source_matters(self) -> bool:
        """True for a row that says whether to keep the source, or asks for a source model of its own to protect it."""
        if self.asked:
            return False
        is_stated = self.arguments["keep_source"] is not None
        return is_stated or any(kind.source_options for kind in self.components)

    @property
    def components(self) -> list[type[Component]]:
        return [choice.kind for choice in self.plan.choices] if self.plan else []

    @property
    def settings(self) -> Settings:
        return settings_of(self.spec, self.plan)

    @property
    def identity(self) -> list[Any]:
        """The same for two spellings of one run. The seed is the cell's, and not the first that was asked for."""
        return [
            self.settings | {"seed": None},
            self.arguments["prior"],
            self.arguments["namer"],
            self.uses_source,
            self.has_profile,
            self.asked,
        ]


def make_variants(
    specs: Sequence[str],
    plugins: Sequence[str],
    sweep: Mapping[str, Sequence[Any]],
    request: Request,
    setting: str,
    teacher: str,
    namer: str,
    budget: float,
    oracle: bool = False,
    own_source_models: bool = True,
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
            prior = settings.pop("prior", None)
            if prior not in (None, "source", "uniform", "estimate"):
                raise UsageError(f"In a benchmark the prior is source, uniform or estimate, not {prior!r}.")
            keep_source = _switch(settings, "keep-source", "yes") if "keep-source" in settings else None
            switches = {name: _switch(settings, name, default) for name, default in _SWITCHES.items()}
            if switches["source"] and setting == "ssl":
                raise UsageError("--setting ssl has no source images, so a row cannot have source=yes.")
            if (asked := settings.pop("asked", None)) not in (None, *FORMS):
                raise UsageError(f"In a row, asked= must be one of {listing(FORMS)}, not {asked!r}.")
            row_namer = settings.pop("namer", namer)
            if oracle and method != "auto":
                settings["loop.trace"] = True
            row_request = replace(request, settings=settings)
            arguments: dict[str, Any] = vars(row_request) | {"method": method, "plugins": own_plugins, "prior": prior}
            arguments |= {"teacher": teacher, "namer": row_namer, "budget": budget}
            arguments |= {"unknown": switches["unknown"], "keep_source": keep_source}
            if prior == "uniform" and method != "auto":
                arguments["prior"] = None
            run_spec = RunSpec(**arguments)
            plan = checked_plan(run_spec, setting != "ssl", setting != "uda")
            has_profile = switches["profile"] and run_spec.teacher_name is not None
            uses_source = switches["source"] or bool(plan and plan.needs(Capability.SOURCE))
            wanted = plan.choices[0].kind.source_options if plan and own_source_models else {}
            title = "+".join([method, *own_plugins]) + "".join(f" {key}={value}" for key, value in shown.items())
            variants[title] = Variant(
                title, arguments, run_spec, plan, uses_source, dict(wanted), has_profile and not asked, asked
            )
    check_groups(request.settings, known)
    check_groups(sweep, [group for group in known if group != "source"])
    return list(variants.values())


def _switch(settings: dict[str, Any], name: str, default: str) -> bool:
    if (value := settings.pop(name, default)) not in ("yes", "no"):
        raise UsageError(f"A row takes {name}=yes or {name}=no.")
    return bool(value == "yes")
