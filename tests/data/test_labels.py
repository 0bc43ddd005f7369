import csv
import io
import os
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from support import shape_images, write_folders

from acclimate import UsageError
from acclimate._data.labels.labelled import open_labelled
from acclimate._data.reading import Reading, ReadingRules
from acclimate._data.tables.text import table_text

TRUTH = {"my pics/a, 1.png": "café", "my pics/b.png": "dog", "c.png": "dog"}
CLEAN = 'path,label\n"my pics/a, 1.png",café\nmy pics/b.png,dog\nc.png,dog\n'


@pytest.fixture
def root(tmp_path):
    (tmp_path / "my pics").mkdir()
    for shade, name in enumerate(TRUTH):
        Image.new("L", (4, 4), shade).save(tmp_path / name)
    return tmp_path


def read(root, text, classes=None, encoding="utf-8"):
    (root / "labels.csv").write_bytes(text.encode(encoding))
    return as_dict(open_labelled(root / "labels.csv", classes), root)


def as_dict(data, root):
    names = (name.removeprefix(f"{root}{os.sep}").replace(os.sep, "/") for name in data.images.names)
    return {name: data.classes[label] for name, label in zip(names, data.labels, strict=True)}


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("path,label", " Path , LABEL "),
        CLEAN.replace("\n", "\n,\n\n"),
        CLEAN.replace("/", "\\"),
        CLEAN.replace("my pics/", "C:\\Users\\me\\my pics\\"),
        CLEAN.replace("é", "e\u0301"),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.removeprefix("path,label\n"),
        "Labels for the new site\n\n" + CLEAN,
        CLEAN + "d.png,\n",
        "path;label\nmy pics/a, 1.png;café\nmy pics/b.png;dog\nc.png;dog",
        "id\tclass\tFile Name\n1\tcafé\tmy pics/a, 1.png\n2\tdog\tmy pics/b.png\n3\tdog\tc.png",
    ],
)
def test_tables_as_spreadsheets_save_them(root, text):
    assert read(root, text) == TRUTH


@pytest.mark.parametrize(
    ("text", "encoding", "message"),
    [
        (CLEAN, "cp1252", "not UTF-8"),
        (CLEAN, "utf-16", "not UTF-8"),
        (CLEAN.replace('"', ""), "utf-8", "line 2: more cells"),
        (CLEAN + "c.png,cat\n", "utf-8", "'dog' on line 4 and 'cat' on line 5"),
        (CLEAN.replace("c.png,dog", "c.png,Dog"), "utf-8", "look like one class"),
        (CLEAN.replace("c.png,dog", "c.png,ｄog."), "utf-8", "look like one class"),
        (CLEAN + "Total,3\n", "utf-8", "line 5: 'Total'"),
        (CLEAN + "gone.png,dog\n", "utf-8", "gone.png: no such file"),
        ("a,b\n1,2\n", "utf-8", "`path` and `label`"),
        ("path,label\n", "utf-8", "no labels"),
    ],
)
def test_an_unclear_table_gets_a_message_with_the_cause(root, text, encoding, message):
    with pytest.raises(UsageError, match=message):
        read(root, text, encoding=encoding)


def test_a_list_with_spaces_takes_class_names_from_its_folders(root):
    (root / "other").mkdir()
    (root / "c.png").rename(root / "other/c.png")
    text = "my pics/a, 1.png 1\r\nmy pics/b.png\t1\n\nother/c.png 0\n"
    assert list(read(root, text, ["my pics", "x", "other"]).values()).count("my pics") == 2


def test_bare_indices_are_names_for_a_numbered_model_and_positions_for_a_named_one(root):
    text = "my pics/a, 1.png 2\nmy pics/b.png 1\n"
    assert read(root, text, ["1", "10", "2"]) == {"my pics/a, 1.png": "2", "my pics/b.png": "1"}
    assert read(root, text, ["x", "y", "z"]) == {"my pics/a, 1.png": "z", "my pics/b.png": "y"}


def test_missing_empty_and_numeric_folders_never_shift_a_label(tmp_path):
    write_folders(tmp_path / "export" / "images", *shape_images(6, seed=0), names=["2", "10", "007"])
    (tmp_path / "export" / "images" / "1").mkdir()
    assert open_labelled(tmp_path).classes == ["2", "007", "10"]
    labels = as_dict(open_labelled(tmp_path, ["007", "1", "10", "2", "3"]), tmp_path / "export" / "images")
    assert len(labels) == 6
    assert all(name.split("/")[0] == label for name, label in labels.items())
    with pytest.raises(UsageError, match="lacks: '007'"):
        open_labelled(tmp_path, ["2", "10", "7"])


def test_split_folders_and_loose_images_are_not_taken_for_classes(tmp_path):
    for split in ("train", "test"):
        write_folders(tmp_path / split, *shape_images(3, seed=0))
    with pytest.raises(UsageError, match="splits, not classes"):
        open_labelled(tmp_path)
    with pytest.raises(UsageError, match="outside any class folder"):
        open_labelled(tmp_path / "train" / "down")


