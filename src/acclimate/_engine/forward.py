"""Drawing a step's images and running them through the model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from acclimate._data.augment import DRAWS_PER_IMAGE
from acclimate._engine.activations import Activations, Encoder
from acclimate._engine.component import Batch, Step
from acclimate._engine.passes import batch_norms, statistics_kept
from acclimate._engine.schedule import Schedule, batch_index, batches_per_pass
from acclimate._engine.sharding import WholeBatchStatistics, gather_rows, own_share
from acclimate._errors import UsageError
from acclimate._models.top import Top
from acclimate._transfer import sent_to
from acclimate.losses._common import dropout

# Statistics of fewer images than this are too noisy to replace the model's own.
_FEWEST_FOR_STATISTICS = 4


@dataclass(frozen=True)
class Stream:
    """One set of images that every step draws a batch from."""

    activations: Activations
    labels: Tensor | None = None

    def __len__(self) -> int:
        return len(self.activations)


@dataclass(frozen=True)
class Streams:
    """What a run draws from. An epoch is a pass over `target`; in source training, that is the labelled set."""

    target: Stream
    source: Stream | None = None
    labelled: Stream | None = None
    views: Sequence[Activations] = ()


class StepMaker:
    """Makes each `Step`: it draws a batch from every stream, and runs them through the tuned layers."""

    def __init__(self, encoder: Encoder, top: Top, streams: Streams, schedule: Schedule, seed: int) -> None:
        self._encoder = encoder
        self._runtime = encoder.runtime
        self._top = top
        self._schedule = schedule
        self._seed = seed
        self._views = streams.views
        self._head: Any = top.classify if top.shape.groups else top.head
        named = {"target": streams.target, "source": streams.source, "labelled": streams.labelled}
        self._streams = {name: stream for name, stream in named.items() if stream is not None}

        shared_between = len(self._streams) if streams.source else 1
        batch_size = max(2, schedule.batch_size // shared_between)
        self._sizes = dict.fromkeys(self._streams, batch_size)
        if streams.source is None:
            # A few labelled images recur in every step, and must not outweigh the target in BatchNorm's statistics.
            self._sizes["labelled"] = max(2, batch_size // 4)
        images = len(streams.target)
        self.steps_per_epoch = schedule.steps_per_epoch(images, batch_size)
        self._tuned_part = self._wrapped_tuned_part(smallest_batch=images // batches_per_pass(images, batch_size))

        self._top_norms = batch_norms(top)
        self._frozen_norms = []
        if schedule.freeze_statistics or sum(map(len, self._streams.values())) < _FEWEST_FOR_STATISTICS:
            self._frozen_norms = batch_norms(encoder.seam) + self._top_norms

    def _wrapped_tuned_part(self, smallest_batch: int) -> Any:
        """The backbone's tuned part, compiled and distributed where the run asks for that."""
        runtime = self._runtime
        tuned_part: Any = self._encoder.seam
        if self._encoder.seam.position == "features":
            return tuned_part
        if smallest_batch < runtime.world_size:
            raise UsageError(
                f"A batch of {smallest_batch} images cannot be shared by {runtime.world_size} processes. Raise "
                "--batch-size, or start fewer processes."
            )
        if self._schedule.compile:
            tuned_part = torch.compile(tuned_part)
        if runtime.fabric:
            tuned_part = runtime.fabric.setup_module(tuned_part, move_to_device=False)
        return tuned_part

    def enter_training_mode(self) -> None:
        """Put the model in training mode, apart from BatchNorm layers whose statistics are frozen."""
        self._encoder.seam.train()
        self._top.train()
        for layer in self._frozen_norms:
            layer.eval()

    def __call__(self, number: int, progress: float) -> Step:
        """Make step `number`. All streams go through as one batch, so BatchNorm sees both domains in one pass."""
        indices = [
            batch_index(len(stream), self._sizes[name], number, self._seed, position)
            for position, (name, stream) in enumerate(self._streams.items())
        ]
        # The rows are in this order: the target, the source, the labelled images, and the target's views.
        reads = [(stream.activations, index) for stream, index in zip(self._streams.values(), indices, strict=True)]
        reads += [(view, indices[0]) for view in self._views]
        sizes = [len(index) for _, index in reads]

        rows = dropout(self._trunk_features(reads, number), self._schedule.feature_dropout)
        all_features, all_logits = self._top_outputs(rows, sizes)
        features = all_features.split(sizes)
        logits = all_logits.split(sizes)

        batches = {}
        for position, (name, stream) in enumerate(self._streams.items()):
            index = indices[position]
            labels = None if stream.labels is None else self._on_device(stream.labels[index])
            batches[name] = Batch(self._on_device(index), features[position], logits[position], labels)
        view_logits = logits[len(batches) :]
        return Step(
            batches["target"], progress, self._head, batches.get("source"), batches.get("labelled"), view_logits
        )

    def _top_outputs(self, rows: Tensor, sizes: list[int]) -> tuple[Tensor, Tensor]:
        """The neck's features and the logits. With `domain_statistics`, the source is normalised on its own."""
        if "source" not in self._streams or not self._schedule.domain_statistics or min(sizes) < 2:
            return self._top(rows)
        start = sizes[0]
        end = start + sizes[1]
        with statistics_kept(self._top_norms):
            source_features, source_logits = self._top(rows[start:end])
        other_features, other_logits = self._top(torch.cat([rows[:start], rows[end:]]))
        features = torch.cat([other_features[:start], source_features, other_features[start:]])
        logits = torch.cat([other_logits[:start], source_logits, other_logits[start:]])
        return features, logits

    def _on_device(self, values: Tensor) -> Tensor:
        return sent_to(values, self._runtime.device)

    def _trunk_features(self, reads: list[tuple[Activations, Tensor]], number: int) -> Tensor:
        """The backbone's output for the whole batch. Each process computes its share, and gets the rest."""
        encoder = self._encoder
        runtime = self._runtime
        if encoder.seam.position == "features":
            return _joined([self._on_device(activations[index]) for activations, index in reads])
        count = sum(len(index) for _, index in reads)
        share = own_share(count, runtime)
        inputs = self._read_share(reads, share)
        draws = torch.rand(count, DRAWS_PER_IMAGE)[share]
        augmentation = self._schedule.augmentation
        if runtime.world_size == 1:
            return encoder.features(inputs, augmentation, draws, self._tuned_part)
        # The backbone's dropout draws differ by rank, and must not move the random state that all ranks share.
        own_seed = hash((self._seed, number, runtime.rank)) % 2**62
        with runtime.seeded(own_seed), WholeBatchStatistics():
            rows = encoder.features(inputs, augmentation, draws, self._tuned_part)
        return gather_rows(rows, count, runtime)

    def _read_share(self, reads: list[tuple[Activations, Tensor]], share: slice) -> Tensor:
        """The activations of one slice of the whole batch, which may span several streams."""
        parts = []
        start = 0
        for activations, index in reads:
            own = index[max(0, share.start - start) : max(0, share.stop - start)]
            if len(own):
                parts.append(self._on_device(activations[own]))
            start += len(index)
        if len({(part.dtype, part.shape[1:]) for part in parts}) > 1:
            raise UsageError(
                "The labelled and unlabelled images must be of one kind: either all pictures, or all arrays of one "
                "shape."
            )
        return _joined(parts)


def _joined(parts: list[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts)
