"""`classes`: a model over some of its classes, renamed or merged."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from acclimate._data.images import as_path
from acclimate._data.labels.labelled import UNKNOWN, known_classes
from acclimate._data.tables.class_files import read_names
from acclimate._data.tables.text import clean_name, likeness_key
from acclimate._errors import UsageError
from acclimate._files import StrPath
from acclimate._loading.class_names import place_of
from acclimate._loading.load import as_model
from acclimate._loading.model import Model
from acclimate._models.classifier import Classifier, checked_classes
from acclimate._models.lineage import new_step
from acclimate._models.sites import Memory
from acclimate._output.folder import Output
from acclimate._output.layout import MODEL_FILES
from acclimate._progress import say


def select_classes(
    model: Model | StrPath,
    output: StrPath | None = None,
    *,
    keep: Sequence[str] = (),
    rename: Mapping[str, str] | None = None,
    table: StrPath | None = None,
    force: bool = False,
) -> Model:
    """Return the model with only some of its classes, or with new names. Classes that get one name are merged.

    A class is given by its name, by one of its comma-separated synonyms, or by its place from 0.

    Args:
        keep: The classes to keep. With neither this nor a table, all are kept.
        rename: New names, by class. A class that is renamed is kept.
        table: A file with a line for each class to keep, or a table with the columns `label` and `name`.

    Example:
        acclimate.select_classes(model, keep=["tench"], rename={"beagle": "dog", "pug": "dog"})
    """
    folder = None if output is None else Output(output, MODEL_FILES, force, [model, table])
    given, path = as_model(model), as_path(table)
    classes = known_classes(given.classes)
    kept = [(name, "") for name in ([keep] if isinstance(keep, str) else keep)] + (read_names(path) if path else [])
    chosen = [(place_of(old, classes), clean_name(new)) for old, new in [*kept, *(rename or {}).items()]]
    names = {place: classes[place] for place in ([place for place, _ in chosen] if kept else range(len(classes)))}
    renamed: dict[int, str] = {}
    for place, new in (pair for pair in chosen if pair[1]):
        if renamed.setdefault(place, new) != new or new == UNKNOWN:
            raise UsageError(
                f"{classes[place]!r} cannot become {new!r}. Give each class only one new name, and do not use "
                f"{UNKNOWN}, which is reserved."
            )
    names |= renamed
    new_classes = checked_classes(list(dict.fromkeys(names.values())))
    spellings: dict[str, str] = {}
    for new in renamed.values():
        if (first := spellings.setdefault(likeness_key(new), new)) != new:
            raise UsageError(f"{first!r} and {new!r} look like one class. Spell it one way, or give distinct names.")
    moves = {place: new_classes.index(name) for place, name in names.items()}
    memory, labels = (
        given._memory_with_answers(),
        {classes[place]: name for place, name in names.items()} | {UNKNOWN: UNKNOWN},
    )
    sites = tuple(site.over(moves, labels) for site in memory.sites)
    if dropped := sum(label not in labels for label in memory.labels.values()):
        say(
            f"The new model lacks {dropped} labels that you gave, because their classes are left out. The original "
            "model still has them."
        )
    original = memory.original and memory.original.changed(partial(_over, moves=moves, classes=new_classes))
    if given._classifier.rejects:
        moves, new_classes = moves | {len(classes): len(new_classes)}, [*new_classes, UNKNOWN]
    # Leaving classes out or merging them can only have made it more accurate on the source.
    classifier, parent = _over(given._classifier, moves, new_classes), given._folder
    if (alarm := given._classifier.alarm) and len(new_classes) == len(given.classes):
        classifier.alarm = alarm.renamed([labels[name] for name in alarm.classes], new_classes)
    elif alarm:
        say(
            "The classes have changed, so the threshold of --find no longer holds. Adapt the new model with --find "
            "again."
        )
    step = new_step("classes", classifier.fingerprint, memory.steps[-1], parent_folder=parent and str(parent))
    result = Model(classifier, given._training, memory=Memory(sites, memory.steps, original).with_step(step))
    if folder:
        with folder.working():
            result._write(folder.staging)
    return result._at(None if output is None else Path(output))


def with_new_classes(model: Model, added: Sequence[str]) -> Model:
    """The same model, with classes that it never predicts until labels teach them."""
    sites = tuple(
        replace(site, profiles=tuple(profile.with_classes(len(added)) for profile in site.profiles))
        for site in model._memory.sites
    )
    original = model._memory.original
    memory = replace(
        model._memory, sites=sites, original=original and original.changed(lambda old: old.with_classes(added))
    )
    return Model(model._classifier.with_classes(added), model._training, memory=memory)


def _over(classifier: Classifier, moves: Mapping[int, int], classes: list[str]) -> Classifier:
    """`moves` gives the new class of each old one that is kept."""
    groups = classifier.top.shape.groups or range(classifier.top.class_count)
    outputs = sorted((row for row, group in enumerate(groups) if group in moves), key=lambda row: moves[groups[row]])
    top = classifier.top.grouped(None).with_outputs(lambda weight, bias: (weight[outputs], bias[outputs]))
    return classifier.changed(top=top.grouped([moves[groups[row]] for row in outputs]), classes=classes)