@pytest.mark.parametrize(
    ("names", "are_splits"),
    [
        (["train", "test"], True),
        (["Train_set", "valid", "unlabelled"], True),
        (["seg_train", "seg_test", "seg_pred"], True),
        (["train2017", "val2017"], True),
        (["trainval", "test"], True),
        (["training_set", "holdout"], True),
        (["train", "unlabeled"], True),
        (["fold1", "fold2"], True),
        (["Split_0", "Split_1", "test"], True),
        (["fold", "hole", "split"], False),
        (["car", "train"], False),
        (["freight_train", "passenger_train"], False),
        (["contest", "strain", "valve"], False),
        (["bus", "car", "test_tube", "train", "van"], False),
    ],
)
def test_flat_splits_never_become_classes(names, are_splits, tmp_path):
    write_folders(tmp_path, shape_images(len(names), seed=0)[0], range(len(names)), names)
    if are_splits:
        with pytest.raises(UsageError, match=f"splits, not classes.*{names[0]}"):
            open_labelled(tmp_path)
    else:
        assert open_labelled(tmp_path).classes == names


def test_a_column_of_splits_gives_the_labels_only_if_it_is_asked_for(tmp_path):
    np.savez(tmp_path / "set.npz", images=shape_images(3, seed=0)[0])
    (table := tmp_path / "table.csv").write_text("path,part\nset.npz#0,train\nset.npz#1,test\n")
    with pytest.raises(UsageError, match=r"splits, not classes.*--label-column part"):
        open_labelled(table)
    assert open_labelled(table, rules=ReadingRules(Reading(label_column="part"))).classes == ["test", "train"]


def test_a_table_can_name_rows_of_an_archive(tmp_path):
    images = shape_images(3, seed=0)[0]
    np.savez(tmp_path / "set.npz", images=images)
    (tmp_path / "labels.csv").write_text("path,label\nset.npz#2,cat\n")
    np.testing.assert_array_equal(open_labelled(tmp_path / "labels.csv").images.picture(0), images[2])


@given(seed=st.integers(0, 1000), share=st.floats(0.05, 0.9))
def test_the_held_out_split_keeps_copies_together_and_every_class_in_training(seed, share):
    originals = np.random.default_rng(seed).integers(20, size=60)
    data = open_labelled((np.tile(originals.astype(np.uint8)[:, None, None], (1, 2, 2)), originals % 5))
    training, held_out = data.split(share, seed)
    assert len(training) + len(held_out) == 60
    assert not set(training.images.hashes) & set(held_out.images.hashes)
    assert set(training.labels) == set(data.labels)


@pytest.mark.parametrize("name", ["=1+1", "+x", "-x", "@SUM(A1)"])
def test_a_formula_stays_text_and_reads_back_as_it_was(root, name):
    Image.new("L", (4, 4)).save(root / f"{name}.png")
    text = table_text(("path", "label"), [(f"{name}.png", name)])
    assert list(csv.reader(io.StringIO(text)))[1] == [f"'{name}.png", f"'{name}"]
    assert read(root, text) == {f"{name}.png": name}


def test_a_list_may_give_each_class_by_name(root):
    assert read(root, "".join(f"./{name} {label}\n" for name, label in TRUTH.items())) == TRUTH


@pytest.mark.parametrize(
    ("row", "column", "header"),
    [
        ("{name}\t{label}\t0\t12", 1, "path\tlabel\tx\ty"),
        ("TRAIN;{name};{label}", 2, "set;path;label"),
        ("{label};{name}", 2, "label;path"),
    ],
)
def test_a_table_with_no_header_is_asked_for_one(row, column, header, root):
    text = "".join(row.format(name=name, label=label) + "\n" for name, label in TRUTH.items())
    with pytest.raises(UsageError, match=f"has no header.*column {column} `path`"):
        read(root, text)
    assert read(root, f"{header}\n{text}") == TRUTH


def test_a_folder_of_images_points_to_its_table_with_no_header(tmp_path):
    (tmp_path / "images").mkdir()
    Image.new("L", (4, 4)).save(tmp_path / "images/a.png")
    (tmp_path / "annotations.txt").write_text("a.png\tdog\t0\t12\n")
    with pytest.raises(UsageError, match=r"no folder for each class.*annotations.txt has the labels"):
        open_labelled(tmp_path)


def test_ids_that_lost_their_zeros_find_their_files_but_never_before_a_namesake(tmp_path):
    for shade, name in enumerate(("000", "007", "012", "12")):
        Image.new("L", (4, 4), shade).save(tmp_path / f"{name}.png")
    assert read(tmp_path, "id,label\n0,a\n7,b\n12,c\n") == {"000.png": "a", "007.png": "b", "12.png": "c"}


def test_the_working_folder_is_named_in_full(root, monkeypatch):
    monkeypatch.chdir(root)
    with pytest.raises(UsageError, match=f"^{re.escape(str(root.resolve()))} has images outside"):
        open_labelled(".")
