"""A model's class names, and how they match its outputs. This needs no torch."""

from collections import Counter
from collections.abc import Sequence

from acclimate._data.limits import check_class_count
from acclimate._data.names import clean_name
from acclimate._data.wording import counted
from acclimate._errors import UsageError, listing

MOST_STRAY_CLASSES = 3


def checked_classes(classes: Sequence[object]) -> list[str]:
    """Clean class names, and raise UsageError unless there are two or more, all different."""
    check_class_count(len(classes), "The model")
    names = [clean_name(name) for name in classes]
    if len(names) < 2:
        found = f"only {names[0]!r:.80}" if names else "none"
        raise UsageError(
            f"A classifier needs at least two classes, but there is {found}. Labelled images need a folder for each "
            "class, or a table of labels. A file of classes needs one name on each line."
        )
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise UsageError(
            f"Class names must differ, but these repeat: {listing(map(repr, repeated))}. Give each output a name of "
            "its own. If two are really one class, `acclimate classes --rename` merges them afterwards."
        )
    return names


def output_counts(classes: int) -> tuple[int, ...]:
    """How many outputs a head for so many classes may have, the usual first. Two classes can share one logit."""
    return (2, 1) if classes == 2 else (classes,)


def miscount(origin: object, outputs: int, classes: int) -> str:
    """What to say of a model with another number of outputs than of class names."""
    cause = (
        f"The model in {origin} has {counted(outputs, 'output')}, and {classes:,} classes were given. Give one name "
        "for each output, in their order."
    )
    if 0 < outputs - classes <= MOST_STRAY_CLASSES:
        return (
            f"{cause} An extra output is usually the first. Training takes a hidden folder, such as "
            ".ipynb_checkpoints, for a class and sorts it first, and TensorFlow's models begin with a background "
            "class. So put a name such as `background` before the others for each extra one, and add --check LABELLED "
            "to prove the order."
        )
    return cause
