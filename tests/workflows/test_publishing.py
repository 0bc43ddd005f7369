"""Rewriting a file or a folder: locks, permissions, links, held files, kills and power cuts."""

import errno
import os
import shutil
import signal
import stat
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support import posix_only, tiny_transformer

import acclimate
from acclimate import _files, _publishing
from acclimate._files import atomic, write_text
from acclimate._output.folder import Output, editing_model
from acclimate._output.locking import locked

NAMES = ("model/weights.safetensors", "model/model.json", "predictions.csv", "run.json")


def rewrite(run, text, names=NAMES):
    output = Output(run, NAMES, force=True)
    with output.working():
        for name in names:
            write_text(output.staging / name, text)


def texts(run):
    return {(run / name).read_text() for name in NAMES}


def hidden(folder):
    return list(folder.rglob(".*"))


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.fixture(params=["with links", "without links"])
def run(request, tmp_path, monkeypatch):
    if request.param == "without links":
        monkeypatch.setattr(_publishing, "_has_links", lambda _: False)
    rewrite(tmp_path / "run", "old")
    return tmp_path / "run"


def test_a_writer_waits_for_the_lock(run, monkeypatch):
    is_waiting = threading.Event()
    with ThreadPoolExecutor() as pool, locked(run):
        # filelock sleeps between its tries.
        monkeypatch.setattr("time.sleep", lambda _: is_waiting.set())
        writer = pool.submit(rewrite, run, "new")
        is_waiting.wait(30)
    writer.result()
    assert texts(run) == {"new"}
    assert hidden(run) == []


@pytest.fixture
def stored_run(tmp_path, monkeypatch):
    """A project with a `run` whose model has no profile, its `images`, and a `teacher`."""
    monkeypatch.chdir(shutil.copytree(Path(__file__).parents[1] / "models/released-run", tmp_path / "project"))
    Path("run/model/profile.safetensors").unlink()


@pytest.mark.parametrize(("output", "held"), [("run", "run"), ("run/model", "run"), ("run/model", "run/model")])
@pytest.mark.usefixtures("stored_run")
def test_a_profile_is_added_in_place_only_under_the_lock(output, held, monkeypatch):
    monkeypatch.setattr("acclimate._output.folder._LONGEST_WAIT", 0)
    with locked(Path(held)), pytest.raises(acclimate.UsageError, match="Another process is writing"):
        acclimate.profile(output, "images", output, teacher="teacher")
    assert not acclimate.load("run").has_profile
    acclimate.profile(output, "images", output, teacher="teacher")
    assert acclimate.load("run").has_profile
    assert hidden(Path("run")) == []


@pytest.mark.usefixtures("stored_run")
def test_a_profile_is_not_added_to_a_model_that_has_replaced_its_own():
    acclimate.load("run").save("model")
    model = acclimate.load("model")
    acclimate.select_classes(model, rename={"across": "flat"}).save("model", force=True)
    with pytest.raises(acclimate.UsageError, match="Another command has just written"):
        acclimate.profile(model, "images", "model", teacher="teacher")
    assert not acclimate.load("model").has_profile


def test_many_writers_never_hold_the_lock_together(tmp_path, monkeypatch):
    monkeypatch.setattr("time.sleep", lambda _: None)
    counter = tmp_path / "count"
    counter.write_text("0")

    def count(_):
        with locked(tmp_path, 60):
            counter.write_text(str(int(counter.read_text()) + 1))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(count, range(120)))
    assert counter.read_text() == "120"
    assert hidden(tmp_path) == []


@posix_only
def test_a_private_file_is_private_while_it_is_rewritten_and_afterwards(tmp_path):
    file = tmp_path / "predictions.csv"
    file.touch()
    file.chmod(0o640)
    with atomic(file) as scratch:
        scratch.write_text("new")
        assert mode(scratch) == 0o600
    assert mode(file) == 0o640


@pytest.mark.skipif(not hasattr(os, "geteuid") or os.geteuid(), reason="only root can give a file away")
def test_a_file_keeps_its_owner_and_group(run):
    for name in ("predictions.csv", "run.json"):
        os.chown(run / name, 1234, 5678)
    write_text(run / "run.json", "refreshed")
    rewrite(run, "new")
    assert {((run / name).stat().st_uid, (run / name).stat().st_gid) for name in NAMES[2:]} == {(1234, 5678)}


