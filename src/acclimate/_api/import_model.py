"""`import`: a model that was trained elsewhere, and `--check`, which tests its preprocessing on labelled images."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from acclimate._data.labels.labelled import Labelled, open_labelled
from acclimate._data.preprocessing import Preprocessing
from acclimate._data.python_inputs import as_path
from acclimate._data.reading import Reading, as_reading, refuse_unmatched
from acclimate._engine.runtime import get_runtime
from acclimate._errors import UsageError, listing
from acclimate._files import StrPath
from acclimate._fitting.plan import parse_options
from acclimate._loading.class_names import given_classes
from acclimate._loading.model import Model
from acclimate._loading.not_models import refuse_folder_of_models, refuse_unless_path
from acclimate._models.hub_files import is_hub_name
from acclimate._models.identity import memory_of_export
from acclimate._models.importing.behaviour import check_batching
from acclimate._models.importing.conventions import as_flags, changed_settings, difference
from acclimate._models.importing.formats import refuse_unread_format
from acclimate._models.importing.hub_models import drop_overruled_processor, import_hub_model
from acclimate._models.importing.networks import import_checkpoint
from acclimate._models.importing.onnx_files import read_onnx
from acclimate._models.importing.settings import CHECK_ORDER, MULTI_LABEL, SETTINGS, STRICT, Hints, Imported, Statement
from acclimate._models.importing.shot import SHOT_FILES, import_shot
from acclimate._models.importing.trial import BalancedAccuracy, Trial
from acclimate._models.lineage import new_step
from acclimate._models.sites import Memory
from acclimate._models.storage import model_folder
from acclimate._output.folder import Output
from acclimate._output.layout import MODEL_FILES
from acclimate._progress import say

_FILE_SUFFIXES = (".onnx", ".pt", ".pth", ".ckpt", ".safetensors", ".bin", ".tar")
_SHOWN = 6
# With fewer images of each class, some order of the classes fits any answers.
_FEWEST_FOR_AN_ORDER = 3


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
        reading: The pixel range, the bands, the page and the margin of the images that it was trained on.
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
        return read_onnx(path, hints).imported()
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


def checked_on(labelled: Labelled, imported: Imported, hints: Hints) -> Imported:
    """With a clear winner's preprocessing, if there is one. What the flags set is kept."""
    if len(np.unique(labelled.labels)) < 2 or not labelled.images.are_pictures:
        raise UsageError(
            f"--check needs pictures of two or more classes, since a model that gives only one answer would pass on "
            f"one. Add some to {labelled.origin}."
        )
    classifier, start = imported.classifier, imported.classifier.preprocessing
    trial = Trial(classifier, labelled.images, labelled.labels, get_runtime("auto").device)
    kept = {name: getattr(start, name) for name in hints.flags.settings}
    if kept.keys() & {"squash", "pad"}:
        kept |= {"squash": start.squash, "pad": start.pad}
    guessed = {name for name, source in imported.sources.items() if source.is_guess}
    taken = trial.winner(start, kept)
    stated = {name: getattr(taken, name) for name in ("resize", "squash", "pad") if name not in guessed}
    taken = trial.best_crop(taken, stated)
    unbound = trial.winner(taken, {}) if kept else taken
    say(_scores(trial, start, taken, unbound))
    if hints.check_order is not False:
        _refuse_wrong_order(trial, classifier.classes)
    if unbound != taken:
        say(
            f"Warning: your flags are kept, but they lose. The model scores {trial.score(taken):.1%} with them, and "
            f"{trial.score(unbound):.1%} with {difference(unbound, taken)}. To take that, import again without them."
        )
    elif trial.is_near_chance(taken):
        say(
            f"Warning: The model is near chance on these images, at {trial.score(taken):.1%}, and no usual "
            "preprocessing helps. Check the order of the classes and the architecture, and that the images are like "
            "those that it was trained on."
        )
    elif rivals := _rivals(trial, taken, guessed):
        say(
            f"These images do not rule out {listing(rivals, _SHOWN)}. Other images may get other answers that way, so "
            "look in the training code, and give the right flags."
        )
    elif taken == start:
        say("Keeping the preprocessing as it was, since no other is clearly better on these images.")
    found = Statement(f"the check, on {len(trial.marking.labels)} images")
    sources = {**imported.sources, **dict.fromkeys(set(changed_settings(taken, start)) - kept.keys(), found)}
    return Imported(classifier.changed(preprocessing=taken).cpu(), sources)


