"""Tables and lists that name images, as rows of a path and a label.

Every format is first turned into `Cells`, the rows of text that a CSV file would give, and one reader then finds the
columns. To add a format:

1. Write a function from its path to `Cells`. `record_cells` and `column_cells` make those from records or columns.
2. Enter it in `_CELL_READERS`, and take its extension out of `formats/unread.py`.

Another tool's layout of JSON needs only a case in `exported_records`.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from acclimate._data.names import clean_name, half_width, likeness_key
from acclimate._data.places import Place
from acclimate._data.reading import NO_RULES, Reading, ReadingRules
from acclimate._data.splits import default_rows_by_column, rows_of_split
from acclimate._data.tables.boxes import BoxesError, box_columns, has_several_boxes, noted_boxes, refuse_nested_shapes
from acclimate._data.tables.columns import (
    ID_TITLES,
    PATH_TITLES,
    SPLIT_TITLES,
    TRUTH_TITLES,
    TableLabels,
    asked_columns,
    is_one_hot_class,
    names_image,
    names_still,
    path_columns,
    untitled_labels,
    with_folders,
)
from acclimate._data.tables.exports import cvat_cells
from acclimate._data.tables.json_tables import json_cells
from acclimate._data.tables.parquet import parquet_cells
from acclimate._data.tables.records import FRAME_PATH, choices_in, column_cells, frame_columns, is_frame, record_cells
from acclimate._data.tables.text import DELIMITERS, Cells, cells_of, columns_titled, plain_title, read_text
from acclimate._data.tables.times import time_titles, with_time
from acclimate._data.wording import ONE_LABEL_ONLY
from acclimate._errors import UsageError, listing

# By extension. A file with any other is read as plain text.
_CELL_READERS: dict[str, Callable[[Path], Cells]] = {
    ".json": json_cells,
    ".jsonl": json_cells,
    ".ndjson": json_cells,
    ".parquet": parquet_cells,
    ".xml": cvat_cells,
}
TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".lst", *_CELL_READERS)
# The tables that acclimate writes need no flags, whatever another table of the same command needs.
_OWN_TITLES = ("contenthash", "suggestion")
# A header is among these. Under a wrong delimiter, the search for it would read every row.
_TOP_ROWS = 1000
_INDEXED_LINE = re.compile(r"(.+?)\s+(\d+|-1|－１)")
_IM2REC_LINE = re.compile(r"\d+\s+(?P<label>-?\d+)(?P<decimals>[.,]0+)?\s+(?P<path>[^\t]+)")
_COORDINATE = re.compile(r"-?\d+(?:\.\d+)?")
_NAMED_LINE = re.compile(r"(.+?)\s+([\w-]+)")


@dataclass(frozen=True)
class Row:
    """One image of a table: its line in the file, its path as written, and its label or ""."""

    line: int
    path: str
    label: str
    # The picture's hash, in the tables of labels that acclimate writes.
    content: str = ""


@dataclass(frozen=True)
class Listing:
    """What a table or a list says: the rows that name images, and its other columns.

    Attributes:
        indexed: True for the field's `path index` lists, whose labels are positions and not names.
        columns: Each row's cell in every column but the paths and a video's times, by title.
        guess: The title of the column that gave the labels, if only the lack of any other pointed to it.
        problem: Why the labels cannot be used. The paths still can.
        matched: The reading options that applied to it.
        cells: The header and every row under it, whatever its split. `delimiter` is what separated them.
    """

    rows: list[Row]
    indexed: bool = False
    columns: dict[str, list[str]] = field(default_factory=dict)
    guess: str = ""
    problem: str = ""
    matched: frozenset[str] = frozenset()
    cells: Cells = field(default_factory=list, repr=False)
    delimiter: str = ","

    @property
    def is_own(self) -> bool:
        """Whether acclimate wrote the table."""
        return bool(columns_titled(list(self.columns), _OWN_TITLES))

    def default_splits(self, path: Path, rules: ReadingRules) -> "Listing":
        """The same, with only its `default_rows`."""
        columns = list(self.columns.values())
        found = columns_titled(list(self.columns), SPLIT_TITLES)
        # A column such as `set` may hold the classes, of which "train" is one.
        if not found or columns[found[0]] == [row.label for row in self.rows]:
            return self
        kept = default_rows_by_column(columns[found[0]], path, rules)
        picked = {title: [cells[row] for row in kept] for title, cells in self.columns.items()}
        return replace(self, rows=[self.rows[row] for row in kept], columns=picked)

    def with_places(self, path: Path) -> "Listing":
        """The same, with each row's box, in pixels, as a part of its name. See `image_table_text`."""
        columns = box_columns(list(self.columns))
        if columns is None or columns.is_one_cell:
            return self
        rows = []
        for index, row in enumerate(self.rows):
            cells = [self.columns[title][index] for title in columns.titles]
            try:
                box = columns.box(cells)
            except ValueError:
                raise UsageError(
                    f"{path}, line {row.line}: {listing(map(repr, cells))} is no box. Restore it."
                ) from None
            rows.append(replace(row, path=Place.of(row.path)._replace(box=box).name))
        return replace(self, rows=rows)


