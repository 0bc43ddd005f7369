"""Confirming a run, from a table and on the page."""

import csv
import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
from PIL import Image
from support import SHAPES, accuracy, give, grainy, shape_images, updated, write_folders

import acclimate
from acclimate._label.session import Session

QUICK = {"teacher": None, "tune": "head"}


@pytest.fixture(scope="module")
def _runs(shapes, tmp_path_factory):
    """A run that helps, one that harms, and a good one that was not adopted."""
    root = tmp_path_factory.mktemp("confirming")
    pixels, labels = grainy(*shape_images(120, seed=1))
    images = write_folders(root / "images", pixels, labels)
    swapped = acclimate.select_classes(shapes.model, rename={"across": "down", "down": "across"})
    swapped = acclimate.Model(swapped._classifier)
    right, wrong = ((pixels[:18], [SHAPES[(label + slip) % 3] for label in labels[:18]]) for slip in (0, 1))
    acclimate.adapt(swapped, images, root / "better", labelled=right, **QUICK)
    acclimate.adapt(shapes.model, images, root / "worse", labelled=wrong, site="depot", **QUICK)
    assert acclimate.adapt(swapped, images, root / "unsure", source=images, **QUICK).decision == "unsure"
    return root


@pytest.fixture
def runs(_runs, tmp_path):
    """Copies of them, whose images stay where they were."""
    return shutil.copytree(_runs, tmp_path / "runs", ignore=shutil.ignore_patterns("images"))


def questions(run):
    return [row["path"] for row in csv.DictReader((run / "confirm.csv").read_text().splitlines())]


def write_table(path, rows):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([("path", "label"), *rows])
    return path


def fill_in(run, count):
    paths = questions(run)
    labels = [Path(path).parent.name for path in paths[:count]]
    write_table(run / "confirm.csv", zip(paths, labels + [""] * len(paths), strict=False))


def record(run):
    return json.loads((run / "run.json").read_text())


def test_a_new_run_is_unconfirmed_and_asks_about_images_on_which_the_models_differ(runs):
    run, paths = runs / "better", questions(runs / "better")
    assert (run / "confirm.csv").read_text().splitlines()[:2] == ["path,label", f"{paths[0]},"]
    old, new = (acclimate.predict(run / name, paths).labels for name in ("unadapted-model", "model"))
    assert all(one != other for one, other in zip(old, new, strict=True))
    assert len({Path(path).parent.name for path in paths[:12]}) > 1
    details = record(run)
    assert (details["confirmed"], details["recommended"]) == (None, "model")
    assert "unconfirmed" in details["verdict"].splitlines()[0]
    assert "better" not in details["verdict"].splitlines()[0]
    assert "%" not in details["verdict"]
    assert len(details["verdict"].splitlines()) <= 6


def test_a_few_answers_confirm_a_better_model(runs, cli):
    run = runs / "better"
    made = acclimate.load(run).id
    assert cli("confirm", run).code == 4
    fill_in(run, 2)
    waiting = cli("confirm", run, "--json")
    assert waiting.code == 4
    assert json.loads(waiting.out)["waiting"][0] == questions(run)[2]
    fill_in(run, 8)
    done = cli("confirm", run)
    assert done.code == 0
    assert done.out.startswith("Confirmed")
    assert (record(run)["confirmed"], record(run)["out_of_date"], acclimate.load(run).id) == (True, False, made)
    assert "Confirmed" in (run / "report.html").read_text("utf-8")


def test_a_refuted_model_is_replaced_by_the_given_one_and_the_answers_teach_the_next_run(runs, _runs, shapes, cli):
    run = runs / "worse"
    adapted = acclimate.load(run).id
    fill_in(run, 8)
    assert cli("confirm", run).code == 3
    assert (record(run)["confirmed"], record(run)["decision"]) == (False, "keep")
    assert acclimate.load(run).id == acclimate.load(shapes.model).id == record(run)["model_id"]
    assert acclimate.load(run / "best-guess").id == adapted
    written = [row["label"] for row in csv.DictReader((run / "predictions.csv").read_text().splitlines())]
    assert written == acclimate.predict(shapes.model, _runs / "images").labels
    assert cli("confirm", run).code == 3
    later = acclimate.adapt(run, _runs / "images", **QUICK)
    assert (later.site, later.details["labels"]) == ("depot", 18 + 8)


