"""Predicting for its own sake: decode, run the network in fp32, and keep nothing."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import torch
from torch import Tensor

from acclimate._data.images import readable_rows
from acclimate._data.pixels.batches import decoded
from acclimate._data.pixels.cropping import warn_of_crop
from acclimate._data.pixels.preprocessing import canvas, centre, note_if_unstated, stack
from acclimate._data.pixels.samples import UnreadableImageError
from acclimate._data.pixels.sources import FileSource, Source
from acclimate._data.pixels.versions import LostImageError
from acclimate._engine.runtime import Runtime
from acclimate._models.classifier import Classifier
from acclimate._progress import progress, say

# A server's threads may all make their first call at once.
_preparing = threading.Lock()


class BatchOutput(NamedTuple):
    """One batch, with the images that were left out since the last. The first names all that failed the check."""

    names: list[str]
    features: Tensor
    logits: Tensor
    skipped: dict[str, str]


class Predictor:
    def __init__(self, classifier: Classifier) -> None:
        self._classifier = classifier
        self._is_prepared = False

    def answers(self, source: Source, origin: str, runtime: Runtime) -> Iterator[BatchOutput]:
        """In the order given. All images are checked before the first answer, so a bad one costs no long wait."""
        if isinstance(source, FileSource) and len(source.names) == 1:
            only = None
            with suppress(UnreadableImageError):
                only = canvas(source, 0, self._classifier.preprocessing)
            if only is not None:
                source.scale.announce()
                warn_of_crop(source.scale, self._classifier.preprocessing)
                yield BatchOutput(list(source.names), *self._run(only[None], runtime.device), {})
                return
        found, skipped = readable_rows(source, origin, hashed=False)
        top = self._classifier.top
        for names, canvases, lost in self._batches(source, list(found), runtime):
            skipped |= lost
            if canvases:
                yield BatchOutput(names, *self._run(stack(canvases), runtime.device), skipped)
                skipped = {}
        if skipped:
            yield BatchOutput([], torch.empty(0, top.width), torch.empty(0, top.class_count), skipped)

    def _batches(
        self, source: Source, rows: list[int], runtime: Runtime
    ) -> Iterator[tuple[list[str], list[Tensor], dict[str, str]]]:
        """Each batch's names and pixels, and those of its images that have been lost since the check."""
        preprocessing = self._classifier.preprocessing

        def read(row: int) -> Tensor | LostImageError:
            try:
                return canvas(source, row, preprocessing)
            except LostImageError as error:
                if not error.may_skip:
                    raise
                return error

        first = next((found for found in map(read, rows) if isinstance(found, Tensor)), None)
        if first is not None and not first.is_floating_point():
            warn_of_crop(source.scale, preprocessing)
        size = 1 if first is None else runtime.pass_size(first[None])
        batches: Sequence[Sequence[int]] = [rows[start : start + size] for start in range(0, len(rows), size)]
        is_read = len(rows) == 1 and first is not None
        with progress("Predicting", len(rows)) as advance:
            for batch, results in [(rows, [first])] if is_read else decoded(source, read, batches, runtime.device):
                lost = {error.name: error.reason for error in results if isinstance(error, LostImageError)}
                for name, reason in lost.items():
                    say(f"Skipping {name}: {reason}")
                kept = [(row, found) for row, found in zip(batch, results, strict=True) if isinstance(found, Tensor)]
                yield [source.names[row] for row, _ in kept], [found for _, found in kept], lost
                advance(len(batch))

    @torch.no_grad()
    def _run(self, canvases: Tensor, device: torch.device) -> tuple[Tensor, Tensor]:
        classifier = self._classifier
        inputs = centre(canvases.to(device), classifier.preprocessing)
        with _preparing:
            if not self._is_prepared:
                note_if_unstated(classifier.preprocessing, canvases)
                classifier.trunk.prepare(inputs[:1])
                self._is_prepared = True
            # Training may have moved a part that this model shares with another.
            if any(next(part.parameters(), inputs).device != inputs.device for part in classifier.children()):
                classifier.to(device)
        with classifier.trunk.explaining_refusals(inputs):
            features, logits = classifier.top(classifier.trunk(inputs))
        return features.cpu(), logits.cpu()
