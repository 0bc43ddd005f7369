import csv
import io
import json
import re
import shutil
import socket
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from support import path_of, shape_images

import acclimate
from acclimate._label.command import serving
from acclimate._label.session import Session, class_keys


def put(served, mode, image, label, was=None):
    return served.fetch("answers", {"mode": mode, "changes": [{"image": image, "label": label, "was": was}]})


def answer_some(served, mode, count, label=None):
    for _ in range(count):
        question = json.loads(served.fetch("state")[1])[mode]["queue"][0]
        image = question["id"]
        status, state = put(served, mode, image, served.truth(image) if label is None else label, question["answer"])
        assert status == 200
    return json.loads(state)


def updated(served):
    served.fetch("update", {"now": True})
    served.session.updater._thread.join()
    state = json.loads(served.fetch("state")[1])
    assert not state["update"]["error"]
    return state


def rows_of(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def test_it_serves_only_this_runs_images_to_the_holder_of_the_address(project, serve):
    served = serve(project / "run")
    image = json.loads(served.fetch("state")[1])["teach"]["queue"][0]["id"]
    shown = Image.open(io.BytesIO(served.fetch(f"images/large/{image}")[1]))
    original = Image.open(path_of(served.session, image))
    assert (shown.format, original.format) == ("PNG", "TIFF")
    assert shown.tobytes() == original.tobytes()
    assert served.fetch("state", Host="example.org")[0] == 400
    missing = "images/large/" + "0" * 64, "images/large/..%2Frun.json", "run.json", "downloads/run.json"
    assert [served.fetch(path)[0] for path in missing] == [404] * 4
    of_the_check = next(iter(served.session.run.sample.reserved))
    wrong = [("teach", image, 3), ("teach", image, "cat"), ("teach", "nothing", "a, b"), ("check", image, "a, b")]
    for answer in (*wrong, ("teach", of_the_check, "a, b"), ("bulk", of_the_check, "a, b")):
        assert put(served, *answer)[0] == 400
    served.address = served.address[:-2] + "_/" * (served.address[-2] != "_")
    assert {served.fetch(path)[0] for path in ("", "state", f"images/large/{image}", "report")} == {403}
    assert not (project / "run/label-answers.csv").exists()


def test_two_servers_and_a_repeated_answer_double_nothing(project, serve):
    first, second = serve(project / "run"), serve(project / "run")
    last = answer_some(first, "teach", 2)["teach"]["last"]["id"]
    put(second, "teach", last, "(unknown)", was=first.truth(last))
    answer_some(second, "teach", 1, "")
    rows = rows_of(project / "run/label-answers.csv")
    assert [row["label"] for row in rows][1:] == ["(unknown)", ""]
    assert len({row["path"] for row in rows}) == 3
    options = {"labelled": project / "run/label-answers.csv", "method": "shot", "epochs": 1}
    assert acclimate.adapt(project / "run", project / "images", **options).details["inputs"]["labelled"][:2] == "1 "


def test_updates_keep_earlier_models_and_never_learn_from_the_check(project, serve):
    served = serve(project / "run")
    answer_some(served, "teach", 9)
    twin = shutil.copytree(project / "run", project / "twin")
    answer_some(served, "check", 12, label="a, b")
    updated(served), updated(serve(twin))
    weights = (project / "run/model/weights.safetensors").read_bytes()
    assert weights == (twin / "model/weights.safetensors").read_bytes()
    assert acclimate.evaluate(project / "run", project / "images").accuracy > 0.9
    assert acclimate.evaluate(project / "run/unadapted-model", project / "images").accuracy < 0.5

    last = answer_some(served, "teach", 2)["teach"]["last"]["id"]
    earlier = updated(served)["update"]["earlier"]
    assert (project / "run" / earlier / "weights.safetensors").read_bytes() == weights
    put(served, "teach", last, None, was=served.truth(last)), updated(served)
    assert json.loads((project / "run/run.json").read_text())["inputs"]["labelled"].startswith("10 images")
    with pytest.raises(acclimate.UsageError, match="never trained on"):
        acclimate.adapt(project / "run", project / "images", labelled=project / "run/label-check.csv")


def test_moved_images_get_the_remedy_and_keep_their_answers(project, serve, cli):
    answer_some(serve(project / "run"), "teach", 3)
    moved = (project / "images").rename(project / "elsewhere")
    refused = cli("label", project / "run")
    assert refused.code == 2
    assert "--images IMAGES" in refused.err
    assert Session(project / "run", moved).state()["teach"]["done"] == 3
    assert all(Path(row["path"]).is_file() for row in rows_of(project / "run/label-answers.csv"))


def test_a_taken_port_and_an_old_run_get_the_remedy(project, cli):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        refused = cli("label", project / "run", "--port", taken.getsockname()[1])
    assert refused.code == 2
    assert "Choose another --port" in refused.err
    old = cli("label", Path(__file__).parents[1] / "models/format-1-runs/finished")
    assert old.code == 2
    assert "acclimate adapt MODEL IMAGES" in old.err


def test_a_named_method_on_an_archive_is_labelled_and_run_again(shapes, serve, tmp_path):
    np.savez(tmp_path / "images.npz", images=shape_images(40, seed=3)[0].astype(np.uint16) * 257)
    acclimate.adapt(shapes.model, tmp_path / "images.npz", tmp_path / "run", method="nrc", epochs=1, seed=4)
    answer_some(served := serve(tmp_path / "run"), "teach", 3, label="down"), updated(served)
    record = json.loads((tmp_path / "run/run.json").read_text())
    assert (record["settings"]["method"], record["settings"]["seed"], record["images"]) == ("nrc", 4, 40)
    assert record["inputs"]["labelled"].startswith("3 images")


def test_skipped_images_come_back(project, misled, serve):
    served = serve(misled / "run")
    state = answer_some(served, "check", 1, "")["check"]
    assert answer_some(served, "check", state["goal"] - 1)["check"]["queue"][0]["id"] == state["last"]["id"]
    served = serve(project / "run")
    skipped = answer_some(served, "teach", 1, "")["teach"]["last"]["id"]
    others = served.session.run.pictures.places.keys() - served.session.run.sample.reserved.keys() - {skipped}
    changes = [{"image": image, "label": served.truth(image)} for image in others]
    state = json.loads(served.fetch("answers", {"mode": "bulk", "changes": changes})[1])
    assert [each["id"] for each in state["teach"]["queue"]] == [skipped]


@pytest.mark.parametrize("mode", ["check", "teach"])
def test_skipping_always_reaches_a_new_image(mode, project, misled, serve):
    served = serve((misled if mode == "check" else project) / "run")
    answer_some(served, mode, 22, "")
    assert len(served.rows("label-check.csv" if mode == "check" else "label-answers.csv")) == 22


def test_options_that_cannot_work_are_refused_at_once(project, serve):
    served = serve(project / "run")
    classes = served.session.run.result.classes
    for choice, cause in [
        ({"find": classes}, "Every class"),
        ({"find": ["a, b"], "false_alarms": 0.001}, "Allow at least"),
        ({"false_alarms": 0}, "over 0%"),
        ({"prior": dict.fromkeys(classes, 0)}, "at least one class"),
    ]:
        status, message = served.fetch("choices", choice)
        assert status == 400
        assert cause in message.decode()
        assert "--" not in message.decode()
    for name, cause in [("A, B", "already has the class"), ("(unknown)", "needs a name")]:
        assert cause in served.fetch("answers", {"mode": "teach", "changes": [], "new_class": name})[1].decode()
    assert not (project / "run/label-choices.json").exists()


def test_the_lowest_rate_that_the_options_accept_is_one_that_the_update_accepts(project, serve):
    served = serve(project / "run")
    answer_some(served, "teach", 9)
    refusal = served.fetch("choices", {"find": ["a, b"], "false_alarms": 0.001})[1].decode()
    lowest = float(re.search(r"at least ([\d.]+)%", refusal)[1]) / 100
    assert served.fetch("choices", {"find": ["a, b"], "false_alarms": lowest - 0.001})[0] == 400
    assert served.fetch("choices", {"find": ["a, b"], "false_alarms": lowest})[0] == 200
    updated(served)
    assert served.fetch("choices", {"false_alarms": 0.001})[0] == 400


def test_an_earlier_address_can_hand_in_answers_and_read_nothing(project, serve):
    first, second = serve(project / "run"), serve(project / "run")
    image = first.session.state()["teach"]["queue"][0]["id"]
    token = first.address.split("/")[-2]
    assert token not in (project / "run/.label-address.json").read_text()
    second.address = f"{second.address.rsplit('/', 2)[0]}/{token}/"
    assert put(second, "teach", image, "a, b") == (200, b'{"newer":{}}')
    assert [row["label"] for row in second.rows()] == ["a, b"]
    assert json.loads(put(second, "teach", image, "=1+1")[1]) == {"newer": {image: None}}
    assert {second.fetch(path)[0] for path in ("", "state", "report", f"images/large/{image}")} == {410}
    assert second.fetch("update", {"now": True})[0] == 410


def test_a_huge_request_is_refused_unread_and_small_replies_are_not_delayed(project, serve):
    with socket.create_server(("127.0.0.1", 0)) as listener, serving(Session(project / "run"), listener):
        assert listener.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)
    assert serve(project / "run").fetch("answers", {"mode": "teach"}, **{"Content-Length": str(2**30)})[0] == 413


@given(st.lists(st.text("ab7_", min_size=1, max_size=3), min_size=2, max_size=40, unique=True), st.integers(0, 3))
def test_no_two_classes_share_a_key_and_a_new_class_moves_none(names, added):
    counts = Counter({name: len(name) for name in names})
    keys = class_keys(names, [f"new {number}" for number in range(added)], counts)
    assert len(set(filter(None, keys))) == len(list(filter(None, keys))) >= min(len(names), 10)
    assert keys[: len(names)] == class_keys(names, [], counts)
