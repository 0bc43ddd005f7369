import shutil

import pytest
from cameras import day, labelled_by
from page_fixtures import _chromium, browser, open_page, serve  # noqa: F401
from support import grainy, shape_images, tiny_timm

import acclimate


@pytest.fixture(scope="session")
def original(tmp_path_factory, _session_cache):
    """A small CNN that knows the bars in good light, with a profile."""
    folder = tmp_path_factory.mktemp("original")
    tiny_timm(folder / "teacher")
    source = labelled_by(*grainy(*shape_images(150, seed=0)))
    model = acclimate.train(source, backbone="small-cnn", image_size=16, epochs=6, profile=False)
    acclimate.profile(model, source, folder / "model", teacher=folder / "teacher")
    return folder / "model"


@pytest.fixture(scope="session")
def _deployed(original, tmp_path_factory):
    return acclimate.deploy(original, tmp_path_factory.mktemp("deployed") / "line").path


@pytest.fixture
def deployment(_deployed, tmp_path):
    return shutil.copytree(_deployed, tmp_path / "line")


@pytest.fixture(scope="session")
def _waiting(_deployed, tmp_path_factory):
    root = tmp_path_factory.mktemp("waiting")
    images = day(root / "today", "washed", seed=1)
    acclimate.update(shutil.copytree(_deployed, root / "line"), images, site="dock")
    shutil.rmtree(images)
    return root / "line"


@pytest.fixture
def waiting(_waiting, tmp_path):
    """A deployment that has moved, whose candidate for “dock” waits. The day's images are deleted."""
    return shutil.copytree(_waiting, tmp_path / "line")
