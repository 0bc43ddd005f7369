"""A table with a row for each box, in any format that tables are read from."""

import math
import re
from collections.abc import Sequence
from pathlib import Path

from acclimate._data.boxes.marks import BoxFile, Corrections, Frame, Mark, checked_confidence, number_of, stated_size
from acclimate._data.limits import check_box_count
from acclimate._data.names import label_text
from acclimate._data.pixels.crops import LEAST_PIXELS, Size
from acclimate._data.places import Box, Place
from acclimate._data.tables.boxes import BoxColumns, BoxesError
from acclimate._data.tables.columns import CONFIDENCE_TITLES, PREDICTION_TITLES, SPLIT_TITLES, TRUTH_TITLES
from acclimate._data.tables.listings import Listing
from acclimate._data.tables.text import columns_titled, number_in, plain_title, table_text
from acclimate._errors import UsageError, listing

_NAME_TITLES = ("classname", "categoryname", "labelname", "name")
_NUMBER_TITLES = ("classid", "categoryid", "labelid", "cls", "class", "category")
_CLASS_TITLES = (*TRUTH_TITLES, *_NAME_TITLES, *_NUMBER_TITLES)
_SIZE_PREFIXES = ("image", "img", "frame", "")
_THREE_DECIMALS = re.compile(r"[.,]\d{3}")
_THOUSANDS = re.compile(r"[1-9][.,]\d{3}")