def test_predictions_are_written_through_a_link(shapes, tmp_path):
    target = tmp_path / "elsewhere.csv"
    target.touch()
    (tmp_path / "predictions.csv").symlink_to(target)
    predictions = acclimate.predict(shapes.model, shapes.target, tmp_path / "predictions.csv")
    assert target.read_text() == predictions.to_csv()
    assert (tmp_path / "predictions.csv").readlink() == target


def test_a_link_into_a_read_only_store_is_not_followed(tmp_path):
    stored = tmp_path / "stored"
    stored.write_text("old")
    stored.chmod(0o444)
    (tmp_path / "tracked.csv").symlink_to(stored)
    write_text(tmp_path / "tracked.csv", "new")
    assert (stored.read_text(), (tmp_path / "tracked.csv").read_text()) == ("old", "new")


@posix_only
def test_a_runs_files_and_folders_keep_their_modes(run):
    modes = dict(zip((*NAMES, "model", "."), (0o400, 0o600, 0o640, 0o664, 0o700, 0o750), strict=True))
    for name, wanted in modes.items():
        (run / name).chmod(wanted)
    rewrite(run, "new", [*NAMES, "model/backbone-2.safetensors"])
    assert {name: mode(run / name) for name in modes} == modes
    assert mode(run / "model/backbone-2.safetensors") == 0o600


@posix_only
def test_a_file_that_another_model_shares_keeps_its_mode_there(run, tmp_path):
    shared = tmp_path / "shared"
    shared.write_text("new")
    shared.chmod(0o644)
    (run / NAMES[0]).chmod(0o600)
    output = Output(run, NAMES, force=True)
    with output.working():
        _publishing.second_name(shared, output.staging / NAMES[0])
    assert (mode(shared), mode(run / NAMES[0])) == (0o644, 0o600)


@pytest.mark.parametrize("name", ["predictions.csv", "model/weights.safetensors", "model"])
def test_a_runs_link_keeps_its_target(name, run, tmp_path):
    target = (run / name).rename(tmp_path / "elsewhere")
    (run / name).symlink_to(target)
    rewrite(run, "new")
    assert texts(run) == {"new"}
    assert (run / name).readlink() == target
    assert hidden(tmp_path) == []


def test_a_link_into_another_run_does_not_change_a_part_of_that(run, tmp_path):
    other = tmp_path / "other"
    rewrite(other, "other")
    (run / NAMES[0]).unlink()
    (run / NAMES[0]).symlink_to(other / NAMES[0])
    rewrite(run, "new")
    assert (texts(run), texts(other)) == ({"new"}, {"other"})


@pytest.mark.parametrize("held", NAMES)
def test_a_file_that_another_program_holds_is_named_and_the_run_stays_whole(held, run, monkeypatch):
    def as_on_windows(source, target, replace=os.replace):
        if Path(target) == run / held:
            raise PermissionError(errno.EACCES, "Access is denied", str(source), None, str(target))
        replace(source, target)

    monkeypatch.setattr(os, "replace", as_on_windows)
    with pytest.raises(PermissionError) as refusal:
        rewrite(run, "new")
    assert f"Cannot replace {run / held}: Access is denied" in str(refusal.value)
    assert texts(run) == {"old"}
    assert hidden(run) == []


