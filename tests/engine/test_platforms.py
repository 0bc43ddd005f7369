"""What a CPU can show of other devices, launchers and host programs."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager

import pytest
import torch
from support import tiny_transformer
from torch.nn import functional

import acclimate
from acclimate import _host
from acclimate._engine import runtime
from acclimate._fitting import extensions, registry
from acclimate._models.architectures import _Pool

BRIEF = {"method": "shot", "epochs": 1, "device": "cpu"}


def test_a_compiled_trunk_learns_what_a_plain_one_does(shapes, monkeypatch):
    compile_, graphs = torch.compile, []
    # The default backend needs a C++ compiler and a minute.
    monkeypatch.setattr(
        torch, "compile", lambda module: compile_(module, backend=lambda graph, _: graphs.append(graph) or graph)
    )
    plain, compiled = (
        acclimate.adapt(shapes.model, shapes.target, tune="all", settings={"loop.compile": flag}, **BRIEF)
        for flag in (False, True)
    )
    assert graphs
    torch.testing.assert_close(compiled.predictions.probabilities, plain.predictions.probabilities, atol=1e-3, rtol=0)


def test_a_card_that_torch_cannot_run_on_is_passed_over_or_refused(monkeypatch, capsys):
    def no_kernels(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device")

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch, "ones", no_kernels)
    assert runtime.get_runtime.__wrapped__("auto").device.type == "cpu"
    assert (
        "no kernel image is available for execution on the device. The CPU is used instead" in capsys.readouterr().err
    )
    with pytest.raises(acclimate.UsageError, match=r"no kernel image.*--device cpu"):
        runtime.get_runtime.__wrapped__("cuda")


def test_the_second_card_is_the_one_that_is_seeded(monkeypatch):
    current, seeded = [0], []

    @contextmanager
    def as_current(device):
        current.append(device.index)
        yield
        current.pop()

    monkeypatch.setattr(torch.cuda, "device", as_current)
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **_: current[-1] == 1)
    monkeypatch.setattr(torch.cuda, "manual_seed", lambda seed: seeded.append((current[-1], seed)))
    monkeypatch.setattr(torch.random, "fork_rng", lambda *_, **__: as_current(torch.device("cuda:0")))
    second = runtime.Runtime(torch.device("cuda:1"))
    with second.seeded(7):
        assert seeded == [(1, 7)]
        assert second.half_precision


@pytest.mark.parametrize("size", [(1, 1), (2, 3), (4, 8), (7, 5)])
def test_the_small_cnn_pools_any_size_without_adaptive_pooling(size):
    maps = torch.randn(2, 3, *size)
    torch.testing.assert_close(_Pool()(maps), functional.adaptive_avg_pool2d(maps, 4))


def test_a_stray_rank_changes_nothing(gaussians, tmp_path, monkeypatch):
    for name, value in {"RANK": "1", "LOCAL_RANK": "1", "WORLD_SIZE": "2"}.items():
        monkeypatch.setenv(name, value)
    assert runtime.get_runtime.__wrapped__("cpu").rank == 0
    acclimate.adapt(gaussians.model, gaussians.target[0][:12], tmp_path, **BRIEF)
    assert json.loads((tmp_path / "run.json").read_text())["images"] == 12


@pytest.mark.parametrize(("given", "expected"), [("1", "4"), ("3", "3")])
def test_torchruns_processes_share_the_cores(given, expected, tmp_path, monkeypatch):
    monkeypatch.setattr(_host, "_CGROUP", tmp_path)
    launched = {"TORCHELASTIC_RUN_ID": "x", "WORLD_SIZE": "4", "LOCAL_WORLD_SIZE": "2", "OMP_NUM_THREADS": given}
    monkeypatch.setattr(os, "environ", launched)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8), raising=False)
    _host.share_cores()
    assert launched["OMP_NUM_THREADS"] == expected


@pytest.mark.parametrize(
    ("files", "environment", "threads"),
    [
        ({"cpu.max": "250000 100000\n"}, {}, "3"),
        ({"cpu.max": "20000 100000\n"}, {}, "1"),
        ({"cpu.max": "max 100000\n"}, {}, None),
        ({"cpu.max": "6400000 100000\n"}, {}, None),
        ({"cpu.max": "200000 100000\n"}, {"OMP_NUM_THREADS": "5"}, "5"),
        ({"cpu/cpu.cfs_quota_us": "200000\n", "cpu/cpu.cfs_period_us": "100000\n"}, {}, "2"),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, {}, None),
    ],
)
def test_the_threads_match_a_containers_quota(files, environment, threads, tmp_path, monkeypatch):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(_host, "_CGROUP", tmp_path)
    monkeypatch.setattr(os, "environ", environment)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8), raising=False)
    _host.share_cores()
    assert environment.get("OMP_NUM_THREADS") == threads


HOST = """
import ctypes, logging, sys
import huggingface_hub.utils, lightning_fabric, numpy, transformers
from PIL import Image

def settings():
    levels = [logging.getLogger(name).level for name in ("transformers", "lightning_fabric", "torch.onnx", "")]
    bars = transformers.logging.is_progress_bar_enabled(), huggingface_hub.utils.are_progress_bars_disabled()
    return Image.MAX_IMAGE_PIXELS, levels, bars, "HEIF" in Image.OPEN

before, library = settings(), ctypes.CDLL
ctypes.CDLL = lambda name, *rest, **more: library(name, *rest, **more) if name else sys.exit("It set the allocator.")
import acclimate
acclimate.adapt(sys.argv[1], sys.argv[2], method="shot", epochs=1).model.save(sys.argv[3])
assert settings() == before, (before, settings())
"""


def test_the_library_leaves_its_host_as_it_was(shapes, tmp_path):
    tiny_transformer(tmp_path / "hub")
    command = [sys.executable, "-c", HOST, tmp_path / "hub", shapes.target, tmp_path / "model"]
    finished = subprocess.run(command, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr


OWN_METHOD = """
from acclimate import extend, losses

@extend.register_method
class Mine(extend.Component):
    name = "mine"

    def losses(self, step):
        return {"own": losses.Entropy()(step.target.logits)}
"""


@pytest.mark.parametrize("how", ["file", "module", "entry point"])
def test_a_researchers_method_runs_from_the_command_line(how, shapes, tmp_path, cli, monkeypatch):
    monkeypatch.setattr(registry, "METHODS", dict(registry.METHODS))
    monkeypatch.setattr(registry, "load_installed", extensions.load_installed.__wrapped__)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / f"{(module := f'own_{how[:4]}')}.py").write_text(OWN_METHOD)
    command = ["adapt", shapes.model, shapes.target, "--method", "mine", "--epochs", 1, "-o", tmp_path / "run"]
    assert "Unknown method 'mine'" in cli(*command).err
    if how == "entry point":
        (record := tmp_path / "own-1.dist-info").mkdir()
        (record / "METADATA").write_text("Name: own\nVersion: 1\n")
        (record / "entry_points.txt").write_text(f"[acclimate.methods]\nmine = {module}\n")
        monkeypatch.syspath_prepend(tmp_path)
    flags = {"file": ["--extension", tmp_path / f"{module}.py"], "module": ["--extension", module]}.get(how, [])
    assert cli(*command, *flags).code == 0
    assert list(json.loads((tmp_path / "run/run.json").read_text())["history"][0]) == ["own"]
