"""What is said about the labels that were read, and about those that look wrong."""

import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from support import posix_only

from acclimate import UsageError
from acclimate._adapt.prior import given_prior
from acclimate._data.images import open_images
from acclimate._data.labels.labelled import open_labelled
from acclimate._data.tables.class_files import read_shares
from acclimate._frozen.namer import given_descriptions

PETS = ["cat", "dog"]


def write(root, *names):
    for seed, name in enumerate(names):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.random.default_rng(seed).integers(256, size=(12, 12), dtype=np.uint8)).save(root / name)
    return root


def table(root, labels):
    write(root, *(f"{number}.png" for number in range(len(labels))))
    rows = "".join(f'{number}.png,"{label}"\n' for number, label in enumerate(labels))
    (root / "a.csv").write_text(f"path,label\n{rows}", encoding="utf-8")
    return root / "a.csv"


def test_clean_data_gets_its_counts_and_nothing_else(tmp_path, capsys):
    write(tmp_path, "cat/1.png", "cat/2.png", "hot dog/1.png", "dog/with_mask.png")
    open_labelled(open_labelled(tmp_path), ["cat", "dog", "hot dog"])
    assert capsys.readouterr().err == f"Read 4 images in 3 classes from {tmp_path}: cat (2), dog (1), hot dog (1).\n"
    open_images(open_images(tmp_path))
    assert capsys.readouterr().err == f"Reading 4 images from {tmp_path}.\n"


@pytest.mark.parametrize(
    ("outer", "inner", "known", "classes", "warns"),
    [
        (["site_a", "site_b"], PETS, None, PETS, False),
        (["2024-05-01", "2024-06-01"], PETS, None, PETS, False),
        (["north", "south"], PETS, PETS, PETS, False),
        (["north", "south"], PETS, None, ["north", "south"], True),
        (PETS, ["north", "south"], PETS, PETS, False),
        (PETS, ["camera1", "camera2"], None, PETS, False),
        (["camera1", "camera2"], ["."], None, ["camera1", "camera2"], True),
    ],
)
def test_sites_are_not_taken_for_classes_unnoticed(outer, inner, known, classes, warns, tmp_path, capsys):
    data = open_labelled(write(tmp_path, *(f"{a}/{b}/1.png" for a in outer for b in inner)), known)
    assert list(data.counts) == classes
    assert ("Warning" in capsys.readouterr().err) == warns
    assert all(f"/{classes[label]}/" in name for name, label in zip(data.images.names, data.labels, strict=True))


@pytest.mark.parametrize(
    ("labels", "known", "classes", "notice"),
    [
        *(([*PETS, mark], None, PETS, "means no label") for mark in ("NA", "#N/A", "nan", "?", "-1", "Not labelled")),
        (["0", "1", "-1"], PETS, PETS, "means no label"),
        *((["0", "1", "2", mark], None, ["0", "1", "2"], "means no label") for mark in ("-1", "-1.0e+00", "NA")),
        (["-2", "-1", "0", "1"], None, ["-2", "-1", "0", "1"], None),
        ([*PETS, "－１"], None, PETS, "means no label"),
        (["０", "１", "－１"], PETS, PETS, "means no label"),
        (["－２", "－１", "０", "１"], None, ["－２", "－１", "０", "１"], None),
        (["0", "1", "255"], None, ["0", "1", "255"], "may mean no label: '255'"),
        ([*PETS, "none"], None, [*PETS, "none"], "may mean no label: 'none'"),
        ([*PETS, "NA"], [*PETS, "NA"], [*PETS, "NA"], None),
        (["1", "-1"], None, ["1", "-1"], None),
        (["label", "no_label"], None, ["label", "no_label"], "kept as classes"),
        (["0.0e+00", "1.0e+00"], PETS, PETS, None),
        (["0", "1", "about 1"], None, ["0", "1", "about 1"], "misspelt: 'about 1'"),
        ([*PETS * 5, "dgo"], None, [*PETS, "dgo"], "misspelt: 'dgo'"),
    ],
)
def test_labels_that_may_be_no_class(labels, known, classes, notice, tmp_path, capsys):
    assert set(open_labelled(table(tmp_path, labels), known).counts) == set(classes)
    said = capsys.readouterr().err
    assert notice in said if notice else len(said.splitlines()) == 1


