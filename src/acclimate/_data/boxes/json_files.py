"""The two formats of boxes in JSON: COCO's, with its lists of results, and MegaDetector's."""

import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

from acclimate._data.boxes.marks import (
    BoxFile,
    Correction,
    Corrections,
    Frame,
    Mark,
    checked_confidence,
    number_of,
    stated_size,
)
from acclimate._data.limits import check_box_count
from acclimate._data.names import clean_name, label_text
from acclimate._data.places import Box
from acclimate._data.tables.json_tables import parsed_json
from acclimate._data.tables.records import Record
from acclimate._data.tables.text import read_text
from acclimate._errors import UsageError, first_line

# What MegaDetector 5 calls its typical threshold, for a file that states none.
_FAINT = 0.2
_MEGADETECTOR_NAMES = {"1": "animal", "2": "person", "3": "vehicle"}


def read_json_boxes(path: Path, of_frames: Callable[[], Sequence[BoxFile]], is_sure: bool) -> BoxFile | None:
    """Read a JSON file, if it is COCO's or MegaDetector's.

    Args:
        of_frames: Reads the box files that came with the frames, from which a list of results takes their names.
        is_sure: It was given as boxes. Otherwise a COCO file that mostly labels whole images is none.
    """
    text = read_text(path)
    check_box_count(text.count('"bbox"'), path)
    if not any(f'"{key}"' in text for key in ("annotations", "detections", "image_id", "categories")):
        return None
    content = parsed_json(text, 1, path)
    if isinstance(content, list):
        if not any(isinstance(record, dict) and {"image_id", "bbox"} <= record.keys() for record in content):
            return None
        with _expecting(path, CocoFile):
            return CocoFile(path, text, {"annotations": content}, of_frames())
    images = content.get("images") if isinstance(content, dict) else None
    if not isinstance(images, list):
        return None
    if any(isinstance(image, dict) and "detections" in image for image in images):
        with _expecting(path, MegaDetectorFile):
            return MegaDetectorFile(path, text, content)
    if not content.keys() & {"annotations", "categories"}:
        return None
    with _expecting(path, CocoFile):
        if "annotations" not in content:
            # It only names the frames and the classes, for a list of results.
            return CocoFile(path, text, content | {"annotations": []}, ())
        annotations = content["annotations"]
        if is_sure or 2 * sum(map(_has_shape, annotations)) > len(annotations):
            return CocoFile(path, text, content, ())
    return None


@contextmanager
def _expecting(path: Path, kind: type[BoxFile]) -> Iterator[None]:
    """Turn the errors of walking JSON of another layout into a message."""
    try:
        yield
    except UsageError:
        raise
    except (LookupError, TypeError, AttributeError, ValueError) as error:
        cause = f"a record has no {error}" if isinstance(error, KeyError) else first_line(error)
        raise UsageError(f"{path} is not laid out as {kind.FORMAT}'s JSON is: {cause}. Export it again.") from None


def _dumped(content: Any, like: str) -> str:
    """JSON on one line or on many, as this text is."""
    return json.dumps(content, indent=1 if "\n" in like.strip() else None) + "\n"


def _name(value: Any) -> str:
    return "" if value is None else clean_name(value)


def _has_shape(annotation: Record) -> bool:
    return bool(annotation.get("bbox") or annotation.get("segmentation"))


class CocoFile(BoxFile):
    """COCO's annotations, or a list of results, which has only the ids of its frames and classes."""

    FORMAT = "COCO"
    UNIT = "annotation"

    def __init__(self, path: Path, text: str, content: Record, of_frames: Sequence[BoxFile]) -> None:
        super().__init__(path)
        self._text = text
        self._by_id: dict[str, Frame] = {}
        self._lists_frames = "images" in content
        self.names = {int(category["id"]): _name(category["name"]) for category in content.get("categories", ())}
        for image in content.get("images", ()):
            self._add_frame(
                image["id"], Frame(image["file_name"], stated_size(image.get("width"), image.get("height")))
            )
        for other in of_frames:
            if isinstance(other, CocoFile):
                self._lists_frames = True
                self.names = {**self.names, **other.names}
                for key, frame in other._by_id.items():
                    self._add_frame(key, frame)
        for number, annotation in enumerate(content["annotations"], 1):
            self._add_annotation(number, annotation)
        self.frames = list(self._by_id.values())

    def _add_frame(self, key: Any, frame: Frame) -> None:
        if not isinstance(frame.name, str | os.PathLike):
            raise TypeError(f"the image {key} has no file's name")
        first = self._by_id.setdefault(label_text(key), frame)
        if first != frame:
            raise UsageError(
                f"For {self.path}, the image id {key} is both {first.name} and {frame.name}. Give each image its own, "
                "or choose one file of annotations with --split."
            )

    def _add_annotation(self, number: int, annotation: Record) -> None:
        key = label_text(annotation["image_id"])
        if key not in self._by_id and not self._lists_frames:
            self._by_id[key] = Frame(str(annotation.get("file_name", key)))
        frame = self._by_id.get(key)
        if frame and label_text(annotation.get("iscrowd")) in ("1", "True"):
            self._leave_out("crowd region", frame.name)
        elif frame and not _has_shape(annotation):
            self._leave_out("whole-image label", frame.name)
        else:
            with self._marking(number, frame) as mark:
                _fill_in(mark, annotation)
                mark.label = self._label_of(annotation.get("category_id"))

    def corrected(self, corrections: Corrections) -> str:
        content = json.loads(self._text)
        is_results = isinstance(content, list)
        annotations = content if is_results else content["annotations"]
        names = self.names_to_write(corrections)
        answers = corrections.of(self)
        kept = []
        for number, annotation in enumerate(annotations, 1):
            answer = answers.get(number)
            if answer and answer.label is None:
                continue
            if answer and answer.label:
                if answer.label != self._label_of(annotation.get("category_id")):
                    annotation["category_id"] = number_of(answer.label, names)
                if "category_name" in annotation:
                    annotation["category_name"] = answer.label
                if "score" in annotation:
                    annotation["score"] = answer.written_confidence
            kept.append(annotation)
        annotations[:] = kept
        if not is_results:
            added = [{"id": number, "name": name} for number, name in names.items() if number not in self.names]
            content["categories"] = [*content.get("categories", ()), *added]
        return _dumped(content, self._text)


