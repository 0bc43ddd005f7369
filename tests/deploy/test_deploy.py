"""What `deploy` takes, and what it refuses."""

import shutil

import pytest
from cameras import day, fill_in, pictures

import acclimate
from acclimate import UsageError
from acclimate._deploy.folder import KEPT_MODELS


@pytest.fixture(scope="module")
def _run(original, tmp_path_factory):
    root = tmp_path_factory.mktemp("run")
    return acclimate.adapt(original, day(root / "today", "washed", seed=1), root / "run", teacher=None).path


@pytest.fixture
def run(_run, tmp_path):
    return shutil.copytree(_run, tmp_path / "run")


@pytest.mark.parametrize("name", ["", "model"])
def test_an_unconfirmed_run_needs_force(run, cli, tmp_path, name):
    refused = cli("deploy", run / name, "-o", tmp_path / "line")
    assert refused.code == 2
    assert "unconfirmed" in refused.err
    assert not (tmp_path / "line").exists()
    assert cli("deploy", run / name, "-o", tmp_path / "line", "--force").code == 0


def test_a_run_in_memory_is_unconfirmed_too(original, tmp_path):
    with pytest.raises(UsageError, match="unconfirmed"):
        acclimate.deploy(acclimate.adapt(original, pictures("washed", seed=1)[0], teacher=None), tmp_path / "line")


def test_a_confirmed_run_goes_into_service_with_its_answers(run, deployment):
    fill_in(run / "confirm.csv", count=10)
    acclimate.confirm(run)
    assert acclimate.deploy(run, deployment).model_id == acclimate.load(run).id
    shutil.rmtree(run)
    assert acclimate.history(deployment).sites[1]["labels"] == 10


def test_a_refuted_run_is_refused_but_its_given_model_is_not(run, original, deployment):
    model = acclimate.load(original)
    fill_in(run / "confirm.csv", lambda path: model.predict(path).labels[0], count=8)
    acclimate.confirm(run)
    for refuted in (run, run / "best-guess"):
        with pytest.raises(UsageError, match="refuted"):
            acclimate.deploy(refuted, deployment)
    assert acclimate.deploy(run / "model", deployment).model_id == model.id


def test_an_onnx_file_is_served_as_it_is(original, tmp_path):
    file = acclimate.export(original, tmp_path / "mine.onnx")
    deployed = acclimate.deploy(file, tmp_path / "line")
    pixels, _ = pictures("usual", seed=2, count=9)
    assert acclimate.predict(deployed, pixels).labels == acclimate.predict(original, pixels).labels
    assert (deployed.path / "current/model.onnx").stat().st_size == file.stat().st_size


def test_only_the_first_and_the_latest_models_are_kept(deployment, original):
    model = acclimate.load(original)
    ids = [model.id]
    for number in range(KEPT_MODELS + 2):
        renamed = acclimate.select_classes(original, rename={"down": f"down-{number}"})
        ids.append(acclimate.deploy(renamed, deployment).model_id)
    kept = {path.name.removeprefix("earlier-model-") for path in deployment.glob("earlier-model-*")}
    assert kept == {ids[0], *ids[-1 - KEPT_MODELS : -1]}


@pytest.mark.parametrize("name", ["current/notes.txt", "confirm.csv", "model.json", "run-1/run.json"])
def test_a_folder_with_the_users_files_in_the_way_is_refused(original, tmp_path, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("mine")
    with pytest.raises(UsageError, match="not a deployment"):
        acclimate.deploy(original, tmp_path, force=True)
    assert (tmp_path / name).read_text() == "mine"


def test_no_other_command_writes_over_the_model_in_service(deployment, original):
    model = acclimate.load(original)
    source = pictures("usual", seed=2)
    writers = [
        lambda: model.save(deployment, force=True),
        lambda: model.save(deployment / "current", force=True),
        lambda: acclimate.export(model, deployment / "current/model.onnx", force=True),
        lambda: acclimate.profile(deployment, source, deployment / "current", teacher="none", force=True),
    ]
    for write in writers:
        with pytest.raises(UsageError, match="in service"):
            write()
