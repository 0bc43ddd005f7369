"""Labels that are values and not text: those of arrays, NumPy files, Datasets and columns."""

from bisect import bisect_right
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from acclimate._data.labels.found import FoundLabels, numbers_of
from acclimate._data.labels.not_classes import refuse_compounds
from acclimate._data.names import clean_name, half_width, label_text
from acclimate._data.pixels.archives import open_archive
from acclimate._data.pixels.scale import Scale
from acclimate._data.pixels.sources import Source
from acclimate._data.python_inputs import as_items, memory_source, picture_key
from acclimate._data.reading import ReadingRules
from acclimate._data.tables.columns import TRUTH_TITLES, asked_columns
from acclimate._data.tables.records import by_position
from acclimate._data.tables.text import columns_titled
from acclimate._data.torch_types import is_torch_data
from acclimate._data.wording import ONE_LABEL_ONLY
from acclimate._errors import UsageError, listing

_DEEPEST_WRAPPING = 20
Names = Mapping[int, Any] | None


def from_archive(path: Path, known: Collection[str], scale: Scale) -> FoundLabels:
    """Read the labels of an .npz file, with its class names if it has them."""
    archive = open_archive(path, scale.rules.given.split)
    if archive.key is None:
        raise UsageError(
            f"{path} holds one array, so it has no labels beside its images. Save both with "
            "np.savez(path, images=..., labels=...)."
        )
    labels = archive.labels()
    if labels is None:
        raise UsageError(f"{path} needs an array named `{archive.label_key}` beside `{archive.key}`.")
    source = archive.source(scale)
    classes = archive.classes()
    if classes is None:
        return from_values(source, labels, known, path)
    titles = [clean_name(name) for name in classes.ravel().astype(str)]
    found = from_values(source, labels, known or titles, path)
    return found if found.numbers is None else replace(found, titles=titles)


def from_memory(given: Any, known: Collection[str], scale: Scale) -> FoundLabels:
    """Read the labels of an `(images, labels)` pair, or of a Dataset of pairs or records."""
    if isinstance(given, tuple) and len(given) == 2:
        images, labels = given
        return from_values(memory_source(images, scale), by_position(labels), known, "The labelled data")
    items = as_items(given)
    source = memory_source(items, scale)
    labels, key = _item_labels(items, given, scale.rules)
    texts = _label_texts(source, labels, "The Dataset")
    numbers = {row: int(text) for row, text in enumerate(texts) if text.isdecimal()}
    # Hugging Face gives -1 to an image with no label.
    are_numbers = len(numbers) == sum(half_width(text) not in ("", "-1") for text in texts)
    names = _class_names(given, numbers, scale.rules.given.first_label or 0, key) if are_numbers else None
    if names is None:
        return _from_texts(source, texts, known, "The Dataset")
    class_numbers = {name: numbers[row] for row, name in names.items()}
    found = FoundLabels(source, [names.get(row, "") for row in range(len(texts))], class_numbers)
    return found.labelled_part(set(names.values()), "The Dataset")


def _item_labels(items: Any, dataset: Any, rules: ReadingRules) -> tuple[list[Any], str | None]:
    """Each item's label, and the key that holds it where the items are records."""
    key = None
    labels = []
    for row in range(len(items)):
        item = items[row]
        if isinstance(item, dict):
            if key is None:
                key = _label_key(item, dataset, rules)
            label = item.get(key)
        elif isinstance(item, tuple | list) and len(item) > 1:
            label = item[1]
        else:
            raise UsageError("The data has no labels. Give `(images, labels)`, or a Dataset of `(image, label)`.")
        labels.append(np.asarray(label).tolist())
    return labels, key


def _label_key(record: dict[str, Any], dataset: Any, rules: ReadingRules) -> str:
    reading = rules.given
    titles = [title for title in record if title != picture_key(record, reading.path_column)]
    # A flag may be meant for another table of the same command.
    asked = None if "label" in record and reading.label_column not in record else reading.label_column
    key = label_title(titles, asked, _named_columns(dataset), "The data")
    if asked:
        rules.matched.add("label_column")
    return key


def label_title(titles: list[str], asked: str | None, named: Sequence[str], origin: object) -> str:
    """Which of the columns has the labels. `named` are those for which the data has the classes' names."""
    found = asked_columns(origin, titles, asked, "--label-column") or columns_titled(titles, TRUTH_TITLES)
    if found:
        return titles[found[0]]
    if len(named) == 1 and named[0] in titles:
        return named[0]
    remedy = "Add a column `label`"
    if titles:
        remedy = f"Choose their column with --label-column: {listing(titles, 30)}"
    raise UsageError(f"{origin} has no labels under `label`. {remedy}.")


def from_values(source: Source, labels: Any, known: Collection[str], origin: object) -> FoundLabels:
    """Give a source's images the labels in an array or a list: names, numbers or one-hot rows."""
    return _from_texts(source, _label_texts(source, labels, origin), known, origin)


