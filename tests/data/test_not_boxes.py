"""Boxes in a form that is not read are refused, and crops that mention a box are read whole."""

import json
from pathlib import Path

import pandas as pd
import pytest
from PIL import Image

from acclimate import UsageError
from acclimate._data.images import open_images
from acclimate._data.labels.labelled import open_labelled

READERS = pytest.mark.parametrize("read", [open_images, open_labelled])
YOLO = "0 0.25 0.5 0.2 0.2\n"
STUDIO = [{"data": {"image": "a.png"}, "annotations": [{"result": [{"value": {"x": 1, "rectanglelabels": ["cat"]}}]}]}]


def write(root, files):
    for shade, (name, text) in enumerate(files.items()):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        if text is None:
            Image.new("L", (100, 50), shade).save(root / name)
        else:
            (root / name).write_text(text)
    return root


def names(data):
    return sorted(Path(name).name for name in getattr(data, "images", data).names)


def table(root, text, name="table.csv"):
    return write(root, {"a.png": None, "b.png": None, name: text}) / name


@READERS
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("t.csv", 'image_id,bbox,label\na,"[5.0, 5.0, 20.0, 20.0]",cat'),
        ("t.csv", "a.png,0,0,20,20,cat\na.png,30,0,50,20,dog"),
        ("t.jsonl", json.dumps({"file_name": "a.png", "objects": {"bbox": [[1, 1, 9, 9]], "category": [0]}})),
        ("t.jsonl", json.dumps({"path": "a.png", "label": "cat", "boxes": [[0, 0, 99, 49], [1, 1, 9, 9]]})),
        ("t.json", json.dumps(STUDIO)),
    ],
)
def test_a_table_of_boxes_in_another_form_is_refused(read, name, text, tmp_path):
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
    assert names(read(table(tmp_path, text))) == ["a.png", "b.png"]


@READERS
def test_a_labelme_folder_is_refused(read, tmp_path):
    with pytest.raises(UsageError, match="is a LabelMe data set"):
        read(write(tmp_path, {"a.png": None, "a.json": '{"shapes": [{"shape_type": "rectangle"}]}'}))


def test_the_frames_alone_are_read(tmp_path):
    assert len(open_images(write(tmp_path, {"images/a.png": None, "labels/a.txt": YOLO}) / "images")) == 1


@READERS
@pytest.mark.parametrize("note", [YOLO, "A cat, 2 years old"])
def test_class_folders_may_have_a_box_or_a_caption_beside_each_image(read, note, tmp_path):
    data = read(write(tmp_path, {"oval/a.png": None, "oval/a.txt": note, "round/b.png": None}))
    assert names(data) == ["a.png", "b.png"]


@READERS
def test_a_stray_file_of_several_boxes_leaves_class_folders_whole(read, tmp_path):
    files = {"cat/a.png": None, "cat/a.txt": 2 * YOLO, "dog/b.png": None, "dog/c.png": None}
    assert names(read(write(tmp_path, files))) == ["a.png", "b.png", "c.png"]