def table_path(table: Any) -> Path:
    """The file, or what stands for that of a table in memory."""
    return table if isinstance(table, Path) else FRAME_PATH


def read_listing(table: Any, given: Reading = NO_RULES.given, label_titles: Sequence[str] = TRUTH_TITLES) -> Listing:
    """Read a table or a list, from a file or from memory. The labels are under the first of `label_titles` there."""
    path = table_path(table)
    if typed := _typed_cells(table):
        if _find_header(typed[:2], given) is None:
            raise UsageError(f"{path} names no images. Choose their column with --path-column: {listing(typed[0][1])}.")
        return _read_headed(path, typed, given, label_titles)
    text = read_text(path)
    tables = [cells_of(text, delimiter, path) for delimiter in DELIMITERS]
    headed = []
    for delimiter, cells in zip(DELIMITERS, tables, strict=True):
        header = _find_header(cells[:_TOP_ROWS], given)
        if header is not None:
            headed.append((delimiter, cells[header:]))
    if not headed:
        return _read_bare(path, text, tables)
    # The right delimiter is the one that splits the header into the most cells.
    delimiter, widest = max(headed, key=lambda found: len(found[1][0][1]))
    return replace(_read_headed(path, widest, given, label_titles), delimiter=delimiter)


def _typed_cells(table: Any) -> Cells | None:
    """The cells of any format but plain text, for which it is None. The first row holds the titles."""
    if is_frame(table):
        return column_cells(frame_columns(table))
    if isinstance(table, list | tuple):
        return record_cells(enumerate(table, 1))
    reader = _CELL_READERS.get(table.suffix.lower())
    return reader(table) if reader else None


