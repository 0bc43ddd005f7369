"""Users' names on a terminal, and `~` in their paths."""

import json
import shutil
import sys

import pytest
from support import SHAPES, posix_only, tiny_image_text, tiny_transformer

import acclimate
from acclimate._errors import printable
from acclimate._progress import say

CLEARING = "down\x1b[2J"
SPELLED = r"down\x1b[2J"


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("a\x1b]0;title\x07", r"a\x1b]0;title\x07"),
        ("a\rb\x08\x7f\x9b2J", r"a\rb\x08\x7f\x9b2J"),
        ("cat\u202egpj.exe", r"cat\u202egpj.exe"),
        ("two\n\tlines, é, 猫, می\u200cرود, C:\\x", "two\n\tlines, é, 猫, می\u200cرود, C:\\x"),
    ],
)
def test_what_a_terminal_would_obey_is_spelled_out(text, shown):
    assert printable(text) == shown


@pytest.fixture(scope="module")
def model(shapes, tmp_path_factory):
    return acclimate.select_classes(shapes.model, tmp_path_factory.mktemp("model"), rename={"down": CLEARING})._folder


def test_a_result_spells_out_a_class_name(model, cli):
    assert SPELLED in cli("classes", model).out


def test_a_notice_and_an_error_spell_it_out_in_python_too(capsys):
    say(CLEARING)
    assert capsys.readouterr().err == f"{SPELLED}\n"
    assert str(acclimate.UsageError(CLEARING)) == SPELLED


@posix_only
def test_an_error_spells_out_a_file_name(shapes, tmp_path, cli):
    (tmp_path / f"{CLEARING}.png").write_text("no picture")
    assert SPELLED in cli("predict", shapes.model, tmp_path).err


def test_the_parser_spells_out_a_stray_argument(cli):
    assert SPELLED in cli("methods", CLEARING).err


def test_predictions_are_exact_in_a_file_and_spelled_out_on_a_terminal(model, shapes, cli, monkeypatch):
    assert CLEARING in cli("predict", model, shapes.source).out
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert SPELLED in cli("predict", model, shapes.source).out


@pytest.fixture
def home(tmp_path, monkeypatch):
    """It is the only thing in the working folder."""
    monkeypatch.chdir(tmp_path)
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.mark.usefixtures("brief_teaching")
def test_the_paths_of_the_python_api_may_begin_with_a_tilde(shapes, home):
    for name in ("source", "target"):
        shutil.copytree(getattr(shapes, name), home / name)
    tiny_transformer(home / "vit"), tiny_image_text(home / "namer")
    (home / "classes.txt").write_text("\n".join(SHAPES))
    (home / "prior.csv").write_text("label,share\n" + "".join(f"{name},1\n" for name in SHAPES))
    (home / "words.csv").write_text("label,description\ndown,a line\n")
    (home / "labels.csv").write_text("path,label\ndown/001.png,down\nacross/000.png,across\n")
    (home / "kept.txt").write_text("down\nacross\n")

    acclimate.train("~/source", "~/model", backbone="~/vit", epochs=1, profile=False)
    acclimate.profile("~/model", "~/source", "~/model", teacher="~/vit")
    helpers = {"teacher": "~/vit", "namer": "~/namer", "describe": "~/words.csv", "prior": "~/prior.csv"}
    reading = acclimate.Reading(image_folder="~/target")
    run = acclimate.adapt("~/model", "~/target", "~/run", labelled="~/labels.csv", reading=reading, budget=0, **helpers)
    assert "Cannot load" not in json.dumps(run.details)
    acclimate.confirm("~/run", "~/run/confirm.csv")
    acclimate.drift("~/run", "~/target", teacher="~/vit")
    acclimate.evaluate("~/run", (["~/target/down/001.png"], ["down"]), against="~/model")
    acclimate.predict("~/run", "~/target", "~/table.csv", embeddings="~/features.npy").save("~/again.csv")
    acclimate.history("~/run", back_to=acclimate.load("~/model").id, output="~/back")
    acclimate.select_classes("~/model", "~/fewer", table="~/kept.txt").save("~/saved")
    acclimate.import_model("~/vit", "~/imported", classes="~/classes.txt")
    acclimate.export("~/imported", "~/weights.pt")
    assert list(home.parent.iterdir()) == [home]


def test_the_demo_looks_for_its_folder_in_the_home(home):
    (home / "demo/run").mkdir(parents=True)
    (home / "demo/run/handwritten.npz").write_text("the user's")
    with pytest.raises(acclimate.UsageError, match=r"handwritten\.npz already exists"):
        acclimate.demo("~/demo")
