"""`history`, going back, identities and JSON."""

import json
import runpy
import shlex
import shutil
import sys
from pathlib import Path
from unittest.mock import MagicMock

import onnxruntime
import pytest
import torch
from safetensors import safe_open
from support import SHAPES, tiny_transformer

import acclimate

ROOT = Path(__file__).parents[2]


def test_history_shows_each_step_and_its_command_goes_back(labelled_run, shapes, camera, quick, cli):
    camera.answer(labelled_run, 6, "check")
    first = acclimate.load("run")
    acclimate.adapt("run", camera.day(2), "run-2", site="line 1", **quick)
    found = json.loads(cli("history", "run-2", "--json").out)
    trained, taught, last = found["steps"]
    assert [(site["name"], site["labels"]) for site in found["sites"]] == [("source", 0), ("line 1", 10)]
    assert (trained["action"], trained["images"], trained["id"]) == ("train", 90, acclimate.load(shapes.model).id)
    assert (taught["id"], taught["parent"], last["parent"]) == (first.id, trained["id"], first.id)
    assert (last["site"], last["images"], last["labels"], last["spec"]["epochs"]) == ("line 1", 60, 10, 2)
    assert taught["measurements"]["check"]["images"] == 6
    assert taught["date"] <= last["date"]

    shutil.rmtree("run")
    text = cli("history", "run-2").out
    assert "checked on 6 images" in text
    assert f"decision: {last['decision']}" in text
    assert cli(*shlex.split(text.splitlines()[-1])[1:]).code == 0
    back = acclimate.load(f"model-{first.id}")
    assert back.id == first.id
    assert (back.predict("today").probabilities == first.predict("today").probabilities).all()

    shutil.copytree("run-2/model", "elsewhere/deployed")
    command = ("history", "run-2", "--back-to", trained["id"][:6], "-o", "elsewhere/deployed")
    assert "--force" in cli(*command).err
    assert cli(*command, "--force").code == 0
    assert acclimate.load("elsewhere/deployed").id == trained["id"]
    assert acclimate.load("elsewhere/deployed/earlier-model").id == last["id"]
    shutil.rmtree("run-2")
    lost = cli("history", "elsewhere/deployed/earlier-model", "--back-to", first.id, "-o", "nowhere")
    assert lost.code == 2
    assert "cannot be found" in lost.err
    assert not Path("nowhere").exists()


def test_a_deployed_copy_goes_back_to_yesterdays_model(labelled_run, camera, quick):
    shutil.copytree("run/model", "deployed")
    for day in (2, 3):
        yesterday = acclimate.load("deployed").id
        acclimate.adapt("deployed", camera.day(day), "daily", force=True, **quick)
        shutil.copytree("daily/model", "deployed", dirs_exist_ok=True)
    assert f"--back-to {yesterday}" in acclimate.history("deployed").go_back


def test_an_update_can_be_undone_but_never_inside_its_run(labelled_run, cli):
    ((replaced, folder),) = acclimate.history("run").others.items()
    assert folder.endswith("earlier-model")
    assert f"{replaced}  in " in cli("history", "run").out
    assert acclimate.history("run", back_to=replaced, output="back").id == replaced
    assert "is a part of the run" in cli("history", "run", "--back-to", replaced, "-o", "run/model", "--force").err


def test_saving_keeps_the_pages_answers_and_a_bare_copy_never_erases_them(labelled_run, camera, cli):
    camera.answer(labelled_run, 3)
    acclimate.load("run").save("only")
    assert acclimate.history("only").sites[1]["labels"] == 13
    assert "holds a model with labels" in cli("export", "run", "-o", "only", "--bare", "--force").err
    shutil.rmtree("run")
    acclimate.load(acclimate.export("only", "public", bare=True)).save("only", force=True)
    assert acclimate.history("only/earlier-model").sites[1]["labels"] == 13
    assert acclimate.export("public", "public.onnx", bare=True).is_file()


