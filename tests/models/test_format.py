"""What a release stored must open in every later one. Never write the folders that these tests read again."""

import json
import shutil
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from support import shape_images, updated, write_folders

import acclimate
from acclimate._label.session import Session


def test_a_model_of_format_1_opens():
    model = acclimate.load(Path(__file__).with_name("format-1"))
    logits = model(torch.linspace(-1, 1, 768).view(1, 3, 16, 16))
    assert logits[0].tolist() == pytest.approx([-0.09024, 0.06403, -0.07025], abs=1e-4)
    assert (model.classes, model.preprocessing.size) == (["across", "down", "slant"], 16)


def plain_job():
    """A model and images whose bytes are the same on every machine."""
    layer = torch.nn.Linear(4, 4)
    layer.load_state_dict({"weight": torch.eye(4), "bias": torch.zeros(4)})
    points = (np.arange(160).reshape(40, 4) * 37 % 23 / 8 - 1).astype(np.float32)
    return acclimate.wrap(layer, classes="abcd"), points


def test_a_run_of_format_1_opens():
    model = acclimate.load(Path(__file__).with_name("format-1-runs") / "finished", module=torch.nn.Linear(4, 4))
    stored = (Path(__file__).with_name("format-1-runs") / "finished/predictions.csv").read_text().splitlines()[1:]
    assert model.predict(plain_job()[1]).labels == [line.split(",")[1] for line in stored]


@pytest.mark.parametrize("method", ["shot", "auto"])
def test_an_unfinished_run_of_format_1_resumes(method, tmp_path, capsys):
    shutil.copytree(Path(__file__).with_name("format-1-runs") / method, tmp_path / ".unfinished")
    acclimate.adapt(*plain_job(), tmp_path, method=method, device="cpu")
    assert "resuming at step 20" in capsys.readouterr().err


def test_a_checkpoint_from_before_sites_gives_way_to_the_earlier_images(tmp_path, monkeypatch):
    """Its identity lacks the remembered labels, and its buffers lack the remembered rows."""
    model, points = plain_job()
    first = acclimate.adapt(model, points, labelled=(points[:8], model.predict(points[:8]).labels[::-1]), epochs=1)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("acclimate._runs.folder.RunFolder.write", Mock(side_effect=KeyboardInterrupt))
        acclimate.adapt(first, points[4:], tmp_path, epochs=1)
    record = json.loads((job := tmp_path / ".unfinished/job.json").read_text())
    del record["identity"]["labelled"], record["identity"]["site"]
    job.write_text(json.dumps(record | {"format_version": 1}))
    checkpoints = list(tmp_path.rglob("*.pt"))
    for file in checkpoints:
        state = torch.load(file)
        torch.save(state | {"components": {key: each[:-1] for key, each in state["components"].items()}}, file)
    assert checkpoints
    assert acclimate.adapt(first, points[4:], tmp_path, epochs=1).details["labels"] == 8


@pytest.fixture
def released(tmp_path, monkeypatch):
    """A run of a09de98 with a profile, --keep-source, 12 labels that it used, 4 newer answers and 5 of the check."""
    monkeypatch.chdir(shutil.copytree(Path(__file__).with_name("released-run"), tmp_path / "project"))
    return {"teacher": "teacher", "namer": None, "epochs": 2}


def test_a_released_run_opens_whole(released):
    stored = [line.split(",") for line in Path("run/predictions.csv").read_text().splitlines()[1:]]
    model, found = acclimate.load("run"), acclimate.history("run")
    assert model.has_profile
    assert model.predict("images").labels == [row[1] for row in stored]
    assert [(site["status"], site["labels"]) for site in found.sites] == [("served", 0), ("served", 16)]
    assert found.sites[1]["measured"]["images"] == 5
    assert found.steps[-1]["labels"] == 16
    assert acclimate.drift("run/model", "images").site == "site-1"
    acclimate.profile("run", "images", "run", teacher="teacher", force=True)
    assert acclimate.history("run").sites[1] == found.sites[1]


def test_a_released_runs_labels_outlive_its_images(released):
    shutil.rmtree("images")
    tomorrow = write_folders(Path("images"), *shape_images(45, seed=5, shifted=True))
    run = acclimate.adapt("run", tomorrow, **released)
    assert (run.site, run.details["labels"]) == ("site-1", 16)
    assert not run._result.labels
    assert acclimate.adapt(run.model, shape_images(45, seed=6, shifted=True)[0], **released).details["labels"] == 16


