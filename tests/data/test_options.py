"""A reading option either applies or is refused."""

import io

import numpy as np
import pandas as pd
import pytest
import tifffile
from PIL import Image
from support import SHAPES, shape_images, write_folders

import acclimate
from acclimate import Reading, UsageError
from acclimate._data.images import open_images
from acclimate._data.labels.labelled import open_labelled
from acclimate._data.labels.target_labels import open_target_labels
from acclimate._data.reading import ReadingRules
from acclimate._data.splits import default_rows

PIXELS, LABELS = shape_images(9, seed=0)
SPLITS = ["train"] * 6 + ["test"] * 3
TRAIN = Reading(split="train")


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("options")
    files = sorted(write_folders(root / "images", PIXELS, LABELS).glob("*/*"), key=lambda file: file.name)
    frame = pd.DataFrame({"path": list(map(str, files)), "label": [SHAPES[label] for label in LABELS]})
    frame.to_csv(root / "plain.csv", index=False)
    frame.to_csv(root / "train.csv", index=False)
    frame.path.to_csv(root / "list.txt", index=False, header=False)
    frame["split"] = SPLITS
    frame.to_csv(root / "splits.csv", index=False)
    frame.to_json(root / "splits.jsonl", orient="records", lines=True)
    pictures = frame.assign(image=[file.read_bytes() for file in files]).drop(columns="path")
    pictures.to_parquet(root / "splits.parquet")
    pictures.drop(columns="split").to_parquet(root / "plain.parquet")
    (root / "shards").mkdir()
    for split, part in pictures.groupby("split"):
        part.drop(columns="split").to_parquet(root / f"shards/{split}-00000-of-00001.parquet")
    np.savez(root / "splits.npz", x_train=PIXELS[:6], y_train=LABELS[:6], x_test=PIXELS[6:], y_test=LABELS[6:])
    np.savez(root / "more.npz", images=PIXELS, labels=LABELS, train_images=PIXELS[:6], train_labels=LABELS[:6])
    np.savez(root / "one.npz", train_images=PIXELS[:6], train_labels=LABELS[:6])
    np.savez(root / "plain.npz", images=PIXELS, labels=LABELS)
    return root


WITH_SPLITS = ["splits.csv", "splits.jsonl", "splits.parquet", "shards", "splits.npz", "more.npz", "one.npz"]


@pytest.mark.parametrize("name", WITH_SPLITS)
def test_a_split_is_found_in_any_case(name, root, shapes):
    data = open_labelled(root / name, SHAPES, ReadingRules(Reading(split="Train")))
    order = data.images.given_order
    np.testing.assert_array_equal([data.images.picture(index) for index in order], PIXELS[:6])
    np.testing.assert_array_equal(data.labels[order], LABELS[:6])
    assert len(acclimate.predict(shapes.model, root / name, reading=Reading(split="Train"))) == 6


@pytest.mark.parametrize("name", ["splits.csv", "splits.parquet"])
def test_test_rows_are_not_trained_on(name, root):
    options = {"backbone": "small-cnn", "image_size": 16, "tune": "head", "epochs": 1, "profile": False}
    assert acclimate.train(root / name, **options).id == acclimate.train(root / name, **options, reading=TRAIN).id


def test_test_folders_inside_class_folders_are_not_learned(tmp_path):
    for number, folder in enumerate(["cat/train", "cat/test", "dog/train", "dog/train", "dog/val"]):
        (tmp_path / folder).mkdir(parents=True, exist_ok=True)
        Image.fromarray(PIXELS[number]).save(tmp_path / folder / f"{number}.png")
    assert open_labelled(tmp_path, rules=ReadingRules(purpose="learn")).counts == {"cat": 1, "dog": 2}
    assert open_labelled(tmp_path, rules=ReadingRules(purpose="measure")).counts == {"cat": 1, "dog": 1}


@pytest.mark.parametrize("name", ["splits.csv", "splits.parquet"])
def test_training_rows_do_not_measure_a_model(name, root, shapes):
    held_out = acclimate.evaluate(shapes.model, root / name, reading=Reading(split="test"))
    assert acclimate.evaluate(shapes.model, root / name) == held_out


def test_test_rows_do_not_teach_an_adaptation(root):
    found = open_target_labels(root / "splits.csv", open_images(root / "images"), SHAPES)
    assert found.pictured.images.hashes == open_images(root / "splits.csv", ReadingRules(TRAIN)).hashes


