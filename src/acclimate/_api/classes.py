"""`classes`: a model over some of its classes, renamed or merged."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial

from acclimate._data.labels.labelled import UNKNOWN, known_classes
from acclimate._data.names import clean_name, likeness_key
from acclimate._data.python_inputs import as_path
from acclimate._data.tables.class_files import read_names
from acclimate._errors import UsageError
from acclimate._files import StrPath
from acclimate._loading.class_names import index_of_class
from acclimate._loading.load import as_model
from acclimate._loading.model import Model
from acclimate._models.class_list import checked_classes
from acclimate._models.classifier import Classifier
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
    given = as_model(model)
    classes = known_classes(given.classes)
    names = _new_names(classes, keep, rename or {}, table)
    new_classes = checked_classes(list(dict.fromkeys(names.values())))
    moves = {index: new_classes.index(name) for index, name in names.items()}
    new_labels = {classes[index]: name for index, name in names.items()} | {UNKNOWN: UNKNOWN}

    memory = _memory_over(given._memory_with_answers(), moves, new_classes, new_labels)
    if given._classifier.rejects:
        moves = moves | {len(classes): len(new_classes)}
        new_classes = [*new_classes, UNKNOWN]
    classifier = _classifier_over(given._classifier, moves, new_classes)
    alarm = given._classifier.alarm
    if alarm and len(new_classes) == len(given.classes):
        classifier.alarm = alarm.renamed([new_labels[name] for name in alarm.classes], new_classes)
    elif alarm:
        say(
            "The classes have changed, so the threshold of --find no longer holds. Adapt the new model with --find "
            "again."
        )
    if given.thresholds:
        say("The new model sends every image to review, until `acclimate threshold` gives it a threshold of its own.")
    parent_folder = str(given._folder) if given._folder else None
    step = new_step("classes", classifier.fingerprint, memory.steps[-1], parent_folder=parent_folder)
    # The record of training stays: leaving classes out or merging them can only have made it more accurate there.
    return Model(classifier, given._training, memory=memory.with_step(step))._saved_in(folder)


def with_new_classes(model: Model, added: Sequence[str]) -> Model:
    """The same model, with classes that it never predicts until labels teach them."""
    sites = tuple(
        replace(site, profiles=tuple(profile.with_classes(len(added)) for profile in site.profiles))
        for site in model._memory.sites
    )
    original = model._memory.original
    if original:
        original = original.changed(lambda classifier: classifier.with_classes(added))
    memory = replace(model._memory, sites=sites, original=original)
    return Model(model._classifier.with_classes(added), model._training, memory=memory)


def _new_names(
    classes: list[str], keep: Sequence[str], rename: Mapping[str, str], table: StrPath | None
) -> dict[int, str]:
    """The new name of each class that is kept, by its old index, in the new model's order."""
    # Each pair is a class and its new name, which is blank if it keeps its own.
    kept = [(name, "") for name in ([keep] if isinstance(keep, str) else keep)]
    if path := as_path(table):
        kept += read_names(path)
    chosen = [(index_of_class(old, classes), clean_name(new)) for old, new in [*kept, *rename.items()]]

    renamed: dict[int, str] = {}
    for index, new in chosen:
        if not new:
            continue
        if renamed.setdefault(index, new) != new or new == UNKNOWN:
            raise UsageError(
                f"{classes[index]!r} cannot become {new!r}. Give each class only one new name, and do not use "
                f"{UNKNOWN}, which is reserved."
            )
    _refuse_lookalikes(renamed.values())
    indices = [index for index, _ in chosen] if kept else range(len(classes))
    return {index: classes[index] for index in indices} | renamed


def _refuse_lookalikes(names: Iterable[str]) -> None:
    """Two spellings of one name were probably meant to merge their classes."""
    spellings: dict[str, str] = {}
    for name in names:
        first = spellings.setdefault(likeness_key(name), name)
        if first != name:
            raise UsageError(f"{first!r} and {name!r} look like one class. Spell it one way, or give distinct names.")


def _memory_over(memory: Memory, moves: Mapping[int, int], classes: list[str], new_labels: dict[str, str]) -> Memory:
    """The memory in terms of the new classes. `new_labels` has the new name of each old one that is kept."""
    sites = tuple(site.over(moves, new_labels) for site in memory.sites)
    dropped = sum(label not in new_labels for label in memory.labels.values())
    if dropped:
        say(
            f"The new model lacks {dropped} labels that you gave, because their classes are left out. The original "
            "model still has them."
        )
    original = memory.original
    if original:
        original = original.changed(partial(_classifier_over, moves=moves, classes=classes))
    return Memory(sites, memory.steps, original)


def _classifier_over(classifier: Classifier, moves: Mapping[int, int], classes: list[str]) -> Classifier:
    """The classifier with the new classes. `moves` gives the new index of each old class that is kept.

    Merged classes keep their rows of the last layer, as one group.
    """
    class_of_row = classifier.top.shape.groups or range(classifier.top.class_count)
    rows = [row for row, old in enumerate(class_of_row) if old in moves]
    rows.sort(key=lambda row: moves[class_of_row[row]])
    top = classifier.top.grouped(None).with_outputs(lambda weight, bias: (weight[rows], bias[rows]))
    groups = [moves[class_of_row[row]] for row in rows]
    return classifier.changed(top=top.grouped(groups), classes=classes)
