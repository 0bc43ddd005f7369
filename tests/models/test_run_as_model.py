"""A RUN stands for its `model`, and says so where it recommends another."""

import json
import shutil
from types import SimpleNamespace

import numpy as np
import pytest

import acclimate

PIXELS = np.zeros((2, 16, 16, 3), np.uint8)


@pytest.fixture
def run(shapes, tmp_path):
    folder = tmp_path / "run"
    acclimate.load(shapes.model).save(folder / "model")
    shutil.copytree(folder / "model", folder / "teacher-model")
    (folder / "run.json").write_text(json.dumps({"recommended": "teacher-model"}))
    return folder


@pytest.mark.parametrize("command", ["predict {run} {images}", "export {run} -o {out}.pt", "classes {run}"])
def test_a_command_names_the_recommended_model_once(command, run, cli, tmp_path):
    np.save(tmp_path / "images.npy", PIXELS)
    places = {"run": run, "images": tmp_path / "images.npy", "out": tmp_path / "out"}
    done = cli(*(word.format(**places) for word in command.split()))
    assert done.err.count(f"give {run / 'teacher-model'}.") == 1


def test_a_run_in_python_names_it_too(run, capsys):
    acclimate.predict(SimpleNamespace(model=run / "model", recommended="teacher-model"), PIXELS)
    assert "give run.teacher_model" in capsys.readouterr().err


def test_nothing_is_said_of_a_model_that_was_named_or_is_recommended(run, capsys):
    acclimate.predict(run, PIXELS, quiet=True)
    acclimate.load(run / "model")
    (run / "run.json").write_text(json.dumps({"recommended": "model"}))
    acclimate.load(run)
    assert "recommends" not in capsys.readouterr().err
