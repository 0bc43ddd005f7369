"""The fixtures that serve the labelling page, and open it in a browser."""

import csv
import json
import socket
import urllib.error
import urllib.request
from contextlib import ExitStack

import pytest
from pages import Page, chromium
from support import give, path_of

from acclimate._label.command import serving
from acclimate._label.session import Session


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
