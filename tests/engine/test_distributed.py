"""Two CPU processes on loopback against one."""

import json
import os
import socket
import subprocess
import sys

import numpy as np

import acclimate

SHORT = {"epochs": 2, "batch_size": 15, "device": "cpu"}
# Adam would turn rounding noise in a zero gradient into a full step.
SGD = {"loop.trunk_optimiser": "sgd", "loop.min_steps": 0, "loop.lr": 0.01}
JOBS = {
    "nrc": {"method": "nrc", "plugins": ["elr"], "tune": "all", "settings": SGD},
    # UTEP's thresholds and the ReLUs are steps, and at seed 0 rounding puts a value on the other side of one.
    "dann": {"method": "dann", "plugins": ["utep"], "tune": "all", "settings": SGD, "seed": 1},
    "aad": {"method": "aad", "plugins": ["elr"], "tune": "last", "settings": SGD},
    "auto": {"teacher": None},
}
WORKER = """
import json, os, signal, sys
from acclimate._host import collect_garbage_seldom
collect_garbage_seldom()
import acclimate
from acclimate._engine import runtime
from acclimate._engine.loop import Loop

model, source, target, jobs, short, sgd = json.loads(sys.argv[1])
runtime._LARGEST_PASS, step = 8, Loop._step

def dying(self):
    if os.environ["RANK"] == "1" and self.record.step == 5 and not os.path.exists("died"):
        open("died", "w").close()
        os.kill(os.getpid(), signal.SIGKILL)
    step(self)

Loop._step = dying
for name, options in jobs.items():
    run = acclimate.adapt(model, target, name, source=source if name == "dann" else None, **options, **short)
    run.predictions.save(f"{name}-rank{os.environ['RANK']}.csv")
acclimate.train(source, "trained", backbone="small-cnn", image_size=16, settings=sgd, **short)
"""


def torchrun(folder, *arguments):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    launch = ["--nproc-per-node", "2", "--master-addr", "127.0.0.1", "--master-port", str(port)]
    extra = {"ACCLIMATE_CACHE": str(folder / "cache"), "ACCLIMATE_CHECKPOINT_SECONDS": "0"}
    extra["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    command = [sys.executable, "-m", "torch.distributed.run", *launch, *map(str, arguments)]
    return subprocess.run(command, cwd=folder, env=os.environ | extra, capture_output=True, text=True, timeout=240)


def test_two_processes_match_one_and_resume_after_a_rank_dies(shapes, tmp_path):
    (tmp_path / "worker.py").write_text(WORKER)
    job = json.dumps([str(shapes.model), str(shapes.source), str(shapes.target), JOBS, SHORT, SGD])
    assert torchrun(tmp_path, "worker.py", job).returncode != 0 and (tmp_path / "died").exists()
    finished = torchrun(tmp_path, "worker.py", job)
    assert finished.returncode == 0, finished.stderr
    assert finished.stderr.count("resuming at step") == 1

    for name, options in JOBS.items():
        alone = acclimate.adapt(
            shapes.model, shapes.target, source=shapes.source if name == "dann" else None, **options, **SHORT
        )
        together = acclimate.predict(tmp_path / name, shapes.target)
        np.testing.assert_allclose(together.probabilities, alone.predictions.probabilities, atol=2e-3, err_msg=name)
        assert (tmp_path / f"{name}-rank0.csv").read_text() == (tmp_path / f"{name}-rank1.csv").read_text()
    alone = acclimate.train(shapes.source, backbone="small-cnn", image_size=16, settings=SGD, **SHORT)
    together = acclimate.predict(tmp_path / "trained", shapes.source)
    np.testing.assert_allclose(together.probabilities, alone.predict(shapes.source).probabilities, atol=2e-3)


def test_the_command_runs_under_torchrun_and_prints_once(shapes, tmp_path):
    command = ["adapt", shapes.model, shapes.target, "-o", "run", "--method", "shot", "--device", "cpu"]
    finished = torchrun(tmp_path, "-m", "acclimate", *command)
    assert finished.returncode == 0, finished.stderr
    assert finished.stdout.count("Adapted with shot") == 1
    assert json.loads((tmp_path / "run/run.json").read_text())["images"] == 60