def _from_texts(source: Source, texts: list[str], known: Collection[str], origin: object) -> FoundLabels:
    found = FoundLabels(source, texts).labelled_part(known, origin)
    refuse_compounds(dict.fromkeys(found.names), known, origin)
    return replace(found, numbers=numbers_of(found.names))


def _label_texts(source: Source, given: Any, origin: object) -> list[str]:
    """Each image's label, or "" where it has none."""
    count = len(source.names)
    if isinstance(given, list | tuple) and len({np.shape(label) for label in given}) > 1:
        _refuse_several([np.size(label) for label in given], origin)
        given = [next(iter(np.ravel(label).tolist()), None) for label in given]
    labels = np.asarray(given)
    if labels.ndim == 2 and labels.shape[1] > 1 and labels.dtype.kind != "U" and np.isin(labels, (0, 1)).all():
        _refuse_several(labels.sum(1), origin)
        # A row that is one-hot counts from its first column, whatever the numbers elsewhere count from.
        first = source.scale.rules.given.first_label or 0
        labels = np.where(labels.any(1), labels.argmax(1) + first, np.nan)
    if labels.shape not in ((count,), (count, 1)):
        raise UsageError(f"{origin} has {count} images but labels of shape {labels.shape}. Give one label an image.")
    labels = labels.ravel()
    texts = []
    for label, text in zip(labels.tolist(), labels.astype(str), strict=True):
        is_missing = label is None or (isinstance(label, float) and not np.isfinite(label))
        texts.append("" if is_missing else label_text(text))
    return texts


def _refuse_several(counts: Sequence[int], origin: object) -> None:
    for row, count in enumerate(counts):
        if count > 1:
            raise UsageError(
                f"{origin} gives image {row}, counting from 0, {int(count)} labels. {ONE_LABEL_ONLY}, so keep "
                "one of them."
            )


def _class_names(dataset: Any, labels: Mapping[int, int], first: int, key: str | None) -> dict[int, str] | None:
    """Each row's class name, or None if the dataset names none. Joined datasets may number their classes differently.

    `labels` has each row's number, and `first` is the number of the first class. `key` is the column of labels.
    """
    own: dict[int, Names] = {}

    def names_of(part: Any) -> Names:
        if id(part) not in own:
            own[id(part)] = _own_names(part, first, key or "label")
        return own[id(part)]

    tables = [_names_at(dataset, row, names_of) for row in labels]
    if not any(tables):
        return None
    names = {}
    for table, (row, label) in zip(tables, labels.items(), strict=True):
        if table is None:
            raise UsageError("Only some parts of the Dataset name their classes. Give each a list `classes`.")
        if label not in table:
            raise UsageError(
                f"The Dataset has the label {label}, but {len(table)} class names that count from {min(table)}. If "
                "its labels count from 1, pass reading=Reading(first_label=1)."
            )
        names[row] = clean_name(table[label])
    return names


def _named_columns(dataset: Any) -> list[str]:
    """The columns of a Hugging Face data set for which it has the classes' names."""
    features = getattr(dataset, "features", None)
    if not isinstance(features, Mapping):
        return []
    return [key for key in features if hasattr(features[key], "names")]


def _names_at(dataset: Any, row: int, names_of: Callable[[Any], Names]) -> Names:
    """The class names that hold for one row: those of the outermost dataset around it that has any."""
    for _ in range(_DEEPEST_WRAPPING):
        if names := names_of(dataset):
            return names
        if is_torch_data(dataset, "Subset"):
            row = int(dataset.indices[row])
            dataset = dataset.dataset
        elif is_torch_data(dataset, "ConcatDataset"):
            row %= len(dataset)
            part = bisect_right(dataset.cumulative_sizes, row)
            row -= [0, *dataset.cumulative_sizes][part]
            dataset = dataset.datasets[part]
        else:
            inner = [value for value in getattr(dataset, "__dict__", {}).values() if is_torch_data(value, "Dataset")]
            if len(inner) != 1:
                return None
            dataset = inner[0]
    return None


def _own_names(dataset: Any, first: int, key: str) -> Names:
    """A dataset's own class names, by number, as torchvision, Hugging Face's datasets and MedMNIST give them."""
    features = getattr(dataset, "features", None)
    info = getattr(dataset, "info", None)
    names = getattr(dataset, "classes", None)
    if names is None and isinstance(features, Mapping):
        names = getattr(features.get(key), "names", None)
    if names is not None:
        return dict(enumerate(names, first))
    numbers = getattr(dataset, "class_to_idx", None)
    if isinstance(numbers, Mapping):
        return {number: name for name, number in numbers.items()}
    if isinstance(info, Mapping) and isinstance(info.get("label"), Mapping):
        return {int(number): name for number, name in info["label"].items()}
    return None
