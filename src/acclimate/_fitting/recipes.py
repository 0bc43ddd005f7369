"""`--recipe paper`: the settings that the papers share. Each method adds its own, in `paper_settings`.

`paper` has the settings for Office-31, and `paper:office-home`, `paper:visda` and `paper:domainnet` those for the
others. The user's own options override them. The recipe is tested on small networks, but has not been run at full size.

For every method:
    network: `timm/resnet50.tv_in1k` (ResNet-101 for VisDA, ResNet-34 for SSL), tuned whole, with a 256-wide neck.
    images: 256 x 256, with a random 224 crop and a flip.
    optimiser: SGD with Nesterov momentum, with the backbone at a tenth of the rate.

The source-free methods have a rate and a weight decay of 0.001, and follow the ELR paper and its authors' scripts:

    |                     | Office-31 | Office-Home | VisDA   | DomainNet |
    | source: epochs      | 100       | 50          | 10      | 50        |
    | SHOT: epochs        | 35        | 40          | 30      | 40        |
    | SHOT: ELR's β, λ    | 0.7, 1    | 0.6, 3      | 0.6, 25 | 0.7, 7    |
    | NRC: epochs         | 40        | 40          | 30      | 60        |
    | NRC: K, M           | 3, 2      | 3, 2        | 5, 5    | 5, 5      |
    | NRC: ELR's β, λ     | 0.5, 1    | 0.6, 3      | 0.5, 3  | 0.8, 3    |
    | G-SFDA: epochs      | 80        | 25          | 40      | 40        |
    | G-SFDA: K           | 2         | 2           | 10      | 5         |
    | G-SFDA: ELR's β, λ  | 0.8, 1    | 0.9, 1      | 0.5, 7  | 0.8, 12   |
    | ELR alone: β        | 0.9       | 0.99        | 0.99    | 0.9       |

AdaBN and Tent keep their own schedules and `--tune norm`, and the others run for 15 epochs. On the two Office sets, NRC
has a weight decay of 0.0005 and a constant rate, and G-SFDA has a rate of 0.01 and tunes only the backbone's BatchNorm.

The methods that use labelled images run for 20 epochs of 1,000 steps on Office-31, and for 30 on the others, at a rate
of 0.01 (MDD 0.004). Their crop is a random resized one, or the centre on VisDA. All but `labelled-only` train a new
neck and head, with a 1,024-wide neck for MDD and TransPar. An adversary is 1,024 wide. SSDA draws 16 images from each
of its three sets. SSL has plain momentum, and a rate of 0.001 that falls to a tenth for the last quarter.

The papers leave open AaD's K and decay, DomainNet's 50 source epochs, and λ = 1 for `self-train --with elr`, so those
are our own choices.
"""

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