def _rivals(trial: Trial, taken: Preprocessing, guessed: set[str]) -> list[str]:
    """The flags of other ways that did about as well, and differ only in what no flag or file has stated."""
    rivals = []
    for other in sorted(trial.runs.logits, key=trial.loss):
        changed = set(changed_settings(other, taken))
        is_tied = trial.score(other) >= trial.score(taken) and not trial.fits_better(taken, other)
        # A model often does as well, or better, with another crop than its own.
        is_close_crop = changed <= {"resize", "squash"} and not trial.beats(taken, other)
        if changed and changed <= guessed and (is_tied or is_close_crop):
            rivals.append(f"`{difference(other, taken)}` ({trial.score(other):.1%})")
    return list(dict.fromkeys(rivals))


def _scores(trial: Trial, start: Preprocessing, taken: Preprocessing, unbound: Preprocessing) -> str:
    tried = dict.fromkeys([taken, unbound, start, *trial.runs.logits])
    ranked = sorted(tried, key=lambda each: (-trial.score(each), trial.loss(each)))
    rows: list[str] = []
    losses = set()
    for each in ranked:
        # Ways that give these pictures the same pixels have the same loss, and take one row.
        if each in (start, taken, unbound) or (len(rows) < _SHOWN and trial.loss(each) not in losses):
            mark, text = "*" if each == taken else " ", difference(each, start) or "as it was imported"
            rows.append(f"{mark} {trial.score(each):6.1%}  {text}, with a loss of {trial.loss(each):.3g}")
            losses.add(trial.loss(each))
    title = (
        f"The mean accuracy of the classes on {len(trial.marking.labels)} labelled images, where chance is "
        f"{trial.marking.chance:.1%}. Of the {len(ranked)} ways that were tried, * is taken:"
    )
    is_outscored = trial.score(ranked[0]) > trial.score(unbound)
    return "\n".join([title, *rows, *["On so few images, the higher scores may be luck."] * is_outscored])


def _refuse_wrong_order(trial: Trial, classes: list[str]) -> None:
    """Refuse the classes if another order of them is good, and clearly beats this one under any preprocessing.

    A wrong order also misleads the search, so every preprocessing that was tried counts.
    """
    marking = trial.marking
    if len(marking.labels) < _FEWEST_FOR_AN_ORDER * len(classes):
        return
    tried = [trial.predicted(preprocessing) for preprocessing in trial.runs.logits]
    best = max(tried, key=marking.score)
    reordered = [(_fitting_order(marking, predicted, len(classes)), predicted) for predicted in tried]
    order, predicted = max(reordered, key=lambda pair: marking.score(pair[0][pair[1]]))
    renamed = order[predicted]
    if marking.score(renamed) <= (1 + marking.chance) / 2 or not marking.is_clearly_better(renamed, best):
        return
    # A sound model may take one class for another that has no images here.
    moved = order[order != np.arange(len(classes))]
    if np.isin(moved, marking.labels).all() or marking.is_near_chance(predicted):
        raise UsageError(
            f"The model scores at most {marking.score(best):.1%} on these images, and {marking.score(renamed):.1%} if "
            f"its classes are in this order: {listing([classes[place] for place in order], 40)}.\n"
            "Import it again with --classes in that order, or correct the labels. To keep the order as it is, add "
            f"--arch-option {CHECK_ORDER}=false."
        )


def _fitting_order(marking: BalancedAccuracy, predicted: np.ndarray, classes: int) -> np.ndarray:
    """The class for each of the model's outputs that best fits the labels, by linear assignment."""
    from scipy.optimize import linear_sum_assignment

    # Where the images do not decide, a class keeps its place.
    agreement = 1e-6 * np.eye(classes)
    np.add.at(agreement, (predicted, marking.labels), marking.weights)
    return linear_sum_assignment(agreement, maximize=True)[1]
