"""`serve`, as its clients see it, on 127.0.0.1."""

import errno
import http.client
import io
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from types import SimpleNamespace

import numpy as np
import pytest
import tifffile
from cameras import pictures
from PIL import Image

import acclimate
from acclimate import Reading, UsageError
from acclimate._deploy import review_queue
from acclimate._deploy.review_queue import ReviewQueue
from acclimate._deployment_layout import deployment_of
from acclimate._engine.onnx_classifier import OnnxClassifier
from acclimate._models.review import Review
from acclimate._serve import gate, limits, models, sources
from acclimate._serve.gate import Access
from acclimate._serve.server import listening, serving

PIXELS, _ = pictures("usual", seed=5, count=6)
FORM = {"Content-Type": "multipart/form-data; boundary=cut"}
LONGEST_WAIT = 30


def encoded(pixels, kind="PNG", **options):
    content = io.BytesIO()
    Image.fromarray(pixels).save(content, kind, **options)
    return content.getvalue()


IMAGE = encoded(PIXELS[0])


def form(files, **fields):
    parts = [(f'name="image"; filename="{name}"', content) for name, content in files]
    parts += [(f'name="{name}"', value.encode()) for name, value in fields.items()]
    body = [f"--cut\r\nContent-Disposition: form-data; {head}\r\n\r\n".encode() + data for head, data in parts]
    return b"\r\n".join([*body, b"--cut--\r\n"])


class Client:
    def __init__(self, port):
        self.port = port

    def ask(self, path, body=None, headers=None):
        with closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=LONGEST_WAIT)) as connection:
            connection.request("GET" if body is None else "POST", path, body, headers or {})
            reply = connection.getresponse()
            text = reply.read().decode()
        content = json.loads(text) if reply.headers["Content-Type"] == "application/json" else text
        return SimpleNamespace(status=reply.status, headers=reply.headers, content=content)

    def predictions(self, body, headers=None, query=""):
        return self.ask(f"/predict{query}", body, headers).content["predictions"]

    def begin(self, start):
        connection = socket.create_connection(("127.0.0.1", self.port), LONGEST_WAIT)
        connection.sendall(start)
        return connection


@contextmanager
def service(model, token=None, keep=False):
    access = Access("127.0.0.1", token)
    with listening(access, 0) as listener, serving(model, deployment_of(model), keep, access, listener):
        yield Client(listener.getsockname()[1])


@pytest.fixture(scope="module")
def client(_deployed):
    with service(_deployed) as opened:
        yield opened


@pytest.fixture(scope="module")
def _reviewing(original, tmp_path_factory):
    """A deployment that sends every image to review."""
    model = acclimate.load(original)._succeeding(Review())
    return acclimate.deploy(model, tmp_path_factory.mktemp("reviewing") / "line").path


@pytest.fixture
def reviewing(_reviewing, tmp_path):
    return shutil.copytree(_reviewing, tmp_path / "line")


@pytest.fixture
def notices(monkeypatch):
    """Set whenever the service says something of its model."""
    said = threading.Event()
    monkeypatch.setattr(models, "say", lambda _: said.set())
    monkeypatch.setattr(models, "_SECONDS_BETWEEN_LOOKS", 0.005)
    return said


@pytest.fixture
def held(monkeypatch):
    """Makes predictions wait, from `hold()` until `released` is set."""
    state = SimpleNamespace(reached=threading.Event(), released=threading.Event())
    run = OnnxClassifier.run

    def waiting(*arguments):
        state.reached.set()
        state.released.wait(LONGEST_WAIT)
        return run(*arguments)

    state.hold = lambda: monkeypatch.setattr(OnnxClassifier, "run", waiting)
    yield state
    state.released.set()


def odd_files(folder):
    """One picture each as 12 bits in 16, transparent, turned by EXIF, and a float TIFF."""
    Image.fromarray(PIXELS[0, ..., 0].astype(np.uint16) * 16).save(folder / "deep.png")
    Image.fromarray(np.dstack([PIXELS[1], PIXELS[2, ..., 0]])).save(folder / "clear.png")
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(PIXELS[3]).save(folder / "turned.jpg", exif=exif)
    tifffile.imwrite(folder / "float.tif", PIXELS[4].astype(np.float32) / 255, photometric="rgb")
    return sorted(folder.iterdir())


