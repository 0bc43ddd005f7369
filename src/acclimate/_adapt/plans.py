"""Checking the options of `adapt`, and turning them into plans for the training loop."""

import math
from collections.abc import Sequence
from dataclasses import replace

from torch import Tensor

from acclimate._adapt.prior import with_prior
from acclimate._errors import UsageError
from acclimate._fitting.plan import Plan, Request, check_groups, only_groups, plan_adaptation, resolve
from acclimate._fitting.recipes import Settings
from acclimate._methods.distil import Distillation
from acclimate._plugins.elr import ELRPlugin
from acclimate._runs.spec import RunSpec

_AUTO_GROUPS = ("loop", "shot", "elr")
_SHORT_RUN: Settings = {"loop.epochs": 8, "loop.min_steps": 10, "loop.max_steps": 30}
_DISTILLING: Settings = {"loop.feature_dropout": 0.1, "elr.weight": 0.3}
_FINE_TUNING: Settings = {
    "loop.batch_size": 32,
    "loop.min_steps": 0,
    "loop.max_steps": None,
    "loop.decay": "cosine",
    "loop.lr": 0.01,
}


def checked_plan(spec: RunSpec, has_source: bool, has_labelled: bool) -> Plan | None:
    """Refuse options that do not go together. Returns the plan of a named method, or None for `auto`."""
    if spec.is_auto:
        _check_auto(spec)
        return None
    plan = plan_adaptation(spec.method, spec.plugins, spec.request, has_source, has_labelled)
    auto_flags = {"unknown": spec.unknown, "keep-source": spec.keep_source, "find": spec.find or spec.false_alarms}
    for flag, is_given in auto_flags.items():
        if is_given:
            raise UsageError(
                f"--{flag} needs --method auto, and not {plan.name}. Leave out either --{flag} or --method."
            )
    if spec.stated_prior is None:
        return plan
    return with_prior(plan, spec.request)


def _check_auto(spec: RunSpec) -> None:
    request = spec.request
    if spec.plugins or spec.recipe:
        flag = f"--with {spec.plugins[0]}" if spec.plugins else "--recipe paper"
        raise UsageError(
            f"auto chooses its own losses and schedules. To use {flag}, name a method, such as --method shot."
        )
    if not 0 <= spec.budget < math.inf:
        raise UsageError(f"--budget must be a number of minutes, 0 or more, not {spec.budget}.")
    check_groups(request.settings, _AUTO_GROUPS)
    if spec.keep_source and spec.tunes_backbone:
        raise UsageError(
            "--keep-source never changes the backbone, so it works only with --tune head. Leave --tune out."
        )
    # Planning refuses a bad value of any setting.
    short_run(spec)


def settings_of(spec: RunSpec, plan: Plan | None) -> Settings:
    """The settings of a run, as `run.json` lists them. `plan` is that of `checked_plan`."""
    if plan:
        return plan.describe()
    settings: Settings = {
        "method": spec.method,
        "teacher": spec.teacher_name,
        "budget": spec.budget,
        "tune": spec.request.tune,
        "seed": spec.seed,
        "unknown": spec.unknown,
        "keep_source": spec.keeps_source,
    }
    settings |= spec.request.overrides
    if spec.find:
        settings |= {"find": list(spec.find), "false_alarms": spec.false_alarms}
    return settings


def stated_epochs(spec: RunSpec) -> int | None:
    """The user's own number of epochs, which replaces that of each of `auto`'s training runs."""
    if "loop.epochs" not in spec.request.overrides:
        return None
    return short_run(spec).schedule.epochs


def short_run(spec: RunSpec) -> Plan:
    """SHOT with ELR on the head, whose result is one member of the ensemble."""
    return plan_adaptation("shot", ["elr"], _request(spec, ["shot", "elr"], _SHORT_RUN, "head"))


def self_training(spec: RunSpec, tune: str, epochs: int) -> Plan:
    """SHOT with ELR through the backbone."""
    defaults = _FINE_TUNING | {"loop.epochs": epochs}
    return plan_adaptation("shot", ["elr"], _request(spec, ["shot", "elr"], defaults, tune))


def distillation(spec: RunSpec, targets: Tensor, weights: Tensor, tune: str, epochs: int) -> Plan:
    """Training through the backbone on given targets, with ELR against the wrong ones among them."""
    defaults = _DISTILLING | _FINE_TUNING | {"loop.epochs": epochs}
    plan = resolve([Distillation, ELRPlugin], _request(spec, ["elr"], defaults, tune), {}, tune)
    distilling, regularising = plan.choices
    distilling = replace(distilling, arguments={"targets": targets, "weights": weights})
    return replace(plan, choices=[distilling, regularising])


def _request(spec: RunSpec, groups: Sequence[str], defaults: Settings, tune: str) -> Request:
    own = only_groups(spec.request.overrides, ["loop", *groups])
    return Request(tune, seed=spec.seed, settings=defaults | own)
