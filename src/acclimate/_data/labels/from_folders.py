"""Labels from a folder: from its class folders, or from the table that lies in it."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from acclimate._data.formats.unread import refuse_unread_files
from acclimate._data.labels.found import FoundLabels
from acclimate._data.labels.from_tables import from_listing, from_parquet
from acclimate._data.labels.not_classes import are_sites
from acclimate._data.masks import masks_among
from acclimate._data.names import clean_name, label_text, likeness_key
from acclimate._data.pixels.finding import entries, find_images, scan
from acclimate._data.pixels.scale import Scale
from acclimate._data.pixels.sources import FileSource
from acclimate._data.places import Place, is_video_name
from acclimate._data.reading import Reading
from acclimate._data.splits import SPLIT_FOLDERS, default_rows, training_split
from acclimate._data.tables.exports import EXPORTS, METADATA, export_in
from acclimate._data.tables.listings import TABLE_SUFFIXES, Listing, lists_several_boxes, read_listing
from acclimate._data.tables.locating import match_files
from acclimate._data.tables.parquet import shards_in
from acclimate._data.tables.text import columns_titled
from acclimate._data.wording import spoken
from acclimate._errors import UsageError, listing
from acclimate._progress import say

_NOT_CLASSES = {*SPLIT_FOLDERS, "images", "imgs", "masks", "labels"}
# Looking for a table that nobody asked for must not take long.
_MOST_TABLES = 8
_MOST_BYTES = 16 * 2**20


def from_folder(root: Path, known: Collection[str], scale: Scale, wrappers: Sequence[Path] = ()) -> FoundLabels:
    """Read a folder's labels: from its class folders, or from the table or the parquet files in it.

    `known` are a model's classes. `wrappers` are the folders above, which held no images but this one's.
    """
    reading = scale.rules.given
    contents = scan(root, classes=known)
    with_video = contents.reads_video(reading)
    folders, loose = entries(root, known, with_video)
    images = {folder: find_images(folder, with_video=with_video) for folder in folders}
    filled = [folder for folder in folders if images[folder]]
    empty = [folder for folder in folders if not images[folder]]
    files = [*loose, *(file for folder in filled for file in images[folder])]
    if not contents.images and (shards := shards_in(root, reading.split)):
        return from_parquet(shards, known, scale)
    if not wrappers:
        contents.say_left_out(reading)
    if not files:
        refuse_unread_files(root)
        return FoundLabels(FileSource([], scale), [])

    # An unpacked archive often has one folder around the real data, which is no class.
    is_wrapped = len(filled) == 1 and not loose and clean_name(filled[0].name) not in known
    wrapper = filled[0] if is_wrapped else None
    if wrapper and (export_in(wrapper) or not _has_loose_images(wrapper, with_video)):
        return from_folder(wrapper, known, scale, [*wrappers, root])

    places = [root, *wrappers, *empty]
    if loose or wrapper:
        for place in places:
            if table := export_in(place):
                return _from_table(table, root, len(files), known, scale)
    problem = _why_not_classes(root, loose, filled, known, with_video)
    if problem or wrapper:
        _refuse_without_classes(root, problem, wrapper, [file for file, _ in tables_in(places, reading)])

    names = _folder_classes(root, files, known)
    if table := _table_over_folders(places, dict(zip(files, names, strict=True)), known, reading):
        return _from_table(table, root, len(files), known, scale)
    if empty:
        say(f"Leaving out folders with no images in {spoken(root)}: {listing(folder.name for folder in empty)}.")
    if masks := masks_among(root, [file for file in files if not is_video_name(file.name)], scale.rules):
        files = [file for file in files if file not in masks]
        names = _folder_classes(root, files, known)
    found = FoundLabels(FileSource(files, scale), names)
    if scale.rules.purpose:
        splits = [_split_folders(file.relative_to(root), name) for file, name in zip(files, names, strict=True)]
        found = found.picked(default_rows(splits, spoken(root), scale.rules))
    return found.labelled_part(known, spoken(root), are_folders=True)


def _split_folders(file: Path, label: str) -> list[str]:
    """The splits that a file's folders name, as in `cat/test/1.png`. Its class may itself be "train"."""
    return [name for name in file.parts[:-1] if name.lower() in SPLIT_FOLDERS and name != label]


def _has_loose_images(folder: Path, with_video: bool) -> bool:
    _, images = entries(folder, with_video=with_video)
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
    if wrapper and wrapper.name.lower() in _NOT_CLASSES:
        raise UsageError(
            f"{all_in_one} Put each image in a folder named after its class, or give a `path,label` table."
        )


def _from_table(table: Path, root: Path, images: int, known: Collection[str], scale: Scale) -> FoundLabels:
    say(f"Taking the labels from {table}.")
    found = from_listing(table, known, scale)
    count = len({Place.of(name).file for name in found.source.names})
    if count < images:
        say(f"That labels {count} of the {images} images in {spoken(root)}. The others are left out.")
    return found


