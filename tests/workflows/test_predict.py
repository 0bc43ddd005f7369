"""What `predict` takes, and the `Predictions` and files that it gives."""

import csv
import itertools

import numpy as np
import pytest
import torch
from PIL import Image
from support import shape_images

import acclimate
from acclimate._engine import runtime


@pytest.fixture
def model(shapes, monkeypatch):
    monkeypatch.setattr(runtime, "_LARGEST_PASS", 7)
    return acclimate.load(shapes.model)


def test_it_gives_the_networks_own_answers_with_no_cache(model, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("ACCLIMATE_CACHE", str(tmp_path / "file/cache"))
    images = shape_images(20, seed=3)[0][:, :16, :16]
    expected = model(torch.from_numpy(images).permute(0, 3, 1, 2) / 127.5 - 1).softmax(1)
    np.testing.assert_allclose(model.predict(images, device="cpu").probabilities, expected, atol=1e-5)


@pytest.mark.parametrize("form", [np.asarray, torch.from_numpy, Image.fromarray, lambda pixels: pixels / 255])
def test_one_image_is_one_prediction(form, model):
    images = shape_images(3, seed=3)[0]
    np.testing.assert_allclose(
        model.predict(form(images[1])).probabilities, model.predict(images).probabilities[1:2], atol=1e-5
    )


def test_grey_arrays_are_still_sets(model):
    grey = shape_images(3, seed=3)[0][..., 0]
    assert [len(model.predict(images)) for images in (grey, grey[0], grey[:, :4, :4])] == [3, 1, 3]


def test_an_endless_generator_streams(model):
    images = shape_images(50, seed=3)[0]
    batches = list(itertools.islice(model.stream(itertools.cycle(images)), 12))
    assert [label for batch in batches for label in batch.labels][:50] == model.predict(images).labels
    paths = [path for batch in batches for path in batch.paths]
    assert paths == [f"#{number}" for number in range(len(paths))]
    assert len(paths) > 50


def test_bad_images_are_named_or_skipped_quietly(model, shapes, tmp_path, capsys):
    (tmp_path / "bad.png").write_text("no")
    paths = [*sorted(shapes.target.rglob("*.png"))[:32], tmp_path / "bad.png"]
    for given in (paths, paths[-1]):
        with pytest.raises(acclimate.UsageError, match=r"bad\.png: not an image"):
            acclimate.predict(model, given, tmp_path / "out.csv")
    assert not list(tmp_path.glob("*.csv"))
    assert not list(tmp_path.glob(".*"))
    for given in (paths, iter(paths)):
        predictions = model.predict(given, skip_bad=True, quiet=True)
        assert len(predictions) == 32
        assert list(predictions.skipped) == [str(paths[-1])]
    assert capsys.readouterr().err == ""
    model.predict(paths, skip_bad=True)
    assert "Skipping 1" in capsys.readouterr().err


def test_slices_masks_and_a_dataframe(model, shapes):
    predictions = model.predict(shapes.target, top_k=2, embeddings=True)
    rows = list(predictions)
    part = predictions[5:9]
    assert list(part) == rows[5:9]
    assert predictions[np.int64(-1)] == rows[-1]
    np.testing.assert_array_equal(part.embeddings, predictions.embeddings[5:9])
    assert list(predictions[predictions.confidences < 0.6]) == [row for row in rows if row.confidence < 0.6]
    frame = part.to_dataframe()
    assert list(frame) == ["path", "label", "confidence", "label_2", "confidence_2"]
    assert frame["confidence_2"].tolist() == np.sort(part.probabilities)[:, -2].tolist()


def test_the_command_writes_the_top_classes_and_embeddings(model, shapes, tmp_path, cli):
    printed = cli("predict", shapes.model, shapes.target, "--top-k", 9, "--embeddings", tmp_path / "e.npy", "-q")
    rows = list(csv.DictReader(printed.out.splitlines()))
    assert len(rows) == 60
    assert printed.err == ""
    assert all(sorted(row[key] for key in ("label", "label_2", "label_3")) == model.classes for row in rows)
    logits = model._classifier.top.head(torch.from_numpy(np.load(tmp_path / "e.npy")))
    assert logits.softmax(1).max(1).values.tolist() == pytest.approx(
        [float(row["confidence"]) for row in rows], abs=1e-5
    )
