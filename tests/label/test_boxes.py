"""The page on a detector's boxes: each is shown in its frame, and may be called a false detection."""

import io
import shutil

import numpy as np
import pytest
from box_files import as_table, write_detections
from PIL import Image

import acclimate
from acclimate._data.places import Place


@pytest.fixture
def run(tmp_path):
    """Of a detector with one class, on 16-bit frames. Each has a range of its own, and one is far brighter."""
    detected, _ = write_detections(tmp_path, 0, "bar")
    for number in range(5):
        grey = np.asarray(Image.open(tmp_path / f"f{number}.png").convert("L"), dtype=np.uint16)
        Image.fromarray(grey * (4 if number else 16)).save(tmp_path / f"f{number}.png")
    table = as_table(tmp_path, detected)
    return acclimate.adapt(table, table, tmp_path / "run", backbone="small-cnn", teacher=None).path


def test_a_box_is_outlined_in_a_frame_that_looks_like_its_crop(run, serve):
    served = serve(run)
    image, name = next(pair for pair in served.session.run.pictures.paths.items() if "f1.png" in pair[1])
    crop, frame = (Image.open(io.BytesIO(served.fetch(f"{kind}/large/{image}")[1])) for kind in ("images", "frames"))
    left, top, right, bottom = (round(corner * 1400 / 131) for corner in Place.of(name).box)
    assert np.mean(frame.crop((left, top, right, bottom))) == pytest.approx(np.mean(crop), abs=2)
    assert frame.getpixel((right + 3, (top + bottom) // 2)) == pytest.approx((255, 255, 0), abs=40)
    shutil.copy(run.parent / "f2.png", run.parent / "f1.png")
    assert served.fetch(f"frames/large/{image}")[0] == 404
    (run.parent / "f1.png").unlink()
    assert served.fetch(f"frames/large/{image}")[0] == 404


def test_a_false_detection_is_called_that_and_needs_no_option(run, open_page):
    page = open_page(run, "teach")
    image = page.image
    assert page.find("#in-frame").get_dom_attribute("src").endswith(image)
    assert page.find("#in-frame").is_displayed()
    assert [row.text for row in page.find_all(".class span")] == ["bar"]
    assert "False detection" in page.text("#unknown")
    page.press("+")
    page.wait(lambda: page.find("#viewer-in-frame").is_displayed())
    page.press("-")
    page.wait_for("#last", "Last: false detection")
    assert [row["label"] for row in page.served.rows()] == ["(unknown)"]
    assert not page.text("#notices")
    page.go("answers")
    page.wait_for("#grid-source", "Answered with “False detection”")
    page.go("options")
    assert not page.find("#option-unknown").is_displayed()
    assert not page.errors()
