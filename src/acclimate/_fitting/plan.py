"""Checking a request, and resolving it into everything that a run needs to know."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar, cast, get_args

from pydantic import BaseModel, ValidationError

from acclimate._engine.component import BaseOptions, Capability, Component, Paper, Setup
from acclimate._engine.schedule import Schedule
from acclimate._errors import UsageError, listing
from acclimate._fitting.recipes import (
    Settings,
    parse_recipe,
    source_free_settings,
    source_training_settings,
    with_source_settings,
)
from acclimate._fitting.registry import METHODS, PLUGINS, find_method, find_plugin
from acclimate._methods.supervised import SourceTraining
from acclimate._models.architectures import SMALL_CNN
from acclimate._models.freeze_boundary import Tune

_FROM_THE_LOOP = {Capability.SOURCE, Capability.VIEWS}
_SOURCE_LOOP = {"loop.epochs": 20, "loop.min_steps": 10}
Parsed = TypeVar("Parsed", bound=BaseModel)


@dataclass(frozen=True)
class Request:
    """The options that `train`, `adapt` and `bench` share, as the user gave them."""

    tune: str | None = None
    recipe: str | None = None
    epochs: int | None = None
    batch_size: int | None = None
    seed: int = 0
    settings: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.tune not in (None, *get_args(Tune)):
            raise UsageError(f"Unknown --tune level {self.tune!r}. Choose from: {listing(get_args(Tune))}.")
        if not 0 <= self.seed < 2**32:
            raise UsageError(f"The seed must be from 0 to {2**32 - 1}, not {self.seed}.")
        parse_recipe(self.recipe)

    @property
    def paper(self) -> Paper | None:
        return parse_recipe(self.recipe)

    @property
    def overrides(self) -> Settings:
        """All the settings that the user gave, by their full names. `--set` wins over a flag."""
        flags = {"loop.epochs": self.epochs, "loop.batch_size": self.batch_size}
        return {key: value for key, value in flags.items() if value is not None} | dict(self.settings)


@dataclass(frozen=True)
class ComponentSpec:
    """A method or a plug-in with its options, ready to be built once the data is known."""

    kind: type[Component]
    options: BaseOptions
    arguments: dict[str, Any] = field(default_factory=dict)

    def build(self, setup: Setup) -> Component:
        return self.kind(self.options, setup, **self.arguments)


@dataclass(frozen=True)
class Plan:
    """Everything that one fit needs to know, apart from the model and the data.

    Attributes:
        choices: The method, and then its plug-ins.
        new_top: The shape of a neck and head to train from scratch, if the model's own are not used.
    """

    choices: list[ComponentSpec]
    schedule: Schedule
    tune: Tune
    seed: int
    new_top: dict[str, Any] | None = None

    @property
    def name(self) -> str:
        """Such as "shot+elr"."""
        return "+".join(choice.kind.name for choice in self.choices)

    def needs(self, what: str) -> bool:
        return any(what in choice.kind.needs for choice in self.choices)

    def provides(self, what: str) -> bool:
        return any(what in choice.kind.provides for choice in self.choices)

    def describe(self) -> Settings:
        """Every setting by its full name, as a run records them."""
        groups = {"loop": self.schedule} | {choice.kind.name: choice.options for choice in self.choices}
        options = {f"{group}.{key}": value for group, model in groups.items() for key, value in model}
        return {"method": self.name, "tune": self.tune, "seed": self.seed} | options


def plan_source_training(request: Request, backbone: str, kind: type[SourceTraining] = SourceTraining) -> Plan:
    """The plan for `train`."""
    paper = request.paper
    if paper:
        paper = replace(paper, shared=source_training_settings(paper))
    # The small CNN has no pretrained weights, so a frozen one would be of no use.
    default_tune = "all" if paper or backbone == SMALL_CNN else "head"
    return resolve([kind], request, _SOURCE_LOOP, request.tune or default_tune, paper)


def plan_adaptation(
    method: str, plugins: Sequence[str], request: Request, has_source: bool = False, has_labelled: bool = False
) -> Plan:
    """The plan for a named method with its plug-ins. It is refused unless they fit each other and the data."""
    kinds = [find_method(method), *map(find_plugin, plugins)]
    _check_pairing(kinds)
    uses_source = any(Capability.SOURCE in kind.needs for kind in kinds)
    if uses_source and not (has_source or has_labelled):
        raise UsageError(
            f"{method} needs labelled images. Give --source (the model's own training images) or --labelled "
            "(a few target images), or choose a source-free method such as shot."
        )
    defaults: Settings = {}
    if uses_source and not has_source:
        # Labelled target images stand in for the source, and are of the target's own domain.
        setting = "ssl"
        defaults["loop.domain_statistics"] = False
    elif has_labelled:
        setting = "ssda"
    else:
        setting = "uda"

    paper = request.paper
    if paper:
        paper = replace(paper, setting=setting)
        shared = with_source_settings(paper) if uses_source else source_free_settings(paper)
        paper = replace(paper, shared=shared)
    tune = request.tune or kinds[0].preferred_tune(paper)
    return resolve(kinds, request, defaults, tune, paper)


def _check_pairing(kinds: list[type[Component]]) -> None:
    """Refuse a plug-in that needs what nothing before it provides, or provides what something does already."""
    provided: dict[str, str] = {}
    for kind in kinds:
        for need in kind.needs - _FROM_THE_LOOP - provided.keys():
            able = [name for name, other in (METHODS | PLUGINS).items() if need in other.provides]
            raise UsageError(f"{kind.name} needs {need}, which {kinds[0].name} lacks. Use it with: {listing(able)}.")
        for offer in kind.provides & provided.keys():
            raise UsageError(f"{provided[offer]} and {kind.name} both supply {offer}. Choose one of them.")
        provided |= dict.fromkeys(kind.provides, kind.name)
    if len(set(kinds)) < len(kinds):
        raise UsageError(f"A plug-in is given twice in {listing(kind.name for kind in kinds[1:])}. Give each one once.")


def resolve(
    kinds: Sequence[type[Component]],
    request: Request,
    defaults: Settings,
    tune: str,
    paper: Paper | None = None,
) -> Plan:
    """Settle every option of the loop, the method and its plug-ins.

    Each of these overrides those before it: the options' own defaults, the components' `loop_settings`, `defaults`,
    the recipe's shared settings, the components' `paper_settings`, and the user's settings.
    """
    check_groups(request.settings, ["loop", *(kind.name for kind in kinds)])
    settings = defaults | request.overrides
    if paper:
        recipe = dict(paper.shared)
        # A plug-in's settings come first, since the right ones depend on the method that it is added to.
        for kind in reversed(kinds):
            recipe |= kind.paper_settings(_group_options(kind.Options, kind.name, settings), paper)
        settings = defaults | recipe | request.overrides

    choices = [ComponentSpec(kind, _group_options(kind.Options, kind.name, settings)) for kind in kinds]
    preferred: Settings = {}
    for choice in choices:
        preferred |= {f"loop.{name}": value for name, value in choice.kind.loop_settings(choice.options).items()}
    new_top = kinds[0].new_top(choices[0].options, paper)
    schedule = _group_options(Schedule, "loop", preferred | settings)
    return Plan(choices, schedule, cast(Tune, tune), request.seed, new_top)


def _group_options(model: type[Parsed], group: str, settings: Settings) -> Parsed:
    """Parse the settings whose full names start with `group`. An alias counts as its option's own name."""
    aliases = {info.alias: name for name, info in model.model_fields.items() if info.alias}
    given = {}
    for key, value in settings.items():
        owner, name = key.split(".", 1)
        if owner == group:
            given[aliases.get(name, name)] = value
    return parse_options(model, given, group)


def check_groups(settings: Mapping[str, Any], groups: Sequence[str]) -> None:
    """Refuse a setting whose name does not start with one of these groups."""
    for key in settings:
        if "." not in key or key.partition(".")[0] not in groups:
            raise UsageError(
                f"Unknown option {key!r}. Options are written GROUP.NAME, and this run's groups are: "
                f"{listing(dict.fromkeys(groups), 99)}. `acclimate methods` lists their options."
            )


def only_groups(settings: Mapping[str, Any], groups: Sequence[str]) -> Settings:
    """The settings that belong to these groups."""
    return {key: value for key, value in settings.items() if key.partition(".")[0] in groups}


def parse_options(model: type[Parsed], values: Mapping[str, Any], group: str) -> Parsed:
    """Validate one group's options, and word the first problem for the user."""
    try:
        return model.model_validate(values)
    except ValidationError as error:
        problem = error.errors()[0]
        name = ".".join([group, *map(str, problem["loc"][:1])])
        if problem["type"] == "extra_forbidden":
            known = listing(model.model_fields, 99) or "none"
            raise UsageError(f"Unknown option {name!r}. The options of {group} are: {known}.") from None
        raise UsageError(f"{name} cannot be {problem['input']!r}. {problem['msg']}.") from None
