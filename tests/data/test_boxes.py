"""Tables and folders of boxes are never read as whole frames, and crops that mention a box still are read."""

import json

import pandas as pd
import pytest
from PIL import Image

from acclimate import UsageError
from acclimate._data.images import open_images
from acclimate._data.labels.labelled import open_labelled

READERS = pytest.mark.parametrize("read", [open_images, open_labelled])
YOLO = "0 0.25 0.5 0.2 0.2\n"
VOC = "<annotation><object><name>cat</name><bndbox><xmin>1</xmin></bndbox></object></annotation>"
COCO = {
    "images": [{"id": 1, "file_name": "a.png"}],
    "annotations": [{"image_id": 1, "category_id": 1, "bbox": [1, 1, 9, 9]}],
    "categories": [{"id": 1, "name": "cat"}],
}
STUDIO = [{"data": {"image": "a.png"}, "annotations": [{"result": [{"value": {"x": 1, "rectanglelabels": ["cat"]}}]}]}]


def write(root, files):
    for shade, (name, text) in enumerate(files.items()):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        if text is None:
            Image.new("L", (100, 50), shade).save(root / name)
        else:
            (root / name).write_text(text)
    return root


def table(root, text, name="table.csv"):
    return write(root, {"a.png": None, "b.png": None, name: text}) / name


@READERS
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("t.csv", "path,x1,y1,x2,y2,label\na.png,0,0,90,50,cat\na.png,10,0,100,50,dog"),
        ("t.csv", "filename,width,height,class,xmin,ymin,xmax,ymax\na.png,100,50,cat,60,10,90,40"),
        ("t.csv", "path;label;Center X;Center Y;W;H\na.png;cat;0,5;0,5;0,2;0,4\nb.png;dog;0,3;0,5;0,2;0,4"),
        ("t.csv", "label,bbox_x,bbox_y,bbox_width,bbox_height,image,width,height\ncat,1,1,20,20,a.png,100,50"),
        ("t.csv", 'image_id,bbox,label\na,"[5.0, 5.0, 20.0, 20.0]",cat'),
        ("t.csv", "a.png,0,0,20,20,cat\na.png,30,0,50,20,dog"),
        ("t.jsonl", json.dumps({"file_name": "a.png", "objects": {"bbox": [[1, 1, 9, 9]], "category": [0]}})),
        ("t.jsonl", json.dumps({"path": "a.png", "label": "cat", "boxes": [[0, 0, 99, 49], [1, 1, 9, 9]]})),
        ("t.json", json.dumps(STUDIO)),
    ],
)
def test_a_table_of_boxes_is_refused(read, name, text, tmp_path):
    with pytest.raises(UsageError, match="Boxes are not read"):
        read(table(tmp_path, text, name))


@READERS
@pytest.mark.parametrize("lefts", [[0], [0, 40]])
def test_boxes_beside_the_frames_in_parquet_are_refused(read, lefts, tmp_path):
    frame = (write(tmp_path, {"a.png": None}) / "a.png").read_bytes()
    rows = [{"image": frame, "x": left, "y": 0, "w": 20, "h": 20, "label": "cat"} for left in lefts]
    pd.DataFrame(rows).to_parquet(tmp_path / "a.parquet")
    with pytest.raises(UsageError, match="table of boxes"):
        read(tmp_path / "a.parquet")


@READERS
@pytest.mark.parametrize(
    "text",
    [
        "path,Roi.X1,Roi.Y1,Roi.X2,Roi.Y2,label\na.png,5,5,95,45,cat\nb.png,6,5,94,45,dog",
        "path,x1,y1,x2,y2,label\na.png,10,10,30,30,cat\nb.png,400,300,420,320,dog",
        "path,x,y,width,height,label\na.png,0,0,100,50,cat\nb.png,0,25,100,50,dog",
        "path,x1,y1,x2,y2,label\na.png,,,,,cat\nb.png,,,,,dog",
    ],
)
def test_crops_and_tiles_that_note_their_boxes_are_read(read, text, tmp_path):
    assert len(read(table(tmp_path, text))) == 2


@READERS
@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"images/train/a.png": None, "labels/train/a.txt": YOLO, "images/val/b.png": None}, "YOLO"),
        ({"train/images/a.png": None, "train/labels/a.txt": YOLO, "valid/images/b.png": None}, "YOLO"),
        ({"a.png": None, "a.txt": YOLO.replace("\n", "\r\n"), "classes.txt": "cat"}, "YOLO"),
        ({"JPEGImages/a.png": None, "Annotations/a.xml": VOC, "SegmentationClass/a.png": None}, "Pascal VOC"),
        ({"a.png": None, "a.json": '{"shapes": [{"shape_type": "rectangle"}]}'}, "LabelMe"),
        ({"val2017/a.png": None, "annotations/instances_val2017.json": json.dumps(COCO)}, "COCO"),
        ({"train/a.png": None, "train/_annotations.coco.json": json.dumps(COCO)}, "COCO"),
    ],
)
def test_a_folder_of_boxes_is_refused_with_its_format(read, files, cause, tmp_path):
    with pytest.raises(UsageError, match=f"is a {cause} .*Boxes are not read"):
        read(write(tmp_path, files))


def test_the_frames_alone_are_read(tmp_path):
    assert len(open_images(write(tmp_path, {"images/a.png": None, "labels/a.txt": YOLO}) / "images")) == 1


@READERS
@pytest.mark.parametrize("note", [YOLO, "A cat, 2 years old"])
def test_class_folders_may_have_a_box_or_a_caption_beside_each_image(read, note, tmp_path):
    assert len(read(write(tmp_path, {"cat/a.png": None, "cat/a.txt": note, "dog/b.png": None}))) == 2