def test_a_confirmed_best_guess_becomes_the_model_until_the_answers_are_taken_back(runs, _runs):
    run = runs / "unsure"
    guess, given = acclimate.load(run / "best-guess").id, acclimate.load(run)._classifier.fingerprint
    fill_in(run, 8)
    assert acclimate.confirm(run).confirmed is True
    assert (acclimate.load(run).id, record(run)["decision"]) == (guess, "adopt")
    assert accuracy(run, _runs / "images") > 0.8
    session = Session(run)
    for image in list(session.run.answers().given):
        give(session, "teach", image, None)
    session.state()
    assert (record(run)["decision"], record(run)["confirmed"]) == ("unsure", None)
    assert acclimate.load(run)._classifier.fingerprint == given
    assert acclimate.load(run / "best-guess").id == guess


def test_a_table_is_read_up_to_its_first_empty_label(runs, capsys):
    run = runs / "better"
    rows = [(path, Path(path).parent.name if place != 2 else "") for place, path in enumerate(questions(run))]
    found = acclimate.confirm(run, write_table(runs / "gap.csv", rows))
    assert (found.confirmed, found.answers) == (None, 2)
    assert "no label on line 4" in capsys.readouterr().err


def test_deleting_a_row_of_the_runs_own_table_skips_it_but_a_picked_table_proves_nothing(runs):
    run = runs / "better"
    rows = [(path, Path(path).parent.name) for path in questions(run)[1:12]]
    assert acclimate.confirm(run, write_table(runs / "picked.csv", rows)).confirmed is None
    write_table(run / "confirm.csv", rows)
    assert acclimate.confirm(run).confirmed is True


def test_a_table_may_be_in_any_order_and_name_copies_of_the_images(runs):
    paths = questions(runs / "better")[:8]
    copies = [shutil.copy(path, runs) for path in paths]
    table = pd.DataFrame({"path": copies, "label": [Path(path).parent.name for path in paths]})[::-1]
    assert acclimate.confirm(runs / "better", table).confirmed is True


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        (lambda paths: [(paths[0], "down"), (paths[1], "sideways")], "line 3: the model has no class 'sideways'"),
        (lambda paths: [(paths[0], "down"), (paths[0], "slant")], "keep one of them"),
        (lambda _: [("elsewhere/cat.png", "down")], "labels none of the images"),
    ],
)
def test_a_bad_table_is_refused_and_records_nothing(rows, words, runs, cli):
    refused = cli("confirm", runs / "better", write_table(runs / "bad.csv", rows(questions(runs / "better"))))
    assert refused.code == 2
    assert words in refused.err
    assert not (runs / "better/label-answers.csv").exists()


def test_answers_outlive_their_files_but_never_pass_to_another_picture(shapes, tmp_path):
    pixels, labels = grainy(*shape_images(90, seed=1))
    images, run = write_folders(tmp_path / "images", pixels, labels), tmp_path / "run"
    acclimate.adapt(shapes.model, images, run, labelled=(pixels[:18], (labels[:18] + 1) % 3), **QUICK)
    fill_in(run, 8)
    Image.new("RGB", (24, 24)).save(questions(run)[0])
    with pytest.raises(acclimate.UsageError, match="now holds another picture"):
        acclimate.confirm(run)
    shutil.rmtree(images)
    assert acclimate.confirm(run).confirmed is False


def test_a_table_that_was_filled_in_but_never_read_is_kept_when_the_run_is_replaced(runs, _runs, shapes):
    run = runs / "worse"
    fill_in(run, 3)
    filled = (run / "confirm.csv").read_text()
    acclimate.adapt(shapes.model, _runs / "images", run, force=True, **QUICK)
    assert (run / "earlier-confirm.csv").read_text() == filled


