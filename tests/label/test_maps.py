"""Heat maps on the labelling page, and in a search's report."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import grainy, shape_images, write_folders

import acclimate


@pytest.fixture(scope="module")
def _search(shapes, tmp_path_factory):
    root = tmp_path_factory.mktemp("search")
    images = write_folders(root / "images", *grainy(*shape_images(60, seed=1)))
    acclimate.adapt(shapes.model, images, root / "run", find="slant", false_alarms=0.2, teacher=None, namer=None)
    return root


@pytest.fixture
def search(_search, tmp_path):
    return shutil.copytree(_search, tmp_path / "search")


def asked(served, screen):
    return [question["id"] for question in served.session.state()[screen]["queue"]]


def confirm(served):
    while served.session.state()["teach"]["is_confirming"]:
        served.teach_truly(1)


@pytest.mark.parametrize("screen", ["teach", "check"])
def test_the_server_refuses_the_map_of_an_image_that_confirms_or_checks(serve, misled, screen):
    served = serve(misled / "run")
    assert served.session.state()["teach"]["is_confirming"]
    status, text = served.fetch(f"maps/{asked(served, screen)[0]}")
    assert status == 400
    assert b"would sway" in text


def test_a_search_maps_what_teach_asks_about_but_not_the_rest_of_its_check(serve, search):
    served = serve(search / "run")
    confirm(served)
    taught = asked(served, "teach")[0]
    checked = next(image for image in asked(served, "check") if image not in served.session.run.suggested)
    assert json.loads(served.fetch(f"maps/{taught}")[1])["caption"] == "What speaks most for “slant”"
    assert served.fetch(f"maps/{checked}")[0] == 400


def test_an_answer_does_not_wait_for_a_map(serve, misled):
    served = serve(misled / "run")
    confirm(served)
    image = asked(served, "teach")[0]
    answer = {"mode": "teach", "changes": [{"image": image, "label": served.truth(image)}]}
    with ThreadPoolExecutor() as pool:
        with served.session.home.networks:
            waiting = pool.submit(served.fetch, f"maps/{image}")
            assert served.fetch("answers", answer)[0] == 200
        assert waiting.result()[0] == 200


def test_only_a_searchs_report_has_maps(_search, _misled):
    assert (_search / "run/report.html").read_text("utf-8").count("The heat map of") == 12
    assert "The heat map of" not in (_misled / "run/report.html").read_text("utf-8")


def test_the_key_lays_the_map_over_the_image_except_in_a_test_of_the_model(open_page, misled):
    page = open_page(misled / "run", "teach")
    assert page.image
    page.press(".")
    assert not page.find("#question-map-button").is_enabled()
    assert page.text("#question-caption") == ""

    confirm(page.served)
    page.browser.refresh()
    assert page.image
    page.press(".")
    layer = page.wait(lambda: page.find("#question-map img"))
    assert layer.rect == page.find("#image").rect

    page.press("+")
    assert page.wait(lambda: page.find("#viewer-map img")).rect == page.find("#viewer-image").rect
    page.press(".")
    assert not page.find(".map img")
    page.click("#viewer-map-button")
    assert page.find("#viewer-map img")

    page.press("+")
    page.go("check")
    assert page.image
    page.press("+")
    assert not page.find(".map img")
    assert not page.errors()