def _read_bare(path: Path, text: str, tables: list[Cells]) -> Listing:
    """Read text with no header: a list of `row label path`, `path index`, `path,label`, `path label` or just paths.

    `tables` is the text as each delimiter splits it.
    """
    lines = [(number, line.strip()) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    if im2rec := _read_im2rec(path, lines):
        return im2rec
    indexed = [(number, _INDEXED_LINE.fullmatch(line)) for number, line in lines]
    if all(match and names_image(match[1]) for _, match in indexed):
        rows = [Row(number, match[1], str(int(half_width(match[2])))) for number, match in indexed if match]
        return Listing(rows, indexed=True)
    for table in tables:
        if table and all(len(cells) == 2 and names_image(cells[0]) for _, cells in table):
            return Listing([Row(number, *cells) for number, cells in table])
    named = [(number, _NAMED_LINE.fullmatch(line)) for number, line in lines]
    if all(match and names_image(match[1]) for _, match in named):
        return Listing([Row(number, match[1], match[2]) for number, match in named if match])
    headless = next(filter(None, (_read_headless(path, table) for table in tables)), None)
    rows = []
    for (number, line), (_, match) in zip(lines, indexed, strict=True):
        name = match[1] if match else line.strip('"')
        if not names_image(name):
            if headless:
                return headless
            raise UsageError(
                f"{path}, line {number}: cannot read {line[:80]!r}. A table needs a header with the columns `path` and "
                "`label`, or --path-column and --label-column. A list has one image path on each line, which may be "
                "followed by a space and its class."
            )
        rows.append(Row(number, name, ""))
    # Lines that end in an image's name may still be whole paths, with a comma in a folder's name.
    return Listing(rows, problem=headless.problem if headless else "")


def _read_im2rec(path: Path, lines: list[tuple[int, str]]) -> Listing | None:
    """MXNet's `row label path`. Its extension or its labels' decimals tell it from any other two columns of numbers."""
    rows = []
    for number, line in lines:
        match = _IM2REC_LINE.fullmatch(line)
        if not (match and names_image(match["path"]) and (match["decimals"] or path.suffix.lower() == ".lst")):
            return None
        rows.append(Row(number, match["path"].strip('"'), str(int(match["label"]))))
    return Listing(rows, indexed=True) if rows else None


def _read_headless(path: Path, table: Cells) -> Listing | None:
    """The paths of a table with no titles, if every row has several cells and one of them names an image."""
    if not table or not all(len(cells) > 1 and any(map(names_image, cells)) for _, cells in table):
        return None
    rows = [Row(number, max(filter(names_image, cells), key=names_still), "") for number, cells in table]
    first = table[0][1]
    # With no titles, only an image that recurs with other numbers shows them to be boxes.
    numbers = [tuple(map(float, filter(_COORDINATE.fullmatch, cells)))[-5:] for _, cells in table]
    if has_several_boxes([row.path for row in rows], numbers):
        raise BoxesError(f"{path} is a table of boxes with no header")
    problem = (
        f"{path} has no header, so it does not say which of its {len(first)} columns holds the labels. Add a first "
        "line with a title for each column, separated as its cells are. Call column "
        f"{first.index(rows[0].path) + 1} `path`, and the column of labels `label`."
    )
    return Listing(rows, problem=problem)


def _find_header(table: Cells, given: Reading) -> int | None:
    """Which row is the header: one before the first image with a known title for the paths, or else the last.

    Without such a title, it needs several cells.
    """
    first = next((place for place, (_, cells) in enumerate(table) if any(map(names_image, cells))), None)
    asked = [plain_title(given.path_column)] if given.path_column else []
    for titles in (asked, PATH_TITLES, ID_TITLES):
        for place, (_, cells) in enumerate(table[:first]):
            if columns_titled(cells, titles) and (titles is not ID_TITLES or len(cells) > 1):
                return place
    if first and sum(map(bool, table[first - 1][1])) > 1:
        return first - 1
    return None


def _body(path: Path, table: Cells) -> Cells:
    """The rows under the header, at its width."""
    titles = table[0][1]
    body = []
    for number, cells in table[1:]:
        if any(cells[len(titles) :]):
            raise UsageError(f"{path}, line {number}: more cells than the header has. Quote names that hold a comma.")
        if cells != titles:
            body.append((number, cells + [""] * (len(titles) - len(cells))))
    return body


def _read_headed(path: Path, table: Cells, given: Reading, label_titles: Sequence[str]) -> Listing:
    """Read a table whose first row holds the titles."""
    header_line, titles = table[0]
    is_own = bool(columns_titled(titles, _OWN_TITLES))
    if is_own:
        given = NO_RULES.given
    matched = set() if given is NO_RULES.given else {"path_column", "label_column"}
    body = _body(path, table)
    splits = [cells[column] for column in columns_titled(titles, SPLIT_TITLES)[:1] for _, cells in body]
    if given.split and any(splits):
        body = [body[row] for row in rows_of_split(splits, given.split, path)]
        matched.add("split")

    paths = asked_columns(path, titles, given.path_column, "--path-column") or path_columns(titles, body)
    titled = asked_columns(path, titles, given.label_column, "--label-column") or columns_titled(titles, label_titles)
    if len(paths) > 1 or len(titled) > 1:
        raise UsageError(f"{path}, line {header_line}: the path or label column appears twice. Keep one of each.")
    others = [column for column, title in enumerate(titles) if title and column != paths[0]]
    columns = {titles[column]: [cells[column] for _, cells in body] for column in others}
    if len(columns) < len(others) and not titled:
        raise UsageError(f"{path}, line {header_line}: two columns have one title. Keep one of them.")

    lines = [line for line, _ in body]
    names = [cells[paths[0]] for _, cells in body]
    hash_columns = columns_titled(titles, ["contenthash"])
    contents = columns[titles[hash_columns[0]]] if hash_columns else [""] * len(body)
    _refuse_rows_without_images(path, lines, names, contents)
    times = {title: columns.pop(title) for title in time_titles(list(columns), names)}

    if titled and (given.label_column or titled == paths or not is_one_hot_class(titles[titled[0]], columns)):
        labels = TableLabels([choices_in(cells[titled[0]]) for _, cells in body])
    else:
        labels = untitled_labels(columns, lines)
    problem = _several_labels(lines, labels.choices) or labels.problem
    if not is_own:
        names = with_folders(names, columns, (given.image_folder or path.parent).expanduser())
        _refuse_shapes(path, columns, [] if labels.guess else labels.choices)
    for title, cells in list(times.items())[:1]:
        names = [with_time(name, title, cell, path, line) for name, cell, line in zip(names, cells, lines, strict=True)]
    first_labels = [choices[0] if choices else "" for choices in labels.choices]
    found = Listing(
        [Row(*fields) for fields in zip(lines, names, first_labels, contents, strict=True)],
        columns=columns,
        guess=labels.guess,
        problem=f"{path} {problem}." if problem else "",
        matched=frozenset(matched),
        cells=table,
    )
    return found.with_places(path) if is_own else found


def _refuse_rows_without_images(path: Path, lines: list[int], names: list[str], contents: list[str]) -> None:
    # With no extension anywhere, the names are ids.
    are_files = any(map(names_image, names))
    for line, name, content in zip(lines, names, contents, strict=True):
        is_named = names_image(name) if are_files else bool(name)
        if not (content or is_named):
            raise UsageError(
                f"{path}, line {line}: {name[:80]!r} is not the path of an image. Correct or remove that row."
            )


def _several_labels(lines: list[int], choices: list[list[str]]) -> str:
    """The problem of the first row that has several labels, or "" if none has."""
    for line, labels in zip(lines, choices, strict=True):
        if len(labels) > 1:
            return (
                f"gives one image several labels on line {line}: {listing(labels)}. {ONE_LABEL_ONLY}, so keep "
                "one of them"
            )
    return ""


def _refuse_shapes(path: Path, columns: dict[str, list[str]], choices: list[list[str]]) -> None:
    labels = [label for found in choices for label in found if label]
    # Shapes that are noted beside a label of the whole image do no harm.
    refuse_nested_shapes(path, {"label": labels} if labels else columns)


def lists_several_boxes(table: Listing) -> bool:
    """Whether a table has several boxes for one image, which shows that its images are frames."""
    boxes = noted_boxes(table.columns)
    return boxes is not None and has_several_boxes([row.path for row in table.rows], boxes.numbers)


def refuse_two_labels(path: Path, rows: Sequence[Row]) -> None:
    """Refuse rows that give one image two labels."""
    by_picture: dict[str, Row] = {}
    for row in rows:
        first = by_picture.setdefault(row.content or row.path, row)
        if first.label != row.label:
            raise UsageError(
                f"{path}: {row.path} is {first.label!r} on line {first.line} and {row.label!r} on line {row.line}. "
                f"{ONE_LABEL_ONLY}, so keep one of them. If they are two files, put their folders in their paths."
            )


def refuse_look_alikes(path: Path, rows: Sequence[Row]) -> None:
    """Refuse rows that spell one class in two ways, such as "Cat" and "cat"."""
    by_spelling: dict[str, Row] = {}
    for row in rows:
        by_spelling.setdefault(clean_name(row.label), row)
    seen: dict[str, Row] = {}
    for label, row in by_spelling.items():
        first = seen.setdefault(likeness_key(label), row)
        if first is not row:
            raise UsageError(
                f"{path}: {first.label!r} on line {first.line} and {label!r} on line {row.line} look like one class. "
                "Spell one class one way, or give the two distinct names."
            )
