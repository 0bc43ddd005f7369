"""The page's main flows, from the result to the model that is taken."""

import csv
import json
import zipfile
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from pages import Page
from selenium.webdriver import Keys
from support import SHAPES, accuracy, grainy, shape_images, write_folders

import acclimate
from acclimate._label.recording import Changes


def check_truly(served, count):
    images = served.session.run.sample.to_ask(served.session.run.answers())[:count]
    changes = [{"image": image, "label": served.truth(image)} for image in images]
    served.session.record(Changes(mode="check", changes=changes))


@pytest.mark.parametrize("kind", ["browser", "firefox"])
def test_a_kept_model_is_taught_updated_and_checked(project, serve, request, kind):
    page = Page(request.getfixturevalue(kind), served := serve(project / "run"))
    page.wait_for("#verdict h1", "Keep your model")
    assert "no labels" in page.text("#subject")
    assert not page.find("#switch")
    page.go("teach")
    page.answer_truly(9)
    assert page.text("#left") == "9 labelled, 39 to go"
    assert page.browser.title == "acclimate"

    page.browser.back()
    page.wait_for("#staleness", "without your 9 newer answers")
    assert served.record["out_of_date"]
    assert "9 newer answers" in (project / "run/report.html").read_text("utf-8")
    page.go("check")
    page.update()
    assert page.screen == "check"
    assert "Accuracy" in page.text("#figures")
    assert not page.find(".picked")
    page.press(Keys.ENTER)
    place = page.find(".class").rect
    page.answer_truly(3)
    assert "about ten answers" in page.text("#conclusion")
    check_truly(served, 20)
    page.answer_truly(1)
    page.wait_for("#conclusion", "Confirmed: the adapted model is better")
    assert page.find(".class").rect == place

    page.click("#step-action")
    page.wait_for("#figure", "Measured accuracy on")
    assert "9 labels" in page.text("#subject")
    assert not page.find("#staleness")
    assert not page.text("#notices")
    assert served.record["verdict"].startswith(page.text("#verdict h1"))
    assert served.record["measured"]["images"] > 10
    assert f"acclimate predict {project / 'run/model'} " in page.text("#take")


def test_a_worse_model_is_named_as_such_everywhere_and_the_old_comes_back(misled, shapes, open_page, tmp_path):
    page, run = open_page(misled / "run", "check"), misled / "run"
    adapted = acclimate.load(run).id
    assert page.served.record["decision"] == "adopt"
    check_truly(page.served, 14)
    page.answer_truly(1)
    headline = "Refuted: your answers do not favour the adapted model, so keep your own."
    page.wait_for("#conclusion", headline)
    record = page.served.record
    assert record["verdict"].startswith(headline)
    assert record["confirmed"] is False
    assert headline in (run / "report.html").read_text("utf-8")
    page.go("result")
    page.wait_for("#verdict h1", headline)
    assert "Measured accuracy" in page.text("#thresholds")
    page.wait_for("#served", "is your model, unchanged")
    assert page.text("#verdict h1") == headline
    assert page.served.record["decision"] == "keep"
    assert acclimate.load(run).id == acclimate.load(shapes.model).id == page.served.record["model_id"]
    assert acclimate.load(run / "best-guess").id == adapted
    assert accuracy(run, misled / "images") > 0.9

    page.browser.execute_cdp_cmd("Browser.setDownloadBehavior", {"behavior": "allow", "downloadPath": str(tmp_path)})
    for name in ("model.zip", "predictions.csv", "model.onnx"):
        page.click(f"[data-download='{name}']")
        page.wait((tmp_path / name).exists)
    zipfile.ZipFile(tmp_path / "model.zip").extractall(tmp_path / "taken")
    taken = acclimate.load(tmp_path / "taken/model")
    rows = csv.DictReader((tmp_path / "predictions.csv").read_text().splitlines())
    assert [row["label"] for row in rows] == taken.predict(misled / "images").labels
    inputs = torch.randn(2, 3, 16, 16, generator=torch.Generator().manual_seed(0))
    exported = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"images": inputs.numpy()})[0]
    np.testing.assert_allclose(exported, acclimate.load(shapes.model)(inputs), atol=1e-4)

    page.click("#switch")
    page.wait_for("#served", "is the adapted model")
    assert "It does badly on “" in page.text("#weaknesses")
    assert page.served.record["unreliable"]
    assert acclimate.load(run).id == adapted
    assert not page.errors()


