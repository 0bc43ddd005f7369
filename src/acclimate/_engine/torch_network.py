"""A classifier as the `Network` of `predict`: in PyTorch, in fp32, on any device."""

import threading

import numpy as np
import torch

from acclimate._data.preprocessing import note_if_unstated
from acclimate._data.tensors import centre, stack
from acclimate._engine.predictor import Canvases, NetworkOutput
from acclimate._engine.runtime import get_runtime
from acclimate._models.classifier import Classifier

# A server's threads may all make their first call at once.
_preparing = threading.Lock()


class TorchNetwork:
    """Runs one classifier on the device that a value of `--device` names."""

    def __init__(self, classifier: Classifier, device: str) -> None:
        self.description = classifier.description
        self.on_cpu = get_runtime(device).device.type == "cpu"
        self._classifier = classifier
        self._device = device
        self._is_prepared = False

    def pass_size(self, canvas: np.ndarray) -> int:
        return get_runtime(self._device).pass_size(torch.from_numpy(canvas)[None])

    def embedding_width(self) -> int:
        return self._classifier.embeddings_in(torch.empty(0, self._classifier.top.width)).shape[1]

    @torch.no_grad()
    def run(self, canvases: Canvases) -> NetworkOutput:
        classifier = self._classifier
        device = get_runtime(self._device).device
        if isinstance(canvases, np.ndarray):
            # Stacking would give it other strides, and so other kernels, which round otherwise.
            batch = torch.from_numpy(canvases)[None]
        else:
            batch = stack([torch.from_numpy(canvas) for canvas in canvases])
        inputs = centre(batch.to(device), classifier.preprocessing)
        with _preparing:
            if not self._is_prepared:
                note_if_unstated(classifier.preprocessing, not batch.is_floating_point())
                classifier.trunk.prepare(inputs[:1])
                self._is_prepared = True
            # Training may have moved a part that this model shares with another.
            if any(next(part.parameters(), inputs).device != inputs.device for part in classifier.children()):
                classifier.to(device)
        with classifier.trunk.explaining_refusals(inputs):
            features, logits = classifier.top(classifier.trunk(inputs))
        embeddings = classifier.embeddings_in(features).cpu().numpy()
        logits = logits.cpu()
        kept_inputs = inputs.numpy(force=True) if classifier.review else None
        return NetworkOutput(embeddings, logits.numpy(), logits.softmax(1).numpy(), kept_inputs)
