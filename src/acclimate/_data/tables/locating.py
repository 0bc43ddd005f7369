"""Finding the images that a table names."""

import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path, PureWindowsPath
from urllib.parse import unquote

from PIL import Image

from acclimate._data.pixels.decode import read_file
from acclimate._data.pixels.finding import find_images
from acclimate._data.pixels.samples import Samples, UnreadableImageError
from acclimate._data.pixels.scale import Scale
from acclimate._data.pixels.sources import ARCHIVE_ROW, FileSource, MixedSource, Source
from acclimate._data.tables.boxes import boxes_in, refuse_small_boxes
from acclimate._data.tables.listings import Listing, Row
from acclimate._data.tables.packed import packed_source
from acclimate._data.tables.text import clean_name
from acclimate._data.wording import spoken
from acclimate._errors import UsageError, listing

_SEARCH_DEPTH = 3
# Label Studio puts this before the name of a file that is uploaded to it.
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")


def table_source(path: Path, table: Listing, scale: Scale, rows: Sequence[Row] | None = None) -> Source:
    """The images of a table's rows, or of some of them."""
    scale.rules.matched.update(table.matched)
    rows = table.rows if rows is None else rows
    source = listed_source(path, [row.path for row in rows], scale, not table.is_own)
    if isinstance(source, FileSource) and (boxes := boxes_in(table.columns)):
        files = dict(zip((row.path for row in rows), source.names, strict=True))

        def read(place: int) -> Image.Image | Samples:
            with Path(files.get(table.rows[place].path, "")).open("rb") as file:
                return read_file(file, scale.asked)

        refuse_small_boxes(path, boxes, read)
    return source


def listed_source(table: Path, names: Sequence[str], scale: Scale, may_search: bool = True) -> Source:
    folder = scale.rules.given.image_folder if may_search else None
    if folder is not None and not (folder := folder.expanduser()).is_dir():
        raise UsageError(f"--image-folder {folder} is not a folder. Check the path.")
    if folder:
        scale.rules.matched.add("image_folder")
    bases = [folder] if folder else [table.parent, table.parent / table.stem, table.absolute().parent.parent, Path()]
    matches = [ARCHIVE_ROW.fullmatch(name) for name in names]
    plain = [name for name, match in zip(names, matches, strict=True) if not match]
    found = [_in_any(bases, name) for name in plain]
    # One stray namesake must not stand in for a missing file, so a search is for a table whose paths fail as a whole.
    if may_search and 2 * found.count(None) > len(found):
        searched = matched(plain, find_images(folder or table.parent, _SEARCH_DEPTH), table)
        found = searched if searched.count(None) < found.count(None) else found
    paths = [path or bases[0] / PureWindowsPath(name).as_posix() for path, name in zip(found, plain, strict=True)]
    if may_search and len(plain) > 1 and not any(found):
        raise UsageError(
            f"None of the images that {table} names is in {spoken(bases[0])}. The first is {plain[0]!r}. Say where "
            "they are with --image-folder, or which column names them with --path-column."
        )
    files = FileSource(paths, scale)
    if not any(matches):
        return files
    rows, archives = iter(range(len(paths))), dict[tuple[str, str], Source]()
    picks = [_row_of(match, table, bases, scale, archives) if match else (files, next(rows)) for match in matches]
    return MixedSource(picks, scale)


def _row_of(
    match: re.Match[str], table: Path, bases: list[Path], scale: Scale, opened: dict[tuple[str, str], Source]
) -> tuple[Source, int]:
    key = name, split = match[1], match[2]
    if key not in opened:
        opened[key] = packed_source(_in_any(bases, name) or bases[0] / name, split, scale)
        # How an archive's numbers are read depends on all of them.
        for row in range(len(opened[key].names)):
            with suppress(UnreadableImageError):
                opened[key].check(row, hashed=False)
    if int(match[3]) >= len(opened[key].names):
        raise UsageError(f"{table} names {match[0]}, but that file has fewer images. They are numbered from 0.")
    return opened[key], int(match[3])


def _in_any(bases: Sequence[Path], name: str) -> Path | None:
    windows = PureWindowsPath(name)
    spellings = [name, posix := windows.as_posix(), *(unicodedata.normalize(form, posix) for form in ("NFC", "NFD"))]
    if windows.anchor:
        # A path from another computer: its longest tail that exists here.
        spellings += ["/".join(windows.parts[start:]) for start in range(1, len(windows.parts))]
    places = (base / spelling for spelling in dict.fromkeys(spellings) for base in bases)
    # Unlike Path.is_file, this is False for a cell that is too long to be a name.
    return next(filter(os.path.isfile, places), None)


def matched(names: Sequence[str], files: Sequence[Path], table: Path) -> list[Path | None]:
    """The file that each name means, by its last part, with or without the extension."""
    index: dict[str, list[Path]] = defaultdict(list)
    for file in files:
        for key in {file.name, file.stem, _unpadded(file.stem)}:
            index[clean_name(key)].append(file)
    candidates = [_namesakes(name, index) for name in names]
    if any(len(found) > 1 for found in candidates):
        holds = Counter(folder for found in candidates for folder in {file.parent for file in found})
        fullest = [folder for folder, count in holds.items() if count == sum(map(bool, candidates))]
        named = [folder for folder in fullest if clean_name(folder.name).startswith(clean_name(table.stem))]
        if len(chosen := named or fullest) == 1:
            candidates = [[file for file in found if file.parent == chosen[0]] for found in candidates]
    for name, found in zip(names, candidates, strict=True):
        if len(found) > 1:
            raise UsageError(
                f"{table} names {name}, which could be {listing(found, 3)}. Say which folder with --image-folder, or "
                "give the whole paths."
            )
    return [next(iter(found), None) for found in candidates]


def _unpadded(stem: str) -> str:
    """Spreadsheets and pandas turn the id 007 into 7. The slash keeps that apart from a file that is called 7."""
    return f"/{stem.lstrip('0')}" if stem.isdecimal() else stem


def _namesakes(name: str, index: dict[str, list[Path]]) -> list[Path]:
    """The files of that name whose folders match furthest."""
    address = unquote(name.partition("?d=")[2] or name.partition("?")[0])
    for spelling in (name, address):
        *folders, last = PureWindowsPath(clean_name(spelling)).parts or [""]
        if files := index.get(last) or index.get(_UPLOAD_PREFIX.sub("", last)) or index.get(_unpadded(last)):
            for depth, folder in enumerate(reversed(folders), 2):
                files = [file for file in files if [*map(clean_name, file.parts)][-depth:][:1] == [folder]] or files
            return files
    return []
