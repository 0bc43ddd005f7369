import os
import shutil

import numpy as np
import pytest
from page_fixtures import _chromium, browser, open_page, serve  # noqa: F401
from PIL import Image
from support import SHAPES, grainy, shape_images, write_folders

import acclimate

# Windows allows no angle brackets in the name of a folder.
NAMES = ["<img src=x onerror=document.title=1>" if os.name == "posix" else "&lt;img&gt;", "=1+1", "a, b"]


@pytest.fixture(scope="session")
def _project(tmp_path_factory, _session_cache):
    """TIFF images, and a model that has two of its classes the wrong way round."""
    root = tmp_path_factory.mktemp("labelling")
    write_folders(root / "source", *shape_images(90, seed=0), names=[NAMES[1], NAMES[0], NAMES[2]])
    for file in write_folders(root / "project/images", *shape_images(90, seed=1), names=NAMES).glob("*/*"):
        Image.open(file).save(file.with_suffix(".tiff")), file.unlink()
    model = acclimate.train(root / "source", backbone="small-cnn", image_size=16, epochs=4)
    acclimate.adapt(model, root / "project/images", root / "project/run", teacher=None, tune="head", epochs=4)
    return (root / "project").rename(root / "moved")


@pytest.fixture
def project(_project, tmp_path):
    return shutil.copytree(_project, tmp_path / "project")


@pytest.fixture(scope="session")
def _misled(shapes, tmp_path_factory):
    """A good model, and a run that wrong labels have made worse."""
    root = tmp_path_factory.mktemp("misled")
    pixels, labels = grainy(*shape_images(90, seed=1))
    write_folders(root / "images", pixels, labels)
    wrong = np.array(SHAPES)[(labels[:18] + 1) % 3]
    labelled = pixels[:18], wrong
    acclimate.adapt(shapes.model, root / "images", root / "run", labelled=labelled, teacher=None, tune="head")
    return root


@pytest.fixture
def misled(_misled, tmp_path):
    return shutil.copytree(_misled, tmp_path / "misled")
