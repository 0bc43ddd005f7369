"""Labels as labelling tools, data sets and torch's wrappers give them."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from support import SHAPES, shape_images, write_folders
from torch.utils.data import ConcatDataset, Dataset, Subset
from torchvision.datasets import ImageFolder

import acclimate
from acclimate import Reading, UsageError
from acclimate._data.images import open_images
from acclimate._data.labels.labelled import open_labelled
from acclimate._data.labels.opinion_tables import read_opinion
from acclimate._data.labels.target_labels import open_target_labels
from acclimate._data.reading import ReadingRules
from acclimate._data.tables.class_files import read_classes

TRUTH = {"007": "cat", "b c": "dog", "d": "dog"}


def lines(header, row):
    return "\n".join(filter(None, [header, *(row(stem, label) for stem, label in TRUTH.items())])) + "\n"


def task(stem, *labels):
    results = [{"type": "choices", "value": {"choices": list(labels)}}]
    return {"id": 1, "data": {"image": f"/data/upload/1/0a1b2c3d-{stem}.png"}, "annotations": [{"result": results}]}


def fiftyone_sample(stem, label):
    truth = {"_cls": "Classification", "label": label}
    return {"filepath": f"images/{stem}.png", "tags": [], "_media_type": "image", "animal": truth}


def cvat(images):
    return f'<?xml version="1.0" encoding="utf-8"?><annotations><version>1.1</version>{images}</annotations>'


def coco():
    images = [{"id": stem, "file_name": f"{stem}.png"} for stem in TRUTH]
    annotations = [{"image_id": stem, "category_id": ord(label[0])} for stem, label in TRUTH.items()]
    categories = [{"id": ord(name[0]), "name": name} for name in ("dog", "cat")]
    return json.dumps({"images": images, "annotations": annotations, "categories": categories})


@pytest.fixture
def root(tmp_path):
    (tmp_path / "images").mkdir()
    for shade, stem in enumerate(TRUTH):
        Image.new("L", (4, 4), shade).save(tmp_path / "images" / f"{stem}.png")
    return tmp_path


def read(given, classes=None, **reading):
    data = open_labelled(given, classes, rules=ReadingRules(Reading(**reading)))
    return {Path(name).stem: data.classes[label] for name, label in zip(data.images.names, data.labels, strict=True)}


TABLES = {
    "metadata.jsonl": lines("", lambda s, n: json.dumps({"file_name": f"images/{s}.png", "label": n})),
    "studio.json": json.dumps([task(stem, label) for stem, label in TRUTH.items()]),
    "studio-min.json": json.dumps([{"id": 1, "image": f"/data/{s}.png", "choice": n} for s, n in TRUTH.items()]),
    "map.json": json.dumps({f"{stem}.png": label for stem, label in TRUTH.items()}),
    "studio.csv": lines("annotator,choice,id,image", lambda s, n: f"1,{n},4,/data/upload/1/0a1b2c3d-{s}.png"),
    "local.csv": lines("choice,image", lambda s, n: f"{n},/data/local-files/?d=images/{s.replace(' ', '%20')}.png"),
    "urls.csv": lines("url,label", lambda s, n: f"https://example.org/x/{s.replace(' ', '%20')}.png?size=2,{n}"),
    "_classes.csv": lines("filename, cat, dog, Unlabeled", lambda s, n: f"{s}.png, {n == 'cat':d}, {n == 'dog':d}, 0"),
    "isic.csv": lines("image,cat,dog", lambda s, n: f"{s},{n == 'cat':.1f},{n == 'dog':.1f}"),
    "kaggle.csv": lines("id,breed", lambda s, n: f"{s},{n}"),
    "other.csv": lines("Tier;Bild", lambda s, n: f"{n};{s}.png"),
    "nested.json": json.dumps({"version": 2, "rows": [{"file": f"{s}.png", "label": n} for s, n in TRUTH.items()]}),
    "labels.json": json.dumps({"classes": ["dog", "cat"], "labels": {s: int(n == "cat") for s, n in TRUTH.items()}}),
    "fiftyone.json": json.dumps({"classes": None, "labels": {s: {"label": n} for s, n in TRUTH.items()}}),
    "samples.json": json.dumps({"samples": [fiftyone_sample(stem, label) for stem, label in TRUTH.items()]}),
    "annotations.xml": cvat(lines("", lambda s, n: f'<image name="{s}.png"><tag label="{n}"/></image>')),
    "datumaro.json": json.dumps(
        {
            "categories": {"label": {"labels": [{"name": "dog"}, {"name": "cat"}]}},
            "items": [
                {"id": s, "annotations": [{"type": "label", "label_id": int(n == "cat")}]} for s, n in TRUTH.items()
            ],
        }
    ),
    "coco.json": coco(),
}


@pytest.mark.parametrize("name", TABLES)
def test_the_tables_that_tools_write(name, root):
    (root / name).write_text(TABLES[name])
    assert read(root / name) == TRUTH
    assert len(open_images(root / name)) == 3


def test_a_flat_folder_is_labelled_by_the_table_in_it(root):
    (root / "images/_classes.csv").write_text(TABLES["_classes.csv"])
    assert read(root / "images") == read(root) == TRUTH


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", lines("id,breed,age", lambda s, n: f"{s},{n},3"), "--label-column: breed, age"),
        ("a.csv", lines("id,breed", lambda s, n: f"x{s},{n}"), "None of the images.*--image-folder"),
        ("a.csv", lines("filename,cat,dog", lambda s, n: f"{s}.png,1,1"), "several labels on line 2: cat, dog"),
        ("a.csv", lines("filename,cat,dog", lambda s, n: f"{s}.png,1,n/a"), "line 2 has 'n/a' under `dog`"),
        ("a.json", json.dumps([task("d", "cat", "dog")]), "several labels"),
        ("a.json", json.dumps({"images": [], "categories": []}), "has no boxes to read"),
        ("a.jsonl", TABLES["metadata.jsonl"] + "{", "line 4: this is not JSON"),
        ("a.xml", cvat('<image name="d.png"><box label="cat"/></image>'), "a CVAT export, which labels boxes"),
        ("a.xml", cvat('<image name="d.png"><tag label="cat"/><tag label="dog"/></image>'), "multi-label"),
        ("a.xml", TABLES["annotations.xml"][:-9], "not well-formed XML"),
        ("a.csv", 'path,label\n007.png,"cat\nd.png,dog\n', "line 2: a quotation mark is never closed"),
        ("a.zip", "PK", "an archive. Unpack it"),
        ("a.xlsx", "PK", "a workbook"),
    ],
)
def test_a_table_that_cannot_be_used_says_why(name, text, message, root):
    (root / name).write_text(text)
    with pytest.raises(UsageError, match=message):
        read(root / name)


@pytest.mark.parametrize("name", ["labels.json", "samples.json", "annotations.xml"])
def test_the_folder_of_an_export_is_labelled_by_its_table(name, root):
    (root / name).write_text(TABLES[name])
    assert read(root) == TRUTH


def test_a_one_hot_class_may_be_named_like_the_column_of_labels(root):
    (root / "a.csv").write_text(lines("path,target,clutter", lambda s, n: f"{s}.png,{n == 'cat':d},{n == 'dog':d}"))
    assert read(root / "a.csv") == {"007": "target", "b c": "clutter", "d": "clutter"}
    assert read(root / "a.csv", label_column="target") == {"007": "1", "b c": "0", "d": "0"}
    (root / "a.csv").write_text(lines("path,target,blurred", lambda s, n: f"{s}.png,{n == 'cat':d},0"))
    assert read(root / "a.csv") == {"007": "1", "b c": "0", "d": "0"}


def test_file_names_get_their_folders_from_another_column(tmp_path):
    for shade, camera in enumerate(["east", "west"]):
        (tmp_path / camera).mkdir()
        Image.new("L", (4, 4), shade).save(tmp_path / camera / "1.png")
    (tmp_path / "a.csv").write_text("File,Camera,label\n1.png,west,cat\n1.png,east,dog\n")
    data = open_labelled(tmp_path / "a.csv")
    assert [Path(data.images.names[row]).parent.name for row in np.argsort(data.labels)] == ["west", "east"]


def test_a_column_of_splits_is_noticed_and_can_choose_the_rows(root, capsys):
    (root / "a.csv").write_text("path,label,split\n007.png,cat,train\nd.png,dog,test\n")
    assert len(read(root / "a.csv")) == 2
    assert "To read only one, choose it with --split" in capsys.readouterr().err
    assert read(root / "a.csv", split="test") == {"d": "dog"}


def test_answers_keep_working_with_more_columns(root):
    images = open_images(root / "images/d.png")
    rows = f"images/d.png,(unknown),{images.hashes[0].hex()},grid\nimages/007.png,cat,,\n"
    (root / "a.csv").write_text(f"path,label,content_hash,how\n{rows}")
    found = open_target_labels(root / "a.csv", images, ["cat", "dog", "(unknown)"])
    assert found.pictured.counts == {"cat": 1, "(unknown)": 1}


def test_predictions_for_very_many_classes_one_of_which_is_named_target(root):
    classes = ["target", *(f"species {number}" for number in range(14_999))]
    (root / "a.csv").write_text(f"path,{','.join(classes)}\nd.png,0.25,0.75{',0' * 14_998}\n")
    opinion = read_opinion(root / "a.csv", open_images(root / "images/d.png"), None, Reading())
    assert opinion.classes == classes
    assert [logits.argmax() for logits in opinion.logits.values()] == [1]


def test_a_json_map_to_pairs_of_id_and_name(tmp_path):
    (tmp_path / "a.json").write_text('{"1": ["n02", "cat"], "0": ["n01", "dog"]}')
    assert read_classes(tmp_path / "a.json") == ["dog", "cat"]


def test_flags_settle_the_columns_and_the_folder(root):
    (root / "copies").mkdir()
    for stem in TRUTH:
        Image.new("L", (4, 4), 200).save(root / "copies" / f"{stem}.png")
    (root / "a.csv").write_text(lines("key,label,breed", lambda s, n: f"{s},x,{n}"))
    columns = {"path_column": "key", "label_column": "Breed"}
    with pytest.raises(UsageError, match=r"007, which could be.*--image-folder"):
        read(root / "a.csv", **columns)
    assert read(root / "a.csv", **columns, image_folder=root / "images") == TRUTH
    with pytest.raises(UsageError, match="no column 'bread' for --label-column"):
        read(root / "a.csv", path_column="key", label_column="bread")


def test_a_namesake_never_stands_in_for_one_missing_file(root):
    (root / "other").mkdir()
    (root / "images/d.png").rename(root / "other/d.png")
    (root / "a.csv").write_text(lines("path,label", lambda s, n: f"images/{s}.png,{n}"))
    with pytest.raises(UsageError, match=r"images/d.png: no such file"):
        read(root / "a.csv")


def test_numbers_never_shift_silently(shapes, tmp_path, capsys):
    images, labels = shape_images(30, seed=5)
    with pytest.raises(UsageError, match=r"from 1 to 3.*--first-label 1"):
        acclimate.evaluate(shapes.model, (images, labels + 1))
    with pytest.raises(UsageError, match=r"1 could be 'down' or 'across'. The model suggests the second"):
        acclimate.evaluate(shapes.model, (images[labels < 2], labels[labels < 2] + 1))
    assert acclimate.evaluate(shapes.model, (images, labels + 1), reading=Reading(first_label=1)).accuracy > 0.9
    counts = ", ".join(f"{name} (10)" for name in SHAPES)
    assert capsys.readouterr().err == f"Read 30 images in 3 classes from the labelled data: {counts}.\n"
    assert acclimate.evaluate(shapes.model, (images[labels > 0], labels[labels > 0])).accuracy > 0.9
    assert "--first-label 1" in capsys.readouterr().err

    np.savez(tmp_path / "a.npz", images=images[:2], labels=[1, 2], classes=SHAPES)
    assert sorted(open_labelled(tmp_path / "a.npz").classes) == SHAPES[1:]
    assert "--first-label" in capsys.readouterr().err
    assert open_labelled(tmp_path / "a.npz", rules=ReadingRules(Reading(first_label=1))).classes == SHAPES[:2]
    digits = open_labelled((images[:2], [1, 2]), ["0", "1", "2"], rules=ReadingRules(Reading(first_label=1)))
    assert digits.labels[digits.images.given_order].tolist() == [0, 1]


class Wrapping(Dataset):
    def __init__(self, inner):
        self.inner = inner

    def __len__(self):
        return len(self.inner)

    def __getitem__(self, row):
        return self.inner[row]


def test_class_names_are_found_through_torchs_wrappers(tmp_path):
    first = ImageFolder(write_folders(tmp_path / "a", shape_images(2, 0)[0], [0, 1], ["down", "slant"]))
    second = ImageFolder(write_folders(tmp_path / "b", shape_images(2, 1)[0], [0, 1], ["across", "slant"]))
    for dataset, expected in [
        (Subset(first, [0]), ["down"]),
        (Wrapping(Subset(first, torch.tensor([1, 0]))), ["slant", "down"]),
        (Subset(ConcatDataset([first, second]), [2, 0, 3]), ["across", "down", "slant"]),
    ]:
        data = open_labelled(dataset, SHAPES)
        assert [SHAPES[label] for label in data.labels[data.images.given_order]] == expected


def test_numpy_files(tmp_path):
    images, labels = shape_images(6, seed=0)
    sets = {"train_images": images[:4], "train_labels": labels[:4, None]}
    np.savez(tmp_path / "one.npz", **sets)
    np.savez(tmp_path / "two.npz", **sets, test_images=images[4:], test_labels=np.eye(3)[labels[4:]])
    assert len(open_labelled(tmp_path / "one.npz")) == 4
    with pytest.raises(UsageError, match=r"several sets: train, test. Choose one with --split"):
        open_labelled(tmp_path / "two.npz")
    test = open_labelled(tmp_path / "two.npz", rules=ReadingRules(Reading(split="test")))
    assert test.classes == ["1", "2"]
    assert sorted(test.images.names)[1].endswith("two.npz#test/1")
    (tmp_path / "a.csv").write_text("path,label\ntwo.npz#test/1,cat\n")
    np.testing.assert_array_equal(open_labelled(tmp_path / "a.csv").images.picture(0), images[5])

    np.save(tmp_path / "a.npy", images)
    np.savez(tmp_path / "single.npz", images=images[0])
    assert (len(open_images(tmp_path / "a.npy")), len(open_images(tmp_path / "single.npz"))) == (6, 1)
    with pytest.raises(UsageError, match=r"no labels.*np.savez"):
        open_labelled(tmp_path / "a.npy")


@pytest.mark.parametrize(("name", "number"), [("a.lst", "{:f}"), ("a.lst", "{}"), ("a.txt", "{:f}")])
def test_an_im2rec_list_gives_each_class_by_its_place(name, number, root):
    rows = (f"{7 - row}\t{number.format(int(TRUTH[s] == 'dog'))}\timages/{s}.png\n" for row, s in enumerate(TRUTH))
    (root / name).write_text("".join(rows))
    assert read(root / name, ["cat", "dog"]) == TRUTH


@pytest.mark.parametrize(
    "text",
    [
        "n03 1 house\nn01 2 dog\nn02 3 guitar",
        "n03 1 house\nn01 2 dog",
        "id,number,name\nn01,2,dog\nn02,0,guitar\nn03,1,house",
        "house 2\ndog 0\nguitar 1",
        "3 house\n1 dog\n2 guitar",
    ],
)
def test_a_classes_file_whose_numbers_may_be_the_order_is_refused(text, tmp_path):
    (tmp_path / "a.txt").write_text(text)
    with pytest.raises(UsageError, match="neither the names nor their order is certain"):
        read_classes(tmp_path / "a.txt")


@pytest.mark.parametrize(
    "names",
    [["grade 2", "grade 0", "grade 1"], ["stage 1 mild", "stage 2 bad", "stage 3 worst"], ["n03 house", "n01 dog"]],
)
def test_names_may_have_numbers_in_them(names, tmp_path):
    (tmp_path / "a.txt").write_text("\n".join(names))
    assert read_classes(tmp_path / "a.txt") == names
