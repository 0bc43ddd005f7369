"""No command costs a user a file."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from support import shape_images, tiny_transformer

import acclimate


@pytest.fixture
def project(shapes, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(shapes.model, "proj/model")
    shutil.copytree(shapes.target, "images")
    shutil.copy("images/down/001.png", "images/down/confidence.png")
    for table in ("labels.csv", "proj/predictions.csv"):
        (tmp_path / table).write_text("path,label\nimages/down/001.png,down\nimages/across/000.png,across\n")
    (tmp_path / "link").symlink_to("proj")
    (tmp_path / "results.md").write_text("# My own results\n")
    np.savez("set.npz", images=shape_images(6, seed=0)[0])
    (tmp_path / "rows.txt").write_text("set.npz#0\n")
    return tmp_path


def contents(root):
    return {path: path.read_bytes() for path in root.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "line",
    [
        "predict proj/model labels.csv -o labels.csv",
        "predict proj/model images -o images/down/001.png",
        "predict proj/model labels.csv -o images/../images/down/001.png",
        "predict proj/model rows.txt -o set.npz",
        "predict proj/model images -o proj/model/model.json",
        "predict proj images -o link/model/weights.safetensors",
        "adapt proj/model images -o proj",
        "adapt link images -o proj",
        "adapt {model} images -o proj --labelled proj/predictions.csv",
        "export proj/model -o proj/model/weights.safetensors",
        "import proj/model/weights.safetensors --arch resnet18 --classes rows.txt -o proj/model",
        "diagnose proj/model images -o images/down",
    ],
)
def test_an_input_is_never_written_over(line, project, shapes, cli):
    before = contents(project)
    result = cli(*line.format(model=shapes.model).split(), "--force")
    assert result.code == 2
    assert "is an input" in result.err
    assert contents(project) == before


def test_python_objects_remember_their_files(project):
    tiny_transformer(project / "vit")
    model = acclimate.load("proj/model")
    before = contents(project)
    predictions = model.predict("labels.csv")
    for attempt in (
        lambda: acclimate.adapt(model, "images", "proj", force=True),
        lambda: acclimate.export(model, "proj/model/weights.safetensors", force=True),
        lambda: acclimate.export(acclimate.load("vit"), "vit", force=True),
        lambda: acclimate.predict(model, ["images/down/001.png"], "images/down/001.png", force=True),
        lambda: predictions.save("labels.csv", force=True),
        lambda: predictions[:1].save("proj/model/model.json", force=True),
        lambda: predictions.save("images/down/001.png", force=True),
    ):
        with pytest.raises(acclimate.UsageError, match="is an input"):
            attempt()
    assert contents(project) == before


def test_another_file_needs_force_and_an_earlier_table_does_not(project, cli):
    before = contents(project)
    command = ["predict", "proj/model", "images", "-o"]
    assert "--force" in cli(*command, "labels.csv").err
    assert "--force" in cli("bench", "folder", "images", "-o", ".").err
    assert contents(project) == before
    assert cli(*command, "labels.csv", "--force", "--top-k", 2).code == 0
    assert cli(*command, "labels.csv").code == cli(*command, "images/predictions.csv").code == 0
    assert (project / "labels.csv").read_text().startswith("path,label,confidence\n")


def test_a_drive_that_numbers_every_file_0_tells_inputs_from_other_files(project, cli, monkeypatch):
    def unnumbered(path, stat=Path.stat, **options):
        mode, _, *rest = stat(path, **options)
        return os.stat_result((mode, 0, *rest))

    monkeypatch.setattr(Path, "stat", unnumbered)
    assert cli("predict", "proj/model", "images", "-o", "results.md", "--force").code == 0
    assert "is an input" in cli("predict", "proj", "images", "-o", "link/model/model.json", "--force").err


def test_a_users_own_list_called_label_next_is_kept(project):
    (project / "run").mkdir()
    (project / "run/label-next.csv").write_text("path\nimages/down/001.png\n")
    acclimate.adapt("proj/model", "images", "run", method="shot", epochs=1)
    assert (project / "run/label-next.csv").read_text() == "path\nimages/down/001.png\n"
    assert (project / "run/label-next-2.csv").exists()
