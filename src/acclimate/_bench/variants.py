"""The rows of a benchmark: methods with their plug-ins and options, checked as `adapt` will check them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

from acclimate import UsageError
from acclimate._adapt.plans import checked_plan, settings_of
from acclimate._engine.component import PAPER_DATASETS
from acclimate._errors import listing
from acclimate._files import StrPath
from acclimate._fitting.backbones import backbone_name
from acclimate._fitting.plan import Plan, Request, check_groups, only_groups
from acclimate._runs.spec import RunSpec
from acclimate.extend import Capability, Component

_BLACK_BOXES = ("onnx", "probabilities", "labels")


@dataclass(frozen=True)
class Variant:
    """One row of a benchmark.

    Attributes:
        arguments: Those of `adapt`. `spec` is the same once it is validated, and `plan` is that of a named method.
        uses_source: Adaptation gets the source images.
        source_options: Further arguments of `train`, for a method that needs a source model of its own.
        has_profile: The source model gets a profile first.
        black_box: The form in which adaptation gets the source model, if it does not get the model itself.
    """

    title: str
    arguments: dict[str, Any]
    spec: RunSpec
    plan: Plan | None
    uses_source: bool
    source_options: dict[str, Any]
    has_profile: bool
    black_box: str | None = None

    @property
    def teacher(self) -> str:
        return self.arguments["teacher"]

    @property
    def is_scored_at_source(self) -> bool:
        """True for a row that says whether to keep the source, or asks for a source model of its own to protect it."""
        if self.black_box:
            return False
        is_stated = self.arguments["keep_source"] is not None
        return is_stated or any(kind.source_options for kind in self.components)

    @property
    def components(self) -> list[type[Component]]:
        """The named method and its plug-ins."""
        return [choice.kind for choice in self.plan.choices] if self.plan else []

    @property
    def settings(self) -> dict[str, Any]:
        """Every setting, with the defaults filled in."""
        return settings_of(self.spec, self.plan)

    @property
    def identity(self) -> list[Any]:
        """What its results depend on, the same for two spellings of one run. Each cell adds its own seed."""
        return [
            self.settings | {"seed": None},
            self.arguments["prior"],
            self.arguments["namer"],
            self.uses_source,
            self.has_profile,
            self.black_box,
        ]


def make_variants(
    rows: Sequence[str],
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
    """A variant for each row and each swept value.

    A row is written METHOD[+PLUGIN]...[:OPTION=VALUE,...]. A shared or swept option goes to the rows that have it.
    """
    variants: dict[str, Variant] = {}
    known_groups = ["loop", "source"]
    for row in rows:
        names, own_options = _parsed(row)
        method, *row_plugins = [*names, *plugins]
        groups = ["loop", method, *row_plugins]
        known_groups += groups
        swept = only_groups(sweep, groups)
        for values in product(*swept.values()):
            shown = own_options | dict(zip(swept, values, strict=True))
            title = "+".join([method, *row_plugins]) + "".join(f" {key}={value}" for key, value in shown.items())
            settings = only_groups(request.settings, groups) | shown
            if oracle and method != "auto":
                settings["loop.trace"] = True
            arguments = vars(request) | {"settings": settings, "method": method, "plugins": row_plugins}
            arguments |= {"teacher": teacher, "namer": namer, "budget": budget}
            variants[title] = _variant(title, arguments, setting, own_source_models)
    check_groups(request.settings, known_groups)
    check_groups(sweep, [group for group in known_groups if group != "source"])
    return list(variants.values())


def _parsed(row: str) -> tuple[list[str], dict[str, str]]:
    """The method and the plug-ins that a row names, and its options."""
    names, _, options = row.partition(":")
    pairs = [pair for pair in options.split(",") if pair]
    if not all("=" in pair for pair in pairs):
        raise UsageError(f"Cannot read {row!r}. Write a row as shot+elr, or as shot+elr:elr.beta=0.9,elr.weight=3.")
    return names.split("+"), dict(pair.split("=", 1) for pair in pairs)


def _variant(title: str, arguments: dict[str, Any], setting: str, own_source_models: bool) -> Variant:
    """A row's options that are no settings of a method become arguments of `adapt`, or fields of the variant."""
    settings = dict(arguments["settings"])
    prior = settings.pop("prior", None)
    if prior not in (None, "source", "uniform", "estimate"):
        raise UsageError(f"In a benchmark the prior is source, uniform or estimate, not {prior!r}.")
    if prior == "uniform" and arguments["method"] != "auto":
        prior = None
    keep_source = _switch(settings, "keep-source", "yes") if "keep-source" in settings else None
    wants_source = _switch(settings, "source", "no")
    wants_profile = _switch(settings, "profile", "yes")
    unknown = _switch(settings, "unknown", "no")
    if wants_source and setting == "ssl":
        raise UsageError("--setting ssl has no source images, so a row cannot have source=yes.")
    black_box = settings.pop("asked", None)
    if black_box not in (None, *_BLACK_BOXES):
        raise UsageError(f"In a row, asked= must be one of {listing(_BLACK_BOXES)}, not {black_box!r}.")
    namer = settings.pop("namer", arguments["namer"])

    arguments = arguments | {"settings": settings, "prior": prior, "namer": namer}
    arguments |= {"unknown": unknown, "keep_source": keep_source}
    spec = RunSpec(**arguments)
    plan = checked_plan(spec, has_source=setting != "ssl", has_labelled=setting != "uda")
    return Variant(
        title=title,
        arguments=arguments,
        spec=spec,
        plan=plan,
        uses_source=wants_source or bool(plan and plan.needs(Capability.SOURCE)),
        source_options=dict(plan.choices[0].kind.source_options) if plan and own_source_models else {},
        has_profile=wants_profile and spec.teacher_name is not None and not black_box,
        black_box=black_box,
    )


def _switch(settings: dict[str, Any], name: str, default: str) -> bool:
    """Take an option that is yes or no out of the settings."""
    value = settings.pop(name, default)
    if value not in ("yes", "no"):
        raise UsageError(f"A row takes {name}=yes or {name}=no.")
    return bool(value == "yes")


def recipe_for(dataset: str, recipe: str | None) -> str | None:
    """The recipe, where a bare "paper" means the papers' one for this data set."""
    return f"paper:{dataset}" if recipe == "paper" and dataset in PAPER_DATASETS else recipe


def source_backbone(given: StrPath | None, request: Request, setting: str) -> str:
    """The backbone that was given, or else the one that `train` would take."""
    return backbone_name(given, request, setting == "ssl")


def source_request(request: Request, epochs: int | None) -> Request:
    """The options that go to the source models. The request's epochs and the loop's options are for adaptation."""
    return Request(request.tune, request.recipe, epochs, settings=only_groups(request.settings, ["source"]))
