"""What can be seen on the page can be corrected there."""

import numpy as np
import torch
from pages import id_of
from selenium.webdriver import ActionChains, Keys
from support import accuracy, give, grainy, shape_images, write_folders

import acclimate
from acclimate._core.evidence import Evidence, Opinion
from acclimate._core.space import Space
from acclimate._core.unknown import find_unknowns


def test_a_group_is_renamed_from_the_report_and_the_check_is_untouched(project, open_page):
    page = open_page(project / "run")
    wrong, other, _ = (name for name in sorted(page.served.session.run.result.classes))
    page.wait_for("#verdict h1", "Keep")
    page.click(".typical img")
    assert page.find("#viewer[open]")
    page.press(Keys.ESCAPE)
    for name, true_name in ((wrong, other), (other, wrong)):
        page.go("result")
        page.click(f"h3 [data-class='{name}']")
        page.wait(lambda: page.screen == "browse")
        assert {page.served.truth(image) for image in page.tiles} == {true_name}
        page.click("#select-all")
        page.click(f"#classes button[title='{true_name}']")
    page.wait(lambda: len({row["label"] for row in page.served.rows()}) == 2)
    labelled = {row["content_hash"] for row in page.served.rows() if row["how"] == "bulk"}
    assert len(labelled) > 30
    assert labelled.isdisjoint(page.served.session.run.sample.reserved)
    page.update()
    assert accuracy(project / "run", project / "images") > 0.9
    assert page.served.record["labels"] == len(labelled)
    assert acclimate.load(project / "run")._memory.bulk == set(map(bytes.fromhex, labelled))
    assert page.served.session.state()["check"]["goal"]
    assert not page.errors()


def test_a_slip_is_pointed_out_and_changed_in_place(misled, shapes, open_page):
    acclimate.adapt(shapes.model, misled / "images", misled / "good", teacher=None, tune="head")
    page = open_page(misled / "good", "teach")
    slip, served = page.image, page.served
    page.click(f"#classes button[title='{next(name for name in ('down', 'slant') if name != served.truth(slip))}']")
    page.wait_for("#last", "Last")
    assert id_of(page.find("#last img")) == slip
    served.teach_truly(11)
    page.browser.refresh()
    page.wait_for("#contradicted", "1")
    page.click("#last")
    assert len(page.tiles) == 12
    assert page.tiles[0] == slip
    assert f"looks like {served.truth(slip)}" in page.text(".tile.contradicted")

    page.click(".tile .select")
    page.click(f"#classes button[title='{served.truth(slip)}']")
    page.wait(lambda: not page.text("#contradicted"))
    assert [(row["label"], row["how"]) for row in served.rows()] == [
        (served.truth(row["content_hash"]), "asked") for row in served.rows()
    ]
    tiles = page.find_all(".tile .select")
    ActionChains(page.browser).click(tiles[1]).key_down(Keys.SHIFT).click(tiles[4]).key_up(Keys.SHIFT).perform()
    page.click("#take-back")
    page.wait(lambda: len(served.rows()) == 8)
    page.press(Keys.LEFT)
    page.wait(lambda: len(served.rows()) == 12)
    assert {row["how"] for row in served.rows()} == {"asked"}


def test_none_of_these_teaches_rejection_and_a_group_of_unknowns_becomes_a_class(shapes, open_page, tmp_path):
    def with_strangers(folder, seed):
        pixels, labels = shape_images(120, seed=seed)
        # A bright square, which is none of the three lines.
        pixels[90:], labels[90:] = 20, 3
        for row, (top, left) in enumerate(np.random.default_rng(seed).integers(0, 11, (30, 2)), 90):
            pixels[row, top : top + 14, left : left + 14] = 230
        pixels, labels = grainy(pixels, labels)
        return write_folders(tmp_path / folder, pixels, labels, ["across", "down", "slant", "square"])

    images, later, run = with_strangers("images", 1), with_strangers("later", 2), tmp_path / "run"
    acclimate.adapt(shapes.model, images, run, teacher=None, tune="head")
    page = open_page(run, "teach")
    # The models differ only on squares, which neither gets right.
    for image in page.served.session.run.view(page.served.session.run.answers()).status.judgement.waiting[:8]:
        give(page.served.session, "teach", image, page.served.truth(image).replace("square", "(unknown)"))
    assert acclimate.confirm(run).confirmed is False
    page.browser.refresh()
    page.wait_for("#conclusion", "Refuted")
    page.answer_truly(12)
    nones = [row["path"] for row in page.served.rows() if row["label"] == "(unknown)"]
    kinds = "".join("x" if row["path"] in nones else "." for row in page.served.rows()[8:])
    assert "xxxxx" not in kinds
    assert page.text("#left").startswith("20 labelled")
    page.click("#notice-offer button")
    page.update()
    assert set(acclimate.predict(run, nones).labels) == {"(unknown)"}
    assert acclimate.predict(run, later / "square").labels.count("(unknown)") > 24
    assert not set(nones) & {line.split(",")[0] for line in (run / "label-next.csv").read_text().splitlines()}

    page.go("result")
    page.click("[data-group='1']")
    page.wait(lambda: page.screen == "browse")
    kinds = [page.served.truth(image) for image in page.tiles]
    assert kinds.count("square") > len(kinds) / 2
    page.click("#select-all")
    for kind, box in zip(kinds, page.find_all(".tile .select"), strict=True):
        if kind != "square":
            box.click()
    page.press("square", Keys.ENTER)
    assert "square" not in {row["label"] for row in page.served.rows()}
    page.click("#new-class")
    # A square in another group was called "none of these" before there was such a class.
    page.wait_for("#notice-revisit", "before “square” was a class")
    page.click("#notice-revisit button")
    page.wait(lambda: page.screen == "answers")
    assert {page.served.truth(image) for image in page.tiles} == {"square"}
    page.click("#select-all")
    page.click("#classes [title=square]")
    page.wait(lambda: not page.text("#notices"))
    page.served.teach_truly(12)
    page.update()
    assert acclimate.load(run).classes == ["across", "down", "slant", "square", "(unknown)"]
    assert acclimate.predict(run, later / "square").labels.count("square") > 21
    assert accuracy(run, later) > 0.8
    assert acclimate.load(run / "unadapted-model").classes == ["across", "down", "slant"]
    assert not page.errors()
    # The new class is the model's own from now on.
    assert accuracy(acclimate.adapt(run, later, teacher=None, tune="head").model, later) > 0.8


