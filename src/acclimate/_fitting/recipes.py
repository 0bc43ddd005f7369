"""`--recipe paper`: the papers' settings. This is the only place where anything depends on a data set."""

from dataclasses import dataclass
from typing import Any

from acclimate._data.preprocessing import Preprocessing, at_size
from acclimate._errors import UsageError, listing

Settings = dict[str, Any]
PAPER_DATASETS = ("office31", "office-home", "visda", "domainnet")

# Each row holds one value for each of PAPER_DATASETS.
_SOURCE_EPOCHS = (100, 50, 10, 50)
_ADVERSARIAL_EPOCHS = (20, 30, 30, 30)
_METHOD_OPTIONS: dict[str, tuple[Any, ...]] = {
    "nrc.k": (2, 4, 5, 5),
    "nrc.m": (3, 3, 5, 5),
    "nrc.self_weight": (1, 1, 1, 1),
    "gsfda.k": (2, 2, 10, 5),
    "aad.k": (3, 3, 5, 5),
    "aad.decay": (2, 0, 5, 1),
}
_ELR_ALONE_BETA = (0.9, 0.99, 0.99, 0.9)
_ELR_BETA_AND_WEIGHT = {
    "shot": ((0.7, 1), (0.6, 3), (0.6, 25), (0.7, 7)),
    "gsfda": ((0.8, 1), (0.9, 1), (0.5, 7), (0.8, 12)),
    "nrc": ((0.5, 1), (0.6, 3), (0.5, 3), (0.8, 3)),
}
_SGD: Settings = {"loop.trunk_optimiser": "sgd", "loop.augmentation": "crop-flip", "loop.min_steps": 0}


@dataclass(frozen=True)
class PaperRecipe:
    dataset: str

    @classmethod
    def parse(cls, recipe: str | None) -> "PaperRecipe | None":
        if recipe is None:
            return None
        choices = ["paper", *(f"paper:{dataset}" for dataset in PAPER_DATASETS)]
        if recipe not in choices:
            raise UsageError(f"Unknown recipe {recipe!r}. Choose from: {listing(choices)}.")
        return cls(recipe.partition(":")[2] or "office31")

    def _pick(self, row: tuple[Any, ...]) -> Any:
        return row[PAPER_DATASETS.index(self.dataset)]

    def backbone(self, semi_supervised: bool = False) -> str:
        depth = 34 if semi_supervised else 101 if self.dataset == "visda" else 50
        return f"timm/resnet{depth}.tv_in1k"

    @staticmethod
    def preprocessing(native: Preprocessing, image_size: int | None) -> Preprocessing:
        paper = native.model_copy(update={"size": 224, "resize": 256, "squash": True, "interpolation": "bilinear"})
        return at_size(paper, image_size) if image_size else paper

    def source_settings(self) -> Settings:
        is_visda = self.dataset == "visda"
        return _SGD | {
            "loop.epochs": self._pick(_SOURCE_EPOCHS),
            "loop.lr": 1e-3 if is_visda else 1e-2,
            "source.sparsity": 0.75 if is_visda else 0.15,
        }

    def source_free_settings(self, method: str) -> Settings:
        settings = (
            _SGD
            | {"loop.lr": 1e-3, "loop.weight_decay": 1e-3}
            | {key: self._pick(row) for key, row in _METHOD_OPTIONS.items()}
        )
        if method in _ELR_BETA_AND_WEIGHT:
            settings["elr.beta"], settings["elr.weight"] = self._pick(_ELR_BETA_AND_WEIGHT[method])
        elif method in ("elr", "self-train"):
            settings["elr.beta"] = self._pick(_ELR_ALONE_BETA)
        return settings

    def adversarial_settings(self, method: str, has_second_head: bool, setting: str) -> Settings:
        epochs = self._pick(_ADVERSARIAL_EPOCHS)
        settings = _SGD | {
            "loop.epochs": epochs,
            "loop.domain_statistics": False,
            "loop.feature_dropout": 0,
            "loop.weight_decay": 1e-3,
            "loop.decay": "inverse",
            "loop.min_steps": 1000,
            "loop.max_steps": 1000,
            "loop.lr": 0.004 if has_second_head else 0.01,
            "loop.augmentation": "flip" if self.dataset == "visda" else "resized-crop-flip",
            # Both schedules are in thousands of steps, and an epoch is one thousand.
            "loop.decay_speed": epochs,
        }
        if method != "labelled-only":
            settings |= {f"{method}.hidden": 1024, f"{method}.ramp": epochs, f"{method}.smoothing": 0}
        if setting == "ssda":
            settings["loop.batch_size"] = 48
        elif setting == "ssl":
            settings |= {"loop.lr": 1e-3, "loop.weight_decay": 5e-4, "loop.decay": "step", "loop.nesterov": False}
        return settings
