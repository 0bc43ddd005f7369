"""The GPU's own paths. With a GPU, every test that leaves `device` alone runs on it as well."""

import pytest
import torch
from support import accuracy

import acclimate
from acclimate._engine.loop import Loop

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")


@pytest.mark.parametrize("compiled", [False, True])
def test_whole_network_training_learns_in_mixed_precision(compiled, shapes):
    run = acclimate.adapt(
        shapes.model,
        shapes.target,
        method="shot",
        plugins=["elr"],
        tune="all",
        device="cuda",
        settings={"loop.compile": compiled},
    )
    assert accuracy(run.model, shapes.target) > 0.9


@pytest.mark.parametrize(("method", "plugin"), [("shot", "elr"), ("nrc", "elr"), ("dann", "utep")])
def test_a_step_never_waits_for_the_device(method, plugin, shapes, monkeypatch):
    step, checked = Loop._step, []

    def strict(self):
        torch.cuda.set_sync_debug_mode("error" if self.record.step else "default")
        try:
            checked.append(step(self))
        finally:
            torch.cuda.set_sync_debug_mode("default")

    monkeypatch.setattr(Loop, "_step", strict)
    acclimate.adapt(
        shapes.model,
        shapes.target,
        method=method,
        plugins=[plugin],
        source=shapes.source,
        tune="all",
        epochs=2,
        device="cuda",
    )
    assert len(checked) > 1
