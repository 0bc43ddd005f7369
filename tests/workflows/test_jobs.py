"""Whole jobs through the public functions: what they read, and what they write."""

import csv
import json
import random
import shutil

import numpy as np
import pytest
from support import SHAPES

import acclimate


@pytest.mark.parametrize(
    "options", [{"method": "shot", "plugins": ["elr"], "tune": "all", "batch_size": 16, "epochs": 2}, {"teacher": None}]
)
@pytest.mark.usefixtures("brief_teaching")
def test_renaming_and_refoldering_the_target_changes_nothing(options, shapes, tmp_path):
    originals = sorted(shapes.target.rglob("*.png"))
    random.Random(0).shuffle(originals)
    for number, path in enumerate(originals):
        (tmp_path / "mixed" / SHAPES[number % 2]).mkdir(parents=True, exist_ok=True)
        shutil.copy(path, tmp_path / "mixed" / SHAPES[number % 2] / f"{number}.png")
    for name, images in (("a", shapes.target), ("b", tmp_path / "mixed")):
        acclimate.adapt(shapes.model, images, tmp_path / name, device="cpu", **options)
    weights = "model/weights.safetensors"
    assert (tmp_path / "a" / weights).read_bytes() == (tmp_path / "b" / weights).read_bytes()


def test_labels_in_an_archive_are_never_read(gaussians, tmp_path):
    # Reading this array would need pickle, and so would fail.
    np.savez(tmp_path / "target.npz", images=gaussians.target[0], labels=np.array([object()]))
    from_file = acclimate.adapt(gaussians.model, tmp_path / "target.npz", method="shot").predictions
    from_array = acclimate.adapt(gaussians.model, gaussians.target[0], method="shot").predictions
    assert from_file.labels == from_array.labels


def test_training_keeps_the_epoch_that_is_best_on_held_out_images(shapes):
    training = json.loads((shapes.model / "model.json").read_text())["training"]
    assert training["held_out_images"] == 9
    assert training["held_out_accuracy"] == max(epoch["held_out_accuracy"] for epoch in training["history"]) == 1


def test_two_models_are_compared_image_by_image(gaussians):
    adapted = acclimate.adapt(gaussians.model, gaussians.target[0], method="shot")
    result = acclimate.evaluate(adapted, gaussians.target, against=gaussians.model)
    assert result.against.difference == pytest.approx(result.accuracy - result.against.accuracy)
    assert 0 < result.against.interval[0] < result.against.difference < result.against.interval[1]


def test_an_adversarial_run_writes_each_images_transferability(shapes, tmp_path):
    settings = {"dann.strength": 0, "loop.domain_statistics": False}
    acclimate.adapt(
        shapes.model, shapes.target, tmp_path, method="dann", source=shapes.source, epochs=1, settings=settings
    )
    rows = list(csv.DictReader((tmp_path / "transferability.csv").read_text().splitlines()))
    ratios = {
        domain: [float(row["density_ratio"]) for row in rows if row["domain"] == domain]
        for domain in ("source", "target")
    }
    assert [len(values) for values in ratios.values()] == [90, 60]
    assert max(float(row["uncertainty"]) for row in rows) > 0
    assert np.median(ratios["source"]) < 1 < np.median(ratios["target"])


def test_diagnose_without_and_with_labels(shapes, tmp_path, cli):
    assert cli("diagnose", shapes.model, shapes.target, "-o", tmp_path / "a").code == 0
    plain = json.loads((tmp_path / "a/diagnosis.json").read_text())
    assert "accuracy" not in plain
    assert sum(plain["class_shares"].values()) == pytest.approx(1)

    full = acclimate.diagnose(
        shapes.model,
        shapes.target,
        tmp_path / "b",
        labels=shapes.target,
        source=shapes.source,
        curves=True,
        epochs=2,
        batch_size=16,
    )
    assert full["accuracy"] == acclimate.evaluate(shapes.model, shapes.target).accuracy
    assert full["proxy_a_distance"] > 1.5
    assert list(full["neighbours_per_class"]) == SHAPES
    assert len(list((tmp_path / "b").glob("*.png"))) == 5
    saved = np.load(tmp_path / "b/curves.npz")
    assert {"CE", "GCE", "SL", "GJS", "PLC", "CE + ELR", "CE, bounded noise"} < full["curves"].keys()
    assert full["curves"]["GJS"]["accuracy"] == (saved["GJS"] == saved["labels"]).mean(1).tolist()
    assert len(saved["GJS"]) == 16


def test_a_newer_or_damaged_model_is_refused_clearly(shapes, tmp_path):
    folder = shutil.copytree(shapes.model, tmp_path / "model")
    (folder / "weights.safetensors").write_bytes((folder / "weights.safetensors").read_bytes()[:-9])
    with pytest.raises(acclimate.UsageError, match="damaged"):
        acclimate.load(folder)
    (folder / "model.json").write_text('{"format_version": 4}')
    with pytest.raises(acclimate.UsageError, match=r"format version 4.*Upgrade"):
        acclimate.load(folder)
