"""An update that fails, is cancelled, loses its connection or is killed."""

import json
import subprocess
import sys
import threading
import time
import urllib.request

import pytest
from support import give

from acclimate._adapt import prepare
from acclimate._label.session import Session


def files_in(run):
    return {path: path.read_bytes() for path in run.rglob("*.safetensors")}


@pytest.fixture
def taught(project):
    session = Session(project / "run")
    give(session, "teach", session.state()["teach"]["queue"][0]["id"], "a, b")
    return project / "run"


@pytest.fixture
def gate(monkeypatch):
    """Each update waits before its learning until the test lets it through."""
    gate, recognise = threading.Semaphore(0), prepare.recognise
    monkeypatch.setattr(prepare, "recognise", lambda *given: gate.acquire(timeout=120) and recognise(*given))
    return gate


def test_a_failure_is_explained_and_stays_in_view(taught, open_page):
    (taught / ".given-model/weights.safetensors").write_bytes(b"damaged")
    before, page = files_in(taught), open_page(taught, "options")
    page.click("#update")
    page.wait_for("#notices", "does not match its checksum")
    page.go("teach")
    page.answer_truly(1)
    assert "The model was not updated" in page.text("#notices")
    assert files_in(taught) == before
    page.click("#notice-update button")
    assert not page.text("#notices")
    assert page.text("#update-step") == "The update failed"


def test_an_update_can_be_cancelled_and_outlives_a_dropped_connection(taught, open_page, gate):
    before, page = files_in(taught), open_page(taught, "teach")
    page.click("#update")
    page.wait_for("#update-step", "Looking at the images")
    assert 0 < float(page.find("#update-bar").get_attribute("value")) < 0.5
    page.click("#cancel")
    page.wait_for("#update-step", "Cancelling")
    gate.release()
    page.wait_for("#update-step", "Cancelled")
    assert files_in(taught) == before
    assert not (taught / ".unfinished").exists()

    page.click("#update")
    page.wait_for("#update-step", "Looking at the images")
    page.network(offline=True)
    page.wait_for("#notices", "the update may have stopped")
    gate.release(), page.network()
    page.wait_for("#update-step", "Updated")
    assert page.screen == "teach"
    assert not page.text("#notices")
    assert page.served.record["labels"] == 1


def test_a_command_that_is_killed_in_an_update_has_lost_nothing_and_says_so(project, open_page):
    run, opener = project / "run", urllib.request.build_opener(urllib.request.ProxyHandler({}))
    before = files_in(run)
    command = [sys.executable, "-m", "acclimate", "label", run, "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            address = server.stdout.readline().strip()
            image = json.load(opener.open(f"{address}state"))["teach"]["queue"][0]["id"]
            answer = {"mode": "teach", "changes": [{"image": image, "label": "a, b"}]}
            opener.open(f"{address}answers", json.dumps(answer).encode())
            opener.open(f"{address}update", b"{}")
            while not (run / ".unfinished/job.json").exists():
                assert json.load(opener.open(f"{address}progress"))["is_running"]
                time.sleep(0.01)
        finally:
            server.kill()
    assert address.startswith("http://127.0.0.1:")
    assert files_in(run) == before
    page = open_page(run, "teach")
    page.wait_for("#notices", "It was interrupted")
    assert page.text("#left").startswith("1 labelled")
    page.update()
    assert not page.text("#notices")
    assert page.served.record["labels"] == 1
