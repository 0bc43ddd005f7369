"""The plans of the training runs that `auto` makes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from torch import Tensor

from acclimate._errors import UsageError, listing
from acclimate._fitting.plan import Plan, Request, check_groups, only_groups, plan_adaptation, resolve
from acclimate._fitting.recipes import Settings
from acclimate._fitting.registry import AUTO
from acclimate._methods.distil import Distillation
from acclimate._plugins.elr import ELRPlugin
from acclimate._progress import say

_SHORT: Settings = {"loop.epochs": 8, "loop.min_steps": 10, "loop.max_steps": 30}
_RUNS: dict[str, tuple[str, Settings]] = {
    "shot": ("shot+elr", _SHORT),
    "aad": ("aad+elr", _SHORT),
    "deep-shot": ("shot+elr", {}),
}
# A command may set these groups' options, which change nothing in auto.
_UNUSED_GROUPS = ("dann", "utep")
_DISTILLING: Settings = {
    "loop.epochs": 15,
    "loop.min_steps": 20,
    "loop.max_steps": 160,
    "loop.decay": "cosine",
    "loop.lr": 0.05,
    "loop.feature_dropout": 0.1,
    "elr.weight": 0.3,
}
_DEEP: Settings = {
    "loop.batch_size": 32,
    "loop.min_steps": 0,
    "loop.max_steps": None,
    "loop.decay": "cosine",
    "loop.lr": 0.01,
}


@dataclass(frozen=True)
class AutoPlan:
    request: Request
    teacher: str | None
    budget: float
    seed: int
    unknown: bool = False
    keeps_source: bool = False

    def describe(self) -> Settings:
        given = {"method": AUTO, "teacher": self.teacher, "budget": self.budget, "tune": self.request.tune}
        return (
            given
            | {"seed": self.seed, "unknown": self.unknown, "keep_source": self.keeps_source}
            | self.request.overrides
        )

    @property
    def epochs(self) -> int | None:
        """The user's own number, which replaces that of every run."""
        return self.run("shot").schedule.epochs if "loop.epochs" in self.request.overrides else None

    def _request(self, groups: Sequence[str], defaults: Settings, tune: str) -> Request:
        return Request(tune, seed=self.seed, settings=defaults | only_groups(self.request.overrides, ["loop", *groups]))

    def run(self, name: str, tune: str = "head", epochs: int | None = None) -> Plan:
        spec, defaults = _RUNS[name]
        method, *plugins = spec.split("+")
        request = self._request([method, *plugins], defaults | _depth_settings(tune, epochs), tune)
        return plan_adaptation(method, plugins, request)

    def distillation(self, targets: Tensor, weights: Tensor, tune: str = "head", epochs: int | None = None) -> Plan:
        request = self._request(["elr"], _DISTILLING | _depth_settings(tune, epochs), tune)
        plan = resolve([Distillation, ELRPlugin], request, {}, tune)
        given = replace(plan.choices[0], arguments={"targets": targets, "weights": weights})
        return replace(plan, choices=[given, plan.choices[1]])


def _depth_settings(tune: str, epochs: int | None) -> Settings:
    return {} if tune == "head" else _DEEP | {"loop.epochs": epochs}


def plan_auto(
    plugins: Sequence[str], request: Request, teacher: str | None, budget: float, unknown: bool, keeps_source: bool
) -> AutoPlan:
    if plugins or request.recipe:
        flag = f"--with {plugins[0]}" if plugins else "--recipe paper"
        raise UsageError(
            f"auto chooses its own losses and schedules. To use {flag}, name a method, such as --method shot."
        )
    if not 0 <= budget < math.inf:
        raise UsageError(f"The budget is a number of minutes, 0 or more, not {budget}.")
    groups = ["loop", *(name for spec, _ in _RUNS.values() for name in spec.split("+"))]
    check_groups(request.settings, [*groups, *_UNUSED_GROUPS])
    if unused := only_groups(request.settings, _UNUSED_GROUPS):
        say(f"auto runs no DANN, so these have no effect: {listing(unused)}.")
    if keeps_source and request.tune not in (None, "head"):
        raise UsageError("--keep-source leaves the trunk as it is, so it goes with no --tune but head.")
    request = replace(request, tune="head") if keeps_source else request
    plan = AutoPlan(request, None if teacher == "none" else teacher, budget, request.seed, unknown, keeps_source)
    for name in _RUNS:
        plan.run(name)
    return plan
