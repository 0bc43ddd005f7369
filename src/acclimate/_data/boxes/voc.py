"""Pascal VOC: an XML file for each frame. Its corners are taken as they stand, as most tools take them."""

from pathlib import Path, PureWindowsPath
from xml.etree import ElementTree

from acclimate._data.boxes.marks import BoxFile, Corrections, Frame, Mark, checked_confidence, stated_size
from acclimate._data.names import clean_name
from acclimate._data.places import Box
from acclimate._data.tables.exports import parsed_xml, read_xml_text
from acclimate._data.tables.text import read_text
from acclimate._errors import UsageError
from acclimate._files import normalised

_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_CONFIDENCE_TAGS = ("confidence", "score")


class VocFile(BoxFile):
    """One frame's objects. The `part`s of an object are no boxes, and a `difficult` object is one like any other."""

    FORMAT = "Pascal VOC"
    UNIT = "object"
    IS_ONE_FRAMES = True

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._text: str | None = None
        frame = Frame(str(normalised(path).with_suffix("")))
        try:
            self._text = read_xml_text(path)
            root = parsed_xml(self._text, path)
        except UsageError as error:
            self.marks.append(Mark(self, 0, frame, problem=str(error).removeprefix(f"{path} ")))
            return
        if root.tag != "annotation":
            self._text = None
            return
        size = stated_size(root.findtext("size/width"), root.findtext("size/height"))
        frame = Frame(frame.name, size, PureWindowsPath(root.findtext("filename", "").strip()).name)
        self.frames.append(frame)
        for number, item in enumerate(root.findall("object"), 1):
            with self._marking(number, frame) as mark:
                mark.label = clean_name(item.findtext("name", ""))
                mark.box = Box.of([_corner(item, tag) for tag in _CORNERS])
                confidence = _confidence_in(item)
                mark.confidence = None if confidence is None else checked_confidence(confidence.text)

    def corrected(self, corrections: Corrections) -> str | None:
        answers = corrections.of(self)
        if self._text is None or not answers:
            return self._text
        root = parsed_xml(self._text, self.path)
        for number, item in enumerate(root.findall("object"), 1):
            answer = answers.get(number)
            if answer is None:
                continue
            if answer.label is None:
                root.remove(item)
                continue
            name = item.find("name")
            if name is None:
                name = ElementTree.SubElement(item, "name")
            name.text = answer.label
            if (confidence := _confidence_in(item)) is not None:
                confidence.text = str(answer.written_confidence)
        return ElementTree.tostring(root, encoding="unicode") + "\n"


def _corner(item: ElementTree.Element, tag: str) -> str:
    text = item.findtext(f"bndbox/{tag}")
    if text is None:
        raise KeyError(f"bndbox/{tag}")
    return text.replace(",", ".")


def _confidence_in(item: ElementTree.Element) -> ElementTree.Element | None:
    return next((child for child in item if child.tag in _CONFIDENCE_TAGS), None)


def image_sets(root: Path) -> dict[str, set[str]]:
    """The stems of each split's frames, from `ImageSets/Main`. A list such as `cat_train.txt` is no split."""
    lists = [file for file in sorted(root.glob("ImageSets/Main/*.txt")) if "_" not in file.stem]
    return {file.stem: {line.strip() for line in read_text(file).split("\n")} for file in lists}
