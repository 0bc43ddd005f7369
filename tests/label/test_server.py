import csv
import io
import json
import shutil
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import shape_images

import acclimate
from acclimate._label.session import Session


def answer_some(served, mode, count, label=None):
    for _ in range(count):
        image = json.loads(served.fetch("state")[1])[mode]["queue"][0]["id"]
        body = {"mode": mode, "image": image, "label": served.truth(image) if label is None else label}
        status, state = served.fetch("answer", body)
        assert status == 200
    return json.loads(state)


def updated(served):
    served.fetch("update", {"now": True})
    while (state := json.loads(served.fetch("state")[1]))["update"]["is_running"]:
        time.sleep(0.2)
    assert not state["update"]["error"]
    return state


def rows_of(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def test_it_serves_only_this_runs_images_to_the_holder_of_the_address(project, serve):
    served = serve(project / "run")
    image = json.loads(served.fetch("state")[1])["teach"]["queue"][0]["id"]
    shown = Image.open(io.BytesIO(served.fetch(f"images/{image}")[1]))
    original = Image.open(served.session.images.names[served.session.places[image]])
    assert (shown.format, original.format) == ("PNG", "TIFF") and shown.tobytes() == original.tobytes()
    assert served.fetch("state", Host="example.org")[0] == 400
    assert [served.fetch(path)[0] for path in ("images/" + "0" * 64, "images/..%2Frun.json", "run.json")] == [404] * 3
    for body in ({"label": 3}, {"label": "cat"}, {"image": "nothing"}, {"mode": "check"}):
        assert served.fetch("answer", {"mode": "teach", "image": image, "label": 0} | body)[0] == 400
    served.address = served.address[:-2] + "_/" * (served.address[-2] != "_")
    assert {served.fetch(path)[0] for path in ("", "state", f"images/{image}", "report")} == {403}
    assert not (project / "run/label-answers.csv").exists()


def test_two_servers_and_a_repeated_answer_double_nothing(project, serve):
    first, second = serve(project / "run"), serve(project / "run")
    last = answer_some(first, "teach", 2)["teach"]["last"]["id"]
    second.fetch("answer", {"mode": "teach", "image": last, "label": "unknown"})
    answer_some(second, "teach", 1, "skip")
    rows = rows_of(project / "run/label-answers.csv")
    assert [row["label"] for row in rows][1:] == ["(unknown)", ""] and len({row["path"] for row in rows}) == 3
    options = {"labelled": project / "run/label-answers.csv", "method": "shot", "epochs": 1}
    assert acclimate.adapt(project / "run", project / "images", **options).details["inputs"]["labelled"][:2] == "1 "


def test_updates_keep_earlier_models_and_never_learn_from_the_check(project, serve):
    served = serve(project / "run")
    answer_some(served, "teach", 9)
    twin = shutil.copytree(project / "run", project / "twin")
    answer_some(served, "check", 12, label=0)
    updated(served), updated(serve(twin))
    weights = (project / "run/model/weights.safetensors").read_bytes()
    assert weights == (twin / "model/weights.safetensors").read_bytes()
    assert acclimate.evaluate(project / "run", project / "images").accuracy > 0.9
    assert acclimate.evaluate(project / "run/unadapted-model", project / "images").accuracy < 0.5

    last = answer_some(served, "teach", 2)["teach"]["last"]["id"]
    earlier = updated(served)["update"]["earlier"]
    assert (project / "run" / earlier / "weights.safetensors").read_bytes() == weights
    served.fetch("undo", {"mode": "teach", "image": last}), updated(served)
    assert json.loads((project / "run/run.json").read_text())["inputs"]["labelled"].startswith("10 images")
    with pytest.raises(acclimate.UsageError, match="never trained on"):
        acclimate.adapt(project / "run", project / "images", labelled=project / "run/label-check.csv")


def test_moved_images_get_the_remedy_and_keep_their_answers(project, serve, cli):
    answer_some(serve(project / "run"), "teach", 3)
    moved = (project / "images").rename(project / "elsewhere")
    refused = cli("label", project / "run")
    assert refused.code == 2 and "--images IMAGES" in refused.err
    assert Session(project / "run", moved).state()["teach"]["done"] == 3
    assert all(Path(row["path"]).is_file() for row in rows_of(project / "run/label-answers.csv"))


def test_a_taken_port_and_an_old_run_get_the_remedy(project, cli):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        refused = cli("label", project / "run", "--port", taken.getsockname()[1])
    assert refused.code == 2 and "Choose another --port" in refused.err
    old = cli("label", Path(__file__).parents[1] / "models/format-1-runs/finished")
    assert old.code == 2 and "acclimate adapt MODEL IMAGES" in old.err


def test_a_named_method_on_an_archive_is_labelled_and_run_again(shapes, serve, tmp_path):
    np.savez(tmp_path / "images.npz", images=shape_images(40, seed=3)[0].astype(np.uint16) * 257)
    acclimate.adapt(shapes.model, tmp_path / "images.npz", tmp_path / "run", method="nrc", epochs=1, seed=4)
    answer_some(served := serve(tmp_path / "run"), "teach", 3, label=1), updated(served)
    record = json.loads((tmp_path / "run/run.json").read_text())
    assert (record["settings"]["method"], record["settings"]["seed"], record["images"]) == ("nrc", 4, 40)
    assert record["inputs"]["labelled"].startswith("3 images")


def test_a_killed_command_has_lost_nothing(project):
    command = [sys.executable, "-m", "acclimate", "label", project / "run", "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            address, opener = (
                server.stdout.readline().strip(),
                urllib.request.build_opener(urllib.request.ProxyHandler({})),
            )
            image = json.load(opener.open(f"{address}state"))["teach"]["queue"][0]["id"]
            opener.open(f"{address}answer", json.dumps({"mode": "teach", "image": image, "label": 0}).encode())
        finally:
            server.send_signal(signal.SIGKILL)
    assert address.startswith("http://127.0.0.1:") and Session(project / "run").state()["teach"]["answered"] == [image]
