"""Finding the images that a table names."""

import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path, PureWindowsPath
from urllib.parse import unquote

from acclimate._data.formats.samples import UnreadableImageError
from acclimate._data.names import clean_name
from acclimate._data.pixels.archives import is_archive, open_archive
from acclimate._data.pixels.crops import source_of_places
from acclimate._data.pixels.finding import scan
from acclimate._data.pixels.scale import Scale
from acclimate._data.pixels.sources import ARCHIVE_ROW, MixedSource, Source
from acclimate._data.places import Place, is_video_name
from acclimate._data.reading import ReadingRules
from acclimate._data.tables.listings import Listing, Row
from acclimate._data.tables.parquet import holds_pictures, is_parquet, parquet_source
from acclimate._data.wording import spoken
from acclimate._errors import UsageError, listing

SEARCH_DEPTH = 3
# Label Studio puts this before the name of a file that is uploaded to it.
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")


def table_source(path: Path, table: Listing, scale: Scale, rows: Sequence[Row] | None = None) -> Source:
    """The images of a table's rows, or of some of them."""
    scale.rules.matched.update(table.matched)
    rows = table.rows if rows is None else rows
    return listed_source(path, [row.path for row in rows], scale, may_search=not table.is_own)


def listed_source(table: Path, names: Sequence[str], scale: Scale, may_search: bool = True) -> Source:
    """The images that a table names, which may be files, boxes, or rows of files of many.

    Paths start from --image-folder, or else from near the table. With `may_search`, paths that mostly fail are looked
    for by their last parts.
    """
    folder = given_image_folder(scale.rules) if may_search else None
    bases = [folder] if folder else folders_near(table)
    matches = [ARCHIVE_ROW.fullmatch(name) for name in names]
    plain = [Place.of(name) for name, match in zip(names, matches, strict=True) if not match]
    paths = _file_paths(table, [place.file for place in plain], bases, may_search)
    files = source_of_places([place._replace(file=str(path)) for place, path in zip(plain, paths, strict=True)], scale)
    if not any(matches):
        return files
    rows = iter(range(len(plain)))
    archives: dict[tuple[str, str], Source] = {}
    picks = []
    for match in matches:
        if match:
            picks.append(_row_of(match, table, bases, scale, archives))
        else:
            picks.append((files, next(rows)))
    return MixedSource(picks, scale)


def folders_near(table: Path) -> list[Path]:
    """The folders that a table's paths may start from, the likeliest first."""
    return [table.parent, table.parent / table.stem, table.absolute().parent.parent, Path()]


def given_image_folder(rules: ReadingRules) -> Path | None:
    """That of --image-folder, which then counts as matched."""
    if rules.given.image_folder is None:
        return None
    folder = rules.given.image_folder.expanduser()
    if not folder.is_dir():
        raise UsageError(f"--image-folder {folder} is not a folder. Check the path.")
    rules.matched.add("image_folder")
    return folder


def _file_paths(table: Path, names: Sequence[str], bases: Sequence[Path], may_search: bool) -> list[Path]:
    """Each name's file. One that is missing gets the path where it should be, so that the check names it."""
    found = [_in_any(bases, name) for name in names]
    # One stray namesake must not stand in for a missing file, so a search is for a table whose paths fail as a whole.
    if may_search and 2 * found.count(None) > len(found):
        contents = scan(bases[0], SEARCH_DEPTH)
        # A bare id means the still, and not the video of its name that a phone saves beside it.
        with_video = any(map(is_video_name, names)) or not contents.images
        searched = match_files(names, contents.media if with_video else contents.images, table)
        if searched.count(None) < found.count(None):
            found = searched
    if may_search and len(names) > 1 and not any(found):
        raise UsageError(
            f"None of the images that {table} names is in {spoken(bases[0])}. The first is {names[0]!r}. Say where "
            "they are with --image-folder, or which column names them with --path-column."
        )
    return [path or bases[0] / PureWindowsPath(name).as_posix() for path, name in zip(found, names, strict=True)]


