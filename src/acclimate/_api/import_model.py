"""`import`: a model that was trained elsewhere."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from acclimate._api.import_check import checked_on
from acclimate._data.images import as_path
from acclimate._data.labels.labelled import open_labelled
from acclimate._data.preprocessing import Preprocessing
from acclimate._data.reading import Reading, as_reading, refuse_unmatched
from acclimate._errors import UsageError
from acclimate._files import StrPath
from acclimate._fitting.plan import parse_options
from acclimate._loading.class_names import given_classes
from acclimate._loading.model import Model
from acclimate._loading.not_models import refuse_folder_of_models, refuse_unless_path
from acclimate._models.hub_files import is_hub_name
from acclimate._models.identity import memory_of_export
from acclimate._models.importing.behaviour import check_batching
from acclimate._models.importing.conventions import as_flags
from acclimate._models.importing.formats import refuse_unread_format
from acclimate._models.importing.hub_models import drop_overruled_processor, import_hub_model
from acclimate._models.importing.networks import import_checkpoint
from acclimate._models.importing.onnx_files import import_onnx
from acclimate._models.importing.settings import CHECK_ORDER, MULTI_LABEL, SETTINGS, STRICT, Hints, Imported, Statement
from acclimate._models.importing.shot import SHOT_FILES, import_shot
from acclimate._models.lineage import new_step
from acclimate._models.sites import Memory
from acclimate._models.storage import model_folder
from acclimate._output.folder import Output
from acclimate._output.layout import MODEL_FILES
from acclimate._progress import say

_FILE_SUFFIXES = (".onnx", ".pt", ".pth", ".ckpt", ".safetensors", ".bin", ".tar")


def import_model(
    checkpoint: StrPath,
    output: StrPath | None = None,
    *,
    arch: str | None = None,
    classes: StrPath | Sequence[str] | None = None,
    check: Any = None,
    image_size: int | tuple[int, int] | None = None,
    resize: int | tuple[int, int] | None = None,
    squash: bool | None = None,
    pad: int | Sequence[int] | None = None,
    interpolation: str | None = None,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
    bgr: bool | None = None,
    ema: bool | None = None,
    activation: str | None = None,
    arch_options: Mapping[str, Any] | None = None,
    reading: Reading | None = None,
    force: bool = False,
) -> Model:
    """Make a Model from a timm or torchvision checkpoint, an ONNX file, a hub model, or SHOT's three files.

    The preprocessing is what the file states, or else a guess. The arguments from `image_size` to `bgr` override it.

    Args:
        arch: For a checkpoint, such as "torchvision/resnet50" or "timm/vit_small_patch16_224".
        classes: The class names in the order of the outputs, or a file of them. The default is those that it states.
            An order that its files or the `check` contradict is refused, unless `arch_options` has check_order=False.
        check: Labelled images like those that it was trained on. The usual preprocessings are tried on a few, and a
            clear winner is taken. Settings that are given here are kept, with a warning if they lose.
        pad: The colour that whole pictures were padded with to the input's shape: a grey from 0 to 255, or R, G and B.
        ema: Where the checkpoint has both, take the averaged weights and not the raw ones.
        activation: What lies between the layers of a head that has several. The default is "relu".
        arch_options: Further arguments of the architecture's constructor, such as {"transform_input": True}.
        reading: The pixel range, the bands and the page of the images that it was trained on.
    """
    refuse_unless_path(checkpoint)
    folder = None if output is None else Output(output, MODEL_FILES, force, [checkpoint, classes, check])
    size = parse_options(Preprocessing, {"size": image_size}, "preprocessing").size
    given = dict(zip(SETTINGS, (size, resize, squash, _colour(pad), interpolation, mean, std, bgr), strict=True))
    flags = Statement("given", {name: value for name, value in given.items() if value is not None})
    options, names = dict(arch_options or {}), None if classes is None else given_classes(classes)
    multi_label, strict = options.pop(MULTI_LABEL, None), options.pop(STRICT, None)
    check_order = options.pop(CHECK_ORDER, None)
    hints = Hints(flags, names, ema, activation, options, multi_label, strict, check_order)
    imported = _imported(checkpoint, arch, hints)
    classifier = imported.classifier
    if not classifier.can_only_be_asked:
        check_batching(classifier, checkpoint)
    classifier.pixels = classifier.pixels.overruled_by(as_reading(reading))
    if check is not None:
        rules = Model(classifier)._rules(reading, skip_bad=False)
        labelled = open_labelled(check, classifier.classes, rules)
        refuse_unmatched(rules, has_labels=True)
        if folder:
            folder.spare([labelled])
        imported = checked_on(labelled, imported, hints)
    _say_sources(imported, was_checked=check is not None)
    drop_overruled_processor(imported)
    exported = memory_of_export(Path(checkpoint).expanduser()).steps
    step = new_step("import", imported.classifier.fingerprint, *exported)
    model = Model(imported.classifier, memory=Memory(steps=(step,)))
    if output is not None:
        model.save(output, force=force)
    return model._at(None if output is None else Path(output))


def _colour(given: int | Sequence[int] | None) -> tuple[int, ...] | None:
    if given is None:
        return None
    levels = tuple(np.ravel(given).tolist())
    if len(levels) not in (1, 3) or any(isinstance(level, bool) or level not in range(256) for level in levels):
        raise UsageError(f"--pad takes a grey from 0 to 255, such as 0, or a red, green and blue, not {given!r}.")
    return levels * (3 // len(levels))


def _imported(given: StrPath, arch: str | None, hints: Hints) -> Imported:
    path = Path(given).expanduser()
    if arch is None and is_hub_name(given) and path.suffix.lower() not in _FILE_SUFFIXES:
        return import_hub_model(str(given), hints)
    as_path(given)
    refuse_unread_format(path)
    if path.suffix.lower() == ".onnx":
        return import_onnx(path, hints)
    if path.name in SHOT_FILES or (path / SHOT_FILES[0]).is_file():
        return import_shot(path if path.is_dir() else path.parent, arch, hints)
    has_config = (path / "config.json").is_file()
    if model_folder(path) and not has_config:
        raise UsageError(f"{path} is a model already. To change its preprocessing, import its first file again.")
    refuse_folder_of_models(path)
    if has_config:
        return import_hub_model(str(path), hints)
    return import_shot(path, arch, hints) if path.is_dir() else import_checkpoint(path, arch, hints)


def _say_sources(imported: Imported, was_checked: bool) -> None:
    flags = as_flags(imported.classifier.preprocessing)
    width, sources = max(map(len, flags.values())), imported.sources
    rows = [
        f"  {flag:<{width}}  {'a guess: ' * sources[name].is_guess}{sources[name].origin}"
        for name, flag in flags.items()
    ]
    say("\n".join(["The preprocessing, and where each setting came from:", *rows]))
    if not was_checked and any(sources[name].is_guess for name in flags):
        cost = "A wrong guess gives no error, and a wrong input range or size can take a model to chance."
        say(f"{cost}\nTo prove the guesses, add --check LABELLED, with a few labelled images.")
