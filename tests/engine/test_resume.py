"""Crashes, interruptions and divergence lose nothing."""

import errno
import json
import os
import random
import signal
import time

import pytest
import torch
from child_jobs import train_and_adapt
from filelock import FileLock
from support import accuracy

import acclimate
from acclimate import _files
from acclimate._engine.checkpoint import Checkpoint
from acclimate._engine.loop import Loop
from acclimate._engine.runtime import get_runtime
from acclimate._methods.shot import SHOT


def results(run):
    return (run / "model/weights.safetensors").read_bytes(), (run / "predictions.csv").read_text()


@pytest.fixture
def steps(monkeypatch):
    """Counts the steps taken, and sends this process a signal at `signal_at`."""
    step = Loop._step

    def counting(self):
        counting.taken += 1
        if counting.taken == counting.signal_at:
            signal.raise_signal(counting.signal)
        step(self)

    counting.taken, counting.signal_at, counting.signal = 0, None, signal.SIGINT
    monkeypatch.setattr(Loop, "_step", counting)
    return counting


@pytest.mark.parametrize(
    "options",
    [
        {"method": "nrc", "plugins": ["elr", "gjs"], "tune": "all"},
        {"method": "self-train", "plugins": ["plc"], "tune": "last"},
        {"method": "transpar", "plugins": ["utep", "elr"], "settings": {"loop.min_steps": 4}},
    ],
)
def test_ctrl_c_saves_first_and_the_run_ends_bit_for_bit(options, shapes, tmp_path, steps):
    def adapt(name):
        acclimate.adapt(
            shapes.model,
            shapes.target,
            tmp_path / name,
            source=shapes.source,
            epochs=3,
            batch_size=16,
            device="cpu",
            **options,
        )
        return results(tmp_path / name), json.loads((tmp_path / name / "run.json").read_text())["history"]

    undisturbed, total = adapt("a"), steps.taken
    steps.taken, steps.signal_at = 0, total // 2 + 1
    steps.signal = signal.SIGTERM if options["method"] == "nrc" else signal.SIGINT
    with pytest.raises(KeyboardInterrupt):
        adapt("b")
    assert steps.taken == steps.signal_at
    assert adapt("b") == undisturbed
    assert steps.taken == total
    assert not (tmp_path / "b" / ".unfinished").exists()


@pytest.fixture
def unfinished(shapes, tmp_path, steps):
    def adapt(images=shapes.target, **options):
        return acclimate.adapt(shapes.model, images, tmp_path / "run", method="shot", device="cpu", **options)

    steps.signal_at = 2
    with pytest.raises(KeyboardInterrupt):
        adapt()
    return adapt


def test_changed_images_and_settings_are_named(unfinished, shapes):
    with pytest.raises(acclimate.UsageError, match=r"images: was 60 images.*is now 20 images"):
        unfinished(shapes.target / "down")
    with pytest.raises(acclimate.UsageError, match=r"loop.epochs: was 15, is now 2"):
        unfinished(epochs=2)
    assert len(unfinished(epochs=2, force=True).details["history"]) == 2


def test_a_damaged_checkpoint_only_costs_time(unfinished, tmp_path, steps):
    (checkpoint,) = (tmp_path / "run").rglob("*.pt")
    content = bytearray(checkpoint.read_bytes())
    content[len(content) // 2 : len(content) // 2 + 999] = bytes([7] * 999)
    checkpoint.write_bytes(content)
    unfinished()
    assert steps.taken == 2 + 120


def test_damage_anywhere_in_a_checkpoint_is_noticed_or_harmless(tmp_path):
    checkpoint, state = Checkpoint(path := tmp_path / "a.pt", get_runtime("cpu")), {"weights": torch.arange(9.0)}
    checkpoint.save(state)
    whole, generator, noticed = path.read_bytes(), random.Random(0), 0
    for start in range(0, len(whole), 3):
        path.write_bytes(whole[:start] + generator.randbytes(3) + whole[start + 3 :])
        if (loaded := checkpoint.load()) is None:
            noticed += 1
        else:
            torch.testing.assert_close(loaded, state, atol=0, rtol=0)
    assert noticed > 100


def test_two_runs_cannot_write_one_folder(unfinished, tmp_path, monkeypatch):
    monkeypatch.setattr("acclimate._output.folder._LONGEST_WAIT", 0.1)
    with FileLock(tmp_path / "run/.unfinished/lock"), pytest.raises(acclimate.UsageError, match="Another process"):
        unfinished()


def test_a_full_disk_leaves_the_earlier_run_and_the_users_files_whole(shapes, tmp_path, monkeypatch, cli):
    command = ["adapt", shapes.model, shapes.target, "-o", tmp_path, "--method", "shot"]
    cli(*command, "--epochs", 1)
    (tmp_path / "notes.txt").write_text("mine")
    earlier, sync = results(tmp_path), os.fsync

    def full(descriptor):
        if list(tmp_path.glob(".unfinished/staging/predictions.csv")):
            raise OSError(errno.ENOSPC, "No space left on device")
        sync(descriptor)

    monkeypatch.setattr(_files.os, "fsync", full)
    failed = cli(*command, "--force")
    assert failed.code == 2
    assert "No space left" in failed.err
    assert results(tmp_path) == earlier
    monkeypatch.setattr(_files.os, "fsync", sync)
    assert cli(*command, "--force").code == 0
    assert results(tmp_path) != earlier
    assert (tmp_path / "notes.txt").read_text() == "mine"


def test_a_non_finite_loss_stops_the_run_and_keeps_the_last_good_model(shapes, tmp_path, monkeypatch, cli):
    losses = SHOT.losses

    def poisoned(self, step):
        found = losses(self, step)
        return found | {"entropy": found["entropy"] * (float("nan") if step.progress > 0.7 else 1)}

    monkeypatch.setattr(SHOT, "losses", poisoned)
    result = cli("adapt", shapes.model, shapes.target, "-o", tmp_path, "--method", "shot", "--tune", "all")
    assert result.code == 1
    assert "epoch 11, because the loss `entropy` is not finite" in result.err
    assert accuracy(tmp_path / "last-good", shapes.target) > 0.9 > accuracy(shapes.model, shapes.target)


def test_twenty_kills_at_random_moments_resume_to_the_same_predictions(shapes, tmp_path, processes):
    def finishes(folder, seconds=None):
        ready = processes.Event()
        process = processes.Process(target=train_and_adapt, args=(shapes.source, shapes.target, folder, ready))
        process.start()
        ready.wait()
        started = time.monotonic()
        process.join(seconds)
        process.kill()
        process.join()
        assert process.exitcode in (0, -signal.SIGKILL)
        return process.exitcode == 0, time.monotonic() - started

    duration = finishes(tmp_path / "undisturbed")[1]
    expected, moments, kills, jobs = results(tmp_path / "undisturbed/run"), random.Random(0), 0, 0
    assert json.loads((tmp_path / "undisturbed/run/run.json").read_text())["settings"]["chosen"] != "unchanged"
    while kills < 20:
        jobs += 1
        while not finishes(tmp_path / str(jobs), moments.uniform(0, duration / 4) if kills < 20 else None)[0]:
            kills += 1
        assert results(tmp_path / str(jobs) / "run") == expected
