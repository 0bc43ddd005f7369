"""What the tests run in processes of their own."""

import os
import signal
import sys

import acclimate
from acclimate._engine import activations, runtime
from acclimate._engine.loop import Loop


def train_and_adapt(source, target, folder, ready):
    """A whole job from a cold cache, for a process that may be killed at any moment."""
    os.environ.update(ACCLIMATE_CACHE=str(folder / "cache"), ACCLIMATE_CHECKPOINT_SECONDS="0.1")
    runtime._LARGEST_PASS = 8
    activations._SHARD_SECONDS = 0
    ready.set()
    if not (folder / "model/model.json").exists():
        acclimate.train(source, folder / "model", backbone="small-cnn", image_size=16, epochs=4, device="cpu")
    if not (folder / "run/run.json").exists():
        acclimate.adapt(folder / "model", target, folder / "run", teacher=None, epochs=3, device="cpu")


def as_a_rank(folder, environment, shapes, jobs, training):
    """Run the `jobs` and then `training`, as one process of several. Rank 1 dies at its first sixth step."""
    os.chdir(folder)
    os.environ.update(environment)
    rank = os.environ["RANK"]
    step = Loop._step
    os.dup2(os.open("stderr.txt", os.O_WRONLY | os.O_APPEND | os.O_CREAT), sys.stderr.fileno())

    def dying(self):
        if rank == "1" and self.record.step == 5 and not (folder / "died").exists():
            (folder / "died").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        step(self)

    runtime._LARGEST_PASS = 8
    Loop._step = dying
    for name, options in jobs.items():
        acclimate.adapt(shapes.model, shapes.target, name, **options).predictions.save(f"{name}-rank{rank}.csv")
    acclimate.train(shapes.source, "trained", **training)
