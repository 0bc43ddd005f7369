import csv
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import SHAPES, give, path_of, shape_images, updated

import acclimate
from acclimate._label.session import Session

QUICK = {"teacher": None, "tune": "head", "epochs": 2}


class Camera:
    """Writes each day's pictures over the day before's, under the same names."""

    def __init__(self, folder):
        self.folder, self.truth = folder, {}

    def day(self, seed, count=60, shifted=True):
        shutil.rmtree(self.folder, ignore_errors=True)
        self.folder.mkdir(parents=True)
        pixels, labels = shape_images(count, seed, shifted)
        self.truth = {}
        for number, row in enumerate(np.random.default_rng(seed).permutation(count)):
            Image.fromarray(pixels[row]).save(self.folder / f"{number:03}.png")
            self.truth[f"{number:03}.png"] = SHAPES[labels[row]]
        return self.folder

    def answer(self, session, count, mode="teach"):
        for _ in range(count):
            image = session.state()[mode]["queue"][0]["id"]
            give(session, mode, image, self.truth[path_of(session, image).name])

    def fill_in(self, table, count):
        rows = list(csv.DictReader(table.read_text().splitlines()))
        for row in rows[:count]:
            row["label"] = self.truth[Path(row["path"]).name]
        with table.open("w", newline="") as file:
            writer = csv.DictWriter(file, rows[0])
            writer.writeheader()
            writer.writerows(rows)
        return table


@pytest.fixture(scope="session")
def workplace(tmp_path_factory):
    """A run records absolute paths, so one that is made once can be used again only in the same folder."""
    return tmp_path_factory.mktemp("sites")


@pytest.fixture
def camera(workplace, monkeypatch):
    shutil.rmtree(workplace / "project", ignore_errors=True)
    (workplace / "project").mkdir()
    monkeypatch.chdir(workplace / "project")
    return Camera(Path("today"))


@pytest.fixture
def quick():
    return dict(QUICK)


@pytest.fixture
def update():
    """Press Update, and wait."""

    return updated


@pytest.fixture
def labelled_run(shapes, camera, quick, update, workplace):
    """`run`, on the first day's pictures, updated with ten answers."""
    today, saved = camera.day(1), workplace / "labelled-run"
    if saved.exists():
        return Session(shutil.copytree(saved, Path("run")))
    acclimate.adapt(shapes.model, today, "run", **quick)
    camera.answer(session := Session(Path("run")), 10)
    assert not update(session)["error"]
    shutil.copytree("run", saved)
    return session