def assert_same(served, expected):
    assert [row["label"] for row in served] == expected.labels
    np.testing.assert_allclose([row["confidence"] for row in served], expected.confidences, atol=1e-4)


def test_files_are_read_as_predict_reads_them(client, original, tmp_path):
    model = acclimate.load(original)
    files = odd_files(tmp_path)
    for file in files:
        as_curl_sends = {"Content-Type": "application/x-www-form-urlencoded"}
        assert_same(client.predictions(file.read_bytes(), as_curl_sends), model.predict(file))
    together = client.predictions(form((file.name, file.read_bytes()) for file in files), FORM)
    assert_same(together, model.predict(files))
    assert [row["path"] for row in together] == [file.name for file in files]


def test_one_requests_pixels_do_not_set_anothers_range(client):
    dim, bright = (encoded(PIXELS[0, ..., 0].astype(np.uint16) * factor) for factor in (4, 250))
    before = client.predictions(dim)
    client.predictions(bright)
    assert client.predictions(dim) == before


def test_the_reply_has_predicts_columns(client, original):
    reply = client.ask("/predict?top_k=2", form([("a#box=0,0,2,2.mp4", IMAGE)]), FORM).content
    assert reply["model_id"] == acclimate.load(original).id
    assert list(reply["predictions"][0]) == ["path", "label", "confidence", "label_2", "confidence_2"]
    assert reply["predictions"][0]["path"] == "a#box=0,0,2,2.mp4"


def test_a_model_is_exported_and_keeps_its_range_and_margin(original, tmp_path):
    classifier = acclimate.load(original)._classifier
    pixels = classifier.pixels.overruled_by(Reading(pixel_range=(0, 2000), margin=0.3))
    model = acclimate.Model(classifier.changed(pixels=pixels))
    model.save(tmp_path / "model")
    frame = tmp_path / "frame.png"
    Image.fromarray(np.hstack(PIXELS[..., 0]).astype(np.uint16) * 4).save(frame)
    boxes = [{"x1": 16, "y1": 0, "x2": 32, "y2": 16}, {"x1": 47.5, "y1": 2, "x2": 99, "y2": 14}]
    expected = model.predict([{"path": str(frame), **box} for box in boxes])
    with service(tmp_path / "model") as client:
        in_a_form = client.predictions(form([("frame.png", frame.read_bytes())], boxes=json.dumps(boxes)), FORM)
        in_the_query = client.predictions(frame.read_bytes(), query="?boxes=[[16,0,32,16],[47.5,2,99,14]]")
        assert client.predictions(frame.read_bytes(), query="?boxes=[]") == []
    assert_same(in_a_form, expected)
    assert_same(in_the_query, expected)
    assert [{key: row[key] for key in boxes[0]} for row in in_a_form] == boxes


REFUSED = {
    "nothing": (400, "", b"", {}),
    "text": (400, "", b"hello", {}),
    "cut off": (400, "", IMAGE[:99], {}),
    "PostScript": (400, "", encoded(PIXELS[0], "EPS"), {}),
    "one bad part": (400, "", form([("a.png", IMAGE), ("b.png", b"hello")]), FORM),
    "half a form": (400, "", form([("a.png", IMAGE)] * 2)[:-20], FORM),
    "misspelt option": (400, "?box=[[0,0,4,4]]", IMAGE, {}),
    "a box's digits": (400, '?boxes=["0044"]', IMAGE, {}),
    "box outside": (400, "?boxes=[[50,50,60,60]]", IMAGE, {}),
    "boxes of two frames": (400, "?boxes=[[0,0,4,4]]", form([("a.png", IMAGE)] * 2), FORM),
    "site of two lines": (400, "?site=a%0Ab", IMAGE, {}),
    "many parts": (413, "", form([("a.png", IMAGE)] * 65), FORM),
    "many boxes": (413, "", form([("a.png", IMAGE)], boxes=json.dumps([[0, 0, 4, 4]] * 501)), FORM),
    "many pixels": (413, "", b"P5 9000 9000 255\n", {}),
    "another name": (403, "", IMAGE, {"Host": "127.0.0.1.example"}),
    "a page": (403, "", IMAGE, {"Origin": "null"}),
}


