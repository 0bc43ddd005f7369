"""The benchmark data sets: their domains, their layouts on disk, and their published figures."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import permutations
from pathlib import Path

from acclimate import UsageError
from acclimate._bench.image_sets import subfolders
from acclimate._errors import listing

# In a folder of several data sets, these hold the fields and their images of no known class.
FIELD = "field"
FIELD_UNKNOWN = "field-unknown"
_DOMAIN_FILES = ("*.txt", "*.npz", "*.csv", "image_list/*.txt", "txt/*.txt")
# The source models of the suites that span several data sets.
SOURCE_BACKBONES = {
    "office31": "timm/resnet50.a1_in1k",
    "pacs": "timm/resnet18.a1_in1k",
    "digits": "small-cnn",
    FIELD: "timm/resnet18.a1_in1k",
}
# The subset of DomainNet that Tan et al. (2020) chose.
_DOMAINNET_40 = """airplane ambulance apple backpack banana bathtub bear bed bee bicycle bird book bridge bus butterfly
cake calculator camera car cat chair clock cow dog dolphin donut drums duck elephant fence fork horse house rabbit
scissors sheep strawberry table telephone truck"""

# Mean accuracies with the whole ResNet tuned, for Office-31, Office-Home, VisDA-C and DomainNet-40. DANN and MDD are
# Transfer-Learning-Library's; the rest are from Yi et al., ICLR 2023.
_PUBLISHED = {
    "source only": (79.3, 60.2, 46.6, 61.0),
    "elr": (84.9, 67.3, 74.6, 73.8),
    "shot": (88.6, 71.8, 82.9, 77.7),
    "shot+elr": (89.3, 72.6, 84.1, 79.7),
    "gsfda": (85.8, 70.7, 84.8, 72.8),
    "gsfda+elr": (86.2, 71.1, 86.4, 74.6),
    "nrc": (89.4, 70.8, 85.4, 76.4),
    "nrc+elr": (89.6, 72.6, 85.8, 79.4),
    "dann": (86.1, 65.2, 79.5, None),
    "mdd": (89.6, 69.7, 82.0, None),
}


def _published(column: int) -> dict[str, float]:
    figures = {method: row[column] for method, row in _PUBLISHED.items()}
    return {method: figure for method, figure in figures.items() if figure is not None}


@dataclass(frozen=True)
class Dataset:
    """A data set of several domains, as the papers use it.

    Attributes:
        domains: With none, every folder and archive in the root is one.
        only_pairs: The pairs of source and target that are reported, if not all.
        per_class_mean: It is scored by the mean of the classes' accuracies.
        classes: The classes that are used, if not all.
        published: The papers' mean accuracy, by the title of a row.
    """

    domains: Sequence[str] = ()
    only_pairs: Sequence[tuple[str, str]] = ()
    per_class_mean: bool = False
    classes: Sequence[str] = ()
    published: dict[str, float] = field(default_factory=dict)

    def pairs(self, domains: Sequence[str]) -> list[tuple[str, str]]:
        return list(self.only_pairs) or list(permutations(domains, 2))


DATASETS = {
    "office31": Dataset(("amazon", "dslr", "webcam"), published=_published(0)),
    "office-home": Dataset(("art", "clipart", "product", "real_world"), published=_published(1)),
    "visda": Dataset(("train", "validation"), [("train", "validation")], per_class_mean=True, published=_published(2)),
    "domainnet": Dataset(
        ("real", "clipart", "painting", "sketch"), classes=_DOMAINNET_40.split(), published=_published(3)
    ),
    "pacs": Dataset(("photo", "art_painting", "cartoon", "sketch")),
    "digits": Dataset(("usps", "mnist", "svhn")),
    "folder": Dataset(),
}


@dataclass(frozen=True)
class Domain:
    """Where a domain's images are. `test` is its separate test list, if it has one."""

    path: Path
    test: Path | None = None


def find_domains(dataset: Dataset, root: Path, any_classes: bool = False) -> dict[str, Domain]:
    """Each domain of a data set that is present. `any_classes` passes over the lists that hold only its usual ones."""
    if not root.is_dir():
        raise UsageError(f"{root} is not a folder. Give the folder that holds the domains.")
    files = sorted(path for pattern in _DOMAIN_FILES for path in root.glob(pattern))
    folders = subfolders(root)
    by_name = {plain_name(path.stem): path for path in files} | {plain_name(path.name): path for path in folders}
    names = dataset.domains or [path.name for path in folders] + [path.stem for path in files if path.suffix == ".npz"]
    found = {}
    for name in names:
        for ending, test_ending in _endings(dataset, any_classes):
            if path := by_name.get(plain_name(name) + ending):
                test = by_name.get(plain_name(name) + test_ending) if test_ending else None
                found[name] = Domain(path, test)
                break
    if len(found) < 2:
        message = f"A benchmark needs two domains, and {root} has {len(found)}."
        if dataset.domains:
            message += f" Expected folders, .npz files or .txt lists named: {listing(dataset.domains)}."
        raise UsageError(message)
    return found


def _endings(dataset: Dataset, any_classes: bool) -> list[tuple[str, str]]:
    """What may follow a domain's name in the names of its images and of its test list, the best first."""
    endings = [("", ""), ("list", "")]
    if dataset.classes:
        endings.insert(0, ("train", "test"))
        if not any_classes:
            endings.insert(0, ("trainmini", "testmini"))
    return endings


def find_fields(root: Path) -> dict[str, dict[str, Domain]]:
    """The domains of each set, from ROOT/SET/DOMAIN/CLASS."""
    sets = subfolders(root) if root.is_dir() else []
    if not sets:
        raise UsageError(
            f"{root} holds no sets of domains. Lay them out as ROOT/SET/DOMAIN/CLASS, with two or more domains in "
            "each set."
        )
    found = {folder.name: find_domains(Dataset(), folder) for folder in sets}
    for domains in found.values():
        for domain in domains.values():
            if domain.path.is_dir() and not subfolders(domain.path):
                raise UsageError(f"{domain.path} has no class folders. The layout is ROOT/SET/DOMAIN/CLASS.")
    return found


def plain_name(name: str) -> str:
    """A name with only its letters and digits, so that "Real World" matches "real_world"."""
    return "".join(character for character in name.lower() if character.isalnum())
