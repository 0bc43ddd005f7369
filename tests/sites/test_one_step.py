"""A RUN changes in one step, and a model that is not whole is refused."""

import errno
import json
import os
import shutil
import sys
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import pytest

import acclimate
from acclimate._label.session import Session
from acclimate._output.folder import Output
from acclimate._output.layout import RUN_FILES
from acclimate._output.locking import tidy
from acclimate._publishing import whole_place

_TAKING_ROOM = {"os.link", "os.symlink", "os.mkdir", "os.rename", "open"}
_watchers = []


def _audit(event, arguments):
    if _watchers and event in {*_TAKING_ROOM, "os.remove", "os.rmdir"}:
        watcher = _watchers.pop()
        try:
            watcher(event, arguments)
        finally:
            _watchers.append(watcher)


sys.addaudithook(_audit)


@contextmanager
def before_each_file_operation(watcher):
    """Call `watcher` before anything in this process opens, links, renames or removes a file."""
    _watchers.append(watcher)
    try:
        yield
    finally:
        _watchers.clear()


def is_writing(event, arguments):
    return event != "open" or bool(arguments[2] & (os.O_WRONLY | os.O_RDWR))


@pytest.fixture(params=["with links", "without links"])
def has_links(request, monkeypatch):
    def refuse(*_, **__):
        raise OSError(errno.EPERM, "Operation not permitted")

    if request.param == "with links" and os.name != "posix":
        pytest.skip("a run is never swapped through links here")
    if request.param == "without links":
        monkeypatch.setattr(Path, "symlink_to", refuse)
        monkeypatch.setattr(os, "link", refuse)
    return request.param == "with links"


def files_of(run):
    """The content of a run's own files, by name, without the models that it has set aside."""
    backbones = [
        file.relative_to(run).as_posix() for file in run.glob("*/backbone-*") if "earlier" not in file.parent.name
    ]
    return {name: (run / name).read_bytes() for name in (*RUN_FILES, *backbones) if (run / name).exists()}


def test_a_kill_at_any_point_of_an_update_leaves_the_old_run_or_the_new(
    has_links, shapes, camera, quick, update, monkeypatch
):
    """Each copy of the folder is what a kill at that point would leave. The new run has other files than the old."""
    swapped = acclimate.select_classes(shapes.model, rename={"across": "down", "down": "across"})
    assert acclimate.adapt(swapped, camera.day(1, shifted=False), "run", **quick).decision == "keep"
    session = Session(Path("run"))
    camera.answer(session, 9)
    old = files_of(Path("run"))
    states = {}

    def copy(event, arguments):
        if is_writing(event, arguments):
            state = tuple((str(path), path.lstat().st_ino) for path in sorted(Path("run").rglob("*")))
            if state not in states:
                states[state] = shutil.copytree("run", Path(f"killed-{len(states)}"), symlinks=True)

    with before_each_file_operation(copy):
        assert not update(session)["error"]
    new = files_of(Path("run"))
    seen = []
    assert old.keys() != new.keys()
    assert len(states) > 40
    for run in states.values():
        found = files_of(run if has_links else whole_place(run))
        assert found in (old, new)
        seen.append(found == new)
        assert acclimate.load(run).id == acclimate.load(run / "model").id == json.loads(found["run.json"])["model_id"]
        assert len(Session(run).run.answers().given) == 9
        assert files_of(run) == found
        assert not any((run / name).is_symlink() for name in RUN_FILES)
    assert seen == sorted(seen)
    assert not seen[0]
    assert seen[-1]


def replace_run(run, other):
    output = Output(run, RUN_FILES, force=True)
    with output.working():
        for name, content in files_of(other).items():
            (output.staging / name).parent.mkdir(parents=True, exist_ok=True)
            (output.staging / name).write_bytes(content)


@pytest.fixture
def other_run(labelled_run, shapes, camera, quick):
    return acclimate.adapt(shapes.model, camera.day(2, shifted=False), "other", **quick).path


@pytest.mark.usefixtures("brief_teaching")
def test_a_disk_that_fills_at_any_point_leaves_the_old_run_or_the_new(has_links, other_run):
    old = files_of(Path("run"))
    new = files_of(other_run)
    outcomes = set()
    taught = acclimate.load("run").id
    copies = {path.name for path in Path("run").iterdir()}
    for point in count():
        run = shutil.copytree("run", Path(f"full-{point}"))
        operations = count()

        def fill(event, arguments, point=point, operations=operations):
            if event in _TAKING_ROOM and is_writing(event, arguments) and next(operations) >= point:
                raise OSError(errno.ENOSPC, "No space left on device")

        try:
            with before_each_file_operation(fill):
                replace_run(run, other_run)
            expected = new
        except OSError as error:
            assert "No space left on device" in str(error)
            assert "was left as it was" in str(error)
            expected = old
        outcomes.add(expected is new)
        assert files_of(run if has_links else whole_place(run)) == expected
        tidy(run)
        added = {path.name for path in run.iterdir()} - copies - {".given-model", ".unfinished"}
        assert [acclimate.load(run / name).id for name in added] == ([taught] if expected is new else [])
        shutil.rmtree(run)
        if next(operations) <= point:
            break
    assert outcomes == {True, False}
    assert point > 30


def test_a_full_disk_gives_the_page_a_plain_error_and_leaves_no_debris(labelled_run, update, monkeypatch):
    def full(descriptor, sync=os.fsync):
        if Path("run/.unfinished/staging/model/weights.safetensors").exists():
            raise OSError(errno.ENOSPC, "No space left on device")
        sync(descriptor)

    before = sorted(Path("run").rglob("*"))
    monkeypatch.setattr(os, "fsync", full)
    assert update(labelled_run)["error"].startswith("No space left on device, so run was left as it was.")
    assert sorted(Path("run").rglob("*")) == before


def test_a_reader_gets_one_whole_model_whenever_the_run_is_replaced(has_links, other_run):
    found = set()
    for point in range(8):
        run = shutil.copytree("run", Path(f"read-{point}"))
        operations = count()

        def replace(event, arguments, run=run, point=point, operations=operations):
            if event == "open" and str(arguments[0]).startswith(str(run)) and next(operations) == point:
                replace_run(run, other_run)

        with before_each_file_operation(replace):
            found.add(acclimate.load(run).id)
    assert found == {acclimate.load("run").id, acclimate.load(other_run).id}


@pytest.fixture(scope="module")
def teacher():
    return Path(__file__).parents[1] / "models/released-run/teacher"


@pytest.mark.parametrize("name", ["weights.safetensors", "sites.safetensors", "profile.safetensors"])
def test_a_half_copied_model_is_refused(name, labelled_run, other_run, shapes, teacher, capsys):
    for run in ("run", other_run):
        acclimate.profile(run, shapes.source, run, teacher=teacher)
    whole = Path("run/model", name).read_bytes()
    damage = [whole[:-1], whole[:-64] + bytes(byte ^ 1 for byte in whole[-64:])]
    for content in [*damage, (other_run / "model" / name).read_bytes()]:
        Path("run/model", name).write_bytes(content)
        with pytest.raises(acclimate.UsageError, match=r"damaged(.|\n)*again"):
            acclimate.load("run/model")
    Path("run/model", name).unlink()
    if name == "profile.safetensors":
        assert not acclimate.load("run/model").has_profile
    else:
        with pytest.raises(acclimate.UsageError, match=f"has no {name}"):
            acclimate.load("run/model")
