"""Parquet files, pandas' tables and columns, and records in memory."""

import io
import json
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image
from support import SHAPES, shape_images

from acclimate import Reading, UsageError
from acclimate._data.images import open_images
from acclimate._data.labels.label_sources import has_labels
from acclimate._data.labels.labelled import open_labelled
from acclimate._data.labels.opinion_tables import read_opinion
from acclimate._data.reading import ReadingRules
from acclimate._data.tables import parquet

IMAGES, LABELS = shape_images(6, seed=0)
NAMES = [SHAPES[label] for label in LABELS]


def encoded(pixels):
    Image.fromarray(pixels).save(content := io.BytesIO(), "PNG")
    return content.getvalue()


def write_shard(path, rows, labels=LABELS):
    """As Hugging Face's `datasets` writes it."""
    features = {"image": {"_type": "Image"}, "shape": {"_type": "ClassLabel", "names": SHAPES}}
    records = [{"image": {"bytes": encoded(IMAGES[row]), "path": None}, "shape": int(labels[row])} for row in rows]
    path.parent.mkdir(exist_ok=True)
    pq.write_table(
        pa.Table.from_pylist(records, metadata={"huggingface": json.dumps({"info": {"features": features}})}), path
    )
    return path


def assert_reads(given, rows, **reading):
    data = open_labelled(given, rules=ReadingRules(Reading(**reading)))
    order = data.images.given_order
    assert [data.classes[label] for label in data.labels[order]] == [NAMES[row] for row in rows]
    np.testing.assert_array_equal([data.images.picture(index) for index in order], IMAGES[list(rows)])


@pytest.fixture
def frame(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for row, pixels in enumerate(IMAGES):
        Image.fromarray(pixels).save(f"{row}.png")
    return pd.DataFrame({"path": [f"{row}.png" for row in range(6)], "label": NAMES})


def test_a_downloaded_data_set(tmp_path):
    write_shard(tmp_path / "data/train-00000-of-00002.parquet", [0, 1])
    write_shard(tmp_path / "data/train-00001-of-00002.parquet", [2, 3], labels=[0, 1, 2, -1])
    assert_reads(tmp_path, [0, 1, 2])
    assert len(open_images(tmp_path)) == 4
    assert has_labels(tmp_path, SHAPES, Reading())
    write_shard(tmp_path / "data/test-00000-of-00001.parquet", [4, 5])
    with pytest.raises(UsageError, match=r"splits: test, train. Choose one with --split"):
        open_labelled(tmp_path)
    assert_reads(tmp_path, [4, 5], split="test")
    (tmp_path / "a.csv").write_text(f"path,label\ndata/test-00000-of-00001.parquet#1,{NAMES[5]}\n")
    assert_reads(tmp_path / "a.csv", [5])


@pytest.mark.parametrize("read", [open_images, open_labelled])
def test_a_folder_of_arrow_files_is_named_with_the_step_to_parquet(read, tmp_path):
    (tmp_path / "data-00000-of-00001.arrow").touch()
    with pytest.raises(UsageError, match=r"holds no images.*an Arrow file.*to_parquet"):
        read(tmp_path)


def test_a_bad_row_or_file_of_parquet_is_named(tmp_path):
    pq.write_table(pa.table({"image": [encoded(IMAGES[0]), b"text", None]}), file := tmp_path / "a.parquet")
    with pytest.raises(UsageError, match=r"(?s)parquet#1: not an image.*parquet#2: the row holds no image"):
        open_images(file)
    assert len(open_images(file, ReadingRules(skip_bad=True))) == 1
    file.write_bytes(file.read_bytes()[:-20])
    with pytest.raises(UsageError, match=r"Cannot read .* as parquet"):
        open_images(file)


def test_parquet_has_a_limit_and_needs_its_extra(tmp_path, monkeypatch):
    # The file stores the repeated picture once, so its own figure is under the limit.
    pq.write_table(pa.table({"image": [encoded(IMAGES[0])] * 50}), file := tmp_path / "a.parquet")
    for name, limit in (("MAX_ARRAY_BYTES", 3 * file.stat().st_size), ("MAX_ROWS", 49)):
        with monkeypatch.context() as patch, pytest.raises(UsageError, match="past the limit for parquet"):
            patch.setattr(parquet, name, limit)
            open_images(file)
    monkeypatch.setitem(sys.modules, "pyarrow.parquet", None)
    with pytest.raises(UsageError, match="`parquet` extra"):
        open_images(file)


FORMS = {
    "frame": lambda part: part,
    "columns": lambda part: (part.path, part.label),
    "categories": lambda part: (part.path, part.label.astype("category")),
    "frame and column": lambda part: (part[["path"]], part.label),
    "index": lambda part: part.set_index("path"),
    "one-hot": lambda part: pd.get_dummies(part, columns=["label"], prefix="", prefix_sep=""),
    "pictures": lambda part: part.assign(photo=[Image.open(path) for path in part.path]).drop(columns="path"),
    "bytes": lambda part: part.assign(image=[{"bytes": encoded(IMAGES[row])} for row in part.index]),
    "records": lambda part: part.to_dict("records"),
    "pairs": lambda part: list(part.itertuples(index=False)),
    "parquet": lambda part: part.to_parquet("a.parquet") or "a.parquet",
    "json": lambda part: part.to_json("a.json") or "a.json",
}


@pytest.mark.parametrize("form", FORMS)
def test_a_shuffled_part_of_a_frame_with_a_gap(form, frame):
    frame.loc[3, "label"] = None
    assert_reads(FORMS[form](frame.loc[[5, 3, 1]]), [5, 1])


def test_a_frame_gives_images_and_predictions(frame):
    images = open_images(frame[2:])
    assert images.hashes == open_images(frame.path[2:]).hashes == open_images([f"{n}.png" for n in "2345"]).hashes
    opinion = read_opinion(frame.assign(prediction=["a", "b"] * 3), images, None, Reading())
    assert opinion.classes == ["a", "b"]
    assert [opinion.logits[images.hashes[row]].argmax() for row in images.given_order] == [0, 1, 0, 1]


class HubDataset(list):
    features = {"labels": type("ClassLabel", (), {"names": SHAPES})}  # noqa: RUF012


def test_a_hub_data_set_with_its_labels_under_another_key():
    data = HubDataset({"image": IMAGES[row], "labels": label} for row, label in enumerate([0, 1, -1]))
    assert_reads(data, [0, 1])
    with pytest.raises(UsageError, match=r"one split of it, such as data\['train'\]"):
        open_labelled({"train": data})


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (pd.DataFrame(np.eye(3)), "only numbers"),
        (pd.DataFrame({"colour": ["red"], "label": ["cat"]}), "names no images.*--path-column"),
        ((pd.Series(["0.png", None]), [0, 1]), "Item 1 of the paths"),
        ((IMAGES[:2], [[1, 0, 0], [1, 1, 0]]), "image 1, counting from 0, 2 labels.*multi-label"),
        ((IMAGES[:2], pd.Series([["cat"], ["cat", "dog"]])), "multi-label"),
    ],
)
def test_data_that_cannot_be_used_says_what_to_pass(given, message):
    with pytest.raises(UsageError, match=message):
        open_labelled(given)
