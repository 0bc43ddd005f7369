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
    """`wrappers` are the folders above, which held no images but this one's."""
    folders, loose = entries(root, known)
    contents = {folder: files for folder in folders if (files := find_images(folder))}
    files, reading = [*loose, *(file for each in contents.values() for file in each)], scale.rules.given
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
    empty = [folder for folder in folders if folder not in contents]
    only = next(iter(contents)) if len(contents) == 1 and not loose else None
    is_wrapper = only is not None and clean_name(only.name) not in known
    if only and is_wrapper and (export_in(only) or not entries(only)[1]):
        return from_folder(only, known, scale, [*wrappers, root])
    places = [root, *wrappers, *empty]
    if (loose or is_wrapper) and (table := next(filter(None, map(export_in, places)), None)):
        return _from_table(table, root, len(files), known, scale)
    problem = _why_not_classes(root, loose, list(contents), known)
    if (problem or is_wrapper) and (tables := [file for file, _ in tables_in(places, reading)]):
        problem = problem or f"{spoken(root)} has no folder for each class. Its images are all in {only}."
        raise UsageError(f"{problem} If {listing(tables, 3)} has the labels, give that in place of the folder.")
    if problem:
        raise UsageError(problem)
    if only and is_wrapper and only.name.lower() in NOT_CLASSES:
        raise UsageError(
            f"{spoken(root)} has no folder for each class. Its images are all in {only}. Put each image in a folder "
            "named after its class, or give a `path,label` table."
        )
    names = folder_classes(root, files, known)
    if table := table_over_folders(places, dict(zip(files, names, strict=True)), known, reading):
        return _from_table(table, root, len(files), known, scale)
    if empty:
        say(f"Leaving out folders with no images in {spoken(root)}: {listing(folder.name for folder in empty)}.")
    warn_of_masks(root, files, scale.rules)
    return Found(FileSource(files, scale), names).labelled_part(known, spoken(root), are_folders=True)


def _from_table(table: Path, root: Path, images: int, known: Collection[str], scale: Scale) -> Found:
    say(f"Taking the labels from {table}.")
    found = from_listing(table, known, scale)
    if (count := len(set(found.source.names))) < images:
        say(f"That labels {count} of the {images} images in {spoken(root)}. The others are left out.")
    return found


def _why_not_classes(root: Path, loose: list[Path], folders: list[Path], known: Collection[str]) -> str:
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
    if all(clean_name(folder.name) in known for folder in folders):
        return None
    by_name = {folder.name: folder for folder in folders}
    are_nested = all(name.lower() in SPLIT_FOLDERS and not entries(folder)[1] for name, folder in by_name.items())
    return by_name.get(training_split(list(by_name), are_nested) or "")
