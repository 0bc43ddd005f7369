"""`update`, `confirm` and `history` on a deployment."""

import errno
import json
import os
import re
import shlex
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from cameras import class_of, day, fill_in, pictures
from clips import write_clip
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from support import accuracy, give

import acclimate
from acclimate import _publishing
from acclimate._deploy import candidate, folder, needs
from acclimate._deploy.state import State
from acclimate._label.session import Session
from acclimate._models.onnx_runtime import session_of


def served_id(deployment):
    return session_of(deployment / "current/model.onnx", 1).get_modelmeta().custom_metadata_map["acclimate_model_id"]


def site_rows(deployment):
    return {site["name"]: site for site in acclimate.history(deployment).sites}


def promote(deployment):
    fill_in(deployment / "confirm.csv")
    return acclimate.confirm(deployment)


def test_images_like_the_sources_need_nothing(deployment, cli, tmp_path):
    done = cli("update", deployment, day(tmp_path / "today", "usual", seed=3), "--json")
    assert done.code == 0
    assert json.loads(done.out)["drifted"] is False
    assert sorted(path.name for path in deployment.iterdir()) == ["current", "deployment.json"]


def test_too_few_images_cannot_tell(deployment, cli, tmp_path):
    assert cli("update", deployment, day(tmp_path / "today", "washed", seed=3, count=6)).code == 2
    assert not list(deployment.glob("run-*"))


def test_the_old_model_serves_until_answers_confirm_the_candidate(waiting, original, cli, tmp_path):
    later = pictures("washed", seed=9)
    before = accuracy(original, later)
    questions = (waiting / "confirm.csv").read_bytes()
    assert cli("update", waiting, day(tmp_path / "today", "washed", seed=2), "--site", "dock").code == 3
    assert (waiting / "confirm.csv").read_bytes() == questions
    assert cli("confirm", waiting).code == 4
    assert served_id(waiting) == acclimate.load(original).id

    fill_in(waiting / "confirm.csv")
    assert cli("confirm", waiting).code == 0
    assert served_id(waiting) == acclimate.load(waiting).id
    assert accuracy(waiting, later) > before + 0.2
    assert accuracy(waiting, pictures("usual", seed=9)) > 0.9
    assert not (waiting / "confirm.csv").exists()
    assert site_rows(waiting)["dock"]["labels"] >= 5
    assert cli("update", waiting, tmp_path / "today", "--site", "dock").code == 0


def test_a_site_is_adapted_to_until_the_model_has_seen_enough_of_it(waiting, tmp_path, monkeypatch):
    monkeypatch.setattr(needs, "_ENOUGH_IMAGES", 100)
    promote(waiting)
    assert acclimate.update(waiting, day(tmp_path / "second", "washed", seed=2), site="dock").adapted
    assert not acclimate.update(waiting, day(tmp_path / "third", "washed", seed=3), site="dock").adapted


def test_update_reads_the_table_that_the_owner_filled_in(waiting, tmp_path):
    fill_in(waiting / "confirm.csv")
    done = acclimate.update(waiting, day(tmp_path / "today", "usual", seed=3))
    assert done.promoted
    assert done.model_id == served_id(waiting)


def test_a_mistyped_answer_stops_no_update_and_is_not_lost(waiting, tmp_path):
    fill_in(waiting / "confirm.csv", lambda _: "acros", count=1)
    assert acclimate.update(waiting, day(tmp_path / "today", "usual", seed=3)).waiting
    assert "acros" in (waiting / "confirm.csv").read_text()


def test_a_refuted_candidate_never_serves_and_its_answers_reach_the_next(waiting, original, cli, tmp_path):
    model = acclimate.load(original)
    fill_in(waiting / "confirm.csv", lambda path: model.predict(path).labels[0], count=8)
    assert cli("confirm", waiting).code == 3
    assert served_id(waiting) == model.id

    assert acclimate.update(waiting, day(tmp_path / "today", "washed", seed=2), site="dock").adapted
    assert json.loads((waiting / "run-2/run.json").read_text())["labels"] == 8
    assert site_rows(waiting)["dock"]["images"] > 60
    assert not (waiting / "run-1").exists()


