"""YOLO: a text file for each frame, with a line of shares for each box, and one file of the classes' names."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from acclimate._data.boxes.marks import BoxFile, Corrections, Frame, Mark, checked_confidence, number_of
from acclimate._data.limits import MAX_YAML_BYTES, check_box_count, check_class_count
from acclimate._data.names import clean_name, label_text
from acclimate._data.pixels.finding import find_images
from acclimate._data.places import Box
from acclimate._data.tables.text import read_text, read_utf8
from acclimate._errors import UsageError, first_line
from acclimate._files import normalised

YAML_SUFFIXES = (".yaml", ".yml")
NAMES_FILE = "classes.txt"
_NAMES_PATTERNS = ("data.yaml", "*.yaml", "*.yml", NAMES_FILE, "*.names", "_darknet.labels")
_SPLITS = ("train", "val", "valid", "test")
# A class, the centre, the width and the height.
_BOX_FIELDS = 5
_VISIBILITIES = {0, 1, 2}


class YoloNames(BoxFile):
    """The file of a data set's classes, which has no boxes: its YAML, or a name on each line.

    With no `text`, the data set has none, and one is written only if the model's classes have names.
    """

    FORMAT = "YOLO"
    UNIT = "line"
    COUNTS_FROM_0 = True

    def __init__(self, path: Path, text: str | None = None) -> None:
        super().__init__(path)
        self._text = text
        self.settings: dict[str, Any] = {}
        if text and path.suffix.lower() in YAML_SUFFIXES:
            self.settings = _settings_in(text, path)
            self.names = _names_in(self.settings, path)
        elif text:
            self.names = dict(enumerate(map(clean_name, text.rstrip().split("\n"))))
        check_class_count(len(self.names), str(path))

    @classmethod
    def read(cls, path: Path) -> "YoloNames":
        if path.stat().st_size > MAX_YAML_BYTES:
            raise UsageError(f"{path} is past the limit of {MAX_YAML_BYTES // 2**20} MiB for a file of class names.")
        return cls(path, read_utf8(path))

    @classmethod
    def among(cls, folders: Sequence[Path]) -> "YoloNames":
        """The first file of names in these folders. Another program's YAML, such as `args.yaml`, is passed over."""
        for folder in folders:
            for file in (file for pattern in _NAMES_PATTERNS for file in sorted(folder.glob(pattern))):
                if file.suffix not in YAML_SUFFIXES or is_data_yaml(file):
                    return cls.read(file)
        return cls(folders[0] / NAMES_FILE)

    def corrected(self, corrections: Corrections) -> str | None:
        names = self.names_to_write(corrections)
        if names == self.names or all(name == str(number) for number, name in names.items()):
            return self._text
        in_order = [names.get(number, str(number)) for number in range(max(names) + 1)]
        if not self.settings:
            return "".join(f"{name}\n" for name in in_order)
        settings = yaml.safe_load(self._text or "")
        settings["names"] = in_order if isinstance(settings.get("names"), list) else dict(enumerate(in_order))
        if "nc" in settings:
            settings["nc"] = len(in_order)
        return yaml.safe_dump(settings, allow_unicode=True, sort_keys=False)

    def frames_by_split(self, within: Path | None) -> dict[str, list[Path]]:
        """The frames of each split that a YAML lists and that is there. A copy of a data set keeps `within` itself."""
        found = {}
        for split in _SPLITS:
            entries = self.settings.get(split) or []
            places = [self._place(entry, within) for entry in ([entries] if isinstance(entries, str) else entries)]
            if frames := [frame for place in filter(None, places) for frame in _frames_at(place)]:
                found[split] = frames
        return found

    def _place(self, entry: Any, within: Path | None) -> Path | None:
        """The folder or the list that an entry means. Roboflow writes `../train/images` for one beside the file."""
        if not isinstance(entry, str):
            return None
        here = self.path.parent
        root = str(self.settings.get("path") or "")
        bases = [here / root, here, here / "datasets" / root, Path(root)]
        for place in (base / spelling for base in bases for spelling in (entry.removeprefix("../"), entry)):
            if place.exists() and (within is None or place.resolve().is_relative_to(within.resolve())):
                return place
        return None


def is_data_yaml(path: Path) -> bool:
    """Whether a file is the YAML of a data set, by its keys."""
    with suppress(OSError, UsageError):
        if path.suffix.lower() in YAML_SUFFIXES and path.stat().st_size <= MAX_YAML_BYTES:
            return any(line.startswith(("names:", "nc:")) for line in read_utf8(path).split("\n"))
    return False


