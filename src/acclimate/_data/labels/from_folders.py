"""Labels from a folder: from its class folders, or from the table that lies in it."""

from collections.abc import Collection, Sequence
from pathlib import Path

from acclimate._data.box_folders import refuse_box_folder
from acclimate._data.labels.folder_tables import export_in, table_over_folders, tables_in
from acclimate._data.labels.found import Found
from acclimate._data.labels.from_tables import from_listing, from_parquet
from acclimate._data.labels.sites import NOT_CLASSES, folder_classes
from acclimate._data.labels.splits import SPLIT_FOLDERS, training_split
from acclimate._data.masks import warn_of_masks
from acclimate._data.pixels.finding import entries, find_images, scan
from acclimate._data.pixels.scale import Scale
from acclimate._data.pixels.sources import FileSource
from acclimate._data.tables.parquet import shards_in
from acclimate._data.tables.text import clean_name
from acclimate._data.tables.unread import refuse_unread_files
from acclimate._data.wording import spoken
from acclimate._errors import UsageError, listing
from acclimate._progress import say


def from_folder(root: Path, known: Collection[str], scale: Scale, wrappers: Sequence[Path] = ()) -> Found:
    """Read a folder's labels: from its class folders, or from the table or the parquet files in it.

    `known` are a model's classes. `wrappers` are the folders above, which held no images but this one's.
    """
    folders, loose = entries(root, known)
    images = {folder: find_images(folder) for folder in folders}
    filled = [folder for folder in folders if images[folder]]
    empty = [folder for folder in folders if not images[folder]]
    files = [*loose, *(file for folder in filled for file in images[folder])]
    reading = scale.rules.given
    if not files and (shards := shards_in(root, reading.split)):
        return from_parquet(shards, known, scale)
    if not wrappers:
        everything = scan(root, classes=known)
        if not export_in(root):
            refuse_box_folder(everything, wants_labels=True)
        everything.say_left_out()
    if not files:
        refuse_unread_files(root)
        return Found(FileSource([], scale), [])

    # An unpacked archive often has one folder around the real data, which is no class.
    is_wrapped = len(filled) == 1 and not loose and clean_name(filled[0].name) not in known
    wrapper = filled[0] if is_wrapped else None
    if wrapper and (export_in(wrapper) or not _has_loose_images(wrapper)):
        return from_folder(wrapper, known, scale, [*wrappers, root])

    places = [root, *wrappers, *empty]
    if loose or wrapper:
        for place in places:
            if table := export_in(place):
                return _from_table(table, root, len(files), known, scale)
    problem = _why_not_classes(root, loose, filled, known)
    if problem or wrapper:
        _refuse_without_classes(root, problem, wrapper, [file for file, _ in tables_in(places, reading)])

    names = folder_classes(root, files, known)
    if table := table_over_folders(places, dict(zip(files, names, strict=True)), known, reading):
        return _from_table(table, root, len(files), known, scale)
    if empty:
        say(f"Leaving out folders with no images in {spoken(root)}: {listing(folder.name for folder in empty)}.")
    warn_of_masks(root, files, scale.rules)
    return Found(FileSource(files, scale), names).labelled_part(known, spoken(root), are_folders=True)


def _has_loose_images(folder: Path) -> bool:
    _, images = entries(folder)
    return bool(images)


def _refuse_without_classes(root: Path, problem: str, wrapper: Path | None, tables: Sequence[Path]) -> None:
    """Refuse a folder whose subfolders are no classes. A lone `wrapper` passes as one class, if nothing says no."""
    all_in_one = f"{spoken(root)} has no folder for each class. Its images are all in {wrapper}."
    if tables:
        raise UsageError(
            f"{problem or all_in_one} If {listing(tables, 3)} has the labels, give that in place of the folder."
        )
    if problem:
        raise UsageError(problem)
    if wrapper and wrapper.name.lower() in NOT_CLASSES:
        raise UsageError(
            f"{all_in_one} Put each image in a folder named after its class, or give a `path,label` table."
        )


def _from_table(table: Path, root: Path, images: int, known: Collection[str], scale: Scale) -> Found:
    say(f"Taking the labels from {table}.")
    found = from_listing(table, known, scale)
    count = len(set(found.source.names))
    if count < images:
        say(f"That labels {count} of the {images} images in {spoken(root)}. The others are left out.")
    return found


def _why_not_classes(root: Path, loose: list[Path], folders: list[Path], known: Collection[str]) -> str:
    """A message if the folder has loose images or holds splits, or else ""."""
    if loose:
        return (
            f"{spoken(root)} has images outside any class folder: {listing((file.name for file in loose), 3)}. "
            "Put each image in a folder named after its class, or give a `path,label` table."
        )
    if split := _training_folder(folders, known):
        return (
            f"{spoken(root)} holds splits, not classes. Give one that has a folder for each class, such as {split}, or "
            "a `path,label` table."
        )
    return ""


def _training_folder(folders: list[Path], known: Collection[str]) -> Path | None:
    """The folder of the training split, if these folders are splits."""
    if all(clean_name(folder.name) in known for folder in folders):
        return None
    by_name = {folder.name: folder for folder in folders}
    are_nested = all(
        name.lower() in SPLIT_FOLDERS and not _has_loose_images(folder) for name, folder in by_name.items()
    )
    return by_name.get(training_split(list(by_name), are_nested) or "")
