"""What the fits of one job share: the device, the frozen encoders and the checkpoints."""

import copy
from pathlib import Path

import numpy as np
import torch

from acclimate._data.images import Images
from acclimate._data.labels.labelled import Labelled
from acclimate._engine.activations import Encoder
from acclimate._engine.component import Batch
from acclimate._engine.passes import forward_pass
from acclimate._engine.runtime import get_runtime
from acclimate._models.classifier import Classifier
from acclimate._models.freeze_boundary import Tune

_KEPT_ENCODERS = 3


class Workbench:
    """Runs classifiers over images through the cache, on one device.

    Attributes:
        checkpoints: The folder for the fits' checkpoints. With none, a fit cannot be resumed.
    """

    def __init__(self, device: str = "auto") -> None:
        self.runtime = get_runtime(device)
        self.checkpoints: Path | None = None
        self._frozen: dict[tuple[int, object], Encoder] = {}

    def checkpoint(self, name: str) -> Path | None:
        """The checkpoint file of the fit with this name, if the job keeps any."""
        return None if self.checkpoints is None else self.checkpoints / f"{name}.pt"

    def encoder(self, classifier: Classifier, tune: Tune, sample: Images) -> Encoder:
        """The classifier's backbone, frozen as deep as `tune` says. The latest wholly frozen ones are reused.

        A backbone that will be tuned is copied first, so the caller's classifier never changes.
        """
        if tune != "head":
            return Encoder(copy.deepcopy(classifier.trunk), classifier.preprocessing, tune, self.runtime, sample)
        key = (id(classifier.trunk), classifier.preprocessing)
        known = self._frozen.pop(key, None)
        self._frozen[key] = known or Encoder(classifier.trunk, classifier.preprocessing, tune, self.runtime, sample)
        if len(self._frozen) > _KEPT_ENCODERS:
            del self._frozen[next(iter(self._frozen))]
        return self._frozen[key]

    def forward_pass(self, classifier: Classifier, images: Images, with_features: bool = True) -> Batch:
        """The classifier's features and logits for every image, through the cache."""
        encoder = self.encoder(classifier, "head", images)
        return forward_pass(encoder, classifier.top, encoder.activations(images), with_features)

    def features(self, classifier: Classifier, images: Images) -> torch.Tensor:
        """The backbone's output for every image."""
        return self.encoder(classifier, "head", images).activations(images)[torch.arange(len(images))].cpu()

    def predict(self, classifier: Classifier, images: Images) -> np.ndarray:
        """The index of every image's predicted class."""
        return self.forward_pass(classifier, images, with_features=False).logits.argmax(1).numpy(force=True)

    def accuracy(self, classifier: Classifier, data: Labelled) -> float:
        return float((self.predict(classifier, data.images) == data.labels).mean())
