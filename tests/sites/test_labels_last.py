"""A label belongs to a picture, and no command loses one."""

import csv
import io
import json
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from reasons import reasons_of
from support import accuracy, blobs, give, linear_model, shape_images

import acclimate
from acclimate._analysis.checks import check_rows
from acclimate._data.tables.text import cells_of, table_text
from acclimate._label import updating
from acclimate._label.session import Session


def labels_by_site(model):
    return {site["name"]: site["labels"] for site in acclimate.history(model).sites}


def rows_of(path):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


@pytest.mark.parametrize("start", ["run", "copied"])
def test_labels_stay_with_their_pictures_when_the_files_are_overwritten(start, labelled_run, camera, quick):
    taught = acclimate.load("run")._memory.labels
    shutil.copytree("run/model", "copied")
    run = acclimate.adapt(start, camera.day(2), **quick)
    assert run.details["labels"] == 10
    assert run.model._memory.labels == taught
    assert taught.keys().isdisjoint(map(bytes, run._result.hashes))
    assert not run._result.labels
    assert reasons_of(run)["site-resembled"] == {"site": "site-1"}
    assert "model-guesses" not in reasons_of(run)
    assert not run.unreliable


def test_answers_that_no_update_has_used_outlive_their_pictures(labelled_run, camera, quick):
    camera.answer(labelled_run, 3)
    give(labelled_run, "teach", labelled_run.state()["teach"]["last"]["id"], None)
    assert labels_by_site("run") == {"source": 0, "site-1": 12}
    assert acclimate.adapt("run", camera.day(2), **quick).details["labels"] == 12


def test_a_table_that_is_filled_in_labels_the_pictures_that_it_asked_about(shapes, camera, quick, cli):
    acclimate.adapt(shapes.model, camera.day(1), "run", **quick)
    table = camera.fill_in(Path("run/label-next.csv"), 9)
    assert acclimate.evaluate("run", table).images == 9
    camera.day(2)
    run = acclimate.adapt("run", "today", labelled=table, **quick)
    assert run.details["labels"] == 9
    assert not run._result.labels
    assert "still holds the picture that was labelled" in cli("evaluate", "run", table).err
    refused = cli("adapt", shapes.model, "today", "-o", "other", "--teacher", "none", "--labelled", table)
    assert refused.code == 2
    assert "now hold other pictures" in refused.err


def test_the_table_to_label_takes_class_numbers_and_spares_the_check(shapes, camera, quick):
    run = acclimate.adapt(shapes.model, camera.day(1), "run", **quick)
    asked = rows_of("run/label-next.csv")
    checked = {run._result.hashes[row].tobytes().hex() for row in check_rows(run._result)}
    assert len(checked) > 10
    assert asked
    assert checked.isdisjoint(row["content_hash"] for row in asked)
    rows = [[row["path"], str(number), "", row["content_hash"]] for number, row in enumerate(asked[:3])]
    Path("numbers.csv").write_text(table_text(list(asked[0]), rows))
    again = acclimate.adapt(shapes.model, "today", labelled="numbers.csv", **quick)
    assert again.model._memory.labels[bytes.fromhex(asked[1]["content_hash"])] == "down"


def test_a_table_of_another_sites_labels_does_not_vouch(labelled_run, camera, quick):
    run = acclimate.adapt("run", shape_images(60, seed=2)[0], labelled="run/label-answers.csv", **quick)
    assert run.details["labels"] == 0
    assert labels_by_site(run) == {"source": 0, "site-1": 10, "site-2": 0}


def test_force_keeps_a_copy_of_a_model_that_labels_taught(labelled_run, shapes, cli):
    taught, before = acclimate.load("run").id, set(Path("run").glob("earlier-model*"))
    forced = cli("adapt", shapes.model, "today", "-o", "run", "--force", "--method", "adabn")
    (copy,) = set(Path("run").glob("earlier-model*")) - before
    assert f"is kept, with them, in {copy}" in forced.err
    assert len(rows_of("run/label-answers.csv")) == 10
    assert acclimate.load(copy).id == taught
    assert labels_by_site(copy)["site-1"] == 10
    assert json.loads(Path("run/run.json").read_text())["labels"] == 0

    shutil.copytree(copy, "deployed")
    acclimate.load(shapes.model).save("deployed", force=True)
    assert acclimate.load("deployed/earlier-model").id == taught != acclimate.load("deployed").id


def test_a_page_on_an_older_run_follows_the_newer_one(labelled_run, shapes, camera, quick, update):
    stale = partial(updating.update, labelled_run.run, None, "cpu")
    first_day = shutil.copytree("today", Path("more"))
    for file in camera.day(2).iterdir():
        shutil.copy(file, first_day / f"new-{file.name}")
    acclimate.adapt(shapes.model, "more", "run", force=True, **quick)
    labelled_run.updater.start(stale), labelled_run.updater._thread.join()
    assert "was left as it is" in labelled_run.state()["update"]["error"]
    assert not update(labelled_run)["error"]
    record = json.loads(Path("run/run.json").read_text())
    assert (record["images"], record["labels"]) == (120, 10)


