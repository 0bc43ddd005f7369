import csv
import json
import os
import shutil
import socket
import urllib.error
import urllib.request
from contextlib import ExitStack

import numpy as np
import pytest
from pages import Page, chromium
from PIL import Image
from support import SHAPES, give, grainy, path_of, shape_images, write_folders

import acclimate
from acclimate._label.command import serving
from acclimate._label.session import Session

# Windows allows no angle brackets in the name of a folder.
NAMES = ["<img src=x onerror=document.title=1>" if os.name == "posix" else "&lt;img&gt;", "=1+1", "a, b"]


@pytest.fixture(scope="session")
def _chromium():
    with chromium() as opened:
        yield opened


@pytest.fixture
def browser(_chromium):
    """One Chromium serves all the tests. Each page has a port of its own, and so shares nothing with the last."""
    _chromium.get_log("browser")
    yield _chromium
    _chromium.get("about:blank")
    _chromium.delete_network_conditions()
    _chromium.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})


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


class Served:
    def __init__(self, session, address):
        self.session, self.address = session, address

    def truth(self, image):
        return path_of(self.session, image).parent.name

    def teach_truly(self, count):
        """Without the browser, which waits for each image to have been seen."""
        for _ in range(count):
            give(self.session, "teach", image := self.session.state()["teach"]["queue"][0]["id"], self.truth(image))

    def rows(self, table="label-answers.csv"):
        path = self.session.folder / table
        return list(csv.DictReader(path.read_text().splitlines())) if path.exists() else []

    @property
    def record(self):
        return json.loads((self.session.folder / "run.json").read_text())

    def fetch(self, path, body=None, **headers):
        request = urllib.request.Request(self.address + path, body and json.dumps(body).encode(), headers)
        try:
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
                return response.status, response.read()
        except urllib.error.HTTPError as error:
            return error.code, error.read()


@pytest.fixture
def serve():
    with ExitStack() as stack:

        def start(run, **options):
            session, listener = Session(run, **options), stack.enter_context(socket.create_server(("127.0.0.1", 0)))
            return Served(session, stack.enter_context(serving(session, listener)))

        yield start


@pytest.fixture
def open_page(serve, browser):
    return lambda run, screen="", **options: Page(browser, serve(run, **options), screen)