def _settings_in(text: str, path: Path) -> dict[str, Any]:
    try:
        # This loader makes every value text, so a class that is called `no` keeps its name.
        settings = yaml.load(text, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise UsageError(f"{path} is not YAML: {first_line(error)}. Correct it.") from None
    if not (isinstance(settings, dict) and settings.keys() & {"names", "nc", *_SPLITS}):
        raise UsageError(f"{path} is a file of settings, and no YOLO data set's. Give the folder or the table of data.")
    return settings


def _names_in(settings: dict[str, Any], path: Path) -> dict[int, str]:
    names = settings.get("names") or {}
    if isinstance(names, list):
        names = {str(number): name for number, name in enumerate(names)}
    if not (isinstance(names, dict) and all(key.isdecimal() and isinstance(names[key], str) for key in names)):
        raise UsageError(f"In {path}, `names` must be a list of names, or a map from numbers to names.")
    return {int(number): clean_name(name) for number, name in names.items()}


def _frames_at(place: Path) -> Iterator[Path]:
    """The images in a folder, or in a list of paths that start from beside it."""
    if place.is_dir():
        yield from find_images(place)
    else:
        yield from (place.parent / line.strip() for line in read_text(place).split("\n") if line.strip())


def label_file_of(frame: Path) -> Path:
    """Where a frame's boxes are: under `labels` in the place of its last folder `images`, or else beside it."""
    beside = frame.with_suffix(".txt")
    parts = list(beside.parts)
    if "images" not in parts[:-1]:
        return beside
    parts[len(parts) - 1 - parts[::-1].index("images")] = "labels"
    return beside if beside.is_file() and not Path(*parts).is_file() else Path(*parts)


class YoloFile(BoxFile):
    """One frame's boxes. A polygon or an oriented box gives the upright box around it, and keypoints are passed over.

    Args:
        frame: Its frame's file, if that is known. A frame with no boxes may then have no file of its own.
    """

    FORMAT = "YOLO"
    UNIT = "line"
    IS_ONE_FRAMES = True
    COUNTS_FROM_0 = True

    def __init__(self, path: Path, classes: YoloNames, frame: Path | None = None) -> None:
        super().__init__(path, are_shares=True, names=classes.names)
        self._classes = classes
        self._lines: list[str] | None = None
        # For each line that has a confidence, which of its fields that is.
        self._confidence_fields: dict[int, int] = {}
        own = Frame(str(normalised(frame or path).with_suffix("")))
        self.frames.append(own)
        try:
            if frame is None or path.is_file():
                self._lines = read_text(path).splitlines()
        except UsageError as error:
            self.marks.append(Mark(self, 0, own, problem=str(error).removeprefix(f"{path} ")))
        check_box_count(len(self._lines or ()), path)
        rows = {number: line.split() for number, line in enumerate(self._lines or (), 1) if line.strip()}
        is_tracked = _end_in_track_ids(list(rows.values()))
        for number, fields in rows.items():
            with self._marking(number, own) as mark:
                self._fill_in(mark, fields[:-1] if is_tracked else fields)

    def _fill_in(self, mark: Mark, fields: list[str]) -> None:
        if len(fields) < _BOX_FIELDS or not label_text(fields[0]).isdecimal():
            raise ValueError("a line is a class's number, the box's centre and its size")
        mark.label = self._label_of(fields[0])
        numbers = [float(field.replace(",", ".")) for field in fields[1:]]
        keypoint_count = self._keypoint_numbers(numbers)
        shape = numbers[:4] if keypoint_count else numbers[: len(numbers) // 2 * 2]
        mark.box = Box.from_centre(shape) if len(shape) == 4 else Box.around(shape)
        if len(numbers) > len(shape) + keypoint_count:
            self._confidence_fields[mark.number] = len(numbers)
            mark.confidence = checked_confidence(numbers[-1])

    def _keypoint_numbers(self, numbers: list[float]) -> int:
        """How many of a line's numbers are keypoints: as the YAML says, or where every third is a visibility."""
        if shape := self._classes.settings.get("kpt_shape"):
            return int(shape[0]) * int(shape[1])
        rest = numbers[4:]
        return len(rest) if len(rest) % 3 == 0 and set(rest[2::3]) <= _VISIBILITIES else 0

    def corrected(self, corrections: Corrections) -> str | None:
        if self._lines is None:
            return None
        names = self.names_to_write(corrections)
        answers = corrections.of(self)
        lines = []
        for number, line in enumerate(self._lines, 1):
            answer = answers.get(number)
            if answer is None:
                lines.append(line)
            elif answer.label is not None:
                fields = [str(number_of(answer.label, names)), *line.split()[1:]]
                if number in self._confidence_fields:
                    fields[self._confidence_fields[number]] = str(answer.written_confidence)
                lines.append(" ".join(fields))
        return "".join(f"{line}\n" for line in lines)


def _end_in_track_ids(rows: list[list[str]]) -> bool:
    """Whether each line is a box, perhaps its confidence, and then the whole number that a tracker gave it."""
    if not all(len(fields) in (_BOX_FIELDS + 1, _BOX_FIELDS + 2) and fields[-1].isdecimal() for fields in rows):
        return False
    # A lone 0 or 1 after the box is a confidence.
    return any(len(fields) > _BOX_FIELDS + 1 or int(fields[-1]) > 1 for fields in rows)