@pytest.mark.parametrize("labels", [["-1", "0", "1"], ["－１", "０", "１"]])
def test_minus_one_beside_zero_and_one_is_refused(labels, tmp_path):
    with pytest.raises(UsageError, match="could be a class or mean no label"):
        open_labelled(table(tmp_path, labels))


def test_a_full_width_minus_one_is_no_label_in_a_list_and_in_a_dataset(tmp_path):
    write(tmp_path, "0.png", "1.png", "2.png")
    (tmp_path / "a.txt").write_text("0.png ０\n1.png １\n2.png －１\n", encoding="utf-8")
    assert open_labelled(tmp_path / "a.txt", PETS).counts == {"cat": 1, "dog": 1}

    class Pets(list):
        classes = PETS

    pets = Pets((tmp_path / f"{row}.png", label) for row, label in enumerate(["０", "１", "－１"]))
    assert open_labelled(pets).counts == {"cat": 1, "dog": 1}


def test_a_folder_of_images_with_no_label_is_left_out(tmp_path, capsys):
    write(tmp_path, "cat/1.png", "dog/1.png", "no_label/1.png", "no_label/2.png", "_unlabeled/1.png")
    assert open_labelled(tmp_path).counts == {"cat": 1, "dog": 1}
    assert re.search(r"Leaving out 2 images .* 'no_label'", capsys.readouterr().err)


@pytest.mark.parametrize("cell", ["cat dog", "cat, dog", "dog|fox", "cat;dog", "cat/dog", "['cat', 'dog']"])
@pytest.mark.parametrize("known", [None, PETS])
def test_several_labels_in_a_cell_are_refused(cell, known, tmp_path):
    with pytest.raises(UsageError, match=r"several labels.*multi-label"):
        open_labelled(table(tmp_path, [*PETS, cell]), known)


def test_a_list_of_one_label_is_that_label_and_a_models_class_is_never_split(tmp_path):
    assert open_labelled(table(tmp_path, ["['cat']", "['dog']", "[]"])).counts == {"cat": 1, "dog": 1}
    assert len(open_labelled(table(tmp_path, [*PETS, "cat dog"]), [*PETS, "cat dog"]).counts) == 3


@pytest.mark.parametrize("place", ["{}/masks/1.png", "{}/2_mask.png", "{}/1-m.png", "{}/1.bmp"])
@pytest.mark.parametrize("read", [open_images, open_labelled])
def test_flat_pictures_that_may_be_masks_are_read_with_a_warning(place, read, tmp_path, capsys):
    read(write(tmp_path, "cat/1.png", "dog/1.png", *map(place.format, PETS)))
    assert "Warning" not in capsys.readouterr().err
    for width, name in enumerate(PETS, 5):
        Image.fromarray(np.tri(width, dtype=np.uint8) * 255).save(tmp_path / place.format(name))
    assert len(read(tmp_path)) == 4
    assert re.search("2 of the 4 images .* look like masks", capsys.readouterr().err)


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("{}/1.png", "{}/1_mask.png"),
        ("{}/scan (1).png", "{}/scan (1)_mask_2.png"),
        ("{}/1.png", "{}/truth/1_Segmentation.bmp"),
        ("{}/images/1.png", "{}/masks/1.png"),
    ],
)
@pytest.mark.parametrize("read", [open_images, lambda folder: open_labelled(folder).images])
def test_a_folder_with_masks_gives_the_images_of_a_clean_one(image, mask, read, tmp_path, capsys):
    clean = read(write(tmp_path, *map(image.format, PETS))).hashes
    # Photographs with such names are no masks.
    assert len(read(write(tmp_path, *map(image.format, PETS), *map(mask.format, PETS)))) == 4
    for width, name in enumerate(PETS, 5):
        Image.fromarray(np.tri(width, dtype=np.uint8) * 255).save(tmp_path / mask.format(name))
    assert read(tmp_path).hashes == clean
    assert "Leaving out 2 segmentation masks" in capsys.readouterr().err