def test_answers_about_a_run_that_was_replaced_vouch_for_nothing(labelled_run, shapes, camera, quick, update):
    acclimate.adapt(shapes.model, camera.day(2, shifted=False), "run", force=True, **quick)
    camera.answer(labelled_run, 2)
    assert not update(labelled_run)["error"]
    assert json.loads(Path("run/run.json").read_text())["labels"] == 2
    assert len(rows_of("run/label-answers.csv")) == 12


def test_an_open_page_never_shows_or_learns_a_picture_that_took_anothers_name(labelled_run, camera):
    asked, before = labelled_run.state()["teach"]["queue"][0]["id"], acclimate.load("run").id
    assert Image.open(io.BytesIO(labelled_run.run.pictures.png(asked, 24))).size == (24, 24)
    camera.day(2)
    with pytest.raises(KeyError):
        labelled_run.run.pictures.png(asked, 24)
    for action in (labelled_run.update, lambda: give(labelled_run, "teach", asked, "down")):
        with pytest.raises(acclimate.UsageError, match="Only 0 of the run's 60 images"):
            action()
    assert acclimate.load("run").id == before
    assert len(rows_of("run/label-answers.csv")) == 10


def test_an_update_keeps_the_paths_and_their_order(shapes, camera, quick, update):
    names = [f"today/{number:03}.png" for number in np.random.default_rng(0).permutation(60)]
    camera.day(1), shutil.copy(names[0], "today/copy.png")
    acclimate.adapt(shapes.model, [*names, "today/copy.png"], "run", **quick)
    camera.answer(session := Session(Path("run")), 4)
    assert not update(session)["error"]
    assert [row["path"] for row in rows_of("run/predictions.csv")] == [*names, "today/copy.png"]
    assert acclimate.predict("run", names).labels == [row["label"] for row in rows_of("run/predictions.csv")][:60]


def test_an_update_after_keep_can_take_an_answer_back(shapes, camera, quick, update):
    assert acclimate.adapt(shapes.model, camera.day(1, shifted=False), "run", **quick).decision == "keep"
    camera.answer(session := Session(Path("run")), 4), update(session)
    give(session, "teach", next(iter(session.run.answers().given)), None), update(session)
    assert len(acclimate.load("run")._memory.labels) == 3
    assert len(acclimate.history("run").steps) == 2


@given(st.lists(st.text("'=+-@x1", min_size=1, max_size=4), min_size=1, max_size=3))
def test_any_name_comes_back_from_a_table_and_none_is_a_formula(names):
    text = table_text((), [names])
    assert cells_of(text, ",", Path())[0][1] == names
    assert all(cell[0] not in "=+-@" or cell[1:].isdecimal() for cell in text.strip().split(","))


def test_a_class_that_begins_with_an_apostrophe_is_answered_and_taught(shapes, camera, quick, update):
    model = acclimate.select_classes(shapes.model, rename={"across": "'=x", "down": "=x"})
    acclimate.adapt(model, camera.day(1), "run", **quick)
    session = Session(Path("run"))
    for label in ("'=x", "=x"):
        give(session, "teach", session.state()["teach"]["queue"][0]["id"], label)
    assert not update(session)["error"]
    assert sorted(acclimate.load("run")._memory.labels.values()) == ["'=x", "=x"]


def test_labels_past_each_limit_get_a_notice(monkeypatch):
    monkeypatch.setattr("acclimate._core.labels.MOST_LABELS", 20)
    monkeypatch.setattr("acclimate._adapt.auto.findings.MOST_LABELS", 20)
    monkeypatch.setattr("acclimate._sites.limits.MOST_LABELLED_ROWS", 25)
    monkeypatch.setattr("acclimate._sites.limits.MOST_LABELS", 30)
    points, labels = blobs(100, seed=1, shift=1)
    run = acclimate.adapt(linear_model(*blobs(240, 0)), points, labelled=(points[:40], labels[:40]), epochs=1)
    reasons = reasons_of(run)
    assert reasons["many-labels"] == {"labels": 40, "most": 20}
    assert reasons["labels-forgotten"] == {"site": "site-1", "labels": 40, "kept": 30}
    assert reasons["features-forgotten"]["labels"] == 40


def test_renamed_classes_keep_their_labels_and_dropped_ones_are_named(labelled_run, camera, quick, capsys):
    before = list(acclimate.load("run")._memory.labels.values())
    fewer = acclimate.select_classes("run", keep=["across"], rename={"down": "upright"})
    assert f"lacks {before.count('slant')} labels" in capsys.readouterr().err
    assert list(fewer._memory.labels.values()).count("upright") == before.count("down") > 0
    files = [file for file in sorted(camera.day(2).iterdir()) if camera.truth[file.name] != "slant"]
    assert acclimate.adapt(fewer, files, site="site-1", **quick).details["labels"] == 10 - before.count("slant")


def test_labels_count_after_the_trunk_has_changed(labelled_run, camera, quick):
    pixels, labels = shape_images(60, seed=9, shifted=True)
    tuned = acclimate.adapt("run", camera.day(2), method="adabn")
    assert tuned.details["labels"] == 0
    assert labels_by_site(tuned)["site-1"] == 10
    run = acclimate.adapt(tuned, camera.day(3), **quick | {"tune": "all"})
    assert run.details["labels"] == 10
    assert accuracy(run, (pixels, labels)) > 0.9