def test_exports_state_the_identity_and_a_bare_one_nothing_else(shapes, camera, quick, cli):
    network, _ = tiny_transformer(Path("own-vit"))
    acclimate.profile("own-vit", shapes.source, "model", teacher=ROOT / "tests/models/released-run/teacher")
    identity = acclimate.adapt("model", camera.day(1), "run", method="shot", epochs=1, site="secret").model.id
    for name in ("a.onnx", "a.pt", "a.safetensors", "folder"):
        assert acclimate.history(acclimate.export("run", name)).id == identity
    assert onnxruntime.InferenceSession("a.onnx").get_modelmeta().custom_metadata_map["acclimate_model_id"] == identity
    assert safe_open("a.safetensors", "pt").metadata()["acclimate_model_id"] == identity
    network.load_state_dict(torch.load("a.pt"))
    assert acclimate.history(acclimate.import_model("a.onnx")).steps[-1]["parent"] == identity

    assert cli("export", "run", "-o", "shared", "--bare").code == 0
    assert {file.name for file in Path("shared").iterdir()} == {"model.json", "weights.safetensors"}
    assert not any(word in Path("shared/model.json").read_text() for word in ("secret", "trained_on", "own-vit"))
    assert acclimate.load("shared").id == identity
    assert acclimate.load("shared").classes == SHAPES

    advice = cli("drift", "a.onnx", "today").err.splitlines()
    command = shlex.split(advice[-2].replace("SOURCE", str(shapes.source)))[1:]
    assert cli(*command, "--teacher", ROOT / "tests/models/released-run/teacher").code == 0
    assert "drifted" in json.loads(cli("drift", command[-1], "today", "--json").out)


def test_a_profile_that_was_deleted_is_missed_aloud(shapes, camera, capsys):
    acclimate.profile(shapes.model, shapes.source, "model", teacher=ROOT / "tests/models/released-run/teacher")
    Path("model/profile.safetensors").unlink()
    assert not acclimate.load("model").has_profile
    assert "has lost its profile" in capsys.readouterr().err


def test_adapt_prints_its_record_as_json(shapes, camera, cli):
    done = cli("adapt", shapes.model, camera.day(1), "-o", "run", "--method", "adabn", "--site", "a", "--json")
    assert json.loads(done.out) == json.loads(Path("run/run.json").read_text()) | {"output": "run"}
    assert json.loads(done.out)["model_id"] == acclimate.load("run").id


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("drift run today", "000.png"),
        ("adapt run today -o new", "000.png"),
        ("adapt run today", "--output"),
        ("evaluate run nowhere", "does not exist"),
        ("history run --nonsense", "--nonsense"),
    ],
)
def test_an_error_is_json_too(line, cause, shapes, camera, cli):
    acclimate.adapt(shapes.model, camera.day(1), method="adabn").model.save("run")
    Path("today/000.png").write_bytes(Path("today/000.png").read_bytes()[:200])
    failed = cli(*line.split(), "--json")
    assert failed.code == json.loads(failed.out)["status"] == 2
    assert cause in json.loads(failed.out)["error"]


def test_the_example_logs_a_run_to_mlflow(labelled_run, monkeypatch):
    monkeypatch.setitem(sys.modules, "mlflow", mlflow := MagicMock())
    monkeypatch.setattr(sys, "argv", ["log_to_mlflow.py", "run"])
    runpy.run_path(str(ROOT / "examples/log_to_mlflow.py"), run_name="__main__")
    assert mlflow.log_metrics.call_args.args[0]["labels"] == 10
    assert mlflow.set_tags.call_args.args[0]["model_id"] == acclimate.load("run").id
    mlflow.log_artifacts.assert_called_once_with(Path("run/model"), "model")


def test_drift_quotes_what_the_check_measured(labelled_run, camera, cli):
    assert not acclimate.drift("run", "today").is_measured
    camera.answer(labelled_run, 10, "check")
    labelled_run.state()
    measured = json.loads(Path("run/run.json").read_text())["measured"]
    found = acclimate.drift("run", "today")
    assert found.is_measured
    assert found.estimated_accuracy == measured["after"]["value"]
    assert "as your check measured it" in cli("drift", "run", "today").out