def test_a_class_of_flat_pictures_that_is_called_label_stays(tmp_path):
    write(tmp_path, "cap/1.png", "label/1.png")
    Image.fromarray(np.tri(5, dtype=np.uint8) * 255).save(tmp_path / "label/1.png")
    assert open_labelled(tmp_path).counts == {"cap": 1, "label": 1}


def test_one_picture_in_two_classes(tmp_path, capsys):
    write(write(tmp_path, "cat/1.png", "cat/2.png"), "dog/3.png")
    open_labelled(tmp_path)
    assert re.search(r"two labels to 1 picture\..*1.png is 'cat'.*3.png is 'dog'", capsys.readouterr().err)


@pytest.mark.parametrize(
    ("name", "title", "labels", "classes", "warns"),
    [
        ("metadata.csv", "label", "x y y", ["x", "y"], False),
        ("metadata.csv", "label", "0 0 1", PETS, False),
        ("metadata.csv", "text", "one two three", PETS, False),
        ("fixed.csv", "label", "cat dog dog", PETS, True),
        ("fixed.csv", "label", "cat cat dog", PETS, False),
    ],
)
def test_a_table_among_class_folders(name, title, labels, classes, warns, tmp_path, capsys):
    files = ["cat/1.png", "cat/2.png", "dog/1.png"]
    rows = (f"{file},{label}\n" for file, label in zip(files, labels.split(), strict=True))
    (write(tmp_path, *files) / name).write_text(f"file_name,{title}\n{''.join(rows)}")
    assert open_labelled(tmp_path).classes == classes
    assert (f"{name} is ignored" in capsys.readouterr().err) == warns


def test_a_table_with_no_column_of_labels_is_pointed_out_unless_it_mirrors_the_folders(tmp_path, capsys):
    write(tmp_path, "first/0.png", "first/1.png", "second/2.png", "second/3.png")
    for kinds, is_noted in ((PETS * 2, True), (["first", "first", "second", "second"], False)):
        (tmp_path / "a.csv").write_text("id,age,dx\n" + "".join(f"{n},{n},{kind}\n" for n, kind in enumerate(kinds)))
        open_labelled(tmp_path)
        assert ("one of its columns has them (dx)" in capsys.readouterr().err) == is_noted


def test_a_flat_folder_points_to_its_table(tmp_path):
    with pytest.raises(UsageError, match=r"a\.csv has the labels, give that"):
        open_labelled(table(tmp_path, PETS).parent)


@pytest.mark.parametrize(
    "text",
    [
        "label;share\ncat;0,75\ndog;0,25",
        "Counts in May\n\nclass,count,note\ncat,3750,many\ndog,1250,",
        "label\tshare\ncat\t3 750\ndog\t1 250",
        "label;share\ncat;3.750\ndog;1.250",
        "label;share\ncat;1.500\ndog;500\nTotal;2.000",
        "cat,75 %,\ndog,25 %,",
    ],
)
def test_a_prior_says_the_shares_that_it_read(text, tmp_path, capsys):
    (tmp_path / "a.csv").write_text(text)
    assert given_prior(tmp_path / "a.csv", [*PETS, "fox"]).tolist() == [0.75, 0.25, 0]
    assert "cat 75%, dog 25%, fox 0%" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("cat;1\n;2", "line 3: there is no class"),
        ("cat;70%\ndog;30", "in one way"),
        ("cat;1\ncat;2", "more than one share"),
        ("cat;1\nfox;1", "lacks: 'fox'"),
    ],
)
def test_an_unclear_prior_is_refused(rows, message, tmp_path):
    (tmp_path / "a.csv").write_text(f"label;share\n{rows}")
    with pytest.raises(UsageError, match=message):
        given_prior(tmp_path / "a.csv", PETS)


@pytest.mark.parametrize(
    ("shares", "expected"),
    [
        (["1,250", "830"], [1250, 830]),
        (["1.250", "2"], [1.25, 2]),
        (["1.2500", "830"], [1.25, 830]),
        (["1.250", "98.75"], [1.25, 98.75]),
    ],
)
def test_the_other_shares_show_whether_a_mark_is_for_thousands(shares, expected, capsys):
    assert read_shares(list(zip(PETS, shares, strict=True)), "a.csv") == expected
    assert ("is read as 1250" in capsys.readouterr().err) == (1250 in expected)


