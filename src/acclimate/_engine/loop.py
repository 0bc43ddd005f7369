"""The one training loop, which every method runs in.

Before each epoch it calls the components' `refresh`. Each step draws a batch, calls `prepare` and `losses`, takes the
gradient of the losses' sum, calls `edit_gradients` and updates the weights. A run resumes from its checkpoint bit for
bit.
"""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import torch
from torch import Tensor, nn

from acclimate._engine.activations import Encoder
from acclimate._engine.checkpoint import Checkpoint, State, interrupts_held, restore_optimiser, snapshot
from acclimate._engine.component import Batch, Component, Epoch, Parts
from acclimate._engine.forward import StepMaker, Streams
from acclimate._engine.passes import batch_norms, forward_pass, statistics_averaged
from acclimate._engine.schedule import Schedule
from acclimate._engine.sharding import agree_on_gradients
from acclimate._errors import DivergedError
from acclimate._models.top import Top
from acclimate._progress import progress, say


@dataclass
class TrainingRecord:
    """What the loop has done so far.

    Attributes:
        history: Each epoch's mean losses, and its held-out accuracy in source training.
        trace: The predicted classes of all target images after chosen steps, for scoring afterwards.
        sums: Each loss's total in the current epoch.
        best_score: The highest held-out accuracy so far, and `best_weights` the weights that had it.
    """

    step: int = 0
    history: list[dict[str, float]] = field(default_factory=list)
    trace: dict[int, Tensor] = field(default_factory=dict)
    sums: dict[str, Tensor] = field(default_factory=dict)
    best_score: float = -1.0
    best_weights: State | None = None


