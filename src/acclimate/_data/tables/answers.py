"""A table of answers that grows as they are given: `path,label,content_hash,how`. A skipped image has no label."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from filelock import FileLock

from acclimate._data.tables.listings import Row, read_listing
from acclimate._data.tables.text import image_table_text
from acclimate._errors import UsageError
from acclimate._files import write_text

ANSWERS_FILE = "label-answers.csv"
CHECK_FILE = "label-check.csv"
_HOW = "how"
_ASKED = "asked"
_BULK = "bulk"


@dataclass(frozen=True)
class Answer(Row):
    """One row of a table of answers. `is_bulk` says that the user picked the image out, and was not asked about it."""

    is_bulk: bool = False


def content_hash(row: Row, table: Path) -> bytes:
    """A row's content hash as bytes. A cell that is no such hash is refused."""
    if not re.fullmatch("[0-9a-f]{64}", row.content):
        raise UsageError(
            f"{table}, line {row.line}: {row.content[:80]!r} is not the content hash that acclimate wrote. Restore "
            "it, or empty that cell to label whatever picture is at that path now."
        )
    return bytes.fromhex(row.content)


class AnswerTable:
    """Reads and edits a file of answers.

    The file is the only state, so any number of pages and processes can share it.
    """

    def __init__(self, path: Path) -> None:
        self.path = path

    def rows(self) -> list[Answer]:
        if not self.path.exists():
            return []
        table = read_listing(self.path)
        ways = table.columns.get(_HOW, [_ASKED] * len(table.rows))
        return [Answer(**vars(row), is_bulk=way == _BULK) for row, way in zip(table.rows, ways, strict=True)]

    def put(self, content: str, path: str, label: str) -> None:
        """Record the label of the image with this content hash, in place of any earlier one."""
        self.edit(lambda rows: [*(row for row in rows if row.content != content), Answer(0, path, label, content)])

    def follow(self, paths: dict[str, str]) -> None:
        """Bring the rows up to date with where each content is now. One that was typed in gets its content."""
        contents = {path: content for content, path in paths.items()}

        def followed(row: Answer) -> Answer:
            content = row.content or contents.get(row.path, "")
            return replace(row, path=paths.get(content, row.path), content=content)

        self.edit(lambda rows: list(map(followed, rows)))

    def edit(self, change: Callable[[list[Answer]], list[Answer]]) -> None:
        """Rewrite the file with what `change` makes of its rows, under a lock."""
        with FileLock(self.path.with_name(".labels.lock")):
            before = self.rows()
            rows = change(before)
            if rows == before:
                return
            cells = ((row.path, row.label, row.content, _BULK if row.is_bulk else _ASKED) for row in rows)
            write_text(self.path, image_table_text(("label", "content_hash", _HOW), cells))