def _fill_in(mark: Mark, annotation: Record) -> None:
    """Give a mark the box and the confidence of one of COCO's annotations."""
    if mark.frame is None:
        raise ValueError(f"no image has the id {annotation['image_id']}")
    if annotation.get("bbox") or not isinstance(annotation["segmentation"], list):
        mark.box = Box.from_corner(_as_list(annotation["bbox"]))
    else:
        mark.box = Box.around([number for polygon in annotation["segmentation"] for number in polygon])
    mark.confidence = checked_confidence(annotation.get("score"))


def _as_list(bbox: Any) -> list[Any]:
    """Text of four digits, or a record of four keys, must not pass for four numbers."""
    if not isinstance(bbox, list):
        raise TypeError("`bbox` is not a list")
    return bbox


class MegaDetectorFile(BoxFile):
    """MegaDetector's batch output. A box's class is its likeliest classification, or else its category."""

    FORMAT = "MegaDetector"
    UNIT = "detection"

    def __init__(self, path: Path, text: str, content: Record) -> None:
        super().__init__(path, are_shares=True)
        self._text = text
        self.names = _by_number(content.get("detection_categories") or _MEGADETECTOR_NAMES)
        self._species = _by_number(content.get("classification_categories") or {})
        metadata = (content.get("info") or {}).get("detector_metadata") or {}
        self.faint = float(metadata.get("typical_detection_threshold") or _FAINT)
        numbers = count(1)
        for image in content["images"]:
            frame = Frame(os.fspath(image["file"]))
            self.frames.append(frame)
            if image.get("failure"):
                self._leave_out("failed frame", frame.name)
            for detection in image.get("detections") or ():
                with self._marking(next(numbers), frame) as mark:
                    self._fill_in(mark, detection)

    def _fill_in(self, mark: Mark, detection: Record) -> None:
        mark.confidence = checked_confidence(detection.get("conf"))
        mark.box = Box.from_corner(_as_list(detection["bbox"]))
        mark.label = self._label_of(detection.get("category"))
        if classifications := detection.get("classifications"):
            number, confidence = max(classifications, key=lambda pair: float(pair[1]))
            mark.label = self._species[int(number)]
            mark.class_confidence = checked_confidence(confidence)

    def corrected(self, corrections: Corrections) -> str:
        content = json.loads(self._text)

        def is_category(label: str) -> bool:
            return number_of(label, self.names) is not None

        # A model of species adds to the detector's answer, and a model of its categories replaces that.
        categories = self.names
        species = self._species
        if species or not any(map(is_category, corrections.classes)):
            species = corrections.added_to(species, only=lambda label: not is_category(label))
            content["classification_categories"] = _by_text(content.get("classification_categories"), species)
        else:
            categories = corrections.added_to(categories)
            content["detection_categories"] = _by_text(content.get("detection_categories"), categories)

        answers = corrections.of(self)
        numbers = count(1)
        for image in content["images"]:
            if not image.get("detections"):
                continue
            pairs = [(detection, answers.get(next(numbers))) for detection in image["detections"]]
            for detection, answer in pairs:
                if answer:
                    _answer(detection, answer, categories, species)
            image["detections"] = [detection for detection, answer in pairs if answer is None or answer.label]
            if "max_detection_conf" in image:
                image["max_detection_conf"] = max((kept.get("conf", 0) for kept in image["detections"]), default=0.0)
        return _dumped(content, self._text)


def _answer(detection: Record, answer: Correction, categories: Mapping[int, str], species: Mapping[int, str]) -> None:
    """Write a model's answer into one of MegaDetector's detections."""
    if answer.label is None:
        return
    category = number_of(answer.label, categories)
    if category is None:
        detection["classifications"] = [[str(number_of(answer.label, species)), answer.written_confidence]]
    else:
        detection.update(category=str(category), conf=answer.written_confidence)
        detection.pop("classifications", None)


def _by_number(names: Mapping[str, str]) -> dict[int, str]:
    return {int(number): _name(name) for number, name in names.items()}


def _by_text(own: Mapping[str, str] | None, names: Mapping[int, str]) -> dict[str, str]:
    """The classes as the file keys them. Those that it had keep their spelling."""
    return {str(number): name for number, name in names.items()} | dict(own or {})