def test_a_site_with_no_better_model_is_told_how_to_give_labels(waiting, original, cli, tmp_path):
    model = acclimate.load(original)
    fill_in(waiting / "confirm.csv", lambda path: model.predict(path).labels[0], count=8)
    washed = day(tmp_path / "washed", "washed", seed=1)

    def advised_commands():
        done = acclimate.update(waiting, washed, site="dock")
        assert not done.adapted
        places = {"IMAGES": str(washed), "RUN": str(tmp_path / "run")}
        commands = re.findall(r"`acclimate (.*?)`", done.verdict.splitlines()[0])
        return [[places.get(word, word) for word in shlex.split(command)] for command in commands]

    assert advised_commands() == [["label", str(waiting)]]

    # The page now asks about another camera.
    assert acclimate.update(waiting, day(tmp_path / "blue", "blue", seed=4), site="gate").adapted
    adapt, label, deploy = advised_commands()
    assert cli(*adapt).code == 0
    assert label == ["label", str(tmp_path / "run")]
    promote(tmp_path / "run")
    assert cli(*deploy).code == 0
    assert accuracy(waiting, pictures("washed", seed=9)) > accuracy(original, pictures("washed", seed=9))


def test_a_candidate_that_costs_another_site_stays_out(waiting, original):
    # One that was fitted to its own site alone no longer serves the source.
    run = waiting / "run-1"
    pictured = list((run / "pictures").glob("*/*"))
    alone = acclimate.adapt(original, pictured, keep_source=False, teacher=None, tune="head").model
    for name in ("model", "teacher-model"):
        shutil.rmtree(run / name)
        alone.save(run / name)
    found = promote(waiting)
    assert found.confirmed is False
    assert "“source”" in found.verdict
    assert served_id(waiting) == acclimate.load(original).id


@pytest.mark.parametrize("count", [5, 60])
def test_a_broken_camera_teaches_nothing(deployment, cli, tmp_path, count):
    assert cli("update", deployment, day(tmp_path / "today", "black", seed=1, count=count)).code == 5
    assert list(site_rows(deployment)) == ["source"]


def test_a_surge_of_the_rare_class_is_reported_and_not_adapted_to(original, cli, tmp_path):
    pixels, labels = pictures("usual", seed=5, count=240)
    is_rare = labels == "slant"
    usual = pixels[~is_rare | (np.arange(240) < 12)]
    acclimate.deploy(acclimate.adapt(original, usual, find="slant", teacher=None), tmp_path / "line", force=True)
    assert cli("update", tmp_path / "line", day(tmp_path / "today", "usual", seed=6, count=90)).code == 4
    assert not list((tmp_path / "line").glob("run-*"))


def test_a_few_black_frames_are_left_out_of_a_run(deployment, tmp_path):
    day(tmp_path / "today", "black", seed=1, count=20)
    acclimate.update(deployment, day(tmp_path / "today", "washed", seed=1), site="dock")
    assert json.loads((deployment / "run-1/run.json").read_text())["images"] == 60


def test_pictures_in_memory_are_kept_as_files_to_answer(deployment):
    pixels, labels = pictures("washed", seed=1)
    waiting = acclimate.update(deployment, pixels).waiting
    assert Path(waiting[0]).is_file()
    fill_in(deployment / "confirm.csv", lambda path: labels[int(Path(path).stem)])
    assert acclimate.confirm(deployment).confirmed


def test_a_second_camera_gets_its_turn_and_the_first_is_kept(waiting, tmp_path):
    blue = day(tmp_path / "blue", "blue", seed=4)
    assert not acclimate.update(waiting, blue, site="gate").adapted
    assert promote(waiting).confirmed
    assert acclimate.update(waiting, blue, site="gate").adapted
    assert promote(waiting).confirmed
    assert accuracy(waiting, pictures("blue", seed=9)) > 0.7
    assert min(accuracy(waiting, pictures(look, seed=9)) for look in ("usual", "washed")) > 0.95
    # The model's own and the teacher's are each stored once.
    assert len({file.stat().st_ino for file in waiting.rglob("backbone-*")}) == 2


@given(st.permutations("abcd"), st.sets(st.sampled_from("abcd"), min_size=1))
def test_sites_that_always_need_a_candidate_each_get_one(order, needy):
    state = State().with_queued("gone")
    served = []
    for _ in range(2 * len(needy)):
        is_waiting = False
        for site in (site for site in order if site in needy):
            if is_waiting:
                state = state.with_queued(site)
            elif state.must_pass(site):
                state = state.with_passed(site)
            else:
                state = state.with_run(site)
                served.append(site)
                is_waiting = True
    assert set(served) == needy