def _why_not_classes(
    root: Path, loose: list[Path], folders: list[Path], known: Collection[str], with_video: bool
) -> str:
    """A message if the folder has loose images or holds splits, or else an empty one."""
    if loose:
        return (
            f"{spoken(root)} has images outside any class folder: {listing((file.name for file in loose), 3)}. "
            "Put each image in a folder named after its class, or give a `path,label` table."
        )
    if split := _training_folder(folders, known, with_video):
        return (
            f"{spoken(root)} holds splits, not classes. Give one that has a folder for each class, such as {split}, or "
            "a `path,label` table."
        )
    return ""


def _training_folder(folders: list[Path], known: Collection[str], with_video: bool) -> Path | None:
    """The folder of the training split, if these folders are splits."""
    if all(clean_name(folder.name) in known for folder in folders):
        return None
    by_name = {folder.name: folder for folder in folders}
    are_nested = all(
        name.lower() in SPLIT_FOLDERS and not _has_loose_images(folder, with_video) for name, folder in by_name.items()
    )
    return by_name.get(training_split(list(by_name), are_nested) or "")


def _folder_classes(root: Path, files: Sequence[Path], known: Collection[str]) -> list[str]:
    """Each file's class: its folder in `root`, unless those folders are sites that hold the classes."""
    folders = {file.parent for file in files}
    parts = {folder: [clean_name(part) for part in folder.parts[len(root.parts) :]] for folder in folders}
    trails = [parts[file.parent] for file in files]
    outer = [trail[0] for trail in trails]
    inner = [next((part for part in reversed(trail) if part in known), trail[-1]) for trail in trails]
    if not set(outer).isdisjoint(known):
        return outer
    shared = _shared_names(outer, inner)
    folder_names = {part for trail in parts.values() for part in trail}
    has_splits = any(name.lower() in SPLIT_FOLDERS and name not in known for name in folder_names)
    inner_are_known = not set(inner).isdisjoint(known)
    outer_are_sites = bool(shared) and are_sites(set(outer))
    is_clear = inner_are_known if known else outer_are_sites
    these = f"folders of {spoken(root)} ({listing(dict.fromkeys(outer), 5)})"
    if is_clear and not has_splits:
        say(f"The {these} are not classes, so the folders inside them are taken as the classes.")
        return inner
    if shared:
        say(
            f"Warning: the {these} are taken as the classes, but they may be sites, since the same "
            f"folders are inside them: {listing(shared, 5)}. If those are the classes, give one site's folder, or a "
            "`path,label` table of all the sites."
        )
    return outer


def _shared_names(outer: Sequence[str], inner: Sequence[str]) -> list[str]:
    """The inner folders that several outer ones hold, if those have most of the images and could be classes."""
    holders = defaultdict(set)
    for site, name in zip(outer, inner, strict=True):
        if name.lower() not in _NOT_CLASSES:
            holders[name].add(site)
    shared = {name for name, sites in holders.items() if len(sites) > 1}
    hold_most = 2 * sum(name in shared for name in inner) > len(inner)
    return sorted(shared) if len(shared) > 1 and hold_most and not are_sites(shared) else []


def tables_in(folders: Sequence[Path], reading: Reading) -> Iterator[tuple[Path, Listing]]:
    """The tables in these folders that name images and could hold their labels. Predictions and boxes do not."""
    files = [file for folder in folders for file in folder.glob("[!.]*") if file.suffix.lower() in TABLE_SUFFIXES]
    for file in sorted(files, key=lambda file: (file.name not in EXPORTS, file))[:_MOST_TABLES]:
        with suppress(UsageError, OSError):
            if file.name in EXPORTS or file.stat().st_size <= _MOST_BYTES:
                table = read_listing(file, reading)
                is_predicted = table.is_own or columns_titled(list(table.columns), ["confidence"])
                if not (is_predicted or lists_several_boxes(table)) and (
                    table.problem or any(row.label for row in table.rows)
                ):
                    yield file, table


def _table_over_folders(
    folders: Sequence[Path], classes: dict[Path, str], known: Collection[str], reading: Reading
) -> Path | None:
    """The table to take in place of the folders' `classes`. Any other that disagrees with them gets a warning."""
    fits_folders = not set(classes.values()).isdisjoint(known)
    for file, table in tables_in(folders, reading):
        images = _images_named(file, table, list(classes))
        own = [label_text(row.label) for row in table.rows]
        labels = set(own) - {""}
        # With no column titled as labels, the others may as well hold sites or captions.
        if not labels or (table.guess and not (file.name in EXPORTS and _are_kinds(own))):
            if not fits_folders:
                _note_other_columns(file, table, images, classes)
            continue
        differences = _differences(images, own, classes)
        if not differences:
            continue
        only_table_fits = not fits_folders and not labels.isdisjoint(known)
        is_titled = reading.label_column or columns_titled(list(table.columns), ["label", "labels"])
        comes_first = file.name in METADATA and is_titled and not (fits_folders and labels.isdisjoint(known))
        if comes_first or (file.name in EXPORTS and only_table_fits):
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