@given(count=st.integers(10**6, 10**10), mark=st.sampled_from(",.' \u00a0\u202f"))
def test_thousands_are_read_in_any_locale(count, mark):
    assert read_shares([("cat", f"{count:,}".replace(",", mark)), ("dog", "7")], "") == [count, 7]


def test_descriptions_say_which_classes_they_cover(tmp_path, capsys):
    for text, notice in (("a small tiger", "describes 1 of the 2 classes: cat."), ("", "describes no class")):
        (tmp_path / "a.csv").write_text(f"label,description\ncat,{text}\ndog,\n")
        given_descriptions(tmp_path / "a.csv", PETS)
        assert notice in capsys.readouterr().err


@posix_only
def test_class_folders_that_differ_only_in_spelling_get_a_warning(tmp_path, capsys):
    assert len(open_labelled(write(tmp_path, "cat/1.png", "dog/1.png", "dog./1.png")).counts) == 3
    assert "only in how they are written: 'dog', 'dog.'" in capsys.readouterr().err


@pytest.mark.parametrize("known", [None, PETS])
def test_a_lone_folder_of_all_the_images_is_not_a_class(known, tmp_path):
    with pytest.raises(UsageError, match=r"no folder for each class\. Its images are all in"):
        open_labelled(write(tmp_path, "train/cat.1.png", "train/dog.1.png"), known)


def test_minus_one_beside_zero_and_one_could_mean_either(tmp_path):
    with pytest.raises(UsageError, match="-1 could be a class or mean no label"):
        open_labelled(table(tmp_path, ["0", "1", "-1"]))


def test_minus_one_is_no_label_in_an_array_and_in_a_list(tmp_path):
    assert open_labelled((np.zeros((4, 8, 8), np.uint8), [0, -1, 1, 2])).classes == ["0", "1", "2"]
    write(tmp_path, "cat/1.png", "dog/1.png", "fox/1.png", "fox/2.png")
    (tmp_path / "a.txt").write_text("cat/1.png 0\ndog/1.png 1\nfox/1.png 2\nfox/2.png -1\n")
    assert open_labelled(tmp_path / "a.txt").counts == {"cat": 1, "dog": 1, "fox": 1}


@pytest.mark.parametrize(
    "name",
    [
        *("#recycle", "@Recycle", "@Recently-Snapshot", "$Recycle.Bin", "~snapshot", "lost+found", "RECYCLER"),
        *("System Volume Information", "FOUND.000", ".ipynb_checkpoints", "Photos Previews.lrdata", "Recycle Bin"),
        *("@SomeNewNas", "#versions", "$Trash", "cat~", "_gsdata_", "RecycleBin~1a2b.ffs_tmp"),
    ],
)
def test_a_folder_that_a_system_keeps_is_left_out_and_named(name, tmp_path, capsys):
    write(tmp_path, "cat/1.png", "dog/1.png", f"{name}/1.png", f"dog/{name}/2.png")
    assert open_labelled(tmp_path).counts == {"cat": 1, "dog": 1}
    assert len(open_images(tmp_path)) == 2
    assert capsys.readouterr().err.count(f"system folders in {tmp_path}: {name}.") == 2


@pytest.mark.parametrize(("name", "sign"), [("Trash", "info/1.png.trashinfo"), ("previews", "CACHEDIR.TAG")])
def test_a_folder_may_show_by_its_contents_that_it_is_a_systems(name, sign, tmp_path):
    write(tmp_path, "cat/1.png", f"{name}/files/1.png", f"{name}/info/2.png")
    (tmp_path / name / sign).touch()
    assert len(open_images(tmp_path)) == 1


@pytest.mark.parametrize(
    ("classes", "known"),
    [
        (["#", "$", "@", "a"], None),
        (["$5", "$10", "fake"], None),
        (["#cats", "#dogs"], None),
        (["Trash", "recycle", "recycle_bin", "Recycled", "__background__", "_other"], None),
        (["#other", "cat"], ["#other", "cat"]),
    ],
)
def test_classes_that_only_resemble_a_systems_folders_are_read(classes, known, tmp_path):
    write(tmp_path, *(f"{name}/1.png" for name in classes))
    assert set(open_labelled(tmp_path, known).counts) == set(classes)
