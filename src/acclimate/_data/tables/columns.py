"""Which of a table's columns hold the paths, their folders, the labels and the splits."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from acclimate._data.pixels.finding import is_image_name
from acclimate._data.pixels.sources import ARCHIVE_ROW
from acclimate._data.places import Place
from acclimate._data.tables.records import choices_in
from acclimate._data.tables.text import LABEL_TITLES, Cells, columns_titled, plain_title
from acclimate._errors import UsageError, listing

PATH_TITLES = ("path", "filepath", "imagepath", "file", "filename", "image")
ID_TITLES = ("imagename", "imageid", "imgid", "img", "fname", "idcode", "id", "name")
TRUTH_TITLES = (*LABEL_TITLES, "choice", "labels", "target", "groundtruth")
# Beside one of these, a column `label` holds the truth, which adapting must not see.
PREDICTION_TITLES = (
    "prediction",
    "predicted",
    "predictedlabel",
    "predictedclass",
    "predlabel",
    "predclass",
    "pred",
    "ypred",
)
CONFIDENCE_TITLES = ("confidence", "probability", "score", "prob", "conf", "predictionscore", "predictionconfidence")
SPLIT_TITLES = ("split", "subset", "set", "partition")
_FOLDER_TITLES = ("relativepath", "folder", "subfolder", "directory", "dir", "dirname", "path")
_FLAGS = {"0": False, "0.0": False, "false": False, "": False, "1": True, "1.0": True, "true": True}
_ROWS_TRIED = 20
Columns = Mapping[str, list[str]]


def names_image(text: str) -> bool:
    """Whether a cell names an image or a video."""
    return names_still(text) or Place.of(text).is_in_video


def names_still(text: str) -> bool:
    """Whether a cell names an image: a file, a box of one, Label Studio's address of one, or a row of an archive."""
    is_file = is_image_name(Place.of(text).file) or is_image_name(text.partition("?d=")[2])
    return is_file or ARCHIVE_ROW.fullmatch(text) is not None


def asked_columns(origin: object, titles: list[str], title: str | None, flag: str) -> list[int]:
    """The columns under the `title` that the user gave with `flag`. A title that no column has is refused."""
    if not title:
        return []
    found = columns_titled(titles, [plain_title(title)])
    if not found:
        raise UsageError(f"{origin} has no column {title!r} for {flag}. It has: {listing(filter(None, titles), 30)}.")
    return found


def path_columns(titles: list[str], body: Cells) -> list[int]:
    """The columns that name the images: by their title, else the first that holds images' names, else those of ids."""
    rows = [cells for _, cells in body[:_ROWS_TRIED]]

    def columns_with(is_name: Callable[[str], bool]) -> list[int]:
        return [column for column in range(len(titles)) if any(is_name(cells[column]) for cells in rows)]

    # A table of stills may note the video that each came from.
    with_images = columns_with(names_still) or columns_with(names_image)
    titled = columns_titled(titles, PATH_TITLES)
    if titled and (titled[0] in with_images or not with_images):
        return titled
    return with_images[:1] or columns_titled(titles, ID_TITLES)


def with_folders(names: list[str], columns: Columns, base: Path) -> list[str]:
    """The images' names with their folders, where another column gives those, since cameras reuse file names."""

    def joined(folders: list[str]) -> list[str]:
        pairs = zip(folders, names, strict=True)
        return [f"{folder}/{name}" if folder else name for folder, name in pairs]

    def are_there(paths: Sequence[str]) -> bool:
        return all(os.path.isfile(base / path.replace("\\", "/")) for path in paths)  # noqa: PTH113

    if any("/" in name or "\\" in name for name in names) or are_there(names[:_ROWS_TRIED]):
        return names
    for cells in columns.values():
        if are_there([f"{folder}/{name}" for folder, name in zip(cells, names[:_ROWS_TRIED], strict=False)]):
            return joined(cells)
    titled = columns_titled(list(columns), _FOLDER_TITLES)
    if titled and len(set(names)) < len(names):
        return joined(list(columns.values())[titled[0]])
    return names


def is_one_hot_class(title: str, columns: Columns) -> bool:
    """Whether a column such as `target` is one class of several: the others mark the rows that it does not."""
    if not all(cell.lower() in _FLAGS for cells in columns.values() for cell in cells):
        return False
    marks = [sum(_FLAGS[cell.lower()] for cell in row) for row in zip(*columns.values(), strict=True)]
    elsewhere = [count for count, own in zip(marks, columns[title], strict=True) if not _FLAGS[own.lower()]]
    return max(marks, default=0) == 1 and 2 * sum(elsewhere) > len(elsewhere)


@dataclass(frozen=True)
class TableLabels:
    """The labels of each row of a table, with the `guess` and the `problem` of its `Listing`."""

    choices: list[list[str]]
    guess: str = ""
    problem: str = ""


def untitled_labels(columns: Columns, lines: list[int]) -> TableLabels:
    """The labels of a table with no column titled as labels: from its only other column, or from one-hot columns."""
    if len(columns) == 1:
        ((title, only),) = columns.items()
        return TableLabels(list(map(choices_in, only)), guess=title)
    for row, line in enumerate(lines):
        for title, cells in columns.items():
            if cells[row].lower() not in _FLAGS:
                problem = (
                    f"has no column `label`. Choose one with --label-column: {listing(columns, 30)}. Nor is it "
                    f"one-hot, since line {line} has {cells[row][:40]!r} under `{title}`"
                )
                return TableLabels([[] for _ in lines], problem=problem)
    # Roboflow adds a column for the images that have no class.
    classes = [title for title in columns if plain_title(title) != "unlabeled"]
    choices = [[title for title in classes if _FLAGS[columns[title][row].lower()]] for row in range(len(lines))]
    return TableLabels(choices)
