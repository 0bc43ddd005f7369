"""The methods and plug-ins, by name. A new built-in one is imported here, and added to a table below."""

from dataclasses import dataclass
from typing import Any, TypeVar

from acclimate._engine.component import BaseOptions, Component
from acclimate._engine.schedule import Schedule
from acclimate._errors import UsageError, listing
from acclimate._fitting.extensions import load_installed
from acclimate._methods.aad import AaD
from acclimate._methods.adabn import AdaBN
from acclimate._methods.cada import CADA
from acclimate._methods.cdan import CDAN
from acclimate._methods.coral import CORAL
from acclimate._methods.dann import DANN
from acclimate._methods.elr import ELRAlone
from acclimate._methods.gsfda import GSFDA
from acclimate._methods.mcc import MCC
from acclimate._methods.mdd import MDD
from acclimate._methods.nrc import NRC
from acclimate._methods.self_train import SelfTrain
from acclimate._methods.shot import SHOT
from acclimate._methods.supervised import LabelledOnly, SourceTraining
from acclimate._methods.tent import Tent
from acclimate._methods.transpar import TransPar
from acclimate._plugins.elr import ELRPlugin
from acclimate._plugins.noise import GCE, GJS, MAE, NCE, SL
from acclimate._plugins.plc import PLC
from acclimate._plugins.utep import UTEP

AUTO = "auto"
_SOURCE_FREE = (SelfTrain, ELRAlone, SHOT, NRC, GSFDA, AaD, AdaBN, Tent)
_WITH_SOURCE = (DANN, CDAN, CADA, MDD, TransPar, CORAL, MCC, LabelledOnly)
METHODS: dict[str, type[Component]] = {kind.name: kind for kind in (*_SOURCE_FREE, *_WITH_SOURCE)}
PLUGINS: dict[str, type[Component]] = {kind.name: kind for kind in (ELRPlugin, GCE, SL, GJS, MAE, NCE, PLC, UTEP)}
Kind = TypeVar("Kind", bound=type[Component])


def register_method(kind: Kind) -> Kind:
    """A class decorator that makes a Component available as `method=` under its `name`."""
    return _register(METHODS, kind)


def register_plugin(kind: Kind) -> Kind:
    """A class decorator that makes a Component available in `plugins=` under its `name`."""
    return _register(PLUGINS, kind)


def _register(table: dict[str, type[Component]], kind: Kind) -> Kind:
    """Add a class to a table. Only its own module may replace it, as a notebook's cell does when it is run again."""
    taken = table.get(kind.name)
    if kind.name in (AUTO, "loop") or (taken and taken.__module__ != kind.__module__):
        raise UsageError(f"The name {kind.name!r} is taken. Give the class another `name`.")
    table[kind.name] = kind
    return kind


def find_method(name: str) -> type[Component]:
    """The method with this name. Installed packages are loaded only if none is known by it yet."""
    if name not in METHODS:
        load_installed()
    if name not in METHODS:
        raise UsageError(f"Unknown method {name!r}. Choose from: {listing([AUTO, *METHODS], 99)}.")
    return METHODS[name]


def find_plugin(name: str) -> type[Component]:
    """The plug-in with this name, found as a method is."""
    if name not in PLUGINS:
        load_installed()
    if name not in PLUGINS:
        raise UsageError(f"Unknown plug-in {name!r}. Choose from: {listing(PLUGINS, 99)}.")
    return PLUGINS[name]


@dataclass(frozen=True)
class MethodInfo:
    """A method, a plug-in or a group of settings. `options` maps each name to its default and its description."""

    name: str
    kind: str
    summary: str
    paper: str
    needs: list[str]
    options: dict[str, tuple[Any, str]]


def methods() -> list[MethodInfo]:
    """List every method and plug-in, and the other groups of options that `settings=` takes."""
    load_installed()
    auto_summary = (
        "The default. It labels the images with the help of pretrained networks, and keeps the result only if "
        "it is probably better."
    )
    loop_summary = "The training loop. A method may have its own defaults for these."
    source_summary = "Training on labelled images, in `train`."
    return [
        MethodInfo(AUTO, "method", auto_summary, paper="", needs=[], options={}),
        *(_info_of(kind, "method") for kind in METHODS.values()),
        *(_info_of(kind, "plug-in") for kind in PLUGINS.values()),
        MethodInfo("loop", "settings", loop_summary, paper="", needs=[], options=_options_of(Schedule)),
        MethodInfo(
            "source", "settings", source_summary, paper="", needs=[], options=_options_of(SourceTraining.Options)
        ),
    ]


def _info_of(kind: type[Component], role: str) -> MethodInfo:
    summary = (kind.__doc__ or "").strip().partition("\n")[0]
    return MethodInfo(kind.name, role, summary, kind.paper, sorted(map(str, kind.needs)), _options_of(kind.Options))


def _options_of(model: type[BaseOptions]) -> dict[str, tuple[Any, str]]:
    return {name: (field.default, field.description or "") for name, field in model.model_fields.items()}
