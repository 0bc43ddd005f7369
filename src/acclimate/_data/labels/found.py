"""The labels that were found for a source, before its images are checked."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from acclimate._data.labels.not_classes import rows_with_labels
from acclimate._data.pixels.clips import with_frames
from acclimate._data.pixels.sources import FileSource, MixedSource, Source


@dataclass(frozen=True)
class FoundLabels:
    """What a reader of labels returns: a source whose images are not yet checked, and each one's class name.

    Attributes:
        numbers: The number that the data gave each class, where it gave numbers.
        titles: The data's own names for its numbers, where it has them and nothing says which number is the first.
        contents: The hash that each image had when it was labelled, where the data records it.
    """

    source: Source
    names: list[str]
    numbers: dict[str, int] | None = None
    titles: Sequence[str] | None = None
    contents: Sequence[str] = ()

    def picked(self, rows: Sequence[int]) -> "FoundLabels":
        """The same, with only these rows."""
        if len(rows) == len(self.names):
            return self
        source: Source
        if isinstance(self.source, FileSource):
            source = FileSource([Path(self.source.names[row]) for row in rows], self.source.scale)
        else:
            source = MixedSource([(self.source, row) for row in rows], self.source.scale)
        return self._on(source, rows)

    def with_frames(self) -> "FoundLabels":
        """The same, with its videos decoded. Each frame has the label of the row that named it or its clip."""
        return self._on(*with_frames(self.source))

    def _on(self, source: Source, rows: Sequence[int]) -> "FoundLabels":
        contents = [self.contents[row] for row in rows] if self.contents else []
        return replace(self, source=source, names=[self.names[row] for row in rows], contents=contents)

    def labelled_part(self, known: Collection[str], origin: object, are_folders: bool = False) -> "FoundLabels":
        """The same, without the images whose labels are empty or mean "no label"."""
        return self.picked(rows_with_labels(self.names, known, origin, are_folders))


def numbers_of(names: Sequence[str]) -> dict[str, int] | None:
    """Each name's number, if all the names are whole numbers."""
    return {name: int(name) for name in set(names)} if all(name.isdecimal() for name in names) else None
