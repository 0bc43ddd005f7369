"""Each format and layout of boxes gives the crops and the classes that it means, or is refused with the cause."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tifffile
from box_files import (
    FORMATS,
    HEIGHT,
    WIDTH,
    as_coco,
    as_table,
    as_voc,
    as_yolo,
    coco,
    megadetector,
    voc,
    write,
    write_frames,
)
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

from acclimate import Reading, UsageError
from acclimate._data import limits
from acclimate._data.boxes import layouts
from acclimate._data.images import open_images
from acclimate._data.labels.labelled import open_labelled
from acclimate._data.pixels import spilled
from acclimate._data.pixels.crops import Cut, Frame, _in_pixels
from acclimate._data.places import Box, Place
from acclimate._data.reading import ReadingRules

HEADER = "path,x1,y1,x2,y2,label\n"
GOOD = "f0.png,1,1,9,9,cat\n"


def images_of(given, skip_bad=False, **reading):
    return open_images(given, ReadingRules(Reading(**reading), skip_bad=skip_bad))


def read(given, **reading):
    """Each row's frame, box and class, in the order given."""
    data = open_labelled(given, rules=ReadingRules(Reading(**reading)))
    places = list(map(Place.of, data.images.names))
    rows = data.images.given_order
    return [(Path(places[row].file).name, places[row].box, data.classes[data.labels[row]]) for row in rows]


def pixels(images):
    return [np.asarray(images.picture(row)).tolist() for row in images.given_order]


def cut(frame, *boxes):
    return [np.asarray(frame.crop(box)).tolist() for box in boxes]


@pytest.mark.parametrize("written", FORMATS)
def test_every_format_gives_the_same_boxes_and_hashes(written, frames, truth, tmp_path):
    boxes = written(tmp_path, truth)
    crops = [Image.open(frames / box.frame).crop(box.box) for box in truth]
    assert read(frames, boxes=boxes) == truth
    assert images_of(frames, boxes=boxes).hashes == open_images(crops).hashes


def voc_layout(root, truth):
    (root / "frames").rename(root / "JPEGImages")
    shutil.copytree(root / "JPEGImages", root / "SegmentationClass")
    return as_voc(root, truth, "Annotations").parent


def yolo_layout(root, truth):
    (root / "frames").rename(root / "images")
    write(root / "data.yaml", "names: [across, down, slant]")
    write(root / "README.txt", "Bars, in three directions.")
    return as_yolo(root, truth, "labels", has_names=False).parent


def coco_layout(root, truth):
    write(root / "annotations/captions_val2017.json", {"images": [], "annotations": []})
    (root / "frames").rename(root / "val2017")
    return write(root / "annotations/instances_val2017.json", coco(truth)).parent.parent


