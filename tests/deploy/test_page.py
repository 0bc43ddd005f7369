"""The page on a deployment: its candidate, its threshold and its pictures for review."""

import html
import json
import re
import shlex
from pathlib import Path

import numpy as np
import pytest
from box_files import as_table, write_detections
from cameras import class_of, day, fill_in, pictures, send_to_review
from clips import write_clip
from PIL import Image
from selenium.webdriver import Keys
from support import give, path_of

import acclimate
from acclimate._data.images import open_images
from acclimate._data.places import Box, Place
from acclimate._data.reading import Reading, ReadingRules
from acclimate._deploy.folder import Deployment
from acclimate._deploy.review_queue import ReviewQueue
from acclimate._label.asking import _to_teach
from acclimate._label.reviewing import Reviewing
from acclimate._label.session import Session
from acclimate._runs.kept_pictures import KeptPictures


def answer(session, mode, count=1):
    for _ in range(count):
        image = session.state()[mode]["queue"][0]["id"]
        give(session, mode, image, class_of(path_of(session, image)))
    return image


def confirm(session):
    """Returns the image whose answer settled it."""
    while session.state()["teach"]["is_confirming"]:
        image = answer(session, "teach")
    return image


def standing(session):
    while (state := session.state())["seconds_to_refresh"] < 1:
        session.home.promoter._thread.join()
    return state["teach"]["conclusion"]


def test_answers_promote_the_candidate_and_the_page_follows_a_rollback(waiting, original, open_page):
    page = open_page(waiting)
    session = page.served.session
    assert page.screen == "teach"
    assert [link.text for link in page.find_all("nav a:not([hidden])")][-1] == "Review"
    assert not page.find("#update").is_displayed()
    with Deployment(waiting).locked():
        last = confirm(session)
        page.browser.refresh()
        page.go("teach")
        page.wait_for("#conclusion", "is confirmed. The old model serves")
    page.wait_for("#conclusion", "in service as the model")
    assert acclimate.load(waiting).id in page.text("#conclusion")
    page.go("result")
    page.wait_for("#served", acclimate.load(waiting).id)
    assert not page.find("[data-download], #switch")

    give(session, "teach", last, None)
    first = acclimate.load(original).id
    assert standing(session).endswith(f"--back-to {first}")
    page.go("check")
    saved = len(session.run.answers().given)
    acclimate.history(waiting, back_to=first)
    page.browser.execute_script("window.dispatchEvent(new Event('focus'))")
    page.wait_for("#verdict", "No candidate waits, and there is nothing to review.")
    assert acclimate.history(waiting).sites[-1]["labels"] == saved
    assert not page.errors()


def test_a_failed_promotion_says_why(waiting, monkeypatch):
    def fail(*_):
        raise OSError("The disk is away.")

    monkeypatch.setattr(Deployment, "put_in_service", fail)
    session = Session(waiting / "run-1")
    confirm(session)
    assert "could not go into service, so the old model serves. The disk is away." in standing(session)


@pytest.mark.parametrize("action", ["update", "choices", "downloads/model.zip"])
def test_what_would_change_a_deployments_run_is_refused(waiting, serve, action):
    served = serve(waiting)
    status, text = served.fetch(action, None if "/" in action else {"unknown": True})
    assert (status, b"for a deployment" in text) == (400, True)
    standing(served.session)


def test_the_page_follows_an_update_that_replaces_the_run(waiting, tmp_path, monkeypatch):
    monkeypatch.setattr("acclimate._deploy.candidate.PATIENCE_DAYS", 0)
    session = Session(waiting)
    answer(session, "teach", 2)
    standing(session)
    acclimate.update(waiting, day(tmp_path / "today", "washed", seed=2), site="dock")
    assert session.state()["run_name"] == "run-2"
    assert session.run.record.details["labels"] == 2
    standing(session)


def test_a_threshold_is_for_the_model_in_service(deployment, serve, tmp_path):
    acclimate.update(deployment, day(tmp_path / "today", "washed", seed=1, count=120), site="dock")
    served = serve(deployment)
    session = served.session
    confirm(session)
    standing(session)
    answer(session, "check", session.state()["check"]["goal"])
    assert b"80% accuracy" in served.fetch("threshold", {"accuracy": 0.8})[1]
    assert [found.site for found in acclimate.load(deployment).thresholds] == ["dock"]
    assert f"is in service as the model {acclimate.load(deployment).id}" in standing(session)