def _row_of(
    match: re.Match[str], table: Path, bases: list[Path], scale: Scale, opened: dict[tuple[str, str], Source]
) -> tuple[Source, int]:
    """The source and the row that a name such as `data.npz#train/3` means. `opened` keeps the sources for reuse."""
    name = match[1]
    split = match[2]
    row = int(match[3])
    if (name, split) not in opened:
        source = packed_source(_in_any(bases, name) or bases[0] / name, split, scale)
        # How an archive's numbers are read depends on all of them.
        for other in range(len(source.names)):
            with suppress(UnreadableImageError):
                source.check(other, hashed=False)
        opened[name, split] = source
    source = opened[name, split]
    if row >= len(source.names):
        raise UsageError(f"{table} names {match[0]}, but that file has fewer images. They are numbered from 0.")
    return source, row


def _in_any(bases: Sequence[Path], name: str) -> Path | None:
    """The file that a name means under one of the folders, with either kind of slash and either form of accents."""
    windows = PureWindowsPath(name)
    posix = windows.as_posix()
    spellings = [name, posix, unicodedata.normalize("NFC", posix), unicodedata.normalize("NFD", posix)]
    if windows.anchor:
        # A path from another computer: its longest tail that exists here.
        spellings += ["/".join(windows.parts[start:]) for start in range(1, len(windows.parts))]
    places = (base / spelling for spelling in dict.fromkeys(spellings) for base in bases)
    # Unlike Path.is_file, this is False for a cell that is too long to be a name.
    return next(filter(os.path.isfile, places), None)


def match_files(names: Sequence[str], files: Sequence[Path], table: Path) -> list[Path | None]:
    """The file that each name means, by its last part, with or without the extension."""
    index: dict[str, list[Path]] = defaultdict(list)
    for file in files:
        for key in {file.name, file.stem, unpadded(file.stem)}:
            index[clean_name(key)].append(file)
    candidates = [_namesakes(name, index) for name in names]
    if any(len(found) > 1 for found in candidates):
        candidates = _in_one_folder(candidates, table)
    for name, found in zip(names, candidates, strict=True):
        if len(found) > 1:
            raise UsageError(
                f"{table} names {name}, which could be {listing(found, 3)}. Say which folder with --image-folder, or "
                "give the whole paths."
            )
    return [next(iter(found), None) for found in candidates]


def _in_one_folder(candidates: list[list[Path]], table: Path) -> list[list[Path]]:
    """Keep to the folder that has a file for every name, if any does. Among several, the table's name decides."""
    holds = Counter(folder for found in candidates for folder in {file.parent for file in found})
    names_found = sum(map(bool, candidates))
    fullest = [folder for folder, count in holds.items() if count == names_found]
    named = [folder for folder in fullest if clean_name(folder.name).startswith(clean_name(table.stem))]
    chosen = named or fullest
    if len(chosen) != 1:
        return candidates
    return [[file for file in found if file.parent == chosen[0]] for found in candidates]


def unpadded(stem: str) -> str:
    """A key for a number without its leading zeros, since spreadsheets and pandas turn the id 007 into 7.

    The slash keeps that apart from a file that is called 7.
    """
    return f"/{stem.lstrip('0')}" if stem.isdecimal() else stem


def _namesakes(name: str, index: dict[str, list[Path]]) -> list[Path]:
    """The files of that name whose folders match furthest."""
    address = unquote(name.partition("?d=")[2] or name.partition("?")[0])
    for spelling in (name, address):
        *folders, last = PureWindowsPath(clean_name(spelling)).parts or [""]
        files = index.get(last) or index.get(_UPLOAD_PREFIX.sub("", last)) or index.get(unpadded(last))
        if not files:
            continue
        for depth, folder in enumerate(reversed(folders), 2):
            inside = [file for file in files if clean_name(file.parts[-depth:][0]) == folder]
            files = inside or files
        return files
    return []


def is_packed(path: Path) -> bool:
    """Whether a file holds many images, each of which is named by its row, as NumPy's and parquet files do."""
    return is_archive(path) or holds_pictures(path)


def packed_source(path: Path, split: str | None, scale: Scale) -> Source:
    """The images of a NumPy or parquet file, or of one split of it."""
    if is_parquet(path):
        return parquet_source([path], split, scale)
    return open_archive(path, split).source(scale)
