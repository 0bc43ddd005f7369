"""Running a classifier for `predict`: decode the images, run the network in fp32, and cache nothing."""

import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from acclimate._data.formats.samples import UnreadableImageError
from acclimate._data.images import readable_rows
from acclimate._data.pixels.sources import FileSource, Source, decoded
from acclimate._data.pixels.versions import LostImageError
from acclimate._data.preprocessing import canvas, centre, note_if_unstated, stack, warn_of_crop
from acclimate._engine.runtime import Runtime
from acclimate._models.classifier import Classifier
from acclimate._models.review import pixel_measures
from acclimate._progress import progress, say

# A server's threads may all make their first call at once.
_preparing = threading.Lock()


class BatchOutput(NamedTuple):
    """One batch, with the images that were left out since the last. The first names all that failed the check.

    `review` says which images go to review, if the model has that column.
    """

    names: list[str]
    features: Tensor
    logits: Tensor
    review: np.ndarray | None
    skipped: dict[str, str]


class Predictor:
    """Runs one classifier over images, a batch at a time. Several threads may share it."""

    def __init__(self, classifier: Classifier) -> None:
        self._classifier = classifier
        self._is_prepared = False

    def outputs(self, source: Source, origin: str, runtime: Runtime) -> Iterator[BatchOutput]:
        """Each batch's features and logits, in the order given.

        All images are checked before the first batch, so a bad one costs no long wait.
        """
        only = self._single_file(source)
        if only is not None:
            source.scale.announce()
            warn_of_crop(source.scale, self._classifier.preprocessing)
            yield BatchOutput(list(source.names), *self._run(only[None], runtime.device), {})
            return

        found, skipped = readable_rows(source, origin, hashed=False)
        for names, canvases, lost in self._batches(source, list(found), runtime):
            skipped |= lost
            if canvases:
                yield BatchOutput(names, *self._run(stack(canvases), runtime.device), skipped)
                skipped = {}
        if skipped or not found:
            classifier = self._classifier
            features = classifier.embeddings_in(torch.empty(0, classifier.top.width))
            review = np.zeros(0, dtype=bool) if classifier.review else None
            yield BatchOutput([], features, torch.empty(0, classifier.top.class_count), review, skipped)

    def _single_file(self, source: Source) -> Tensor | None:
        """The pixels of a source that is one readable file, which needs no check beforehand."""
        if isinstance(source, FileSource) and len(source.names) == 1:
            with suppress(UnreadableImageError):
                return canvas(source, 0, self._classifier.preprocessing)
        return None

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
        decoded_batches: Iterable[tuple[Sequence[int], Sequence[Tensor | LostImageError]]]
        if len(rows) == 1 and first is not None:
            decoded_batches = [(rows, [first])]
        else:
            decoded_batches = decoded(source, read, batches, runtime.device)
        with progress("Predicting", len(rows)) as advance:
            for batch, results in decoded_batches:
                lost = {error.name: error.reason for error in results if isinstance(error, LostImageError)}
                for name, reason in lost.items():
                    say(f"Skipping {name}: {reason}")
                kept = [(row, found) for row, found in zip(batch, results, strict=True) if isinstance(found, Tensor)]
                yield [source.names[row] for row, _ in kept], [found for _, found in kept], lost
                advance(len(batch))

    @torch.no_grad()
    def _run(self, canvases: Tensor, device: torch.device) -> tuple[Tensor, Tensor, np.ndarray | None]:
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
        features = classifier.embeddings_in(features).cpu()
        logits = logits.cpu()
        if classifier.review is None:
            return features, logits, None
        confidences = logits.softmax(1).amax(1).numpy()
        pixels = pixel_measures(inputs.numpy(force=True))
        return features, logits, classifier.review.needed(confidences, features.numpy(), pixels)
