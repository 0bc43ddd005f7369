"""A classifier from timm or transformers, by its hub name or its folder."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

from acclimate._data.preprocessing import input_shape
from acclimate._errors import UsageError
from acclimate._models.classifier import split_network
from acclimate._models.hub import Pretrained, fetch
from acclimate._models.hub_files import files_of
from acclimate._models.importing.contradictions import refuse_other_orders, refuse_other_settings
from acclimate._models.importing.settings import Hints, Imported, Settled, Statement, chosen_classes, refuse_multi_label
from acclimate._models.importing.statements import classes_in, statements_of, table_in
from acclimate._models.importing.unused_weights import refuse_unused_in_files
from acclimate._models.processors import stated_preprocessing
from acclimate._progress import say

_PROCESSOR = "its image processor"
_CONFIG = "its config.json"


def import_hub_model(name: str, hints: Hints | None = None) -> Imported:
    """Import a timm or transformers classifier. With no `hints` it is only being opened, and nothing is guessed."""
    found = fetch(name, as_classifier=True, needs_processor=hints is None)
    hints = hints or Hints()
    if files := files_of(name):
        refuse_unused_in_files(name, files, found, hints)
        _refuse_contradictions(name, files[0].parent, found, hints)
    stated = Statement(_CONFIG, classes=_classes_of(found, name, hints))
    if len(found.classes or ()) == 1:
        # No list in its files shows that the negative class comes first.
        refuse_other_orders(name, None, [stated], hints)
    classes = chosen_classes(hints.classes, [stated]) or []
    if found.architecture.library == "timm":
        settled = Settled.of(found.preprocessing, _CONFIG, is_guess=False)
        of_timm = getattr(found.network, "pretrained_cfg", {})
        if of_timm.get("crop_mode") == "border":
            settled = settled.overruled_by(statements_of(_CONFIG, of_timm)[-1])
    elif found.architecture.processor:
        settled = Settled.of(found.preprocessing, _PROCESSOR, is_guess=False)
    else:
        settled = Settled.of(found.preprocessing, "transformers' usual", is_guess=True)
    settled = settled.overruled_by(hints.flags)
    return Imported(split_network(found.network, found.architecture, classes, settled.preprocessing), settled.sources)


def _refuse_contradictions(name: str, folder: Path, found: Pretrained, hints: Hints) -> None:
    refuse_other_orders(name, folder, classes_in(_CONFIG, table_in(folder / "config.json")), hints)
    places = [[statement] for statement in _processors_in(folder)]
    if found.architecture.library == "timm":
        places.append([Statement(_CONFIG, dict(found.preprocessing))])
    elif found.architecture.processor and (size := _only_size(found)):
        places.append([Statement(_PROCESSOR, {"size": found.preprocessing.size})])
        places.append([Statement(_CONFIG, {"size": size})])
    refuse_other_settings(name, places, hints.flags.settings)


def _processors_in(folder: Path) -> Iterator[Statement]:
    """What each processor's file states. transformers follows only one of its two files, and timm neither."""
    tables: dict[str, Any] = {
        "preprocessor_config.json": table_in(folder / "preprocessor_config.json"),
        "processor_config.json": table_in(folder / "processor_config.json").get("image_processor") or {},
    }
    for origin, table in tables.items():
        with suppress(ValueError, KeyError, TypeError, AttributeError):
            if "data_config" in table:
                yield from statements_of(origin, table["data_config"])
            elif {"size", "image_mean"} <= table.keys():
                yield Statement(origin, stated_preprocessing(table).model_dump(include={"size", "mean", "std"}))


@torch.no_grad()
def _only_size(found: Pretrained) -> Any:
    """The size in its config, if the network as transformers runs it refuses that of its processor."""
    stated = found.architecture.config.get("image_size")
    shape = input_shape(found.preprocessing)
    if not stated or stated in (found.preprocessing.size, list(shape)):
        return None
    try:
        found.network.eval()(torch.zeros(1, len(found.preprocessing.mean), *shape))
    except (ValueError, RuntimeError):
        return stated
    return None


def drop_overruled_processor(imported: Imported) -> None:
    """Forget an image processor that the model no longer follows, so that an export does not hand it back."""
    trunk = imported.classifier.trunk
    if any(source.origin != _PROCESSOR for source in imported.sources.values()):
        trunk.architecture = trunk.architecture.model_copy(update={"processor": {}})


def _classes_of(found: Pretrained, name: str, hints: Hints) -> list[str]:
    """The model's own class names, made distinct. A model that is no plain classifier is refused."""
    classes = found.classes or []
    if len(classes) == 1:
        say(f"{name} has one output, taken as the logit of {classes[0]!r} against {'not ' + classes[0]!r}.")
        return [f"not {classes[0]}", classes[0]]
    if found.problem_type == "multi_label_classification":
        refuse_multi_label(name, "the problem_type in its config.json", hints)
    if found.problem_type == "regression":
        raise UsageError(f"{name} is a regression model, by its config.json. acclimate adapts only classifiers.")
    # ImageNet's own names repeat: there are two "crane" classes.
    counts = Counter(classes)
    return [label if counts[label] == 1 else f"{label} ({index})" for index, label in enumerate(classes)]