class TableFile(BoxFile):
    """The boxes of a table. A row with empty box cells is a frame that has none.

    Args:
        label_title: That of --label-column.
        is_detections: A column of predictions has the classes, and not one of the truth beside it.
    """

    FORMAT = "a table"
    UNIT = "line"

    def __init__(
        self, path: Path, table: Listing, columns: BoxColumns, label_title: str | None, is_detections: bool
    ) -> None:
        super().__init__(path)
        check_box_count(len(table.rows), path)
        self.table = table
        self._box_columns = columns
        self._refuse_unclear_cells()
        preferred = PREDICTION_TITLES if is_detections else ()
        self._choose_class_columns([plain_title(label_title)] if label_title else preferred)
        self._confidence_title = self._title(CONFIDENCE_TITLES)
        confidences = [number_in(cell) for cell in self._cells(self._confidence_title)]
        self._full_confidence = 100 if any(number and number > 1.001 for number in confidences) else 1
        self._read_rows(confidences)

        boxes = [mark.box for mark in self.marks if mark.box]
        # Most rows decide, so that a stray one is refused and does not change how the others are read.
        self.are_shares = 2 * sum(max(box) < LEAST_PIXELS for box in boxes) > len(boxes)
        if self.are_shares and columns.form.startswith("x y"):
            raise UsageError(
                f"{path} has shares under {listing(columns.titles)}, so the first two may be a box's centre or its top "
                "left corner. Call them `cx` and `cy`, or `left` and `top`."
            )

    def _title(self, titles: Sequence[str]) -> str | None:
        """The table's own spelling of the first of these titles that it has."""
        own = [title for title in self.table.columns if title not in self._box_columns.titles]
        return next((own[column] for column in columns_titled(own, titles)), None)

    def _cells(self, title: str | None) -> list[str]:
        return self.table.columns[title] if title else [""] * len(self.table.rows)

    def _are_numbers(self, title: str | None) -> bool:
        cells = set(self._cells(title)) - {""}
        return bool(cells) and all(label_text(cell).isdecimal() for cell in cells)

    def _refuse_unclear_cells(self) -> None:
        titles = self._box_columns.titles
        if self._box_columns.is_one_cell:
            raise BoxesError(f"{self.path} has each box in one cell, `{titles[0]}`, which may be corners or a size")
        line, header = self.table.cells[0]
        if repeated := [title for title in titles if len(columns_titled(header, [plain_title(title)])) > 1]:
            raise UsageError(f"{self.path}, line {line}: the column `{repeated[0]}` appears twice. Keep one.")
        fractions = {cell for title in titles for cell in self._cells(title) if _THREE_DECIMALS.search(cell)}
        if fractions and all(map(_THOUSANDS.fullmatch, fractions)):
            raise UsageError(
                f"{self.path} has {min(fractions)!r} among numbers with fewer decimals, so its mark may separate the "
                "thousands. Save the numbers with no such mark."
            )

    def _choose_class_columns(self, preferred: Sequence[str]) -> None:
        """Find the column of the classes' names and that of their numbers. A table may have either, both or neither."""
        title = self._title([*preferred, *_CLASS_TITLES])
        if title is None:
            self.guess = self._only_column_of_words()
        is_alone = self._title(preferred) is not None
        self._name_title = self._number_title = None
        if self._are_numbers(title):
            self._number_title = title
            other = None if is_alone else self._title(_NAME_TITLES)
            self._name_title = None if self._are_numbers(other) else other
        else:
            self._name_title = title
            other = None if is_alone else self._title(_NUMBER_TITLES)
            self._number_title = other if self._are_numbers(other) else None
        pairs = set(zip(self._cells(self._number_title), self._cells(self._name_title), strict=True))
        pairs = {(label_text(number), label_text(name)) for number, name in pairs if number and name}
        if len(pairs) == len(dict(pairs)) == len({name for _, name in pairs}):
            self.names = dict(sorted((int(number), name) for number, name in pairs))
        elif title == self._name_title:
            self._number_title = None
        else:
            self._name_title = None

    def _only_column_of_words(self) -> str | None:
        words = [title for title, cells in self.table.columns.items() if None in map(number_in, cells)]
        words = [title for title in words if title not in (*self._box_columns.titles, self._title(SPLIT_TITLES))]
        return words[0] if len(words) == 1 else None

    def _read_rows(self, confidences: list[float | None]) -> None:
        corners = zip(*map(self._cells, self._box_columns.titles), strict=True)
        sizes = [self._title([f"{prefix}{side}" for prefix in _SIZE_PREFIXES]) for side in ("width", "height")]
        labels = self._cells(self._name_title or self._number_title or self.guess)
        frames: dict[Frame, Frame] = {}
        columns = zip(self.table.rows, corners, labels, confidences, *map(self._cells, sizes), strict=True)
        for row, cells, label, confidence, width, height in columns:
            place = Place.of(row.path)
            frame = Frame(place.file)
            if any(cells):
                with self._marking(row.line, frame) as mark:
                    mark.place = place
                    mark.box = self._box_columns.box(cells)
                    frame = frame._replace(size=_size_of_frame(stated_size(width, height), mark.box))
                    mark.frame = frames.setdefault(frame, frame)
                    mark.label = label_text(label)
                    if confidence is None:
                        raise ValueError(f"`{self._confidence_title}` is not a number")
                    if not math.isnan(confidence):
                        mark.confidence = checked_confidence(confidence / self._full_confidence)
            frames.setdefault(frame, frame)
        self.frames = list(frames)

    def scores_of(self, marks: Sequence[Mark]) -> dict[str, list[str]]:
        """These boxes' cells in the columns that may hold a score for each class, or the runners-up."""
        places = {row.line: place for place, row in enumerate(self.table.rows)}
        read = (*self._box_columns.titles, self._confidence_title)
        titles = [title for title in self.table.columns if title not in read and not self._are_numbers(title)]
        return {title: [self.table.columns[title][places[mark.number]] for mark in marks] for title in titles}

    def corrected(self, corrections: Corrections) -> str:
        (_, titles), *body = self.table.cells
        name_title = self._name_title or (None if self._number_title else "label")
        header = titles if name_title in (None, *titles) else [*titles, "label"]
        names = self.names_to_write(corrections)
        answers = corrections.of(self)
        rows = []
        for line, cells in body:
            row: list[object] = [*cells, *[""] * (len(header) - len(cells))]
            answer = answers.get(line)
            if answer and answer.label is None:
                continue
            if answer and answer.label:
                new = {
                    name_title: answer.label,
                    self._number_title: number_of(answer.label, names),
                    self._confidence_title: f"{answer.written_confidence * self._full_confidence:g}",
                }
                row = [new.get(title, cell) for title, cell in zip(header, row, strict=False)]
            rows.append(row)
        return table_text(header, rows, self.table.delimiter)


def _size_of_frame(size: Size | None, box: Box | None) -> Size | None:
    """The size in a row, unless that is the box's own."""
    if size and box and abs(box.x2 - box.x1 - size[0]) <= 1 and abs(box.y2 - box.y1 - size[1]) <= 1:
        return None
    return size