def test_after_keeping_the_original_every_screen_and_the_download_are_of_that_model(
    misled, shapes, open_page, tmp_path
):
    page, original = open_page(misled / "run"), acclimate.predict(shapes.model, misled / "images")
    said = {Path(path).name: label for path, label in zip(original.paths, original.labels, strict=True)}
    paths = page.served.session.run.pictures.paths
    assert page.wait(lambda: page.find("#changed img")).rect["y"] < 600
    page.click("#switch")
    page.wait_for("#notice-handover", "your original model")
    page.wait_for("#verdict h1", "You chose to keep")
    assert page.find("#verdict").rect["y"] > 0
    assert "as your original model sees it" in page.text("main.live")
    assert "as the adapted model sees it" not in page.text("main.live")
    page.click("[data-class=down]")
    assert {said[Path(paths[image]).name] for image in page.tiles} == {"down"}

    check_truly(page.served, 19)
    page.go("check")
    page.browser.refresh()
    page.answer_truly(1)
    page.wait_for("#left", "20 checked")
    page.go("result")
    page.browser.execute_cdp_cmd("Browser.setDownloadBehavior", {"behavior": "allow", "downloadPath": str(tmp_path)})
    page.click("[data-download='predictions.csv']")
    page.wait((tmp_path / "predictions.csv").exists)
    assert f"{checked_accuracy(page.served, tmp_path):.0%} (" in page.text("#figure").split("for your model")[0]


def checked_accuracy(served, downloads):
    rows = csv.DictReader((downloads / "predictions.csv").read_text().splitlines())
    predicted = {Path(row["path"]).name: row["label"] for row in rows}
    return np.mean([predicted[Path(row["path"]).name] == row["label"] for row in served.rows("label-check.csv")])


def test_the_check_shows_the_accuracy_of_the_downloaded_predictions_and_one_next_step(project, open_page, tmp_path):
    page = open_page(project / "run", "teach")
    page.served.teach_truly(8)
    page.answer_truly(1)
    page.update()
    check_truly(page.served, 15)
    page.go("check")
    page.browser.refresh()
    page.answer_truly(1)
    page.wait_for("#left", "16 checked")
    shown, step = page.text("#figure-rows"), page.text("#step")
    panel, last_row = page.find("#standing").rect, page.find("#figure-rows tr:last-child").rect
    assert last_row["y"] + last_row["height"] < panel["y"] + panel["height"] <= page.find("#picker").rect["height"] + 60
    page.go("teach")
    assert page.text("#step") == step
    page.go("result")
    page.wait_for("#next-step", step)
    assert step.removesuffix(".") in page.served.record["verdict"]
    page.browser.execute_cdp_cmd("Browser.setDownloadBehavior", {"behavior": "allow", "downloadPath": str(tmp_path)})
    page.click("[data-download='predictions.csv']")
    page.wait((tmp_path / "predictions.csv").exists)
    assert f"The adapted model\t{checked_accuracy(page.served, tmp_path):.0%}\t" in shown


def test_after_unsure_the_check_can_bring_in_the_best_guess(shapes, open_page, tmp_path):
    images = write_folders(tmp_path / "images", *grainy(*shape_images(90, seed=1)))
    # A model that is no better than chance on its own source can vouch for no change.
    model = acclimate.select_classes(shapes.model, rename={"across": "down", "down": "across"})
    run = acclimate.adapt(
        acclimate.Model(model._classifier), images, tmp_path / "run", source=images, teacher=None, tune="head"
    )
    assert run.decision == "unsure"
    page = open_page(tmp_path / "run")
    page.wait_for("#verdict h1", "unconfirmed")
    check_truly(page.served, 30)
    page.browser.refresh()
    page.wait_for("#verdict h1", "Confirmed")
    assert acclimate.load(tmp_path / "run").id == run.best_guess.id
    assert accuracy(tmp_path / "run", images) > 0.8
    page.go("check")
    page.wait_for("#placeholder", "nothing more to ask")


def test_a_rare_class_is_chosen_searched_for_and_measured(shapes, open_page, tmp_path):
    pixels, labels = grainy(*shape_images(180, seed=1))
    is_kept = (labels != 2) | (np.arange(180) < 24)
    images = write_folders(tmp_path / "images", pixels[is_kept], labels[is_kept])
    acclimate.adapt(shapes.model, images, tmp_path / "run", source=shapes.source, teacher=None, tune="head")
    page = open_page(tmp_path / "run", "options")
    page.find_all("#sought input")[SHAPES.index("slant")].click()
    page.click("#option-keep-source")
    page.click("[name=prior][value=source]")
    page.wait(lambda: "prior" in json.loads((tmp_path / "run/label-choices.json").read_text()))
    page.update()
    settings = page.served.record["settings"]
    assert (settings["find"], settings["keep_source"], len(settings["prior"])) == (["slant"], False, 3)
    assert not page.served.record["out_of_date"]

    page.go("teach")
    assert page.text("#left") == "0 labelled, 0 found, confirming the new model"
    page.answer_truly(16)
    assert page.text("#left") == "16 labelled, 8 found, 32 to go"
    assert "you look for" in page.text("#help")
    page.update()
    page.go("result")
    page.wait_for("#figure", "8 of the 8 finds")
    assert page.find("#trade svg").size["width"] > 300
    check_truly(page.served, 10)
    page.go("check")
    page.answer_truly(1)
    assert "Recall, adapted\t100%" in page.text("#figure-rows")
    assert "catches most of “slant”" in page.text("#conclusion")
    assert not page.errors()
