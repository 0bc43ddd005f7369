"""Running a deployment's ONNX file, for the commands that measure it. In int8, it differs from its model in torch."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import torch

from acclimate._data.images import Images
from acclimate._data.pixels.sources import MixedSource
from acclimate._data.pixels.versions import LostImageError
from acclimate._deployment_layout import deployment_of
from acclimate._engine.component import Batch
from acclimate._engine.onnx_classifier import OnnxClassifier
from acclimate._engine.predictor import batch_outputs
from acclimate._loading.predicting import onnx_classifier


def served_network(model: Any) -> OnnxClassifier | None:
    """What `serve` runs, if this is the path of a deployment or of its model in service."""
    if isinstance(model, str | os.PathLike) and deployment_of(Path(model).expanduser()):
        return onnx_classifier(model)
    return None


def served_outputs(network: OnnxClassifier, images: Images) -> Batch:
    """Its embeddings and logits for every image, as `Workbench.forward_pass` gives those of a classifier."""
    source = MixedSource([(images.source, row) for row in images.rows.tolist()])
    embeddings = []
    logits = []
    for batch in batch_outputs(network, source, "The images"):
        # Leaving out an image that has changed since it was opened would put the rest out of step.
        for name, reason in batch.skipped.items():
            raise LostImageError(name, reason, may_skip=True)
        embeddings.append(batch.embeddings)
        logits.append(batch.logits)
    features = torch.from_numpy(np.concatenate(embeddings))
    return Batch(torch.arange(len(images)), features, torch.from_numpy(np.concatenate(logits)))