def test_a_few_labels_of_a_new_class_keep_its_other_images_from_being_unknown():
    generator, kinds = torch.Generator().manual_seed(0), torch.arange(200) % 5
    # Three known classes, a varied new one, and strangers. The last two look like nothing in the source.
    spreads = torch.tensor([0.2, 0.2, 0.2, 0.5, 0.2])[kinds, None]
    features = 3 * torch.eye(64)[kinds] + spreads * torch.randn(200, 64, generator=generator)
    logits = torch.cat([features[:, :3], features[:, :3].mean(1, keepdim=True) - 1], 1)
    rows, nones = torch.arange(20)[kinds[:20] < 4], torch.arange(20)[kinds[:20] == 4]
    known = {"likeness": torch.where(kinds < 3, 0.9, 0.0), "unknown_rows": nones}
    evidence = Evidence((Opinion("model", logits, "model"),), Space(features), rows, kinds[rows], **known)
    rejected = find_unknowns(evidence).rejected.float()
    assert rejected[kinds == 3].mean() < 0.2
    assert rejected[kinds == 4].mean() > 0.9


def test_making_a_class_of_one_kind_of_stranger_leaves_the_other_kind_unknown():
    generator, kinds = torch.Generator().manual_seed(0), torch.arange(200) % 5
    # The two kinds of stranger are more like each other than like any known class.
    features = 3 * torch.eye(64)[kinds] + 0.2 * torch.randn(200, 64, generator=generator)
    features[kinds >= 3, 10] += 1.5
    logits = torch.cat([features[:, :3], features[:, :3].mean(1, keepdim=True) - 1], 1)
    rows = torch.arange(100)[kinds[:100] < 4]
    likeness = torch.where(kinds < 3, 0.9, 0.0)
    evidence = Evidence((Opinion("model", logits, "model"),), Space(features), rows, kinds[rows], likeness=likeness)
    unknown = find_unknowns(evidence).clear.float()
    assert unknown[kinds == 3].mean() < 0.1
    assert unknown[kinds == 4].mean() > 0.9


def test_a_group_is_renamed_twice_and_a_mistyped_class_is_mended_or_removed(project, open_page):
    page = open_page(project / "run", "browse")
    count, rows = len(page.tiles), page.served.rows
    page.click("#select-all")
    page.click("#classes [title='a, b']")
    page.click("#select-all")
    page.press("sqare")
    page.click("#new-class")
    page.wait(lambda: [row["label"] for row in rows()] == ["sqare"] * count)

    page.go("options")
    page.find("#new-class-rows input").send_keys(Keys.CONTROL, "a", Keys.NULL, "square", Keys.ENTER)
    page.wait(lambda: [row["label"] for row in rows()] == ["square"] * count)
    page.wait_for("#sought", "square")
    assert "sqare" not in page.text("#sought")
    page.click("#new-class-rows button:last-of-type")
    page.wait(lambda: "square" not in page.text("#sought"))
    assert [row["label"] for row in rows()] == ["(unknown)"] * count


def test_an_error_in_the_options_goes_once_it_is_mended(project, open_page):
    page = open_page(project / "run", "options")
    page.find("#option-rate").send_keys(Keys.CONTROL, "a", Keys.NULL, "0", Keys.TAB)
    page.wait_for("#notices", "over 0%")
    page.find("#option-rate").send_keys(Keys.CONTROL, "a", Keys.NULL, "20", Keys.TAB)
    page.wait(lambda: not page.text("#notices"))
    assert page.served.session.state()["options"]["false_alarms"] == 0.2
