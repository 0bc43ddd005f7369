"""Running a network for `predict`: decode the images, run them a batch at a time, and cache nothing.

This needs no torch. The network is a `TorchNetwork` or an `OnnxClassifier`.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple, Protocol

import numpy as np

from acclimate._data.formats.samples import UnreadableImageError
from acclimate._data.images import readable_rows
from acclimate._data.pixels.sources import FileSource, Source, decoded
from acclimate._data.pixels.versions import LostImageError
from acclimate._data.preprocessing import Preprocessing, canvas_array, warn_of_crop
from acclimate._models.description import Description
from acclimate._models.review import pixel_measures
from acclimate._progress import progress, say

# A list of canvases, or a lone file's.
Canvases = list[np.ndarray] | np.ndarray


class NetworkOutput(NamedTuple):
    """What a network makes of a batch. Only a model with a `review` column need give the `inputs` that it ran on."""

    embeddings: np.ndarray
    logits: np.ndarray
    probabilities: np.ndarray
    inputs: np.ndarray | None


class Network(Protocol):
    """A classifier that is ready to run on its device. Several threads may share it."""

    description: Description
    on_cpu: bool

    def pass_size(self, canvas: np.ndarray) -> int:
        """How many such canvases to run at once."""

    def run(self, canvases: Canvases) -> NetworkOutput:
        """Its output for a batch."""

    def embedding_width(self) -> int:
        """The length of an image's embedding."""


class BatchOutput(NamedTuple):
    """One batch, with the images that were left out since the last. The first names all that failed the check.

    `review` says which images go to review, if the model has that column.
    """

    names: list[str]
    embeddings: np.ndarray
    logits: np.ndarray
    probabilities: np.ndarray
    review: np.ndarray | None
    skipped: dict[str, str]


def batch_outputs(network: Network, source: Source, origin: str) -> Iterator[BatchOutput]:
    """Each batch's output, in the order given.

    All images are checked before the first batch, so a bad one costs no long wait.
    """
    preprocessing = network.description.preprocessing
    only = _single_file(source, preprocessing)
    if only is not None:
        source.scale.announce()
        warn_of_crop(source.scale, preprocessing)
        yield _output(network, list(source.names), only, {})
        return

    found, skipped = readable_rows(source, origin, hashed=False)
    for names, canvases, lost in _batches(network, source, list(found)):
        skipped |= lost
        if canvases:
            yield _output(network, names, canvases, skipped)
            skipped = {}
    if skipped or not found:
        embeddings = np.empty((0, network.embedding_width()), np.float32)
        scores = np.empty((0, len(network.description.classes)), np.float32)
        review = np.zeros(0, dtype=bool) if network.description.review else None
        yield BatchOutput([], embeddings, scores, scores, review, skipped)


def _single_file(source: Source, preprocessing: Preprocessing) -> np.ndarray | None:
    """The pixels of a source that is one readable file, which needs no check beforehand."""
    if isinstance(source, FileSource) and len(source.names) == 1:
        with suppress(UnreadableImageError):
            return canvas_array(source, 0, preprocessing)
    return None


def _batches(
    network: Network, source: Source, rows: list[int]
) -> Iterator[tuple[list[str], list[np.ndarray], dict[str, str]]]:
    """Each batch's names and pixels, and those of its images that have been lost since the check."""
    preprocessing = network.description.preprocessing

    def read(row: int) -> np.ndarray | LostImageError:
        try:
            return canvas_array(source, row, preprocessing)
        except LostImageError as error:
            if not error.may_skip:
                raise
            return error

    first = next((found for found in map(read, rows) if isinstance(found, np.ndarray)), None)
    if first is not None and first.dtype == np.uint8:
        warn_of_crop(source.scale, preprocessing)
    size = 1 if first is None else network.pass_size(first)
    batches: Sequence[Sequence[int]] = [rows[start : start + size] for start in range(0, len(rows), size)]
    decoded_batches: Iterable[tuple[Sequence[int], Sequence[np.ndarray | LostImageError]]]
    if len(rows) == 1 and first is not None:
        decoded_batches = [(rows, [first])]
    else:
        decoded_batches = decoded(source, read, batches, network.on_cpu)
    with progress("Predicting", len(rows)) as advance:
        for batch, results in decoded_batches:
            lost = {error.name: error.reason for error in results if isinstance(error, LostImageError)}
            for name, reason in lost.items():
                say(f"Skipping {name}: {reason}")
            kept = [(row, found) for row, found in zip(batch, results, strict=True) if isinstance(found, np.ndarray)]
            yield [source.names[row] for row, _ in kept], [found for _, found in kept], lost
            advance(len(batch))


def _output(network: Network, names: list[str], canvases: Canvases, skipped: dict[str, str]) -> BatchOutput:
    embeddings, logits, probabilities, inputs = network.run(canvases)
    is_sent = None
    if review := network.description.review:
        assert inputs is not None
        is_sent = review.needed(probabilities.max(1), embeddings, pixel_measures(inputs))
    return BatchOutput(names, embeddings, logits, probabilities, is_sent, skipped)
