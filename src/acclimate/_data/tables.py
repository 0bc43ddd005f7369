"""Label tables and list files, read as spreadsheets and editors save them, and tables written for spreadsheets."""

import csv
import io
import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

from acclimate._data.finding import is_image_name
from acclimate._data.sources import ARCHIVE_ROW, FileSource, MixedSource, Source, archive_source
from acclimate._errors import UsageError

_PATH_HEADERS = ("path", "filepath", "imagepath", "file", "filename", "image")
_LABEL_HEADERS = ("label", "class", "classname", "category")
_DELIMITERS = ",;\t"
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_INDEXED_LINE = re.compile(r"(.+?)\s+(\d+)")


@dataclass(frozen=True)
class Row:
    line: int
    path: str
    label: str
    # The image's hash, in the tables of the labelling page.
    content: str = ""


@dataclass(frozen=True)
class Listing:
    rows: list[Row]
    # True for the field's `path index` lists, whose labels are positions and not names.
    indexed: bool = False


def clean_name(name: object) -> str:
    """macOS and spreadsheets spell accents differently, and cells gather spaces."""
    return unicodedata.normalize("NFC", str(name)).strip()


def label_text(label: object) -> str:
    """A column with gaps turns 3 into 3.0."""
    return re.sub(r"^(\d+)\.0+$", r"\1", clean_name(label))


def class_named(label: object, classes: Collection[str]) -> str:
    return name if (name := clean_name(label)) in classes else label_text(name)


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise UsageError(f'{path} is not UTF-8 text. Save it as "CSV UTF-8", or as UTF-8 plain text.') from None