def test_a_full_disk_names_the_file_and_leaves_nothing(tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space left") as refusal:
        write_text(tmp_path / "model.pt", "weights")
    assert refusal.value.filename == str(tmp_path / "model.pt")
    assert list(tmp_path.iterdir()) == []


def test_each_name_is_synced_before_the_rename_that_depends_on_it(run, monkeypatch):
    """`current` changes at the start of a change and at its end. A power cut may undo whatever is not synced."""
    current = run / ".unfinished/current"
    unsynced = set()
    at_risk = []

    def noting(call):
        def noted(source, target):
            call(source, target)
            if current in (Path(source), Path(target)):
                at_risk.append(set(unsynced))
            unsynced.add(Path(target).parent)

        return noted

    for name in ("replace", "rename", "link"):
        monkeypatch.setattr(os, name, noting(getattr(os, name)))
    monkeypatch.setattr(_files, "_sync", lambda path, _: unsynced.discard(path))
    rewrite(run, "new")
    assert [*at_risk, unsynced] == [set(), set(), set()]


KILLED_WRITER = """
import os, pathlib, sys
from acclimate._files import atomic
with atomic(pathlib.Path(sys.argv[1])) as scratch:
    scratch.write_text("half")
    os._exit(9)
"""


def test_the_next_writer_clears_what_a_killed_one_left_and_spares_a_living_ones(tmp_path):
    with atomic(tmp_path / "slow.csv") as living:
        living.write_text("whole")
        subprocess.run([sys.executable, "-c", KILLED_WRITER, tmp_path / "model.pt"])
        assert "half" in [file.read_text() for file in tmp_path.glob(".*.tmp")]
        write_text(tmp_path / "model.onnx", "graph")
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {"slow.csv": "whole", "model.onnx": "graph"}


@pytest.mark.parametrize("name", ["model.safetensors", "folder"])
def test_an_export_that_is_told_to_end_leaves_no_debris(name, tmp_path, cli, monkeypatch):
    tiny_transformer(tmp_path / "vit")
    monkeypatch.setattr(os, "fsync", lambda _: signal.raise_signal(signal.SIGTERM))
    assert cli("export", tmp_path / "vit", "-o", tmp_path / "out" / name).code == 130
    assert hidden(tmp_path / "out") == []


@posix_only
@pytest.mark.parametrize("name", ["../private.txt", "elsewhere/private.txt"])
def test_a_half_written_folder_from_a_stranger_changes_nothing_outside_it(name, tmp_path):
    private, run = tmp_path / "private.txt", tmp_path / "run"
    private.write_text("mine")
    (run / ".unfinished/current").mkdir(parents=True)
    (run / "elsewhere").symlink_to(tmp_path)
    (run / ".unfinished/changing.json").write_text(f'["{name}"]')
    with pytest.raises(acclimate.UsageError, match="leads out of the folder"), locked(run):
        pass
    assert private.read_text() == "mine"


def write_into(folder, names):
    output = Output(folder, names, force=True)
    with output.working({"job": 1}):
        write_text(output.checkpoints / "a.pt", "new")
        for name in names:
            write_text(output.staging / name, "new")


@posix_only
@pytest.mark.parametrize("name", ["weights.safetensors", "model.json", "diagnosis.json"])
@pytest.mark.parametrize("content", ["mine", None], ids=["to another kind of file", "dangling"])
def test_a_stray_link_in_any_output_folder_is_not_written_through(name, content, tmp_path):
    private, folder = tmp_path / "private", tmp_path / "out"
    if content:
        private.write_text(content)
    folder.mkdir()
    (folder / name).symlink_to(private)
    write_into(folder, [name])
    assert (private.read_text() if private.exists() else None) == content
    assert (folder / name).read_text() == "new"


@posix_only
@pytest.mark.parametrize("name", ["labels", ".unfinished", ".unfinished/staging", ".unfinished/checkpoints"])
def test_a_linked_folder_in_an_output_folder_stays_as_it_is(name, tmp_path):
    outside, folder = tmp_path / "outside", tmp_path / "out"
    write_text(outside / "train/a.txt", "mine")
    (folder / name).parent.mkdir(parents=True)
    (folder / name).symlink_to(outside)
    write_into(folder, ["labels/train/a.txt"])
    assert [file.read_text() for file in outside.rglob("*") if file.is_file()] == ["mine"]
    assert (folder / "labels/train/a.txt").read_text() == "new"


@posix_only
def test_a_profile_is_not_added_through_a_dangling_link(shapes, tmp_path):
    model = shutil.copytree(shapes.model, tmp_path / "model")
    (model / "profile.safetensors").symlink_to(tmp_path / "outside")
    with editing_model(model, acclimate.load(shapes.model).id):
        write_text(model / "profile.safetensors", "new")
    assert not (tmp_path / "outside").exists()


@posix_only
def test_a_models_link_to_weights_is_still_written_through(shapes, tmp_path):
    model = shutil.copytree(shapes.model, tmp_path / "model")
    (model / "weights.safetensors").symlink_to((model / "weights.safetensors").rename(tmp_path / "moved"))
    write_into(model, ["weights.safetensors", "model.json"])
    assert (tmp_path / "moved").read_text() == "new"
