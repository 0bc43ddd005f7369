import csv

import numpy as np
import torch
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.support.ui import WebDriverWait
from support import shape_images, write_folders

import acclimate


class Page:
    def __init__(self, browser, served):
        self.browser, self.served = browser, served
        browser.set_window_size(1280, 800)
        browser.get(served.address)
        self.wait_for("#left", "labelled")

    def text(self, selector):
        return self.browser.execute_script("return document.querySelector(arguments[0])?.innerText ?? ''", selector)

    def wait_for(self, selector, words):
        WebDriverWait(self.browser, 60, 0.02).until(lambda _: words in self.text(selector))

    def press(self, *keys):
        ActionChains(self.browser, duration=0).send_keys(*keys).perform()

    def click(self, selector):
        self.browser.find_element("css selector", selector).click()

    @property
    def image(self):
        return self.browser.find_element("id", "image").get_attribute("src").rpartition("/")[2]

    def answer_truly(self, count):
        for done in range(start := int(self.text("#left").split()[0]) + 1, start + count):
            self.press(str(self.served.truth(self.image) + 1))
            self.wait_for("#left", f"{done} ")


def test_teach_update_and_check_with_the_keyboard(project, serve, browser):
    page = Page(browser, served := serve(project / "run"))
    assert all(name in page.text("#classes") for name in served.session.result.classes)
    page.answer_truly(10)
    assert page.text("#left") == "10 labelled, 38 to go" and browser.title == "acclimate label"
    assert browser.execute_script("return document.querySelectorAll('.class img').length") >= 3

    mistaken = page.image
    page.press(Keys.ENTER, Keys.LEFT)
    WebDriverWait(browser, 60).until(lambda _: page.image == mistaken)
    page.press(Keys.RIGHT, "-")
    WebDriverWait(browser, 60).until(lambda _: len(served.session.state()["teach"]["answered"]) == 12)
    browser.refresh()
    page.wait_for("#left", "10 labelled")
    rows = list(csv.DictReader((project / "run/label-answers.csv").read_text().splitlines()))
    assert [(row["content_hash"] == mistaken, row["label"]) for row in rows[10:]] == [(True, ""), (False, "(unknown)")]

    page.click("#update")
    WebDriverWait(browser, 120).until(lambda _: browser.find_element("id", "report").is_displayed())
    browser.switch_to.frame("report")
    WebDriverWait(browser, 60).until(lambda _: "your labels" in browser.page_source)
    browser.switch_to.default_content()

    page.click("#tab-check")
    page.press(Keys.ENTER)
    page.answer_truly(3)
    assert "more answers will settle it" in page.text("#conclusion") or "too close" in page.text("#conclusion")
    page.answer_truly(17)
    assert page.text("#conclusion").startswith("Settled: the adapted model is better") and not page.text(".picked")
    assert "20 images" in page.text("#caveat") and not page.text("#error:not([hidden])")
    assert not [entry for entry in browser.get_log("browser") if entry["level"] == "SEVERE"]


def test_a_thousand_classes_are_found_by_typing(serve, browser, tmp_path):
    torch.manual_seed(0)
    network = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(24 * 24 * 3, 8), torch.nn.Linear(8, 1000))
    model, pixels = acclimate.wrap(network, [f"Kind_{number}" for number in range(1000)]), shape_images(30, seed=0)[0]
    acclimate.adapt(model, pixels, tmp_path, method="shot", epochs=1)
    page = Page(browser, serve(tmp_path, images=pixels))
    page.press("kind 73")
    assert page.text(".picked").strip() == "Kind_73"
    page.press(Keys.DOWN, Keys.ENTER)
    page.wait_for("#left", "1 labelled")
    assert ",Kind_173," in (tmp_path / "label-answers.csv").read_text()


def test_an_answer_that_cannot_be_saved_is_asked_again(project, serve, browser):
    page = Page(browser, serve(project / "run"))
    first = page.image
    (project / "run/label-answers.csv").mkdir()
    page.press("1")
    page.wait_for("#error", "label-answers.csv")
    assert page.image == first


def test_a_search_counts_its_finds_and_the_check_gives_the_recall(shapes, serve, browser, tmp_path):
    pixels, labels = shape_images(180, seed=1)
    # Grain sets the frames apart, which would otherwise count as a few scenes.
    pixels = (pixels + np.random.default_rng(0).normal(0, 40, pixels.shape)).clip(0, 255).astype(np.uint8)
    is_kept = (labels != 2) | (np.arange(180) < 24)
    images = write_folders(tmp_path / "images", pixels[is_kept], labels[is_kept])
    acclimate.adapt(shapes.model, images, tmp_path / "run", source=shapes.source, teacher=None, find="slant")
    page = Page(browser, serve(tmp_path / "run"))
    assert page.text("#left") == "0 labelled, 0 found, 48 to go" and "likeliest finds" in page.text("#help")
    page.answer_truly(14)
    assert page.text("#left") == "14 labelled, 8 found, 34 to go"

    page.click("#update")
    WebDriverWait(browser, 120).until(lambda _: browser.find_element("id", "report").is_displayed())
    browser.switch_to.frame("report")
    WebDriverWait(browser, 60).until(lambda _: "8 of the 8 finds" in browser.page_source)
    assert browser.find_element("css selector", "#trade img").size["width"] > 300
    browser.switch_to.default_content()

    page.click("#tab-check")
    page.answer_truly(10)
    assert "Recall after\t100%" in page.text("#figure-rows") and "Of 1,000 others, it stops" in page.text("#conclusion")
    assert not [entry for entry in browser.get_log("browser") if entry["level"] == "SEVERE"]
