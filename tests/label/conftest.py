import json
import shutil
import socket
import urllib.error
import urllib.request
from contextlib import ExitStack
from pathlib import Path

import pytest
from PIL import Image
from support import shape_images, write_folders

import acclimate
from acclimate._label.command import serving
from acclimate._label.session import Session

NAMES = ["<img src=x onerror=document.title=1>", "=1+1", "a, b"]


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


class Served:
    def __init__(self, session, address):
        self.session, self.address = session, address

    def truth(self, image):
        name = self.session.images.names[self.session.places[image]]
        return self.session.result.classes.index(Path(name).parent.name)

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