@pytest.mark.parametrize("case", REFUSED)
def test_a_bad_request_is_refused_in_json(client, case):
    status, query, body, headers = REFUSED[case]
    reply = client.ask(f"/predict{query}", body, headers)
    assert (reply.status, reply.content["status"]) == (status, status)


def test_the_pixels_of_a_whole_request_are_limited(client, monkeypatch):
    monkeypatch.setattr(sources, "MOST_PIXELS_IN_ALL", 300)
    monkeypatch.setattr(sources, "MOST_PIXELS_IN_BOXES", 300)
    assert client.ask("/predict", form([("a.png", IMAGE)] * 2), FORM).status == 413
    assert client.ask("/predict?boxes=[[0,0,16,16],[0,0,16,16]]", IMAGE).status == 413


@pytest.mark.parametrize("body", [bytes(2**23), [bytes(2**20)] * 8], ids=["stated", "chunked"])
def test_a_client_that_sends_too_much_before_it_reads_gets_its_refusal(client, monkeypatch, body):
    monkeypatch.setattr(limits, "MOST_BODY_BYTES", 2**20)
    assert client.ask("/predict", body, {"Connection": "close"}).status == 413


def test_stalled_senders_hold_nobody_up_and_are_sent_away(client, monkeypatch):
    monkeypatch.setattr(limits, "MOST_WAITING", 1)
    monkeypatch.setattr(limits, "LONGEST_PAUSE", 0.4)
    monkeypatch.setattr(gate, "_LINGERING", 0)
    start = b"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: 99\r\n"
    with client.begin(start) as in_headers, client.begin(start + b"\r\nabc") as in_body:
        assert client.ask("/predict", IMAGE).status == 200
        assert in_body.recv(12) == b"HTTP/1.1 408"
        assert in_headers.recv(12) == b""


def test_overload_gets_503_while_health_answers(client, held, monkeypatch):
    monkeypatch.setattr(limits, "MOST_WAITING", 1)
    held.hold()
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(client.ask, "/predict", IMAGE)
        held.reached.wait(LONGEST_WAIT)
        refused = client.ask("/predict", IMAGE)
        health = client.ask("/health")
        held.released.set()
    assert (first.result().status, refused.status, health.status) == (200, 503, 200)
    assert refused.headers["Retry-After"] == "1"


def test_sixteen_connections_are_no_overload(client):
    with ThreadPoolExecutor(16) as pool:
        assert set(pool.map(lambda _: client.ask("/predict", IMAGE).status, range(64))) == {200}


def test_metrics_take_no_label_from_a_request(client):
    client.ask("/made-up")
    text = client.ask("/metrics").content
    assert 'acclimate_requests_total{route="other",status="404"}' in text
    assert "made-up" not in text