@pytest.mark.parametrize("is_corrected", [False, True])
def test_a_table_that_was_read_is_kept_only_if_it_was_corrected_since(is_corrected, runs, _runs, shapes):
    run = runs / "better"
    fill_in(run, 2)
    acclimate.confirm(run)
    if is_corrected:
        write_table(run / "confirm.csv", [(questions(run)[0], "(unknown)")])
    acclimate.adapt(shapes.model, _runs / "images", run, force=True, **QUICK)
    assert (run / "earlier-confirm.csv").exists() == is_corrected


def test_a_run_that_the_folders_answers_refute_already_hands_over_the_given_model(runs, _runs, shapes):
    run = runs / "worse"
    fill_in(run, 8)
    acclimate.confirm(run)
    answers = (run / "label-answers.csv").read_text()
    shutil.rmtree(run)
    run.mkdir()
    (run / "label-answers.csv").write_text(answers)
    pixels, labels = grainy(*shape_images(120, seed=1))
    again = acclimate.adapt(shapes.model, _runs / "images", run, labelled=(pixels[:18], (labels[:18] + 1) % 3), **QUICK)
    assert (again.confirmed, again.decision) == (False, "keep")
    assert again.model.id == acclimate.load(run).id == acclimate.load(shapes.model).id == record(run)["model_id"]


def test_a_run_that_made_no_new_model_has_nothing_to_confirm(shapes, tmp_path, cli):
    run = acclimate.adapt(shapes.model, shape_images(60, seed=1)[0], tmp_path, **QUICK)
    assert (run.decision, run.confirmed, questions(tmp_path)) == ("keep", None, [])
    assert cli("confirm", tmp_path).code == 0


def test_labels_in_bulk_confirm_nothing(runs):
    session = Session(runs / "better")
    for image in session.run.view(session.run.answers()).status.judgement.waiting[:10]:
        give(session, "bulk", image, Path(session.run.pictures.paths[image]).parent.name)
    assert acclimate.confirm(runs / "better").confirmed is None


def test_skipping_a_question_keeps_the_label_that_it_had_in_bulk(runs):
    run, session = runs / "better", Session(runs / "better")
    first = session.state()["teach"]["queue"][0]["id"]
    give(session, "bulk", first, "down")
    write_table(run / "confirm.csv", [(questions(run)[1], "slant")])
    acclimate.confirm(run)
    assert session.run.answers().given[first] == "down"


def test_one_answer_among_many_skips_confirms_nothing(runs, cli):
    run, last = runs / "better", questions(runs / "better")[-1]
    write_table(run / "confirm.csv", [(last, Path(last).parent.name)])
    assert cli("confirm", run).code == 4
    assert record(run)["confirmed"] is None


def test_the_owners_choice_stands_against_the_answers(runs):
    run, session = runs / "worse", Session(runs / "worse")
    adapted = acclimate.load(run).id
    fill_in(run, 8)
    acclimate.confirm(run)
    session.hand_over(is_adapted=True)
    session.state()
    assert acclimate.confirm(run).confirmed is False
    assert acclimate.load(run).id == adapted
    assert record(run)["unreliable"]


def test_the_page_asks_these_questions_first_and_they_teach_the_update(runs, open_page):
    run = runs / "unsure"
    page = open_page(run)
    page.wait_for("#verdict h1", "unconfirmed")
    page.click("#next-step button")
    page.wait(lambda: page.screen == "teach")
    assert "The models disagree" in page.text("#help")
    assert not page.find(".picked")
    page.answer_truly(5)
    page.wait_for("#conclusion", "Confirmed")
    assert [row["path"] for row in page.served.rows()] == questions(run)[:5]
    assert "The models disagree" not in page.text("#help")
    page.click("#step-action")
    page.wait_for("#served", "is the adapted model")
    assert not page.errors()
    assert not updated(page.served.session)["error"]
    assert record(run)["labels"] == 5
