"""What labelling tools export, as a record for each image: Label Studio, FiftyOne, CVAT, Datumaro and COCO."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from acclimate._data.limits import MAX_XML_BYTES
from acclimate._data.tables.boxes import BoxesError
from acclimate._data.tables.records import Record
from acclimate._data.tables.text import label_text, read_text
from acclimate._errors import UsageError


def of_label_studio(task: Record, path: Path) -> Record:
    with _expecting(path, "Label Studio exports an image's choices"):
        kept = [each for each in task["annotations"] if not each.get("was_cancelled")]
        values = [result["value"] for each in kept for result in each["result"]]
        choices = [choice for value in values for choice in value.get("choices", ())]
        shape = next((value for value in values if "choices" not in value), None)
        return task["data"] | {"label": list(dict.fromkeys(choices))} | ({"shape": shape} if shape else {})


def exported_records(content: Record, path: Path) -> list[Record] | None:
    """None unless the JSON is laid out as one of the tools does it."""
    with _expecting(path, "FiftyOne, Datumaro or COCO writes them"):
        if isinstance(content.get("labels"), dict):
            classes = content.get("classes")
            return [{"id": key, "label": _of_fiftyone(each, classes, path)} for key, each in content["labels"].items()]
        if isinstance(content.get("samples"), list) and all("_media_type" in each for each in content["samples"]):
            return [_of_fiftyone_sample(sample) for sample in content["samples"]]
        if {"items", "categories"} <= content.keys():
            return _of_datumaro(content, path)
        if {"images", "annotations", "categories"} <= content.keys():
            return _of_coco(content, path)
    return None


def _of_fiftyone(target: Any, classes: Sequence[str] | None, path: Path) -> list[Any]:
    if isinstance(target, list):
        return [label for each in target for label in _of_fiftyone(each, classes, path)]
    if isinstance(target, dict):
        if "bounding_box" in target:
            raise _shapes_only(path, "FiftyOne's export of detections")
        target = target["label"]
    if classes and target not in classes and (number := label_text(target)).isdecimal():
        return [classes[int(number)]]
    return [] if target is None else [target]


def _of_fiftyone_sample(sample: Record) -> Record:
    """Each field of classifications is a column."""
    record = {"filepath": sample["filepath"]}
    for name, field in sample.items():
        kind = field.get("_cls") if isinstance(field, dict) else None
        if kind == "Classification":
            record[name] = field.get("label")
        elif kind == "Classifications":
            record[name] = [each["label"] for each in field["classifications"]]
    return record


def _of_datumaro(content: Record, path: Path) -> list[Record]:
    classes, records = [label["name"] for label in content["categories"]["label"]["labels"]], []
    for item in content["items"]:
        labels = [classes[each["label_id"]] for each in item["annotations"] if each["type"] == "label"]
        name = item.get("image", {}).get("path") or item["id"]
        records.append({"path": f"images/{path.stem}/{name}", "label": list(dict.fromkeys(labels))})
    if not any(record["label"] for record in records) and any(item["annotations"] for item in content["items"]):
        raise _shapes_only(path, "a Datumaro export")
    return records


def _of_coco(content: Record, path: Path) -> list[Record]:
    """Camera traps' data sets use COCO's layout with a label for each whole image."""
    if content["annotations"] and all(each.get("bbox") or each.get("segmentation") for each in content["annotations"]):
        raise _shapes_only(path, "a COCO file")
    classes, labels = {each["id"]: each["name"] for each in content["categories"]}, defaultdict(list)
    for each in content["annotations"]:
        labels[each["image_id"]].append(classes[each["category_id"]])
    return [{"path": each["file_name"], "label": list(dict.fromkeys(labels[each["id"]]))} for each in content["images"]]


def cvat_records(path: Path) -> list[Record]:
    """From "CVAT for images", where an image's label is its tag."""
    if path.stat().st_size > MAX_XML_BYTES:
        raise UsageError(
            f"{path} is past the limit of {MAX_XML_BYTES // 2**20} MiB for XML. Export fewer tasks at once."
        )
    try:
        root = ElementTree.fromstring(read_text(path).lstrip())
    except ElementTree.ParseError as error:
        raise UsageError(f"{path} is not well-formed XML: {error}. Export it again.") from None
    if root.tag == "annotation":
        raise _shapes_only(path, "a Pascal VOC file")
    if root.tag != "annotations" or not (images := root.findall("image")):
        raise UsageError(
            f'{path} is XML, but not the export "CVAT for images". Export that, or give a `path,label` table.'
        )
    if root.find("image/tag") is None and root.find("image/*") is not None:
        raise _shapes_only(path, "a CVAT export")
    return [
        {
            "path": _cvat_path(image.get("name", ""), image.get("subset", ""), path.parent),
            "label": list(dict.fromkeys(tag.get("label") for tag in image.findall("tag"))),
            "subset": image.get("subset"),
        }
        for image in images
    ]


def _cvat_path(name: str, subset: str, folder: Path) -> str:
    """A project's export has a folder for each subset, and a task's has none."""
    places = (f"images/{subset}/{name}", f"images/{name}")
    return next((place for place in places if (folder / place).is_file()), name)


def _shapes_only(path: Path, what: str) -> BoxesError:
    return BoxesError(f"{path} is {what}, which labels boxes or shapes and not whole images")


@contextmanager
def _expecting(path: Path, how: str) -> Iterator[None]:
    try:
        yield
    except (LookupError, TypeError, AttributeError):
        raise UsageError(f"{path} has annotations, but not as {how}. Give a `path,label` table.") from None
