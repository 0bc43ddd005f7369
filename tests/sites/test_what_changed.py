"""What `drift` and `adapt` say of how images look and of a broken camera, and what a model keeps for that."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from support import give, shape_images, updated, write_folders

import acclimate
from acclimate._label.session import Session

QUICK = {"teacher": "small-cnn", "namer": None, "epochs": 1, "budget": 0}
BLACK = np.random.default_rng(0).integers(0, 5, (20, 24, 24, 3), dtype=np.uint8)
USUAL = shape_images(45, seed=7)[0]
DARK = USUAL // 2


@pytest.fixture(scope="module")
def model(shapes, tmp_path_factory):
    """Its profile was added in place."""
    folder = shutil.copytree(shapes.model, tmp_path_factory.mktemp("changed") / "model")
    acclimate.profile(folder, shapes.source, folder, teacher="small-cnn", force=True)
    return folder


@pytest.fixture(scope="module")
def run(model):
    images = write_folders(model.with_name("dark"), DARK, np.arange(45) % 3)
    return acclimate.adapt(model, images, model.with_name("run"), site="<night>", **QUICK)


def directions(model, images, **options):
    return [change.direction for change in acclimate.drift(model, images, **options).changes]


def test_drift_says_what_changed_in_words_fields_and_a_page(model, cli, tmp_path):
    np.save(tmp_path / "dark.npy", DARK)
    found = json.loads(cli("drift", model, tmp_path / "dark.npy", "--json", "-o", tmp_path / "page.html").out)
    assert found["changes"] == [{"aspect": "brightness", "direction": "darker", "ratio": pytest.approx(0.5, abs=0.03)}]
    assert "these are darker" in found["verdict"]
    assert '<b class="bad">darker</b>' in (tmp_path / "page.html").read_text("utf-8")


def test_the_page_replaces_an_earlier_page_and_no_other_file(model, tmp_path):
    acclimate.drift(model, USUAL, tmp_path / "page.html")
    acclimate.drift(model, DARK, tmp_path / "page.html")
    assert "darker" in (tmp_path / "page.html").read_text("utf-8")
    (tmp_path / "mine.html").write_text("<!doctype html>\nmine")
    with pytest.raises(acclimate.UsageError, match="--force"):
        acclimate.drift(model, DARK, tmp_path / "mine.html")


def test_black_frames_are_a_camera_fault_with_the_status_of_drift(model, cli, tmp_path):
    np.save(tmp_path / "black.npy", np.concatenate([BLACK, USUAL[:5]]))
    done = cli("drift", model, tmp_path / "black.npy", "--json")
    found = json.loads(done.out)
    assert (done.code, found["camera_fault"], found["faulty_share"], found["changes"]) == (3, "black", 0.8, None)
    assert found["verdict"].startswith("Camera fault: 20 of the 25 images")


def test_a_few_black_frames_are_named_and_move_no_figure(model):
    clean = acclimate.drift(model, USUAL)
    found = acclimate.drift(model, np.concatenate([BLACK[:8], USUAL]))
    assert found.faulty_frames == {f"#{row}": "black" for row in range(8)}
    assert (found.camera_fault, found.drifted, found.changes) == (None, clean.drifted, [])
    assert found.shift == pytest.approx(clean.shift)


@pytest.mark.parametrize("frames", [BLACK, np.full_like(BLACK, 128), USUAL[:1].repeat(20, 0)])
@pytest.mark.parametrize("options", [{}, {"find": "down", "false_alarms": 0.2}])
def test_auto_calls_a_broken_camera_a_fault_and_makes_no_site_of_it(frames, options, model, tmp_path):
    run = acclimate.adapt(model, frames, tmp_path / "run", site="door", **QUICK, **options)
    assert run.decision == "keep"
    assert run.verdict.startswith("Camera fault: 20 of the 20 images")
    assert "Camera fault" in (run.path / "report.html").read_text("utf-8")
    assert [site["name"] for site in acclimate.history(run.path).sites] == ["source"]


def test_a_named_method_only_warns_of_a_broken_camera(model):
    run = acclimate.adapt(model, BLACK, method="shot", epochs=1)
    assert run.decision == "adopt"
    assert run._result.reason("faulty-frames")


def test_adapt_warns_of_a_mostly_still_scene_and_drift_then_knows_it(model):
    still = np.concatenate([DARK[:1].repeat(60, 0), DARK])
    run = acclimate.adapt(model, still, site="yard", **QUICK)
    assert run._result.reason("faulty-frames")
    assert acclimate.drift(run, still).camera_fault is None


def test_the_report_says_and_shows_what_changed(run):
    report = (run.path / "report.html").read_text("utf-8")
    assert "Compared with the images of “source”, these are darker" in report
    assert '<b class="bad">darker</b>' in report


def test_a_site_is_compared_with_its_own_pictures_under_a_name_that_stays_text(run, tmp_path):
    assert directions(run.path, USUAL, output=tmp_path / "page.html", site="<night>") == ["brighter"]
    assert "<night>" not in (tmp_path / "page.html").read_text("utf-8")


@pytest.mark.parametrize("site", ["source", "<night>"])
def test_the_appearance_survives_classes_the_teachers_model_and_adapting_again(site, run):
    def stored(model):
        return next(known for known in model._memory.sites if known.name == site).appearance.measures

    expected = stored(acclimate.load(run.path))
    assert len(expected) == {"source": 90, "<night>": 45}[site]
    np.testing.assert_array_equal(stored(acclimate.select_classes(run.path, keep=["across", "down"])), expected)
    np.testing.assert_array_equal(stored(acclimate.load(run.path / "teacher-model")), expected)
    np.testing.assert_array_equal(
        stored(acclimate.adapt(run.path, run.path.with_name("dark"), **QUICK).model), expected
    )


def test_an_update_on_the_page_still_compares_with_the_earlier_site(run, tmp_path):
    session = Session(shutil.copytree(run.path, tmp_path / "run"))
    for label in ("across", "down"):
        give(session, "teach", session.state()["teach"]["queue"][0]["id"], label)
        assert not updated(session)["error"]
    assert session.run.result.appearance == run._result.appearance


def test_a_source_that_is_given_to_adapt_is_remembered(shapes):
    run = acclimate.adapt(shapes.model, shapes.target, source=shapes.source, **QUICK)
    assert directions(run, DARK, site="source") == ["darker"]


def test_an_earlier_releases_model_is_told_what_would_add_the_appearance(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(shutil.copytree(Path(__file__).parents[1] / "models/released-run", tmp_path / "project"))
    assert acclimate.drift("run", "images", site="source").changes is None
    assert "acclimate profile run SOURCE -o run --force" in capsys.readouterr().err
    assert acclimate.drift("run", BLACK).camera_fault == "black"
    acclimate.profile("run", "images", "run", teacher="teacher", force=True)
    assert directions("run", "images", site="source") == []
    assert not updated(Session(Path("run")))["error"]
    assert directions("run", "images", site="source") == []