LAYOUTS = {
    "VOC": voc_layout,
    "VOC's annotations alone": lambda root, truth: voc_layout(root, truth) / "Annotations",
    "XML beside": lambda root, truth: as_voc(root, truth, "frames"),
    "YOLO": yolo_layout,
    "YOLO's labels alone": lambda root, truth: yolo_layout(root, truth) / "labels",
    "YOLO's YAML": lambda root, truth: yolo_layout(root, truth) / "data.yaml",
    "text beside": lambda root, truth: as_yolo(root, truth, "frames"),
    "save_txt": lambda root, truth: as_yolo(root, truth, "frames/labels").parent,
    "COCO": coco_layout,
    "COCO's file": lambda root, truth: coco_layout(root, truth) / "annotations/instances_val2017.json",
    "Roboflow": lambda root, truth: write(root / "frames/_annotations.coco.json", coco(truth)).parent,
    "MegaDetector's file": lambda root, truth: write(root / "md.json", megadetector(truth)),
    "a table": as_table,
    "a table in its folder": lambda root, truth: as_table(root, truth).rename(root / "frames/boxes.csv").parent,
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_data_set_or_a_box_file_needs_no_flag(layout, truth, tmp_path):
    assert read(LAYOUTS[layout](tmp_path, truth)) == truth


@pytest.mark.parametrize("layout", ["XML beside", "YOLO", "COCO's file", "a table"])
def test_whole_frames_can_be_asked_for(layout, truth, tmp_path):
    names = images_of(LAYOUTS[layout](tmp_path, truth), boxes="none").names
    assert sorted(Path(name).name for name in names) == ["empty.png", "f0.png", "f1.png", "f2.png"]


def test_boxes_in_memory(frames, truth):
    records = [{"path": frames / frame, **Box(*box)._asdict(), "label": label} for frame, box, label in truth]
    assert read(records) == truth
    assert read(frames, boxes=pd.DataFrame(records)) == truth


@pytest.mark.parametrize("kind", ["YOLO", "COCO", "VOC"])
def test_a_split_has_its_own_frames_although_their_names_recur(kind, tmp_path):
    splits = {}
    for count, split in enumerate(["train", "valid"], 1):
        splits[split] = write_frames(tmp_path / split / "images", count, seed=count)
        if kind == "COCO":
            write(tmp_path / split / "_annotations.coco.json", coco(splits[split]))
        elif kind == "VOC":
            as_voc(tmp_path / split, splits[split], "Annotations")
        else:
            as_yolo(tmp_path / split, splits[split], "labels", has_names=False)
            write(tmp_path / "data.yaml", "train: ../train/images\nval: ../valid/images\nnames: [across, down, slant]")
    assert read(tmp_path, split="val") == splits["valid"]
    assert len(set(images_of(tmp_path).hashes)) == 24
    learned = open_labelled(tmp_path, rules=ReadingRules(purpose="learn"))
    assert learned.images.hashes == images_of(tmp_path, split="train").hashes
    with pytest.raises(UsageError, match="no split 'test'"):
        read(tmp_path, split="test")


@pytest.mark.parametrize("split", [None, "val"])
def test_a_large_coco_file_is_found_too(split, truth, tmp_path, monkeypatch):
    monkeypatch.setattr(layouts, "_MOST_TABLE_BYTES", 10)
    monkeypatch.setattr(layouts, "_BYTES_TRIED", 10)
    assert read(coco_layout(tmp_path, truth), split=split) == truth


def test_a_tables_test_boxes_are_not_learned(frames, truth):
    table = write(frames / "a.csv", f"{HEADER.strip()},split\nf0.png,1,1,9,9,cat,train\nf1.png,1,1,9,9,dog,test\n")
    assert open_labelled(table, rules=ReadingRules(purpose="learn")).counts == {"cat": 1}


def test_vocs_lists_are_its_splits(truth, tmp_path):
    write(tmp_path / "ImageSets/Main/val.txt", "f1\n")
    assert read(voc_layout(tmp_path, truth), split="val") == truth[8:16]


@pytest.mark.parametrize(
    "text",
    [
        "filename,width,height,class,xmin,ymin,xmax,ymax\nf0.png,131,67,cat,10,20,40,30",
        "image,x,y,w,h,label\nf0.png,10,20,30,10,cat",
        "path;species;Center X;Center Y;W;H\nf0.png;cat;0,1908;0,3731;0,229;0,1493",
        "path,x1,y1,x2,y2,label\nf0.png,0.0763,0.2985,0.3053,0.4478,cat",
        "path,xmin,ymin,xmax,ymax,confidence,class,name\nf0.png,10.0,20.0,40.0,30.0,0.5,15,cat",
        "image_id,label,bbox_x,bbox_y,bbox_width,bbox_height,width,height\nf0,cat,10,20,30,10,131,67",
    ],
)
def test_the_columns_that_tables_have(text, frames, truth):
    assert read(write(frames / "t.csv", text)) == [("f0.png", (10, 20, 40, 30), "cat")]


@pytest.mark.parametrize(
    "line",
    [
        "0 0.1908 0.3731 0.229 0.1493",
        "0 0.1908 0.3731 0.229 0.1493 0.8 12",
        "0 0.0763 0.35 0.2 0.2985 0.3053 0.35 0.2 0.4478",
        "0 0.0763 0.35 0.2 0.2985 0.3053 0.35 0.2 0.4478 0.8",
        "0 0.1908 0.3731 0.229 0.1493 0.2 0.3 2 0.9 0.9 0",
    ],
    ids=["box", "tracked", "oriented", "with a confidence", "keypoints"],
)
def test_yolos_lines(line, frames, truth):
    write(frames / "f0.txt", line)
    assert read(frames) == [("f0.png", (10, 20, 40, 30), "0")]


def test_yolos_numbers_are_places_among_a_models_classes(frames, truth):
    data = open_labelled(as_yolo(frames.parent, truth, "frames", has_names=False), ["a", "b", "c"])
    assert data.counts == {"a": 8, "b": 8, "c": 8}


def test_a_class_number_with_no_name_is_refused_only_as_a_label(frames, truth):
    write(frames / "f0.txt", "2 0.5 0.5 0.2 0.2")
    write(frames / "data.yaml", "names: [no, yes]")
    assert len(images_of(frames)) == 1
    with pytest.raises(UsageError, match=r"line 1: the class 2 has no name. The names are: 0 no, 1 yes"):
        read(frames)


def test_vocs_parts_are_no_boxes_and_its_text_is_unescaped(frames, truth):
    part = "<difficult>1</difficult><part><name>ear</name><bndbox><xmin>1</xmin></bndbox></part>"
    write(frames / "f0.xml", voc([("R&amp;D", (10, 20, 40, 30), part)], size=(0, 0)))
    assert read(frames) == [("f0.png", (10, 20, 40, 30), "R&D")]


def test_cocos_crowds_are_left_out_and_a_polygon_gives_its_box(frames, truth, tmp_path):
    content = coco(truth[:2])
    content["annotations"][0]["iscrowd"] = 1
    content["annotations"][1] |= {"bbox": [], "segmentation": [[10, 25, 40, 20, 20, 30]]}
    assert read(write(tmp_path / "a.json", content)) == [("f0.png", (10, 20, 40, 30), "down")]


def test_cocos_results_take_their_names_from_annotations_or_else_from_the_files(frames, truth, tmp_path):
    results = write(tmp_path / "results.json", coco(truth)["annotations"][:8])
    assert read(as_coco(tmp_path, truth), boxes=results) == truth[:8]
    with pytest.raises(UsageError, match="give the file of annotations as the images"):
        read(frames, boxes=results)
    (frames / "f0.png").rename(frames / "000010.png")
    assert read(frames, boxes=results)[1] == ("000010.png", truth[1].box, "7")


def test_megadetectors_faint_boxes_failures_and_classifications(frames, truth, tmp_path):
    content = megadetector(truth[:2]) | {"classification_categories": {"0": "fox", "1": "elk"}}
    first, second = content["images"][0]["detections"]
    first["classifications"] = [["0", 0.1], ["1", 0.15]]
    second["conf"] = 0.005
    content["images"].append({"file": "broken.jpg", "failure": "Failure image access", "detections": None})
    boxes = write(tmp_path / "md.json", content)
    assert read(frames, boxes=boxes) == [("f0.png", truth[0].box, "elk")]
    assert len(read(frames, boxes=boxes, min_confidence=0)) == 2


@given(st.integers(2, 4999), st.data())
def test_a_box_comes_back_from_shares_of_four_decimals(side, data):
    left = data.draw(st.integers(0, side - 1))
    right = data.draw(st.integers(left + 1, side))
    corner, size = round(left / side, 4), round((right - left) / side, 4)
    box = Box.from_corner((corner, corner, size, size))
    frame = Frame(Place("a.png"), (side, side), lambda: 1)
    assert _in_pixels(Cut("a.png", box, are_shares=True), frame) == (left, left, right, right)


@given(st.text("a.#=&\n", min_size=1), st.tuples(*[st.floats(-1e6, 1e6)] * 4), st.none() | st.floats(0, 1e6))
def test_a_name_says_its_place(file, corners, seconds):
    place = Place(file, Box.of(corners), seconds)
    assert Place.of(place.name) == place


def test_a_box_keeps_its_numbers_although_it_is_rounded_clipped_and_given_a_margin(frames, truth):
    table = write(frames / "t.csv", f"{HEADER}f0.png,-5,10.4,15,19.6,cat\nf0.png,111,47,141,67,cat")
    frame = Image.open(frames / "f0.png")
    assert [box for _, box, _ in read(table, margin=0.1)] == [(-5, 10.4, 15, 19.6), (111, 47, 141, 67)]
    assert pixels(images_of(table)) == cut(frame, (0, 10, 15, 20), (111, 47, WIDTH, HEIGHT))
    assert pixels(images_of(table, margin=0.1)) == cut(frame, (0, 9, 17, 21), (108, 45, WIDTH, HEIGHT))


def turned(frames, orientation):
    """Give `f0.png` an EXIF orientation. Returns the picture as it is stored."""
    stored = Image.open(frames / "f0.png").copy()
    exif = Image.Exif()
    exif[0x0112] = orientation
    stored.save(frames / "f0.png", exif=exif)
    return stored, exif


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_a_stated_size_says_whether_boxes_were_drawn_before_the_rotation(orientation, frames, truth):
    stored, exif = turned(frames, orientation)
    crop = stored.crop((10, 20, 40, 30))
    crop.info["exif"] = exif.tobytes()
    write(frames / "f0.xml", voc([("cat", (10, 20, 40, 30))]))
    assert pixels(images_of(frames)) == [np.asarray(ImageOps.exif_transpose(crop)).tolist()]
    write(frames / "f0.xml", voc([("cat", (10, 20, 40, 30))], size=(HEIGHT, WIDTH)))
    assert pixels(images_of(frames)) == cut(ImageOps.exif_transpose(Image.open(frames / "f0.png")), (10, 20, 40, 30))


def test_boxes_that_fit_only_before_the_rotation_are_refused(frames, truth):
    turned(frames, 6)
    with pytest.raises(UsageError, match="only before its EXIF rotation"):
        images_of(write(frames / "t.csv", f"{HEADER}{GOOD}f0.png,50,1,120,9,cat"))


def test_deep_frames_share_one_range_as_whole_images_do(tmp_path, monkeypatch):
    monkeypatch.setattr(spilled, "_BYTES_IN_MEMORY", 1)
    values = np.random.default_rng(0).integers(0, 200, (40, 40), dtype=np.uint16)
    values[20:] += 3800
    tifffile.imwrite(tmp_path / "a.tif", values)
    whole = images_of(tmp_path / "a.tif").picture(0)
    assert pixels(images_of(write(tmp_path / "t.csv", f"{HEADER}a.tif,0,0,9,9,cat"))) == cut(whole, (0, 0, 9, 9))


BAD_BOXES = {
    "reversed": ("t.csv", f"{HEADER}{GOOD}f0.png,9,1,2,9,cat", r"f0.png#box=9,1,2,9: its corners are reversed.*line 3"),
    "empty": ("t.csv", f"{HEADER}{GOOD}f0.png,5,5,5,9,cat", "it is empty"),
    "outside": ("t.csv", f"{HEADER}{GOOD}f0.png,140,1,150,9,cat", "outside its frame, which is 131 x 67"),
    "text": ("t.csv", f"{HEADER}{GOOD}f0.png,a,1,9,9,cat", "line 3: it is malformed"),
    "a gap": ("t.csv", f"{HEADER}{GOOD}f0.png,,1,9,9,cat", "line 3: it is malformed"),
    "not finite": ("t.csv", f"{HEADER}{GOOD}f0.png,nan,1,inf,9,cat", "line 3: it is malformed"),
    "shares among pixels": ("t.csv", f"{HEADER}{GOOD}f0.png,0.1,0.1,0.9,0.9,cat", "look like shares"),
    "no frame": ("t.csv", f"{HEADER}{GOOD}gone.png,1,1,9,9,cat", "gone.png: no such frame"),
    "pixels in YOLO": ("f0.txt", "0 0.5 0.5 0.2 0.2\n0 50 30 20 20", "line 2: its numbers look like pixels"),
    "a short line": ("f0.txt", "0 0.5 0.5 0.2 0.2\n0 0.5", "line 2: it is malformed"),
}


@pytest.mark.parametrize("case", BAD_BOXES)
def test_a_bad_box_is_named_and_can_be_skipped(case, frames, truth):
    name, text, cause = BAD_BOXES[case]
    boxes = write(frames / name, text)
    with pytest.raises(UsageError, match=f"(?s)1 of 2 boxes cannot be read.*{cause}"):
        images_of(frames, boxes=boxes)
    assert len(open_labelled(frames, rules=ReadingRules(Reading(boxes=boxes), skip_bad=True)).images.skipped) == 1


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("f1.png", "", "f1.png: the file is empty"),
        ("f1.jpg", "", r"it could be \S+f1.jpg or \S+f1.png"),
        ("f1.xml", voc([("cat", (1, 1, 9, 9))], size=(262, 134)), "drawn on a picture of 262 x 134"),
        ("f1.xml", "<annotation>", "f1.xml: .*not well-formed"),
        ("f1.xml", '<!DOCTYPE a [<!ENTITY b "c">]>' + voc([("&b;", (1, 1, 9, 9))]), "declares XML entities"),
    ],
)
def test_a_bad_frame_is_named_and_can_be_skipped(name, text, cause, frames, truth):
    as_voc(frames.parent, truth, "frames")
    write(frames / name, text)
    with pytest.raises(UsageError, match=cause):
        images_of(frames)
    assert len(images_of(frames, skip_bad=True)) == 16


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("path,x,y,w,h\nf0.png,0.5,0.5,0.2,0.2", "centre or its top left corner"),
        ('path,bbox\nf0.png,"[1, 1, 9, 9]"', "corners or a size"),
        ('path,x1,y1,x2,y2\nf0.png,1,1,"1,200",9', "separate the thousands"),
        ("path,x1,y1,x2,y2,x1\nf0.png,1,1,9,9,2", "one title"),
        ("path,label\nf0.png,cat", "has no boxes"),
        ("path,x1,y1,x2,y2\nf0.png,,,,", "has no boxes"),
    ],
)
def test_a_table_that_leaves_its_boxes_open_is_refused(text, cause, frames, truth):
    with pytest.raises(UsageError, match=cause):
        images_of(frames, boxes=write(frames / "t.csv", text))


@pytest.mark.parametrize("written", FORMATS)
def test_too_many_boxes_are_refused(written, frames, truth, monkeypatch):
    monkeypatch.setattr(limits, "MAX_BOXES", 23)
    with pytest.raises(UsageError, match="past the limit of 23 boxes"):
        images_of(frames, boxes=written(frames.parent, truth))


def test_one_cameras_boxes_never_go_to_anothers_frames(tmp_path):
    write_frames(tmp_path / "cam1", 2)
    table = write(tmp_path / "out/t.csv", f"{HEADER}D:\\cam1\\f0.png,1,1,9,9,cat\nD:\\cam2\\f1.png,2,2,9,9,cat")
    assert read(tmp_path / "cam1", boxes=table) == [("f0.png", (1, 1, 9, 9), "cat")]


def test_the_images_may_be_some_of_the_frames(frames, truth, tmp_path):
    boxes = as_voc(tmp_path, truth, "frames")
    (tmp_path / "some").mkdir()
    shutil.copy(frames / "f1.png", tmp_path / "some")
    assert read(tmp_path / "some", boxes=boxes) == truth[8:16]
    assert read([frames / "f2.png"], boxes=boxes) == truth[16:]
