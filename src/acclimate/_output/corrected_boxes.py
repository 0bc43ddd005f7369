"""Writing an input's boxes back in their own format, with a model's classes and without those that it drops."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from acclimate._data.boxes.marks import BoxFile, Correction, Corrections
from acclimate._data.boxes.sets import BoxSet
from acclimate._data.boxes.table import TableFile
from acclimate._data.labels.labelled import UNKNOWN
from acclimate._data.reading import ReadingRules
from acclimate._data.wording import counted, spoken
from acclimate._errors import UsageError
from acclimate._files import encoded, normalised, write_text
from acclimate._output.folder import Output
from acclimate._output.guard import check_file
from acclimate._output.predictions import Predictions
from acclimate._progress import say

_TABLE_SUFFIXES = (".csv", ".tsv", ".txt")


class CorrectedBoxes:
    """Gathers a model's answers for a set of boxes, and then writes them in one step. Making one checks the output.

    One box file becomes one file. Several become a folder, in which they are arranged as they were.

    Args:
        classes: The model's.
        inputs: All that the command reads, besides the boxes and their frames.
    """

    def __init__(
        self, path: Path, boxes: BoxSet, classes: Sequence[str], rules: ReadingRules, inputs: Iterable[Any], force: bool
    ) -> None:
        self._path = path
        self._boxes = boxes
        self._classes = [name for name in classes if name != UNKNOWN]
        self._first_label = rules.given.first_label
        # The name of each box's row so far, in the order of the set's marks.
        self._names: list[str] = []
        self._answers: dict[str, Correction] = {}
        self._folder = None
        inputs = [*inputs, *rules.box_inputs]
        if not boxes.files:
            raise UsageError("--write-boxes needs boxes to write back, and there are none.")
        if path.suffix and not path.is_dir():
            self._file = _only_file(boxes, path)
            check_file(path, inputs, force)
        else:
            self._folder = Output(path, [_name_in_folder(file, boxes.root) for file in boxes.files], force, inputs)
        if rules.given.first_label is not None:
            rules.matched.add("first_label")
        # What a file leaves open about its classes' numbers is refused now, and not after the long work.
        for file in boxes.files:
            if not file.IS_ONE_FRAMES:
                file.names_to_write(Corrections({}, self._classes, self._first_label))

    def expect(self, names: Sequence[str]) -> None:
        """Take the names that the next boxes have been given."""
        self._names += names

    def add(self, predictions: Predictions) -> None:
        for name, (_, label, confidence) in zip(predictions._names, predictions, strict=True):
            self._answers[name] = Correction(None if label == UNKNOWN else label, confidence)

    def write(self) -> None:
        pairs = zip(self._boxes.marks, self._names, strict=True)
        answers = {mark: self._answers[name] for mark, name in pairs if name in self._answers}
        corrections = Corrections(answers, self._classes, self._first_label)
        if self._folder is None:
            write_text(self._path, self._file.corrected(corrections) or "")
        else:
            with self._folder.working():
                for file in self._boxes.files:
                    if (text := file.corrected(corrections)) is not None:
                        staged = self._folder.staging / _name_in_folder(file, self._boxes.root)
                        staged.parent.mkdir(parents=True, exist_ok=True)
                        staged.write_bytes(encoded(text))
        dropped = sum(answer.label is None for answer in answers.values())
        say(f"Wrote {counted(len(answers) - dropped, 'box')} to {self._path}, and dropped {dropped:,} as {UNKNOWN}.")


def _only_file(boxes: BoxSet, path: Path) -> BoxFile:
    """The one file to write at `path`, which must have its kind of extension."""
    file, *others = boxes.files
    if others:
        raise UsageError(f"The boxes of {spoken(boxes.origin)} take several files. Give --write-boxes a folder.")
    suffixes = _TABLE_SUFFIXES if isinstance(file, TableFile) else (file.path.suffix.lower(),)
    if path.suffix.lower() not in suffixes:
        raise UsageError(f"The boxes are written as {file.FORMAT}, so give --write-boxes a name in {suffixes[0]}.")
    return file


def _name_in_folder(file: BoxFile, root: Path) -> str:
    """A file's place under the output. One from above the input's folder, such as the classes' names, goes on top."""
    path = normalised(file.path)
    if isinstance(file, TableFile) and path.suffix.lower() not in _TABLE_SUFFIXES:
        path = path.with_suffix(_TABLE_SUFFIXES[0])
    root = normalised(root)
    return path.relative_to(root).as_posix() if path.is_relative_to(root) else path.name