def test_an_abandoned_candidate_gives_way(waiting, tmp_path):
    os.utime(waiting / "run-1/result.npz", (0, 0))
    assert acclimate.update(waiting, day(tmp_path / "blue", "blue", seed=4), site="gate").adapted
    assert "blue" in (waiting / "confirm.csv").read_text()


def test_two_updates_at_once_both_finish(deployment, tmp_path):
    days = {"dock": day(tmp_path / "dock", "washed", seed=1), "gate": day(tmp_path / "gate", "blue", seed=4)}
    with ThreadPoolExecutor() as pool:
        done = list(pool.map(lambda site: acclimate.update(deployment, days[site], site=site), days))
    assert sorted(update.adapted for update in done) == [False, True]
    assert promote(deployment).confirmed


def test_going_back_serves_the_earlier_model_and_keeps_the_labels(waiting, original, cli):
    promote(waiting)
    newer = served_id(waiting)
    labels = site_rows(waiting)["dock"]["labels"]
    first = acclimate.load(original).id
    assert acclimate.history(waiting).go_back.endswith(f"--back-to {first}")
    assert cli("history", waiting, "--back-to", first[:6]).code == 0
    assert served_id(waiting) == first
    assert site_rows(waiting)["dock"]["labels"] == labels
    assert [step["how"] for step in acclimate.history(waiting).promotions] == ["deployed", "confirmed", "rolled-back"]
    assert acclimate.confirm(waiting).confirmed is None
    assert acclimate.history(waiting, back_to=newer).id == served_id(waiting) == newer


def test_a_full_disk_leaves_the_old_model_and_the_answers(waiting, original, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(folder, "write_served", full)
        with pytest.raises(OSError, match="Free some space"):
            promote(waiting)
    assert served_id(waiting) == acclimate.load(original).id
    assert acclimate.confirm(waiting).confirmed


def test_a_kill_at_any_step_of_a_promotion_leaves_one_whole_model(waiting, original, tmp_path, monkeypatch):
    copies = []

    def then_copied(step):
        def copying(*arguments):
            step(*arguments)
            if (waiting / ".unfinished/staging/current").exists():
                copies.append(shutil.copytree(waiting, tmp_path / f"killed-{len(copies)}", symlinks=True))

        return copying

    with monkeypatch.context() as patch:
        for name in ("_link", "_put"):
            patch.setattr(_publishing, name, then_copied(getattr(_publishing, name)))
        promote(waiting)
    served = [served_id(copy) for copy in copies]
    assert served == [acclimate.load(copy).id for copy in copies]
    assert set(served) == {acclimate.load(original).id, served_id(waiting)}
    for copy in copies[:: len(copies) // 3]:
        assert acclimate.confirm(copy).confirmed
        assert served_id(copy) == served_id(waiting)


def test_an_answer_that_comes_during_a_run_reaches_it(waiting, tmp_path, monkeypatch):
    os.utime(waiting / "run-1/result.npz", (0, 0))
    keep_pictures = candidate.Candidate.keep_pictures
    session = Session(waiting)
    image, question = next(iter(session.run.question_paths.items()))

    def answering(self, images):
        keep_pictures(self, images)
        if not (waiting / "run-1/label-answers.csv").exists():
            give(session, "teach", image, class_of(question))

    monkeypatch.setattr(candidate.Candidate, "keep_pictures", answering)
    acclimate.update(waiting, day(tmp_path / "today", "washed", seed=2), site="dock")
    assert site_rows(waiting)["dock"]["labels"] == 1


def test_answers_that_show_mistakes_bring_a_new_run_without_drift(waiting, tmp_path):
    promote(waiting)
    run = waiting / "run-1"
    rows = (run / "label-answers.csv").read_text()
    # The owner has changed their mind about what one class is called.
    (run / "label-answers.csv").write_text(rows.replace(",down,", ",slant,").replace(",across,", ",down,"))
    done = acclimate.update(waiting, day(tmp_path / "today", "washed", seed=1), site="dock")
    assert done.drifted is False
    assert done.adapted


def test_a_clip_s_questions_outlive_it(deployment, tmp_path):
    frames, labels = pictures("washed", seed=1)
    clip = write_clip(tmp_path / "night.mov", frames)
    waiting = acclimate.update(deployment, clip).waiting
    clip.unlink()
    classes = {frame.tobytes(): label for frame, label in zip(frames, labels, strict=True)}
    fill_in(deployment / "confirm.csv", lambda path: classes[Image.open(path).tobytes()])
    assert waiting
    assert acclimate.confirm(deployment).confirmed