class Loop:
    """Trains the neck, the head and the backbone's tuned part, in place. Build and run it inside `runtime.seeded`."""

    def __init__(
        self,
        encoder: Encoder,
        top: Top,
        components: Sequence[Component],
        streams: Streams,
        schedule: Schedule,
        seed: int,
    ) -> None:
        self._encoder = encoder
        self._streams = streams
        self._schedule = schedule
        self._runtime = encoder.runtime
        self._top = top.to(self._runtime.device).requires_grad_(True)
        self._components = list(components)
        self._component_modules = nn.ModuleList(components).to(self._runtime.device).train()

        if any(component.freezes_head for component in components):
            top.head.requires_grad_(False)
        encoder.seam.requires_grad_(False)
        self._parts = Parts(encoder.seam.trainable(), top)
        for parameter in self._parts.trunk:
            parameter.requires_grad_()
        # Every process runs these on the whole batch, while the backbone's work is shared out.
        replicated = (*top.parameters(), *self._component_modules.parameters())
        self._replicated = [parameter for parameter in replicated if parameter.requires_grad]
        self._optimisers = schedule.optimisers(self._replicated, list(self._parts.trunk))

        self._averaged_norms = []
        if any(component.averages_statistics for component in components):
            self._averaged_norms = batch_norms(encoder.seam) + batch_norms(top)
        self._make_step = StepMaker(encoder, top, streams, schedule, seed)
        self.steps_per_epoch = self._make_step.steps_per_epoch
        self.total_steps = schedule.epochs * self.steps_per_epoch
        self.record = TrainingRecord()

    # The caller may have switched gradients off, as code that only predicts does.
    @torch.enable_grad()
    def run(
        self,
        title: str,
        checkpoint_path: Path | None = None,
        trace_steps: Collection[int] = (),
        held_out_score: Callable[[], float] | None = None,
        first_pass: Batch | None = None,
    ) -> TrainingRecord:
        """Train to the end. With `held_out_score`, the weights of the best epoch are the ones kept.

        Args:
            trace_steps: The steps after which the target's predicted classes are recorded.
            first_pass: The target as the untrained model sees it, if the caller has made that pass already.
        """
        checkpoint = Checkpoint(checkpoint_path, self._runtime)
        if saved := checkpoint.load():
            self._resume(saved, title)
        with progress(title, self.total_steps, self.record.step) as advance:
            while self.record.step < self.total_steps:
                last_good = snapshot(self._state())
                try:
                    if self.record.step % self.steps_per_epoch == 0:
                        self._refresh(first_pass)
                    stopped = self._finish_epoch(checkpoint, trace_steps, held_out_score, advance)
                except DivergedError:
                    self._restore(last_good)
                    raise
                except KeyboardInterrupt:
                    checkpoint.save(last_good)
                    raise
                if stopped or self.record.step == self.total_steps:
                    checkpoint.save(self._state())
                if stopped:
                    raise KeyboardInterrupt
        if self.record.best_weights is not None:
            self._load_weights(self.record.best_weights)
        for module in (self._encoder.seam, self._top, self._component_modules):
            module.eval().zero_grad()
        return self.record

    def forward_pass(self, stream_name: str) -> Batch:
        """All the "target" or "source" images, as the model now sees them in evaluation mode."""
        return forward_pass(self._encoder, self._top, getattr(self._streams, stream_name).activations)

    def _resume(self, saved: State, title: str) -> None:
        """Go on from a checkpoint, unless it is of another shape than this run."""
        fresh = self._state()
        if _weight_counts(saved) != _weight_counts(fresh):
            say(f"{title}: the checkpoint trained other layers than --tune now asks for, so this part starts again.")
        elif _buffer_shapes(saved) != _buffer_shapes(fresh):
            say(f"{title}: the checkpoint did not include the site's earlier images, so this part starts again.")
        else:
            self._restore(saved)
            say(f"{title}: resuming at step {self.record.step} of {self.total_steps}.")

    def _refresh(self, first_pass: Batch | None) -> None:
        step = self.record.step
        epoch = Epoch(step // self.steps_per_epoch, step / self.total_steps, self.forward_pass)
        if step == 0 and first_pass is not None:
            epoch.target = first_pass
        with torch.no_grad():
            for component in self._components:
                component.refresh(epoch)

    def _finish_epoch(
        self,
        checkpoint: Checkpoint,
        trace_steps: Collection[int],
        held_out_score: Callable[[], float] | None,
        advance: Callable[[int], None],
    ) -> bool:
        """Step to the epoch's end. Returns True if a signal asked for a stop."""
        record = self.record
        self._make_step.enter_training_mode()
        with interrupts_held() as signals:
            while True:
                self._step()
                advance(1)
                at_end = record.step % self.steps_per_epoch == 0
                if record.step in trace_steps:
                    record.trace[record.step] = self.forward_pass("target").logits.argmax(1).short().cpu()
                    self._make_step.enter_training_mode()
                is_due = checkpoint.is_due
                if at_end or is_due or signals:
                    self._check_finite(weights_too=True)
                elif self._runtime.device.type == "cpu":
                    # On an accelerator, looking at the loss would stall every step.
                    self._check_finite(weights_too=False)
                if at_end:
                    self._close_epoch(held_out_score)
                if is_due:
                    checkpoint.save(self._state())
                if at_end or signals:
                    return bool(signals)

    def _step(self) -> None:
        record = self.record
        with statistics_averaged(self._averaged_norms, record.step % self.steps_per_epoch):
            step = self._make_step(record.step, record.step / self.total_steps)
        for component in self._components:
            component.prepare(step)
        losses: dict[str, Tensor] = {}
        for component in self._components:
            losses |= component.losses(step)
        if losses:
            self._update(losses, step.progress)
        record.step += 1

    def _update(self, losses: dict[str, Tensor], progress: float) -> None:
        record = self.record
        for optimiser in self._optimisers:
            optimiser.zero_grad()
        torch.stack(list(losses.values())).sum().backward()
        if self._runtime.world_size > 1 and self._runtime.device.type != "cpu":
            agree_on_gradients(self._replicated)
        with torch.no_grad():
            for component in self._components:
                component.edit_gradients(self._parts)
            for name, loss in losses.items():
                record.sums[name] = record.sums.get(name, 0) + loss
        for optimiser in self._optimisers:
            optimiser.param_groups[0]["lr"] = optimiser.defaults["lr"] * self._schedule.rate_factor(progress)
            optimiser.step()

    def _check_finite(self, weights_too: bool) -> None:
        for name, total in self.record.sums.items():
            if not math.isfinite(total):
                raise self._diverged(f"the loss `{name}`")
        if weights_too:
            tensors = (*self._replicated, *self._parts.trunk, *self._top.buffers())
            if not torch.stack([tensor.isfinite().all() for tensor in tensors]).all():
                raise self._diverged("a weight")

    def _diverged(self, culprit: str) -> DivergedError:
        epoch = (self.record.step - 1) // self.steps_per_epoch + 1
        return DivergedError(
            f"Training stopped in epoch {epoch}, because {culprit} is not finite. Try a lower learning rate, such "
            f"as --set loop.lr={self._schedule.lr / 10:g}."
        )

    def _close_epoch(self, held_out_score: Callable[[], float] | None) -> None:
        """Add the epoch to the history, and keep its weights if it is the best so far."""
        record = self.record
        means = {name: float(total) / self.steps_per_epoch for name, total in record.sums.items()}
        if held_out_score is not None:
            score = held_out_score()
            means["held_out_accuracy"] = score
            if score >= record.best_score:
                record.best_score = score
                record.best_weights = snapshot(self._weights())
        record.history.append(means)
        record.sums = {}

    def _weights(self) -> State:
        seam = self._encoder.seam
        return {"top": self._top.state_dict(), "trunk": seam.state_dict() if seam.tuned else None}

    def _load_weights(self, weights: State) -> None:
        self._top.load_state_dict(weights["top"])
        if weights["trunk"] is not None:
            self._encoder.seam.load_state_dict(weights["trunk"])

    def _state(self) -> State:
        """All that a checkpoint holds. The tensors are the live ones, and not copies."""
        device = self._runtime.device
        return {
            "weights": self._weights(),
            "components": self._component_modules.state_dict(),
            "optimisers": [optimiser.state_dict() for optimiser in self._optimisers],
            "record": vars(self.record),
            "random": torch.get_rng_state(),
            "device_random": None if device.type == "cpu" else torch.get_device_module(device).get_rng_state(device),
        }

    def _restore(self, state: State) -> None:
        device = self._runtime.device
        self._load_weights(state["weights"])
        self._component_modules.load_state_dict(state["components"])
        for optimiser, saved in zip(self._optimisers, state["optimisers"], strict=True):
            restore_optimiser(optimiser, saved)
        self.record = TrainingRecord(**state["record"])
        self.record.sums = {name: total.to(device) for name, total in self.record.sums.items()}
        torch.set_rng_state(state["random"])
        if state["device_random"] is not None and device.type != "cpu":
            torch.get_device_module(device).set_rng_state(state["device_random"], device)


def _buffer_shapes(state: State) -> list[tuple[int, ...]]:
    """The shapes of the components' buffers, many of which have a row for each image."""
    return [tuple(value.shape) for value in state["components"].values() if isinstance(value, Tensor)]


def _weight_counts(state: State) -> list[int]:
    """How many tensors each optimiser trains."""
    return [len(optimiser["param_groups"][0]["params"]) for optimiser in state["optimisers"]]
