"""Adapt an image classifier to a new camera, site or style, from unlabelled images.

The public API is what this module, `acclimate.losses`, `acclimate.theory` and `acclimate.extend` export.
"""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING as _TYPE_CHECKING
from typing import Any as _Any

from acclimate._cache_folder import CacheInfo, cache_info, clear_cache
from acclimate._errors import DivergedError, UsageError
from acclimate._version import __version__

if _TYPE_CHECKING:
    from acclimate import extend, losses, theory
    from acclimate._analysis.detection import Detection
    from acclimate._bench.command import BenchResult, bench
    from acclimate._data.pixels.preprocessing import Preprocessing
    from acclimate._data.reading import Reading
    from acclimate._fitting.registry import MethodInfo, methods
    from acclimate._label.command import label
    from acclimate._label.confirm import Confirmation, confirm
    from acclimate._workflows.adapt import adapt
    from acclimate._workflows.classes import select_classes
    from acclimate._workflows.demo import DemoResult, demo
    from acclimate._workflows.diagnose import diagnose
    from acclimate._workflows.drift import Drift, drift
    from acclimate._workflows.evaluate import Comparison, Confusion, Evaluation, evaluate
    from acclimate._workflows.exchange import export
    from acclimate._workflows.history import History, history
    from acclimate._workflows.importing import import_model
    from acclimate._workflows.loading import load, wrap
    from acclimate._workflows.model import Model
    from acclimate._workflows.predict import predict
    from acclimate._workflows.predictions import Prediction, Predictions
    from acclimate._workflows.profile import profile
    from acclimate._workflows.run import Run
    from acclimate._workflows.threshold import threshold
    from acclimate._workflows.train import train

__all__ = [
    "BenchResult",
    "CacheInfo",
    "Comparison",
    "Confirmation",
    "Confusion",
    "DemoResult",
    "Detection",
    "DivergedError",
    "Drift",
    "Evaluation",
    "History",
    "MethodInfo",
    "Model",
    "Prediction",
    "Predictions",
    "Preprocessing",
    "Reading",
    "Run",
    "UsageError",
    "__version__",
    "adapt",
    "bench",
    "cache_info",
    "clear_cache",
    "confirm",
    "demo",
    "diagnose",
    "drift",
    "evaluate",
    "export",
    "extend",
    "history",
    "import_model",
    "label",
    "load",
    "losses",
    "methods",
    "predict",
    "profile",
    "select_classes",
    "theory",
    "threshold",
    "train",
    "wrap",
]

# Imported on first use, since torch takes seconds and `--help` must not.
_LAZY = {
    "_analysis.detection": ("Detection",),
    "_data.pixels.preprocessing": ("Preprocessing",),
    "_data.reading": ("Reading",),
    "_workflows.classes": ("select_classes",),
    "_fitting.registry": ("MethodInfo", "methods"),
    "_workflows.adapt": ("adapt",),
    "_workflows.run": ("Run",),
    "_workflows.drift": ("Drift", "drift"),
    "_bench.command": ("BenchResult", "bench"),
    "_workflows.demo": ("DemoResult", "demo"),
    "_workflows.diagnose": ("diagnose",),
    "_workflows.evaluate": ("Comparison", "Confusion", "Evaluation", "evaluate"),
    "_label.command": ("label",),
    "_label.confirm": ("Confirmation", "confirm"),
    "_workflows.exchange": ("export",),
    "_workflows.importing": ("import_model",),
    "_workflows.history": ("History", "history"),
    "_workflows.model": ("Model",),
    "_workflows.loading": ("load", "wrap"),
    "_workflows.predict": ("predict",),
    "_workflows.predictions": ("Prediction", "Predictions"),
    "_workflows.profile": ("profile",),
    "_workflows.threshold": ("threshold",),
    "_workflows.train": ("train",),
}


def __getattr__(name: str) -> _Any:
    if name not in __all__:
        raise AttributeError(f"module 'acclimate' has no attribute {name!r}")
    home = next((module for module, names in _LAZY.items() if name in names), None)
    return getattr(_import_module(f"acclimate.{home}"), name) if home else _import_module(f"acclimate.{name}")


def __dir__() -> list[str]:
    return __all__