def read_listing(path: Path) -> Listing:
    text = read_text(path)
    if "\0" in text:
        raise UsageError(f'{path} is not UTF-8 text. Save it as "CSV UTF-8", or as UTF-8 plain text.')
    try:
        tables = [_cells(text, delimiter) for delimiter in _DELIMITERS]
    except csv.Error as error:
        raise UsageError(f"{path} is not a table: {error}. Look for a quotation mark that is never closed.") from None
    headed = [(header, table) for table in tables if (header := _find_header(table)) is not None]
    if headed:
        return _read_headed(path, *max(headed, key=lambda found: len(found[1][found[0]][1])))

    lines = [(number, line.strip()) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    indexed = [(number, _INDEXED_LINE.fullmatch(line)) for number, line in lines]
    if all(match and _names_image(match[1]) for _, match in indexed):
        return Listing([Row(number, match[1], str(int(match[2]))) for number, match in indexed if match], indexed=True)
    for table in tables:
        if all(len(cells) == 2 and _names_image(cells[0]) for _, cells in table):
            return Listing([Row(number, *cells) for number, cells in table])
    for (number, line), (_, match) in zip(lines, indexed, strict=True):
        if not _names_image(line.strip('"')) and not (match and _names_image(match[1])):
            raise UsageError(
                f"{path}, line {number}: cannot read {line[:80]!r}. A table needs a header with the columns "
                "`path` and `label`; a list has one image path on each line, with or without a class index."
            )
    return Listing(
        [Row(n, m[1] if m else line.strip('"'), "") for (n, line), (_, m) in zip(lines, indexed, strict=True)]
    )


def read_pairs(path: Path, second: str = "share") -> list[tuple[str, str]]:
    """A table of names and values, with or without a header."""
    text = read_text(path)
    tables = [[cells for _, cells in _cells(text, delimiter)] for delimiter in reversed(_DELIMITERS)]
    for table in tables:
        for place, titles in enumerate(table):
            if len(columns := _column(titles, _LABEL_HEADERS) + _column(titles, [second])) == 2:
                rows = [cells + [""] * len(titles) for cells in table[place + 1 :]]
                if not any(any(cells[len(titles) :]) for cells in rows):
                    return [(cells[columns[0]], cells[columns[1]]) for cells in rows]
    for table in tables:
        if table and all(len(cells) == 2 for cells in table):
            has_header = _column(table[0], _LABEL_HEADERS) == [0] and not table[0][1][:1].isdigit()
            return [(name, value) for name, value in table[has_header:]]
    raise UsageError(f"{path} must have two columns, `label` and `{second}`. Quote a cell that holds a comma.")


def _cells(text: str, delimiter: str) -> list[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    rows = ((reader.line_num, [_unguard(cell.strip()) for cell in cells]) for cells in reader)
    return [(number, cells) for number, cells in rows if any(cells)]


def _column(cells: list[str], headers: Sequence[str]) -> list[int]:
    """The columns under the first of `headers` that the row has."""
    plain = [re.sub(r"[\s_]", "", cell).lower() for cell in cells]
    header = next((header for header in headers if header in plain), None)
    return [column for column, cell in enumerate(plain) if cell == header]


def _find_header(table: list[tuple[int, list[str]]]) -> int | None:
    for position, (_, cells) in enumerate(table):
        if any(map(_names_image, cells)):
            break
        if _column(cells, _PATH_HEADERS):
            return position
    return None


def _read_headed(path: Path, header: int, table: list[tuple[int, list[str]]]) -> Listing:
    header_line, titles = table[header]
    paths, labels = _column(titles, _PATH_HEADERS), _column(titles, _LABEL_HEADERS)
    if len(paths) > 1 or len(labels) > 1:
        raise UsageError(f"{path}, line {header_line}: the path or label column appears twice. Keep one of each.")
    rows, contents = [], _column(titles, ["contenthash"])
    for number, cells in table[header + 1 :]:
        if cells == titles:
            continue
        if any(cells[len(titles) :]):
            raise UsageError(f"{path}, line {number}: more cells than the header has. Quote names that hold a comma.")
        cells = cells + [""] * len(titles)
        rows.append(row := Row(number, *(cells[found[0]] if found else "" for found in (paths, labels, contents))))
        if not (row.content or _names_image(row.path)):
            raise UsageError(f"{path}, line {number}: {row.path[:80]!r} is not the path of an image.")
    return Listing(rows)


def _names_image(text: str) -> bool:
    return is_image_name(text) or ARCHIVE_ROW.fullmatch(text) is not None


def listed_source(listing: Path, names: Sequence[str]) -> Source:
    """Find what a listing names, relative to it, to its parent folder, or to the working folder."""
    archives: dict[str, Source] = {}
    picks: list[tuple[Source, int]] = []
    for name in names:
        if match := ARCHIVE_ROW.fullmatch(name):
            if match[1] not in archives:
                archives[match[1]] = archive_source(_locate(listing, match[1]))
                # How an archive's numbers are read depends on all of them.
                for row in range(len(archives[match[1]].names)):
                    archives[match[1]].check(row)
            if int(match[2]) >= len(archives[match[1]].names):
                raise UsageError(f"{listing} names {name}, but that file has fewer images.")
            picks.append((archives[match[1]], int(match[2])))
        else:
            picks.append((FileSource([_locate(listing, name)]), 0))
    return MixedSource(picks) if archives else FileSource([Path(source.names[0]) for source, _ in picks])


def _locate(listing: Path, name: str) -> Path:
    windows = PureWindowsPath(name)
    spellings = [Path(name), Path(windows.as_posix())]
    spellings += [Path(unicodedata.normalize(form, windows.as_posix())) for form in ("NFC", "NFD")]
    if windows.anchor:
        # A path from another computer: its longest tail that exists here.
        spellings += [Path(*windows.parts[start:]) for start in range(1, len(windows.parts))]
    bases = (listing.parent, listing.parent / listing.stem, listing.absolute().parent.parent, Path())
    candidates = (base / spelling for spelling in spellings for base in bases)
    return next((candidate for candidate in candidates if candidate.is_file()), listing.parent / spellings[1])


def _unguard(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and cell[1:].startswith(_FORMULA_STARTS) else cell


def _guard(cell: object) -> object:
    """A leading apostrophe keeps a spreadsheet from running text as a formula."""
    if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) and not re.fullmatch(r"-\d+", cell):
        return f"'{cell}"
    return cell


def table_text(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    # Spreadsheets in many locales split on semicolons, which would start a new cell inside a name.
    quoting_writer = csv.writer(text, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    if header:
        writer.writerow(header)
    for row in rows:
        splittable = any(isinstance(cell, str) and re.search(r"[;\t\r]", cell) for cell in row)
        (quoting_writer if splittable else writer).writerow(map(_guard, row))
    return text.getvalue()