def test_large_uploads_and_boxes_stay_off_the_disk(client, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", os.devnull)
    frame = encoded(np.zeros((1200, 1200, 3), np.uint8), "BMP")
    boxes = json.dumps([[0, 0, 1200, 1200]] * 5)
    assert len(client.predictions(form([("frame.bmp", frame)], boxes=boxes), FORM)) == 5


def test_a_token_is_needed_once_there_is_one(_deployed):
    with service(_deployed, token="sesame") as client:
        assert client.ask("/metrics").status == 401
        assert client.ask("/predict", IMAGE, {"Authorization": "Bearer sesamé"}).status == 401
        assert client.ask("/predict", IMAGE, {"Authorization": "Bearer sesame", "Host": "line-3"}).status == 200


def test_no_other_address_is_bound_without_a_token(_deployed, monkeypatch):
    monkeypatch.setenv("ACCLIMATE_TOKEN", " ")
    monkeypatch.setattr(socket, "create_server", lambda *_, **__: pytest.fail("It began to listen."))
    with pytest.raises(UsageError, match="ACCLIMATE_TOKEN"):
        acclimate.serve(_deployed, host="0.0.0.0")


def test_a_promotion_and_a_rollback_drop_no_request(deployment, original, notices):
    model = acclimate.load(original)
    renamed = acclimate.select_classes(original, rename={name: name.upper() for name in model.classes})
    stopped = threading.Event()

    def keep_asking():
        replies = []
        while not stopped.wait(0.01):
            replies.append(client.ask("/predict", IMAGE).content)
        return replies

    with service(deployment) as client, ThreadPoolExecutor(1) as pool:
        asking = pool.submit(keep_asking)
        try:
            acclimate.deploy(renamed, deployment)
            notices.wait(LONGEST_WAIT)
            promoted = client.ask("/predict", IMAGE).content
            notices.clear()
            acclimate.history(deployment, back_to=model.id)
            notices.wait(LONGEST_WAIT)
            restored = client.ask("/predict", IMAGE).content
        finally:
            stopped.set()
    assert (promoted["model_id"], restored["model_id"]) == (renamed.id, model.id)
    assert promoted["predictions"][0]["label"] == restored["predictions"][0]["label"].upper()
    assert all(reply in (promoted, restored) for reply in asking.result())


def test_the_old_model_serves_on_if_the_new_one_cannot_be_opened(deployment, notices):
    with service(deployment) as client:
        before = client.predictions(IMAGE)
        (deployment / "current/model.onnx").write_bytes(b"damaged")
        os.utime(deployment / "current/model.json", (0, 0))
        assert notices.wait(LONGEST_WAIT)
        assert client.predictions(IMAGE) == before


def test_stopping_finishes_the_requests_in_hand(_deployed, held):
    with ThreadPoolExecutor(1) as pool, service(_deployed) as client:
        held.hold()
        reply = pool.submit(client.ask, "/predict", IMAGE)
        held.reached.wait(LONGEST_WAIT)
        threading.Timer(0.4, held.released.set).start()
    assert reply.result().status == 200


@pytest.mark.skipif(os.name != "posix", reason="needs SIGTERM")
def test_the_command_prints_its_address_needs_no_torch_and_stops_on_sigterm(_deployed):
    script = "import sys; sys.modules['torch._C'] = None; from acclimate._cli import main; main()"
    command = [sys.executable, "-c", script, "serve", _deployed, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            reply = Client(int(process.stdout.readline().rpartition(":")[2])).ask("/predict", IMAGE)
        finally:
            process.send_signal(signal.SIGTERM)
    assert (reply.status, process.returncode) == (200, 0)


def test_pictures_are_kept_only_when_asked(reviewing):
    with service(reviewing) as client:
        assert client.predictions(IMAGE)[0]["review"] is True
    assert not ReviewQueue(reviewing).folder.exists()
    frame = encoded(PIXELS[1], "TIFF")
    with service(reviewing, keep=True) as client:
        client.predictions(IMAGE, query="?site=dock")
        client.predictions(frame, query="?boxes=[[0,0,8,8]]")
        client.predictions(frame, query="?boxes=[[8,8,16,16]]")
    kept = {kept.path.suffix: kept for kept in ReviewQueue(reviewing).pictures()}
    assert (kept[".png"].path.read_bytes(), kept[".png"].sent.site) == (IMAGE, "dock")
    assert kept[".tif"].sent.boxes == ((0, 0, 8, 8), (8, 8, 16, 16))


def test_a_full_disk_fails_no_prediction(reviewing, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(review_queue, "write_bytes", full)
    with service(reviewing, keep=True) as client:
        assert client.ask("/predict", IMAGE).status == 200
    assert list(ReviewQueue(reviewing).folder.iterdir()) == []


def test_keeping_needs_a_deployment(original):
    with pytest.raises(UsageError, match="deployment"):
        acclimate.serve(original, keep_for_review=True)


def test_a_full_queue_spares_what_another_process_has_answered(tmp_path, monkeypatch):
    monkeypatch.setattr(review_queue, "MOST_PICTURES", 2)
    queue = ReviewQueue(tmp_path)
    queue.add(b"first", ".png")
    queue.add(b"second", ".png")
    first = next(kept for kept in queue.pictures() if kept.path.read_bytes() == b"first")
    ReviewQueue(tmp_path).save(first.sent.model_copy(update={"is_answered": True}))
    queue.add(b"third", ".png")
    assert {kept.path.read_bytes() for kept in queue.pictures()} == {b"first", b"third"}
