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
    from acclimate._api.adapt import adapt
    from acclimate._api.classes import select_classes
    from acclimate._api.deploy import Deployed, deploy
    from acclimate._api.diagnose import diagnose
    from acclimate._api.drift import Drift, drift
    from acclimate._api.evaluate import Comparison, Confusion, Evaluation, evaluate
    from acclimate._api.explain import ExplainedPrediction, Explanation, explain
    from acclimate._api.export import export
    from acclimate._api.history import History, history
    from acclimate._api.import_model import import_model
    from acclimate._api.predict import predict
    from acclimate._api.profile import profile
    from acclimate._api.run import Run
    from acclimate._api.serve import serve
    from acclimate._api.threshold import threshold
    from acclimate._api.train import train
    from acclimate._api.update import Update, update
    from acclimate._bench.command import BenchResult, bench
    from acclimate._data.preprocessing import Preprocessing
    from acclimate._data.reading import Reading
    from acclimate._demo import DemoResult, demo
    from acclimate._fitting.registry import MethodInfo, methods
    from acclimate._label.command import label
    from acclimate._label.confirm import Confirmation, confirm
    from acclimate._loading.load import load, wrap
    from acclimate._loading.model import Model
    from acclimate._models.review import Threshold
    from acclimate._output.predictions import Prediction, Predictions
    from acclimate._result import Change

__all__ = [
    "BenchResult",
    "CacheInfo",
    "Change",
    "Comparison",
    "Confirmation",
    "Confusion",
    "DemoResult",
    "Deployed",
    "Detection",
    "DivergedError",
    "Drift",
    "Evaluation",
    "ExplainedPrediction",
    "Explanation",
    "History",
    "MethodInfo",
    "Model",
    "Prediction",
    "Predictions",
    "Preprocessing",
    "Reading",
    "Run",
    "Threshold",
    "Update",
    "UsageError",
    "__version__",
    "adapt",
    "bench",
    "cache_info",
    "clear_cache",
    "confirm",
    "demo",
    "deploy",
    "diagnose",
    "drift",
    "evaluate",
    "explain",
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
    "serve",
    "theory",
    "threshold",
    "train",
    "update",
    "wrap",
]

# Imported on first use, since torch takes seconds and `--help` must not.
_LAZY = {
    "_analysis.detection": ("Detection",),
    "_data.preprocessing": ("Preprocessing",),
    "_data.reading": ("Reading",),
    "_api.classes": ("select_classes",),
    "_fitting.registry": ("MethodInfo", "methods"),
    "_api.adapt": ("adapt",),
    "_api.run": ("Run",),
    "_api.drift": ("Drift", "drift"),
    "_result": ("Change",),
    "_bench.command": ("BenchResult", "bench"),
    "_demo": ("DemoResult", "demo"),
    "_api.deploy": ("Deployed", "deploy"),
    "_api.update": ("Update", "update"),
    "_api.diagnose": ("diagnose",),
    "_api.evaluate": ("Comparison", "Confusion", "Evaluation", "evaluate"),
    "_label.command": ("label",),
    "_label.confirm": ("Confirmation", "confirm"),
    "_api.explain": ("ExplainedPrediction", "Explanation", "explain"),
    "_api.export": ("export",),
    "_api.import_model": ("import_model",),
    "_api.history": ("History", "history"),
    "_loading.model": ("Model",),
    "_loading.load": ("load", "wrap"),
    "_models.review": ("Threshold",),
    "_api.predict": ("predict",),
    "_output.predictions": ("Prediction", "Predictions"),
    "_api.profile": ("profile",),
    "_api.serve": ("serve",),
    "_api.threshold": ("threshold",),
    "_api.train": ("train",),
}


def __getattr__(name: str) -> _Any:
    if name not in __all__:
        raise AttributeError(f"module 'acclimate' has no attribute {name!r}")
    for module, names in _LAZY.items():
        if name in names:
            return getattr(_import_module(f"acclimate.{module}"), name)
    # The rest are the public modules.
    return _import_module(f"acclimate.{name}")


def __dir__() -> list[str]:
    return __all__
