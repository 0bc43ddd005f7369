"""The pictures that `serve --keep-for-review` has sent to review, until a person answers them. This needs no torch."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from pydantic import ValidationError

from acclimate._data.places import Box
from acclimate._files import remove, write_bytes, write_json
from acclimate._records import Stored

MOST_PICTURES = 500
MOST_BYTES = 256 * 2**20
_MOST_BOXES = 500
_FOLDER = "review"
_RECORD = ".json"


class Sent(Stored):
    """What is known of a kept picture.

    Attributes:
        file: Its name in the queue's folder.
        site: The one that its request named, if any.
        boxes: Those of its boxes that went to review. With none, the whole picture did.
        is_answered: It then stays until an update has learned from it.
    """

    file: str
    site: str | None = None
    boxes: tuple[Box, ...] = ()
    is_answered: bool = False


class Kept(NamedTuple):
    path: Path
    sent: Sent
    size: int


class _Known(NamedTuple):
    """A picture as it was last listed. Its record is read again only if that has another `version`."""

    kept: Kept
    arrival: int
    version: tuple[int, int]


def _sent_in(record: Path) -> Sent:
    return Sent.model_validate_json(record.read_bytes())


class ReviewQueue:
    """A deployment's pictures for review, as they were received. When it is full, the oldest unanswered ones go."""

    def __init__(self, deployment: Path) -> None:
        self.folder = deployment / _FOLDER
        self._known: dict[str, _Known] = {}

    def add(self, content: bytes, suffix: str, site: str | None = None, boxes: tuple[Box, ...] = ()) -> bool:
        """Keep a picture, unless there is no room for it. `suffix` is that of its format, such as ".png"."""
        path = self.folder / f"{hashlib.sha256(content).hexdigest()[:24]}{suffix}"
        if path.exists():
            self._add_boxes(path, boxes)
            return True
        if not self._make_room(len(content)):
            return False
        # The record comes first, so that no picture escapes the limit.
        self.save(Sent(file=path.name, site=site, boxes=boxes))
        try:
            write_bytes(path, content)
        except OSError:
            remove(path.with_suffix(_RECORD))
            raise
        return True

    def _add_boxes(self, path: Path, boxes: tuple[Box, ...]) -> None:
        """A frame may come again, with other boxes."""
        sent = _sent_in(path.with_suffix(_RECORD))
        new = [box for box in boxes if box not in sent.boxes]
        if new and sent.boxes and not sent.is_answered and len(sent.boxes) + len(new) <= _MOST_BOXES:
            self.save(sent.model_copy(update={"boxes": (*sent.boxes, *new)}))

    def save(self, sent: Sent) -> None:
        write_json((self.folder / sent.file).with_suffix(_RECORD), sent.model_dump(mode="json"))

    def pictures(self) -> list[Kept]:
        """The oldest first. Another process may be adding or removing some."""
        found = {}
        with suppress(FileNotFoundError), os.scandir(self.folder) as entries:
            for entry in entries:
                with suppress(OSError, ValidationError):
                    if entry.name.endswith(_RECORD):
                        found[entry.name] = self._read_if_changed(entry)
        self._known = found
        return [known.kept for known in sorted(found.values(), key=lambda known: known.arrival)]

    def _read_if_changed(self, record: os.DirEntry[str]) -> _Known:
        version = record.inode(), record.stat().st_mtime_ns
        known = self._known.get(record.name)
        if known and known.version == version:
            return known
        sent = _sent_in(Path(record))
        path = self.folder / sent.file
        status = path.stat()
        return _Known(Kept(path, sent, status.st_size), status.st_mtime_ns, version)

    def remove(self, kept: Kept) -> None:
        remove(kept.path)
        remove(kept.path.with_suffix(_RECORD))

    def _make_room(self, size: int) -> bool:
        pictures = self.pictures()
        answered = [kept for kept in pictures if kept.sent.is_answered]
        if len(answered) >= MOST_PICTURES or sum(kept.size for kept in answered) + size > MOST_BYTES:
            return False
        count = len(pictures) + 1
        total = sum(kept.size for kept in pictures) + size
        for kept in pictures:
            if not kept.sent.is_answered and (count > MOST_PICTURES or total > MOST_BYTES):
                self.remove(kept)
                count -= 1
                total -= kept.size
        return True
