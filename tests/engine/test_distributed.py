"""Two CPU processes on loopback against one."""

import json
import os
import socket
import subprocess
import sys

import numpy as np
from child_jobs import as_a_rank
from support import posix_only

import acclimate

pytestmark = posix_only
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
TRAINING = {"backbone": "small-cnn", "image_size": 16, "settings": SGD, **SHORT}


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return str(probe.getsockname()[1])


def environment_in(folder):
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    return {
        "ACCLIMATE_CACHE": str(folder / "cache"),
        "ACCLIMATE_CHECKPOINT_SECONDS": "0",
        "GLOO_SOCKET_IFNAME": loopback,
    }


def statuses_of_two_ranks(processes, folder, *work):
    """As under torchrun: with its variables, and with rank 0 stopped if rank 1 fails."""
    shared = environment_in(folder) | {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port(), "GROUP_RANK": "0"}
    shared |= {"TORCHELASTIC_RUN_ID": "none", "WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2"}
    first, second = ranks = [
        processes.Process(target=as_a_rank, args=(folder, shared | {"RANK": rank, "LOCAL_RANK": rank}, *work))
        for rank in "01"
    ]
    first.start(), second.start()
    second.join(240)
    first.join(240 if second.exitcode == 0 else 0)
    for rank in ranks:
        rank.kill(), rank.join()
    return [rank.exitcode for rank in ranks]


def test_two_processes_match_one_and_resume_after_a_rank_dies(shapes, tmp_path, processes):
    jobs = {name: SHORT | job | {"source": shapes.source if name == "dann" else None} for name, job in JOBS.items()}
    given, said = (processes, tmp_path, shapes, jobs, TRAINING), tmp_path / "stderr.txt"
    assert statuses_of_two_ranks(*given)[1] != 0, said.read_text()
    assert (tmp_path / "died").exists(), said.read_text()
    assert statuses_of_two_ranks(*given) == [0, 0], said.read_text()
    assert said.read_text().count("resuming at step") == 1

    for name, options in jobs.items():
        alone = acclimate.adapt(shapes.model, shapes.target, **options)
        together = acclimate.predict(tmp_path / name, shapes.target)
        np.testing.assert_allclose(together.probabilities, alone.predictions.probabilities, atol=2e-3, err_msg=name)
        assert (tmp_path / f"{name}-rank0.csv").read_text() == (tmp_path / f"{name}-rank1.csv").read_text()
    alone = acclimate.train(shapes.source, **TRAINING)
    together = acclimate.predict(tmp_path / "trained", shapes.source)
    np.testing.assert_allclose(together.probabilities, alone.predict(shapes.source).probabilities, atol=2e-3)


def test_the_command_runs_under_torchrun_and_prints_once(shapes, tmp_path):
    command = ["adapt", shapes.model, shapes.target, "-o", "run", "--method", "shot", "--device", "cpu"]
    launch = ["--nproc-per-node", "2", "--master-addr", "127.0.0.1", "--master-port", free_port()]
    words = [sys.executable, "-m", "torch.distributed.run", *launch, "-m", "acclimate", *command]
    environment = os.environ | environment_in(tmp_path)
    finished = subprocess.run(words, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=240)
    assert finished.returncode == 0, finished.stderr
    assert finished.stdout.count("Adapted with shot") == 1
    assert json.loads((tmp_path / "run/run.json").read_text())["images"] == 60