def test_boxes_are_reviewed_with_no_run(deployment, open_page):
    send_to_review(deployment, "usual", 1, "<b>dock", (Box(1, 1, 9, 9), Box(4, 4, 15.5, 15)))
    page = open_page(deployment)
    first = page.image
    assert "“<b>dock”" in page.text("#left")
    assert page.find("#in-frame").is_displayed()
    assert not page.find("#classes .picked")
    page.press("-")
    page.wait_for("#last", "Last: false detection")
    assert ReviewQueue(deployment).pictures()[0].sent.is_answered
    page.press(Keys.ARROW_LEFT)
    page.wait(lambda: not ReviewQueue(deployment).pictures()[0].sent.is_answered)
    assert page.image == first
    page.press(Keys.ARROW_RIGHT)
    page.wait_for("#last", "Last: skipped")
    assert page.image != first
    assert not page.errors()


def test_a_runs_threshold_is_set_under_check_and_is_not_the_next_models(original, open_page, tmp_path):
    images = day(tmp_path / "images", "usual", seed=4, count=90)
    run = acclimate.adapt(original, images, tmp_path / "run", teacher="none", namer="none", budget=0).path
    page = open_page(run, "check")
    session = page.served.session
    assert json.loads(page.served.fetch("threshold")[1])["rows"][0]["lack"].startswith("It takes about")
    for image in session.run.sample.to_ask(session.run.answers()):
        give(session, "check", image, class_of(path_of(session, image)))
    page.click("#open-trade")
    page.click("#trade-rows button")
    page.wait_for("#trade-set", "80% accuracy")
    (folder,) = run.glob("threshold-*")
    assert str(folder) in page.text("#trade-set")
    predicted = acclimate.predict(folder, images)
    found = json.loads(page.served.fetch("grid?kind=review")[1])
    assert found["count"] + found["hidden"] == sum(predicted.review)

    acclimate.adapt(original, images, run, teacher=None, method="shot", tune="head", epochs=1, force=True)
    assert not session.state()["has_threshold"]
    assert acclimate.load(folder).thresholds


def test_the_files_of_a_deployments_run_send_the_owner_to_the_deployment(waiting):
    def commands():
        report = html.unescape((waiting / "run-1/report.html").read_text("utf-8"))
        return [shlex.split(command) for command in re.findall('class="command">(.*?)<', report)]

    assert [Path(command[-1]).name for command in commands()] == ["line", "line"]
    assert "label-next.csv" not in (waiting / "run-1/report.html").read_text("utf-8")
    fill_in(waiting / "confirm.csv")
    assert acclimate.confirm(waiting).confirmed
    assert commands() == [["acclimate", name, str(waiting)] for name in ("label", "serve")]
    assert "run-1" not in json.loads((waiting / "run-1/run.json").read_text())["verdict"]


def test_teach_asks_about_the_kept_frame_of_a_scene_whose_other_frames_are_gone(deployment, tmp_path, brief_teaching):
    frames = np.repeat(pictures("washed", seed=1)[0], 3, axis=0)
    frames[:, 0, 0, 0] = np.arange(len(frames))
    acclimate.update(deployment, write_clip(tmp_path / "night.mov", frames))
    session = Session(deployment)
    run = session.run
    asked = _to_teach(run, run.answers())
    scenes = run.result.evidence.scenes
    scenes_of_gone = {scenes[bytes.fromhex(key)] for key in run.gone}
    assert [scenes[bytes.fromhex(question["id"])] in scenes_of_gone for question in asked] == [True] * 4


def test_a_frame_that_is_overwritten_during_an_update_is_not_kept_for_its_boxes(tmp_path):
    detected, _ = write_detections(tmp_path, 0, "bar")
    boxes = open_images(as_table(tmp_path, detected), ReadingRules(Reading(margin=0.1)))
    Image.open(tmp_path / "f1.png").point(lambda _: 0).save(tmp_path / "f1.png")
    KeptPictures.write(tmp_path / "run", boxes)
    kept = KeptPictures.read(tmp_path / "run").opened(boxes.scale.rules)
    assert [bool(Place.of(name).box) for name in kept.names] == ["f1.png" not in name for name in boxes.names]
    assert [kept.picture(row).tobytes() for row in range(len(kept))] == [
        boxes.picture(row).tobytes() for row in range(len(boxes))
    ]


def test_review_offers_a_false_detection_only_once(deployment, monkeypatch):
    monkeypatch.setattr(Reviewing, "classes", ["bar", "(unknown)"])
    assert [row["name"] for row in Session(deployment).state()["classes"]] == ["bar"]
