"""`--recipe paper`: the settings that the papers share. Each method adds its own, in `paper_settings`."""

from typing import Any

from acclimate._data.preprocessing import Preprocessing, at_size
from acclimate._engine.component import PAPER_DATASETS, Paper
from acclimate._errors import UsageError, listing

Settings = dict[str, Any]
_SGD: Settings = {"loop.trunk_optimiser": "sgd", "loop.augmentation": "crop-flip", "loop.min_steps": 0}


def parse_recipe(recipe: str | None) -> Paper | None:
    """The `Paper` that a value of `--recipe` names."""
    if recipe is None:
        return None
    choices = ["paper", *(f"paper:{dataset}" for dataset in PAPER_DATASETS)]
    if recipe not in choices:
        raise UsageError(f"Unknown recipe {recipe!r}. Choose from: {listing(choices)}.")
    return Paper(recipe.partition(":")[2] or "office31")


def paper_backbone(paper: Paper, semi_supervised: bool = False) -> str:
    """The hub name of the ResNet that the papers use."""
    depth = 34 if semi_supervised else paper.pick(50, 50, 101, 50)
    return f"timm/resnet{depth}.tv_in1k"


def paper_preprocessing(native: Preprocessing, image_size: int | tuple[int, int] | None) -> Preprocessing:
    """The papers' 224 crop of an image squashed to 256 x 256, with the backbone's own normalisation."""
    paper = native.model_copy(update={"size": 224, "resize": 256, "squash": True, "interpolation": "bilinear"})
    return at_size(paper, image_size) if image_size else paper


def source_training_settings(paper: Paper) -> Settings:
    """The loop's settings for training the source model."""
    return _SGD | {"loop.epochs": paper.pick(100, 50, 10, 50), "loop.lr": paper.pick(1e-2, 1e-2, 1e-3, 1e-2)}


def source_free_settings(paper: Paper) -> Settings:
    """The loop's settings for the source-free methods."""
    return _SGD | {"loop.lr": 1e-3, "loop.weight_decay": 1e-3}


def with_source_settings(paper: Paper) -> Settings:
    """The loop's settings for the methods that use labelled images."""
    epochs = paper.pick(20, 30, 30, 30)
    settings = _SGD | {
        "loop.epochs": epochs,
        "loop.domain_statistics": False,
        "loop.feature_dropout": 0,
        "loop.weight_decay": 1e-3,
        "loop.decay": "inverse",
        "loop.min_steps": 1000,
        "loop.max_steps": 1000,
        "loop.lr": 0.01,
        "loop.augmentation": "flip" if paper.dataset == "visda" else "resized-crop-flip",
        # The schedule is in thousands of steps, and an epoch is one thousand.
        "loop.decay_speed": epochs,
    }
    if paper.setting == "ssda":
        settings["loop.batch_size"] = 48
    elif paper.setting == "ssl":
        settings |= {"loop.lr": 1e-3, "loop.weight_decay": 5e-4, "loop.decay": "step", "loop.nesterov": False}
    return settings
