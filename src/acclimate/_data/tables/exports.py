"""What labelling tools export, as a record for each image: Label Studio, FiftyOne, CVAT, Datumaro and COCO."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from acclimate._data.limits import MAX_XML_BYTES
from acclimate._data.names import label_text
from acclimate._data.tables.boxes import BoxesError
from acclimate._data.tables.records import Record, record_cells
from acclimate._data.tables.text import Cells, read_text
from acclimate._errors import UsageError

# By Hugging Face's rule, its metadata comes before the names of any folders.
METADATA = ("metadata.jsonl", "metadata.csv", "metadata.parquet")
EXPORTS = (*METADATA, "_classes.csv", "labels.csv", "labels.json", "samples.json", "annotations.xml")


def export_in(folder: Path) -> Path | None:
    """A folder's table of labels, if it has one under the name that a labelling tool gives it."""
    return next((folder / name for name in EXPORTS if (folder / name).is_file()), None)


def of_label_studio(task: Record, path: Path) -> Record:
    """One task as a record: its data, its choices under `label`, and any shape under `shape`."""
    with _expecting(path, "Label Studio exports an image's choices"):
        kept = [annotation for annotation in task["annotations"] if not annotation.get("was_cancelled")]
        values = [result["value"] for annotation in kept for result in annotation["result"]]
        choices = [choice for value in values for choice in value.get("choices", ())]
        record = task["data"] | {"label": list(dict.fromkeys(choices))}
        shape = next((value for value in values if "choices" not in value), None)
        if shape:
            record["shape"] = shape
        return record


def exported_records(content: Record, path: Path) -> list[Record] | None:
    """The records of a JSON export, or None unless it is laid out as FiftyOne, Datumaro or COCO does it."""
    with _expecting(path, "FiftyOne, Datumaro or COCO writes them"):
        if isinstance(content.get("labels"), dict):
            classes = content.get("classes")
            targets = content["labels"].items()
            return [{"id": key, "label": _of_fiftyone(target, classes, path)} for key, target in targets]
        samples = content.get("samples")
        if isinstance(samples, list) and all("_media_type" in sample for sample in samples):
            return [_of_fiftyone_sample(sample) for sample in samples]
        if {"items", "categories"} <= content.keys():
            return _of_datumaro(content, path)
        if {"images", "annotations", "categories"} <= content.keys():
            return _of_coco(content, path)
    return None


def _of_fiftyone(target: Any, classes: Sequence[str] | None, path: Path) -> list[Any]:
    """One image's labels, from a name, an index into `classes`, a record, or a list of those."""
    if isinstance(target, list):
        return [label for item in target for label in _of_fiftyone(item, classes, path)]
    if isinstance(target, dict):
        if "bounding_box" in target:
            raise _shapes_only(path, "FiftyOne's export of detections")
        target = target["label"]
    if classes and target not in classes and label_text(target).isdecimal():
        return [classes[int(label_text(target))]]
    return [] if target is None else [target]


def _of_fiftyone_sample(sample: Record) -> Record:
    """One sample as a record, with a column for each field of classifications."""
    record = {"filepath": sample["filepath"]}
    for name, field in sample.items():
        kind = field.get("_cls") if isinstance(field, dict) else None
        if kind == "Classification":
            record[name] = field.get("label")
        elif kind == "Classifications":
            record[name] = [classification["label"] for classification in field["classifications"]]
    return record


def _of_datumaro(content: Record, path: Path) -> list[Record]:
    classes = [label["name"] for label in content["categories"]["label"]["labels"]]
    records = []
    for item in content["items"]:
        labels = [classes[note["label_id"]] for note in item["annotations"] if note["type"] == "label"]
        name = item.get("image", {}).get("path") or item["id"]
        records.append({"path": f"images/{path.stem}/{name}", "label": list(dict.fromkeys(labels))})
    if not any(record["label"] for record in records) and any(item["annotations"] for item in content["items"]):
        raise _shapes_only(path, "a Datumaro export")
    return records


def _of_coco(content: Record, path: Path) -> list[Record]:
    """From COCO's layout with a label for each whole image, as camera traps' data sets use it."""
    annotations = content["annotations"]
    if annotations and all(annotation.get("bbox") or annotation.get("segmentation") for annotation in annotations):
        raise _only_boxes(path, "a COCO file")
    classes = {category["id"]: category["name"] for category in content["categories"]}
    labels = defaultdict(list)
    for annotation in annotations:
        labels[annotation["image_id"]].append(classes[annotation["category_id"]])
    return [
        {"path": image["file_name"], "label": list(dict.fromkeys(labels[image["id"]]))} for image in content["images"]
    ]


def read_xml_text(path: Path) -> str:
    """The text of an XML file, unless it is past the limit."""
    if path.stat().st_size > MAX_XML_BYTES:
        raise UsageError(
            f"{path} is past the limit of {MAX_XML_BYTES // 2**20} MiB for XML. Export fewer tasks at once."
        )
    return read_text(path).lstrip()


def parsed_xml(text: str, path: Path) -> ElementTree.Element:
    """The root of an XML file, with its comments. Entities of its own are refused, as they can swell without end."""
    if "<!ENTITY" in text:
        raise UsageError(f"{path} declares XML entities, which are not read. Write their text in their place.")
    parser = ElementTree.XMLParser(target=ElementTree.TreeBuilder(insert_comments=True))
    try:
        return ElementTree.fromstring(text, parser)
    except ElementTree.ParseError as error:
        raise UsageError(f"{path} is not well-formed XML: {error}. Export it again.") from None


def cvat_cells(path: Path) -> Cells:
    """The XML export "CVAT for images" as rows of cells. An image's label is its tag."""
    root = parsed_xml(read_xml_text(path), path)
    if root.tag == "annotation":
        raise _only_boxes(path, "a Pascal VOC file")
    images = root.findall("image")
    if root.tag != "annotations" or not images:
        raise UsageError(
            f'{path} is XML, but not the export "CVAT for images". Export that, or give a `path,label` table.'
        )
    if root.find("image/tag") is None and root.find("image/*") is not None:
        raise _shapes_only(path, "a CVAT export")
    records = [
        {
            "path": _cvat_path(image.get("name", ""), image.get("subset", ""), path.parent),
            "label": list(dict.fromkeys(tag.get("label") for tag in image.findall("tag"))),
            "subset": image.get("subset"),
        }
        for image in images
    ]
    return record_cells(enumerate(records, 1))


def _cvat_path(name: str, subset: str, folder: Path) -> str:
    """Where an image is in the export. A project's export has a folder for each subset, and a task's has none."""
    places = (f"images/{subset}/{name}", f"images/{name}")
    return next((place for place in places if (folder / place).is_file()), name)


def _shapes_only(path: Path, what: str) -> BoxesError:
    return BoxesError(f"{path} is {what}, which labels boxes or shapes and not whole images")


def _only_boxes(path: Path, what: str) -> UsageError:
    return UsageError(f"{path} is {what}, which labels boxes and not whole images. Give a `path,label` table.")


@contextmanager
def _expecting(path: Path, how: str) -> Iterator[None]:
    """Turn the errors of walking JSON of another layout into a message that says which was expected."""
    try:
        yield
    except (LookupError, TypeError, AttributeError):
        raise UsageError(f"{path} has annotations, but not as {how}. Give a `path,label` table.") from None