def test_a_released_run_is_labelled_and_updated(released):
    paths = [line.split(",")[0] for line in Path("run/predictions.csv").read_text().splitlines()]
    session, was = Session(Path("run")), acclimate.load("run").id
    assert [session.state()[mode]["done"] for mode in ("teach", "check")] == [16, 5]
    assert not updated(session)["error"]
    assert acclimate.load("run/earlier-model").id == was
    assert json.loads(Path("run/run.json").read_text())["labels"] == 16
    assert [line.split(",")[0] for line in Path("run/predictions.csv").read_text().splitlines()] == paths


def test_a_released_run_is_still_whole_after_a_switch_has_rewritten_it(released):
    predictions = [line.split(",")[:2] for line in Path("run/predictions.csv").read_text().splitlines()]
    was = acclimate.history("run").sites
    for is_adapted in (False, True):
        Session(Path("run")).hand_over(is_adapted)
    assert [line.split(",")[:2] for line in Path("run/predictions.csv").read_text().splitlines()] == predictions
    assert acclimate.history("run").sites == was


def test_a_run_that_has_no_result_cannot_be_labelled(tmp_path):
    run = shutil.copytree(Path(__file__).with_name("format-1-runs") / "finished", tmp_path / "run")
    with pytest.raises(acclimate.UsageError, match="from an earlier acclimate"):
        acclimate.confirm(run)


def test_force_over_a_released_run_keeps_its_labels_with_the_copy(released):
    acclimate.adapt(acclimate.load("run/unadapted-model")._at(None), "images", "run", force=True, **released)
    assert acclimate.history("run/earlier-model").sites[1]["labels"] == 16


@pytest.fixture
def with_sites(tmp_path, monkeypatch):
    """A model of 7448c25, and its run at the depot, with 12 labels that it used, 3 newer answers and 5 of the check."""
    monkeypatch.chdir(shutil.copytree(Path(__file__).with_name("run-with-sites"), tmp_path / "project"))
    shutil.copytree(Path(__file__).with_name("released-run") / "teacher", "teacher")
    return {"teacher": "teacher", "namer": None}


def test_a_model_and_a_run_with_sites_open_whole(with_sites):
    stored = [line.split(",") for line in Path("run/predictions.csv").read_text().splitlines()[1:]]
    found = acclimate.history("run")
    assert acclimate.predict("run", "images").labels == [row[1] for row in stored]
    assert [(site["name"], site["labels"]) for site in found.sites] == [("source", 0), ("depot", 15)]
    assert found.sites[1]["measured"]["images"] == 5
    assert found.steps[-1]["spec"]["keep_source"] is None
    assert acclimate.adapt("model", "images", **with_sites).estimated_accuracy


@pytest.mark.parametrize("start", ["run", "copied"])
def test_a_run_with_sites_goes_on_adapting_and_finds_its_original_if_that_is_there(start, with_sites):
    shutil.copytree("run/model", "copied")
    pixels, labels = shape_images(45, seed=5)
    labelled = 255 - pixels[:24], labels[:24]
    run = acclimate.adapt(start, 255 - pixels, "next", site="yard", labelled=labelled, **with_sites)
    assert run.decision == "adopt"
    sites = acclimate.history("next").sites
    assert [(site["name"], site["status"]) for site in sites[1:]] == [("depot", "served"), ("yard", "served")]
    assert sites[1]["labels"] == (15 if start == "run" else 12)
    original = acclimate.load("model" if start == "run" else "copied")._classifier
    assert acclimate.load("next")._memory.original.fingerprint == original.fingerprint


def test_a_run_with_sites_is_confirmed_and_updated_under_the_new_default(with_sites):
    acclimate.confirm("run")
    paths = Path("run/confirm.csv").read_text().splitlines()[1:]
    Path("run/confirm.csv").write_text("\n".join(["path,label", *(path + Path(path).parent.name for path in paths)]))
    assert paths
    assert acclimate.confirm("run").confirmed is not None
    session = Session(Path("run"))
    # The run recorded the teacher's folder on the machine that made it.
    session.run.request.arguments["teacher"] = "teacher"
    assert not updated(session)["error"]
    assert json.loads(Path("run/run.json").read_text())["settings"]["keep_source"] is True
