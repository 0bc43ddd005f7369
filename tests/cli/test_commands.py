import csv
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from typer.main import get_command

from acclimate._cli.commands import app
from acclimate._engine.activations import Encoder
from acclimate._models.trunk import Trunk


def test_from_folders_to_an_adapted_model(shapes, tmp_path, cli):
    trained = cli(
        "train", shapes.source, "-o", tmp_path / "model", "--backbone", "small-cnn", "--image-size", 16, "--epochs", 4
    )
    assert trained.code == 0
    method = ["--method", "shot", "--with", "elr", "--set", "elr.lambda=2"]
    assert cli("adapt", tmp_path / "model", shapes.target, "-o", tmp_path / "run", *method).code == 0
    assert {path.name for path in (tmp_path / "run").iterdir()} == {
        "model",
        "predictions.csv",
        "report.html",
        "run.json",
        "result.npz",
        "unadapted-model",
        "label-next.csv",
        "confirm.csv",
    }
    record = json.loads((tmp_path / "run/run.json").read_text())
    assert record["settings"]["elr.weight"] == 2
    assert len(record["history"]) == 15
    assert record["versions"]["torch"]

    printed = cli("predict", tmp_path / "run", shapes.target).out
    assert printed == (tmp_path / "run/predictions.csv").read_text()
    assert printed.startswith("path,label,confidence\n")
    right = [row["label"] in Path(row["path"]).parts for row in csv.DictReader(printed.splitlines())]
    scored = json.loads(cli("evaluate", tmp_path / "run", shapes.target, "--json").out)
    assert list(scored)[:5] == ["accuracy", "balanced_accuracy", "images", "per_class", "interval"]
    assert scored["accuracy"] == sum(right) / 60 > 0.75
    assert " is better: +" in cli("evaluate", tmp_path / "run", shapes.target, "--against", tmp_path / "model").out


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("adapt {model} {tmp}/nowhere -o {out}", "nowhere does not exist"),
        ("adapt {tmp}/nowhere {target} -o {out}", "nowhere does not exist"),
        ("adapt {source} {target} -o {out}", "not a model"),
        ("adapt {model} {tmp}/empty -o {out}", "holds no images"),
        ("adapt {model} {tmp}/bad -o {out}", "broken.jpg"),
        ("adapt {model} {target} -o {out} --method nope", "Unknown method 'nope'"),
        ("adapt {model} {target} -o {out} --method shot --with nope", "Unknown plug-in 'nope'"),
        ("adapt {model} {target} -o {out} --method shot --set shot.nope=1", "Unknown option 'shot.nope'"),
        ("adapt {model} {target} -o {out} --method shot --set elr.beta=0.5", "Unknown option 'elr.beta'"),
        ("adapt {model} {target} -o {out} --method elr --set elr.beta=2", "elr.beta cannot be '2'"),
        ("adapt {model} {target} -o {out} --method shot --with gce --with sl", "Choose one"),
        ("adapt {model} {target} -o {out} --with elr", "name a method"),
        ("adapt {model} {target} -o {out} --method dann", "needs labelled images"),
        ("adapt {model} {target} -o {out} --method dann --source {tmp}/other", "lacks: 'cat'"),
        ("adapt {model} {target} -o {out} --method aad --prior estimate", "no diversity term"),
        ("adapt {model} {target} -o {out} --teacher no/such-teacher", "--teacher none"),
        ("adapt {model} {target} -o {out} --tune most", "'most'"),
        ("adapt {model} {target} -o {out} --epochs 0", "loop.epochs"),
        ("adapt {model} {target} -o {out} --device tpu", "'tpu'"),
        ("adapt {model} {target} -o {model} --force", "holds a model"),
        ("adapt {model} {target} -o {out} --nope", "--nope"),
        ("train {source} -o {out} --backbone no/such-backbone", "no/such-backbone"),
        ("train {source} -o {model} --backbone small-cnn", "--force"),
        ("train {tmp}/other -o {out} --backbone small-cnn", "at least two classes"),
        ("train {tmp}/empty -o {out}", "holds no images"),
        ("train {source} -o {tmp}/bad/broken.jpg", "is a file"),
        ("predict {model} {target} -o {tmp}", "is a folder"),
        ("bench nope {tmp}", "Unknown data set"),
        ("bench office31 {tmp} -o {out}", "amazon, dslr, webcam"),
        ("import {tmp}/bad/broken.jpg --arch resnet18 --classes {tmp}/classes.txt -o {out}", "broken.jpg"),
    ],
)
def test_a_mistake_exits_2_naming_its_cause_before_any_work(line, cause, shapes, tmp_path, cli, monkeypatch):
    for folder in ("empty", "bad", "other/cat"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "bad/broken.jpg").write_text("not a picture")
    (tmp_path / "classes.txt").write_text("a\nb")
    (tmp_path / "other/cat/1.png").write_bytes(next(shapes.source.rglob("*.png")).read_bytes())
    monkeypatch.setattr(Encoder, "activations", None)
    result = cli(*(word.format(**vars(shapes), tmp=tmp_path, out=tmp_path / "out") for word in line.split()))
    assert (result.code, result.out) == (2, "")
    assert cause in result.err
    assert not (tmp_path / "out").exists()


def test_running_out_of_memory_gives_the_remedy(shapes, cli, monkeypatch):
    def exhausted(*_):
        raise torch.OutOfMemoryError("CUDA out of memory.")

    monkeypatch.setattr(Trunk, "forward", exhausted)
    assert "Lower --batch-size" in cli("predict", shapes.model, shapes.target).err


def test_help_imports_nothing_heavy():
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "acclimate", "adapt", "--help"], capture_output=True, text=True
    )
    assert "--method" in result.stdout
    assert not re.search(r"\| +(torch|numpy|PIL)$", result.stderr, re.MULTILINE)


def test_every_option_has_a_sentence_and_no_summary_is_cut_short(cli):
    assert not re.search(r"\w\.\.\.$", cli("--help").out, re.MULTILINE)
    for name, command in get_command(app).commands.items():
        assert [option.name for option in command.params if not (option.help or "").endswith(".")] == [], name


def test_the_help_lists_every_command_once_and_the_loop_in_order(cli):
    listed = re.findall(r"^  (\w+)  +[A-Z]", cli("--help").out, re.MULTILINE)
    assert sorted(listed) == sorted(get_command(app).commands)
    assert listed[1:6] == ["adapt", "confirm", "deploy", "update", "serve"]


def test_a_commands_help_has_every_option_under_some_heading(cli):
    for name, command in get_command(app).commands.items():
        shown = "".join(cli(name, "--help").out.split())
        assert [option.name for option in command.params if "".join(option.help.split()) not in shown] == [], name


def test_methods_lists_options_defaults_and_papers(cli):
    listed = cli("methods").out
    assert all(
        text in listed for text in ("elr.beta=0.7", "nrc.k=3", "utep (plug-in)", "ICML 2020", "running average.")
    )
