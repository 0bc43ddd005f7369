"""A classifier from SHOT's program, which saves a ResNet, a bottleneck with BatchNorm and a head in three files."""

from pathlib import Path

from torch import Tensor, nn

from acclimate._data.preprocessing import Preprocessing
from acclimate._errors import UsageError
from acclimate._models.architectures import Architecture, build_network
from acclimate._models.classifier import Classifier, without_heads
from acclimate._models.importing.checkpoints import read_checkpoint
from acclimate._models.importing.networks import libraries_with
from acclimate._models.importing.settings import Hints, Imported, Settled
from acclimate._models.processors import IMAGENET_MEAN, IMAGENET_STD
from acclimate._models.top import Top, TopShape
from acclimate._models.trunk import Trunk
from acclimate._models.weights import load_strictly, without_wrappers

SHOT_FILES = ("source_F.pt", "source_B.pt", "source_C.pt")
_OUR_LAYERS = {"bottleneck": "neck.0", "bn": "neck.1", "fc": "head"}


def import_shot(folder: Path, arch: str | None, hints: Hints) -> Imported:
    if absent := [name for name in SHOT_FILES if not (folder / name).is_file()]:
        raise UsageError(
            f"{folder} lacks {absent[0]}. Give a checkpoint file, the folder of a timm or transformers model, or a "
            "folder with SHOT's three files."
        )
    classes = hints.classes
    if arch is None or classes is None:
        raise UsageError("SHOT's files need --arch, such as torchvision/resnet50, and --classes.")
    saved = [without_wrappers(read_checkpoint(folder / name).weights, ()) for name in SHOT_FILES]
    features, bottleneck, head = saved
    library, name = libraries_with(arch)[0]
    architecture = Architecture(library=library, name=name, config={"num_classes": len(classes)}, head="fc")
    network = build_network(architecture)
    if not isinstance(getattr(network, "fc", None), nn.Linear) or "bottleneck.weight" not in bottleneck:
        raise UsageError(f"The files in {folder} can be imported only as a ResNet with SHOT's bottleneck.")
    load_strictly(without_heads(network, ["fc"]), features, str(folder / SHOT_FILES[0]))
    top = _loaded_top(bottleneck, head, len(classes), folder)
    usual = Preprocessing(size=224, resize=256, squash=True, mean=IMAGENET_MEAN, std=IMAGENET_STD)
    settled = Settled.of(usual, "SHOT's program", is_guess=False).overruled_by(hints.flags)
    return Imported(Classifier(Trunk(network, architecture), top, classes, settled.preprocessing), settled.sources)


def _loaded_top(bottleneck: dict[str, Tensor], head: dict[str, Tensor], classes: int, folder: Path) -> Top:
    """SHOT's bottleneck as the neck, and its classifier, which may have weight normalisation, as the head."""
    width, inputs = bottleneck["bottleneck.weight"].shape
    if "fc.weight_g" in head:
        head["fc.scale"] = head.pop("fc.weight_g").flatten()
        head["fc.weight"] = head.pop("fc.weight_v")
    shape = TopShape(inputs=inputs, neck=width, head="weight-norm" if "fc.scale" in head else "linear")
    top = Top(shape, classes)
    weights = {}
    for key, value in (bottleneck | head).items():
        layer, _, rest = key.partition(".")
        weights[f"{_OUR_LAYERS.get(layer, layer)}.{rest}"] = value
    load_strictly(top, weights, str(folder))
    return top
