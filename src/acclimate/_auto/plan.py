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
_GROUPS = ("loop", "shot", "elr")
# A command may set these groups' options, which change nothing in auto.
_UNUSED_GROUPS = ("aad", "dann", "utep")
_DISTILLING: Settings = {"loop.feature_dropout": 0.1, "elr.weight": 0.3}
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
    keeps_source: bool = True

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
        return self.short_run().schedule.epochs if "loop.epochs" in self.request.overrides else None

    def _request(self, groups: Sequence[str], defaults: Settings, tune: str) -> Request:
        return Request(tune, seed=self.seed, settings=defaults | only_groups(self.request.overrides, ["loop", *groups]))

    def short_run(self) -> Plan:
        return plan_adaptation("shot", ["elr"], self._request(["shot", "elr"], _SHORT, "head"))

    def deep_run(self, tune: str, epochs: int) -> Plan:
        return plan_adaptation("shot", ["elr"], self._request(["shot", "elr"], _DEEP | {"loop.epochs": epochs}, tune))

    def distillation(self, targets: Tensor, weights: Tensor, tune: str, epochs: int) -> Plan:
        request = self._request(["elr"], _DISTILLING | _DEEP | {"loop.epochs": epochs}, tune)
        plan = resolve([Distillation, ELRPlugin], request, {}, tune)
        given = replace(plan.choices[0], arguments={"targets": targets, "weights": weights})
        return replace(plan, choices=[given, plan.choices[1]])


def plan_auto(
    plugins: Sequence[str],
    request: Request,
    teacher: str | None,
    budget: float,
    unknown: bool,
    keep_source: bool | None,
) -> AutoPlan:
    """`keep_source` is None where the user said nothing. Every site is then kept, as far as --tune allows."""
    if plugins or request.recipe:
        flag = f"--with {plugins[0]}" if plugins else "--recipe paper"
        raise UsageError(
            f"auto chooses its own losses and schedules. To use {flag}, name a method, such as --method shot."
        )
    if not 0 <= budget < math.inf:
        raise UsageError(f"--budget must be a number of minutes, 0 or more, not {budget}.")
    check_groups(request.settings, [*_GROUPS, *_UNUSED_GROUPS])
    if unused := only_groups(request.settings, _UNUSED_GROUPS):
        say(f"auto runs neither AaD nor DANN, so these options have no effect: {listing(unused)}.")
    if keep_source and request.tune not in (None, "head"):
        raise UsageError(
            "--keep-source never changes the backbone, so it works only with --tune head. Leave --tune out."
        )
    request = replace(request, tune="head") if keep_source else request
    keeps_source = keep_source is not False
    plan = AutoPlan(request, None if teacher == "none" else teacher, budget, request.seed, unknown, keeps_source)
    plan.short_run()
    return plan
