"""From a model to its `Predictions`. With a deployment or an ONNX file, this imports no torch."""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from acclimate._data.pixels.crops import BoxSource
from acclimate._data.pixels.sources import Source
from acclimate._data.places import place_columns
from acclimate._deployment_layout import deployment_of, in_service
from acclimate._engine.onnx_classifier import OnnxClassifier, open_file, open_imported, open_in_service
from acclimate._engine.predictor import Network, batch_outputs
from acclimate._output.predictions import Predictions, checked_top_k
from acclimate._progress import silently
from acclimate._publishing import read_whole


def onnx_classifier(model: Any) -> OnnxClassifier | None:
    """Open a deployment, an ONNX file or a model imported from one, in ONNX Runtime alone. Any other gives None."""
    if not isinstance(model, str | os.PathLike):
        return None
    path = Path(model).expanduser()
    if deployment := deployment_of(path):
        return read_whole(in_service(deployment), open_in_service)
    if path.suffix.lower() == ".onnx" and path.is_file():
        return open_file(path)
    return read_whole(path, open_imported)


def predicted_batches(
    network: Network,
    sources: Iterable[tuple[Source, str]],
    inputs: Sequence[Path] = (),
    *,
    top_k: int = 1,
    embeddings: bool = False,
    quiet: bool = False,
) -> Iterator[Predictions]:
    """Predict each source, a batch at a time. The options are checked now, before the first batch.

    `inputs` are the files of the model and of the images, which no table of the predictions may replace.
    """
    top_k = checked_top_k(top_k)
    classes = list(network.description.classes)
    alarm = network.description.find

    def batches() -> Iterator[Predictions]:
        for source, origin in sources:
            columns = place_columns(source.names, isinstance(source, BoxSource), source.scale.has_video)
            files = [*inputs, *source.scale.rules.box_inputs]
            for output in batch_outputs(network, source, origin):
                yield Predictions._of(
                    output.names,
                    output.probabilities,
                    classes,
                    output.skipped,
                    find=list(alarm.classes) if alarm else [],
                    review=output.review,
                    top_k=top_k,
                    embeddings=output.embeddings if embeddings else None,
                    inputs=files,
                    columns=columns,
                )

    return silently(batches()) if quiet else batches()