@pytest.mark.parametrize(
    ("splits", "learned", "measured"),
    [
        ([["Train"], ["valid"], ["test"], [], ["extra"]], [0, 3, 4], [1, 2]),
        ([["train", "trainval"], ["val", "trainval"], ["test"]], [0], [1, 2]),
        ([["trainval"], ["test"]], [0], [1]),
        ([["train", "val"], ["train", "val"]], [0, 1], [0, 1]),
        ([["test"], ["test"]], [0, 1], [0, 1]),
    ],
)
def test_which_splits_are_learned_and_which_measure(splits, learned, measured):
    assert default_rows(splits, "a.csv", ReadingRules(purpose="learn")) == learned
    assert default_rows(splits, "a.csv", ReadingRules(purpose="measure")) == measured


def test_held_out_splits_alone_are_refused_for_training():
    with pytest.raises(UsageError, match="no split to train on, only test, val"):
        default_rows([["val"], ["test"]], "a.csv", ReadingRules(purpose="learn"))


@pytest.mark.parametrize("name", WITH_SPLITS)
@pytest.mark.parametrize("read", [open_images, open_labelled])
def test_a_mistyped_split_is_refused_with_the_real_ones(read, name, root):
    with pytest.raises(UsageError, match=r"no split 'trian', only .*'train'"):
        read(root / name, rules=ReadingRules(Reading(split="trian")))


@pytest.mark.parametrize(
    ("name", "option", "value"),
    [
        *((name, "split", "train") for name in ("images", "plain.csv", "plain.npz")),
        *((name, "path_column", "photo") for name in ("images", "splits.parquet", "plain.npz")),
        *((name, "label_column", "breed") for name in ("images", "plain.npz")),
        ("images", "image_folder", "."),
        ("plain.csv", "first_label", 1),
        ("images", "pixel_range", (0, 100)),
        ("images", "bands", (3, 2, 1)),
        ("plain.npz", "page", 2),
    ],
)
def test_an_option_that_matches_nothing_is_refused(name, option, value, root, shapes):
    with pytest.raises(UsageError, match=f"--{option.replace('_', '-')} matches nothing"):
        acclimate.evaluate(shapes.model, root / name, reading=Reading(**{option: value}))


@pytest.mark.parametrize(
    "job",
    [
        acclimate.predict,
        acclimate.adapt,
        acclimate.profile,
        acclimate.diagnose,
        lambda _, *given, **options: acclimate.train(*given, backbone="small-cnn", **options),
        lambda model, *given, **options: acclimate.load(model).predict(*given, **options),
    ],
)
def test_every_job_refuses_a_split_that_is_not_there(job, root, shapes):
    with pytest.raises(UsageError, match="--split matches nothing"):
        job(
            shapes.model, root / "list.txt" if job is acclimate.predict else root / "images", reading=Reading(split="a")
        )


@pytest.mark.parametrize(
    ("name", "reading"),
    [
        ("train.csv", {"split": "train"}),
        ("plain.csv", {"path_column": "Path", "label_column": "label", "image_folder": "."}),
        ("plain.parquet", {"path_column": "image", "label_column": "label"}),
        ("plain.npz", {"bands": (3, 2, 1), "first_label": 0}),
        ("images", {"page": "max", "bands": (1, 2, 3), "pixel_range": (0, 255)}),
    ],
)
def test_an_option_that_applies_or_changes_nothing_is_taken(name, reading, root, shapes):
    assert acclimate.evaluate(shapes.model, root / name, reading=Reading(**reading)).images == 9


def test_an_option_need_only_match_one_input_or_one_image(root, shapes):
    reading = Reading(split="test", page=2)
    tifffile.imwrite(stack := io.BytesIO(), PIXELS[:2])
    images = [Image.fromarray(PIXELS[2]), stack.getvalue(), *map(Image.fromarray, PIXELS[3:])]
    assert acclimate.diagnose(shapes.model, images, source=root / "splits.csv", reading=reading)["skipped"] == {}


def test_one_reading_serves_for_training_and_for_a_server(root, shapes):
    assert len(acclimate.predict(shapes.model, root / "images", reading=Reading(label_column="phase"))) == 9
    assert len(acclimate.load(shapes.model).predict(PIXELS, reading=Reading(pixel_range=(0, 4095)))) == 9
