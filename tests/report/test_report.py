import base64
import csv
import re
import shutil
from pathlib import Path

import pytest
from pages import chromium
from PIL import ExifTags, Image
from support import posix_only, shape_images, write_folders

import acclimate
from acclimate._data.images import open_images
from acclimate._report.pictures import thumbnail

# Windows allows no such names for folders.
pytestmark = posix_only
NAMES = ["<img src=x onerror=document.title=1>", r"$\oops$ & co", "=1+1"]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    root = tmp_path_factory.mktemp("report")
    write_folders(root / "source", *shape_images(90, seed=0), names=NAMES)
    write_folders(root / '"><h1>target', *shape_images(60, seed=1, shifted=True), names=NAMES)
    (root / '"><h1>target' / "<b>empty.png").touch()
    model = acclimate.train(root / "source", backbone="small-cnn", image_size=16, epochs=4)
    return acclimate.adapt(model, root / '"><h1>target', root / "run", teacher=None, skip_bad=True)


@pytest.fixture
def browser():
    with chromium() as opened:
        yield opened


def test_the_page_in_a_browser(run, browser, tmp_path):
    browser.get(shutil.copy(run.path / "report.html", tmp_path / "alone.html").as_uri())
    ask = browser.execute_script
    first_screen, text = ask("return [document.querySelector('#verdict').innerText, document.body.textContent]")
    assert "unconfirmed" in first_screen.splitlines()[0]
    assert "--prior source" in text
    assert not re.search("--|RUN|namer|opinion|BatchNorm", first_screen)
    assert f"acclimate label {run.path}" in first_screen
    assert f"“site-1”, on {run.details['date'][:10]}" in first_screen
    assert all(
        line.split(", with `")[0] in " ".join(first_screen.split())
        for line in run.verdict.splitlines()
        if "/model is" not in line
    )
    assert "is not an accuracy" in text
    assert "only 60 images" in text
    assert "is not an accuracy" not in ask("return document.body.innerText")
    assert all(name in text for name in [*NAMES, "<b>empty.png"])
    assert browser.title == "acclimate report"
    assert ask("return document.querySelectorAll('h1, script').length") == 1
    sections = ask("return [...document.querySelectorAll('section')].map(s => s.id)")
    assert ask("return document.querySelector('#next-step').getBoundingClientRect().bottom < window.innerHeight")
    folders = {Path(path).name: Path(path).parent.name for path in run.predictions.paths}
    for row in browser.find_elements("css selector", ".of-adapted .class"):
        name, typical = row.find_element("tag name", "h3").text, row.find_elements("css selector", ".typical img")
        assert {name.startswith(folders[image.get_attribute("title")]) for image in typical} == {True}
    assert ask("return document.querySelectorAll('.of-adapted .doubtful img').length") == 9
    assert {"candidates", "recalls", "take", "changed", "map", "label-next", "skipped"} <= set(sections)
    assert ask("return document.querySelectorAll('#changed img').length") in range(1, 17)
    assert sections[0] == "changed"
    assert not re.search(r"[a-z]\.[A-Z]", ask("return document.querySelector('#recalls').innerText"))
    assert ask("return [...document.images].every(i => i.naturalWidth > 0 && i.src.startsWith('data:'))")
    legend = ask("return [...document.querySelectorAll('#map .legend li')].map(each => each.textContent.slice(2))")
    assert sorted(legend) == sorted(NAMES)
    for panel in browser.find_elements("css selector", "#map figure"):
        dots = [path.get_attribute("d").count("M") for path in panel.find_elements("tag name", "path")]
        assert sum(dots) == 60
    (picture := browser.find_element("css selector", ".of-adapted .typical img")).click()
    assert picture.size["width"] > 300
    for width in (1280, 500):
        browser.set_window_size(width, 900)
        assert ask("return document.documentElement.scrollWidth <= window.innerWidth")


def test_the_table_to_label_is_read_back_and_never_overwritten(run, tmp_path):
    folder = shutil.copytree(run.path, tmp_path / "run")
    rows = list(csv.DictReader((folder / "label-next.csv").read_text().splitlines()))
    for row in rows[:5]:
        row["label"] = Path(row["path"]).parent.name
    with (folder / "label-next.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    filled = (folder / "label-next.csv").read_text()
    again = acclimate.adapt(
        run.model, run.predictions.paths, folder, labelled=folder / "label-next.csv", teacher=None, force=True
    )
    assert again.details["inputs"]["labelled"].startswith("5 images")
    assert (folder / "label-next.csv").read_text() == filled
    assert rows[0]["path"] not in {
        row["path"] for row in csv.DictReader((folder / "label-next-2.csv").read_text().splitlines())
    }
    assert "'=1+1" in {row["label"] for row in csv.DictReader((folder / "predictions.csv").read_text().splitlines())}


def test_a_thumbnail_has_nothing_of_its_files_metadata(tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Artist] = "Jane Doe"
    Image.new("RGB", (200, 200)).save(tmp_path / "scan.jpg", comment="Jane Doe", xmp=b"Jane Doe", exif=exif)
    assert b"Jane Doe" not in base64.b64decode(thumbnail(open_images(tmp_path), 0).partition(",")[2])
