"""The tables that lie in a folder of images, and whether one of them gives the labels."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from acclimate._data.reading import Reading
from acclimate._data.tables.listings import TABLE_SUFFIXES, Listing, read_listing
from acclimate._data.tables.locating import match_files
from acclimate._data.tables.text import columns_titled, label_text, likeness_key
from acclimate._errors import UsageError, listing
from acclimate._progress import say

# By Hugging Face's rule, its metadata comes before the names of any folders.
_METADATA = ("metadata.jsonl", "metadata.csv", "metadata.parquet")
_EXPORTS = (*_METADATA, "_classes.csv", "labels.csv", "labels.json", "samples.json", "annotations.xml")
# Looking for a table that nobody asked for must not take long.
_MOST_TABLES = 8
_MOST_BYTES = 16 * 2**20


def export_in(folder: Path) -> Path | None:
    """A folder's table of labels, if it has one under the name that a labelling tool gives it."""
    return next((folder / name for name in _EXPORTS if (folder / name).is_file()), None)


def tables_in(folders: Sequence[Path], reading: Reading) -> Iterator[tuple[Path, Listing]]:
    """The tables in these folders that name images and could hold their labels. A model's predictions do not."""
    files = [file for folder in folders for file in folder.glob("[!.]*") if file.suffix.lower() in TABLE_SUFFIXES]
    for file in sorted(files, key=lambda file: (file.name not in _EXPORTS, file))[:_MOST_TABLES]:
        with suppress(UsageError, OSError):
            if file.name in _EXPORTS or file.stat().st_size <= _MOST_BYTES:
                table = read_listing(file, reading)
                is_predicted = table.is_own or columns_titled(list(table.columns), ["confidence"])
                if not is_predicted and (table.problem or any(row.label for row in table.rows)):
                    yield file, table


def table_over_folders(
    folders: Sequence[Path], classes: dict[Path, str], known: Collection[str], reading: Reading
) -> Path | None:
    """The table to take in place of the folders' `classes`. Any other that disagrees with them gets a warning."""
    fits_folders = not set(classes.values()).isdisjoint(known)
    for file, table in tables_in(folders, reading):
        images = _images_named(file, table, list(classes))
        own = [label_text(row.label) for row in table.rows]
        labels = set(own) - {""}
        # With no column titled as labels, the others may as well hold sites or captions.
        if not labels or (table.guess and not (file.name in _EXPORTS and _are_kinds(own))):
            if not fits_folders:
                _note_other_columns(file, table, images, classes)
            continue
        differences = _differences(images, own, classes)
        if not differences:
            continue
        only_table_fits = not fits_folders and not labels.isdisjoint(known)
        is_titled = reading.label_column or columns_titled(list(table.columns), ["label", "labels"])
        comes_first = file.name in _METADATA and is_titled and not (fits_folders and labels.isdisjoint(known))
        if comes_first or (file.name in _EXPORTS and only_table_fits):
            return file
        image, label = differences[0]
        say(
            f"Warning: {file} is ignored, and the folders give the labels. They differ on {len(differences)} images: "
            f"it says that {image} is {label!r}. To use the table, give it in place of the folder."
        )
    return None


def _note_other_columns(file: Path, table: Listing, images: list[Path | None], classes: dict[Path, str]) -> None:
    kinds = {title: cells for title, cells in table.columns.items() if _are_kinds(cells)}
    if kinds and all(_differences(images, cells, classes) for cells in kinds.values()):
        say(
            f"{file} is ignored, and the folders give the labels. If one of its columns has them ({listing(kinds)}), "
            "give the table in place of the folder, with --label-column."
        )


def _are_kinds(cells: list[str]) -> bool:
    """Whether a column's values repeat, as classes do."""
    return 1 < len(set(cells)) <= len(cells) / 2


def _images_named(file: Path, table: Listing, images: list[Path]) -> list[Path | None]:
    """Each row's image, where it is one of these."""
    present = set(images)
    beside = [file.parent / row.path for row in table.rows]
    if any(path in present for path in beside):
        return [path if path in present else None for path in beside]
    with suppress(UsageError):
        return match_files([row.path for row in table.rows], images, file)
    return [None] * len(beside)


def _differences(images: list[Path | None], labels: list[str], classes: dict[Path, str]) -> list[tuple[Path, str]]:
    """The images whose labels are not their folders' names. A number for each folder is no difference."""
    said = [(image, label) for image, label in zip(images, labels, strict=True) if image and label]
    pairs = {(classes[image], label) for image, label in said}
    is_one_to_one = len(pairs) == len(dict(pairs)) == len({label for _, label in pairs})
    if is_one_to_one and all(label.isdecimal() for _, label in pairs):
        return []
    return [(image, label) for image, label in said if likeness_key(label) != likeness_key(classes[image])]
