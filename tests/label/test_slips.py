"""No slip of the hand or of the network puts a label on the wrong image, or loses one in silence."""

import threading
from types import SimpleNamespace

import pytest
import torch
from pages import Page, id_of
from selenium.webdriver import ActionChains, Keys
from support import give, shape_images

import acclimate
from acclimate._label.command import serving
from acclimate._label.server import listening
from acclimate._label.session import Session


def answers_of(page):
    return {row["content_hash"]: row["label"] for row in page.served.rows()}


def test_a_double_click_and_a_click_on_an_example_label_nothing_more(project, open_page):
    page = open_page(project / "run", "teach")
    first = page.image
    ActionChains(page.browser).double_click(page.find("#classes [title='a, b']")).perform()
    second = page.image
    page.click(".class img")
    assert id_of(page.find("#viewer[open] img")) == first
    page.press("1", Keys.ESCAPE)
    assert page.image == second
    # Both keys arrive before the next picture can have been drawn.
    page.browser.execute_script(
        "for (const key of '33') document.body.dispatchEvent(new KeyboardEvent('keydown', {key, bubbles: true}))"
    )
    assert "not taken" in page.text("#hint")
    page.wait_for("#left", "2 labelled")
    assert list(answers_of(page)) == [first, second]


def test_on_a_slow_link_the_key_after_undo_is_for_the_image_that_came_back(project, open_page):
    page = open_page(project / "run", "teach")
    first = page.image
    page.network(latency=250)
    page.press("1")
    assert page.image != first
    page.click("#undo")
    assert page.image == first
    page.press("3")
    second = page.image
    page.press(Keys.RIGHT)
    page.wait_for("#last", "Last: skipped")
    assert answers_of(page) == {first: "a, b", second: ""}


def test_undo_leaves_the_answers_of_another_tab(project, open_page):
    page = open_page(project / "run", "teach")
    first = page.image
    page.press("1")
    page.wait_for("#left", "1 labelled")
    other = page.served.session.state()["teach"]["queue"][-1]["id"]
    give(page.served.session, "teach", first, "a, b"), give(page.served.session, "teach", other, "a, b")
    page.press(Keys.LEFT, Keys.LEFT)
    page.wait_for("#left", "2 labelled")
    assert answers_of(page) == {first: "a, b", other: "a, b"}
    page.wait_for("#notices", "that was not undone")
    assert page.image != first


@pytest.fixture
def two_tabs(project, open_page):
    """Both show the same image. Calling one brings its tab to the front, where it has not heard of the other."""
    first = open_page(project / "run", "teach")
    browser, image = first.browser, first.image
    handles = [browser.current_window_handle]
    browser.switch_to.new_window("tab")
    handles.append(browser.current_window_handle)
    assert Page(browser, first.served, "teach").image == image

    def tab(number):
        browser.switch_to.window(handles[number])
        return first

    yield tab, image
    tab(1).browser.close()
    tab(0)


@pytest.mark.parametrize("keys", [[Keys.RIGHT], ["3", Keys.LEFT], ["1"], ["1", Keys.LEFT]])
def test_a_stale_tab_never_erases_a_newer_answer(keys, two_tabs):
    tab, image = two_tabs
    tab(0).press("3")
    tab(0).wait_for("#last", "Last")
    page = tab(1)
    assert page.image == image
    page.press(*keys)
    page.wait(lambda: "Last" in page.text("#last") and page.image != image)
    assert answers_of(page) == {image: "a, b"}


def test_a_stale_tab_is_told_of_the_newer_answer_and_may_insist(two_tabs):
    tab, image = two_tabs
    tab(0).press("3")
    tab(0).wait_for("#last", "Last")
    page = tab(1)
    page.press("-")
    page.wait_for("#notice-conflict", "newer answer, “a, b”")
    page.click("#notice-conflict button")
    page.wait(lambda: answers_of(page) == {image: "(unknown)"})


def test_undo_in_a_grid_reaches_only_what_is_on_show(project, open_page):
    page = open_page(project / "run", "browse")
    page.click(".tile .select")
    page.press("3")
    page.wait(lambda: answers_of(page))
    page.go("answers")
    assert page.tiles
    assert page.find("#grid-undo:disabled")


@pytest.mark.parametrize("is_tab_closed", [False, True])
def test_a_held_answer_survives_a_restart(is_tab_closed, project, browser):
    run = project / "run"
    with listening(run, 0) as listener, serving(Session(run), listener) as address:
        page = Page(browser, SimpleNamespace(address=address), "teach")
        image = page.image
    page.press("new")
    page.click("#new-class")
    page.wait_for("#notices", "1 answer will be saved")
    if is_tab_closed:
        browser.get("about:blank")
    with listening(run, 0) as listener, serving(session := Session(run), listener) as new_address:
        assert new_address != address
        if is_tab_closed:
            page = Page(browser, SimpleNamespace(address=new_address), "teach")
        page.wait_for(*(("#left", "1 labelled") if is_tab_closed else ("#notices", "has every answer from this tab")))
        assert session.run.answers().given == {image: "new"}
        assert browser.execute_script("return localStorage.length") == 0


