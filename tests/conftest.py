"""Settings and fixtures for every test. The environment is set before torch and the hub's client load."""

import os
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

os.environ["OMP_NUM_THREADS"] = "1"
os.environ["HF_HUB_OFFLINE"] = "1"
# No test may depend on what this machine has downloaded.
os.environ["HF_HUB_CACHE"] = str(Path(__file__).with_name("no-downloads"))

import pytest
from hypothesis import settings
from selenium import webdriver
from support import blobs, linear_model, shape_images, write_folders

import acclimate
from acclimate._adapt import plans
from acclimate._cli import main
from acclimate._frozen.held_out import by_image
from acclimate._host import collect_garbage_seldom, keep_freed_memory

# As the command does.
collect_garbage_seldom()
keep_freed_memory()
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")
_PRIVILEGE_NOT_HELD = 1314


@pytest.hookimpl(wrapper=True)
def _skipping_without_links():
    """Skip a test that needs a symbolic link, which Windows lets few users make."""
    try:
        return (yield)
    except OSError as error:
        if getattr(error, "winerror", None) == _PRIVILEGE_NOT_HELD:
            pytest.skip("needs symbolic links")
        raise


pytest_runtest_setup = pytest_runtest_call = _skipping_without_links


@pytest.fixture(scope="session", autouse=True)
def _session_cache(tmp_path_factory):
    os.environ["ACCLIMATE_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ACCLIMATE_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="session")
def shapes(tmp_path_factory, _session_cache):
    """Bars in three directions: a source, a washed-out and tinted target, and a small CNN trained on the source."""
    root = tmp_path_factory.mktemp("shapes")
    write_folders(root / "source", *shape_images(90, seed=0))
    write_folders(root / "target", *shape_images(60, seed=1, shifted=True))
    with pytest.MonkeyPatch.context() as patch:
        # Bars in one place pass for frames of one scene, and the tests need a model that has seen every place.
        patch.setattr("acclimate._api.train.by_scene", lambda data, _, *more: by_image(data, *more))
        acclimate.train(root / "source", root / "model", backbone="small-cnn", image_size=16, epochs=4, device="cpu")
    return SimpleNamespace(source=root / "source", target=root / "target", model=root / "model")


@pytest.fixture(scope="session")
def gaussians():
    """Four Gaussian classes that have all moved, and a linear classifier from before the move."""
    source = blobs(240, seed=0)
    target = blobs(240, seed=1, shift=1.0)
    return SimpleNamespace(source=source, target=target, model=linear_model(*source))


@pytest.fixture
def brief_teaching(monkeypatch):
    """`auto` trains for a tenth of its steps, in a test that does not ask what the model learns."""
    monkeypatch.setitem(plans._SHORT_RUN, "loop.min_steps", 1)


@pytest.fixture
def cli(capsys, monkeypatch):
    """Run the command in this process."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["acclimate", *map(str, arguments)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as stopped:
            main()
        out, err = capsys.readouterr()
        return SimpleNamespace(code=stopped.value.code, out=out, err=err)

    return run


@pytest.fixture
def firefox():
    """A headless browser."""
    binary = shutil.which("firefox-esr") or shutil.which("firefox")
    driver = shutil.which("geckodriver")
    if not (binary and driver):
        pytest.skip("needs Firefox and geckodriver on PATH")
    options = webdriver.FirefoxOptions()
    options.binary_location = binary
    options.add_argument("-headless")
    with webdriver.Firefox(options, webdriver.FirefoxService(driver)) as opened:
        yield opened