def test_the_keys_work_after_arriving_by_keyboard_and_on_an_enlarged_image(project, open_page):
    page = open_page(project / "run")
    page.find("nav [href='#teach']").send_keys(Keys.ENTER)
    first = page.image
    page.press(Keys.ENTER)
    page.wait_for("#left", "1 labelled")
    second = page.image
    page.press("+")
    assert page.find("#viewer[open]")
    page.press("3")
    page.wait_for("#left", "2 labelled")
    assert not page.find("#viewer[open]")
    assert list(answers_of(page)) == [first, second]
    assert answers_of(page)[second] == "a, b"

    page.go("browse")
    tiles = page.tiles
    page.find(".tile .select").send_keys(Keys.RIGHT, Keys.SPACE)
    page.press("a, ", Keys.ENTER)
    page.wait(lambda: answers_of(page).get(tiles[1]) == "a, b")
    page.press(Keys.RIGHT, "+", "-")
    page.wait(lambda: answers_of(page).get(tiles[2]) == "(unknown)")


@pytest.mark.parametrize("fault", ["hung", "dead"])
def test_a_silent_server_is_reported_and_gets_the_answer_when_it_returns(project, open_page, monkeypatch, fault):
    page, returned = open_page(project / "run", "teach"), threading.Event()
    first, record = page.image, page.served.session.record
    monkeypatch.setattr(page.served.session, "record", lambda changes: returned.wait() and record(changes))
    page.network(offline=fault == "dead")
    page.press("3")
    page.wait_for("#notices", "1 answer will be saved when it does")
    page.press("3")
    assert "not taken" in page.text("#hint")
    assert not answers_of(page)
    returned.set(), page.network()
    page.wait_for("#left", "1 labelled")
    assert answers_of(page) == {first: "a, b"}
    assert not page.text("#notices")


def test_on_a_phone_an_answer_that_cannot_be_saved_is_asked_again_in_view_of_the_error(project, open_page):
    page = open_page(project / "run", "teach")
    metrics = {"width": 390, "height": 700, "deviceScaleFactor": 1, "mobile": True}
    page.browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
    first = page.image
    (project / "run/label-answers.csv").mkdir()
    page.click(".class button")
    page.wait_for("#notices", "label-answers.csv")
    assert page.image == first
    parts = [page.find(selector).rect for selector in ("#notices", "#image", ".class:last-child", "#unknown")]
    edges = [edge for part in parts for edge in (part["y"], part["y"] + part["height"])]
    assert edges == sorted(edges)
    assert edges[-1] <= 700
    assert parts[1]["height"] > 120
    assert page.browser.execute_script("return document.documentElement.scrollWidth") == 390
    page.find("#question .brightness").send_keys(Keys.END)
    assert page.find("#image").value_of_css_property("filter") == "brightness(8)"


def test_of_a_thousand_classes_each_keeps_its_key_and_is_found_by_its_start(open_page, tmp_path):
    torch.manual_seed(0)
    names = ["no_overtaking", "priority_next", "no_vehicles", "priority_road", *(f"Kind_{n}" for n in range(996))]
    network = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(24 * 24 * 3, 8), torch.nn.Linear(8, 1000))
    pixels = shape_images(30, seed=0)[0]
    acclimate.adapt(acclimate.wrap(network, names), pixels, tmp_path, method="shot", epochs=1)
    page = open_page(tmp_path, "teach", images=pixels)

    def keys():
        return page.browser.execute_script(
            "return [...document.querySelectorAll('.class button')].map(b => b.innerText)"
        )

    first_keys = keys()
    for typed in (["nove"], ["priority_r"], ["kind 73", Keys.DOWN]):
        assert page.image
        page.press(*typed, Keys.ENTER)
    assert page.image
    page.press("x", Keys.BACKSPACE, "0")
    assert page.image
    ActionChains(page.browser).key_down(Keys.SHIFT).send_keys("1").key_up(Keys.SHIFT).perform()
    page.wait_for("#left", "5 labelled")
    tenth, eleventh = (text.split()[1] for text in first_keys[9:11])
    assert list(answers_of(page).values()) == ["no_vehicles", "priority_road", "Kind_730", tenth, eleventh]
    page.go("check")
    assert keys() == first_keys
    assert not page.errors()
