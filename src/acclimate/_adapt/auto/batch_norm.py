"""New BatchNorm statistics from the target. They are cached, since each round of labels needs the same ones."""

import hashlib
from contextlib import suppress

import numpy as np
import torch
from torch import Tensor

from acclimate._data.images import Images
from acclimate._engine.cache import CachedOutputs, EvictedError
from acclimate._engine.passes import batch_norms, reestimate_statistics
from acclimate._fitting.workbench import Workbench
from acclimate._models.classifier import Classifier
from acclimate._models.trunk import Trunk

STATISTICS_IMAGES, _PREVIEW_IMAGES = 256, 64


def with_target_statistics(workbench: Workbench, classifier: Classifier, images: Images) -> Classifier:
    """The trunk's statistics only: centring the neck as well would assume balanced classes."""
    return classifier.changed(trunk=_reestimated(workbench, classifier, images, STATISTICS_IMAGES)[0])


def logits_on_own_statistics(workbench: Workbench, classifier: Classifier, images: Images) -> Tensor:
    """For one batch of the first images. They show what new statistics would do, at the cost of that batch alone."""
    return classifier.logits_from(_reestimated(workbench, classifier, images, _PREVIEW_IMAGES)[1])


def _reestimated(workbench: Workbench, classifier: Classifier, images: Images, count: int) -> tuple[Trunk, Tensor]:
    """A trunk with the statistics of the first `count` images, and their features."""
    sample = images.subset(np.arange(min(len(images), count)))
    frozen, encoder = workbench.encoder(classifier, "head", sample), workbench.encoder(classifier, "norm", sample)
    buffers = [buffer for layer in batch_norms(encoder.seam) for buffer in layer.buffers(recurse=False)]
    outputs = CachedOutputs(f"features and statistics {frozen.identity}")
    keys, stored = [hashlib.sha256(sample.fingerprint.encode()).digest()], None
    outputs.missing(keys)
    with suppress(EvictedError):
        stored = outputs.get(keys)[0]
    if (stored := workbench.runtime.from_first(stored)) is None:
        features = reestimate_statistics(encoder, encoder.activations(sample))
        outputs.put(keys, torch.cat([each.flatten().float().cpu() for each in (features, *buffers)])[None])
    else:
        features, *statistics = stored.split([len(sample) * encoder.width, *map(torch.numel, buffers)])
        for buffer, values in zip(buffers, statistics, strict=True):
            buffer.copy_(values.view_as(buffer))
    return encoder.seam.trunk, features.view(len(sample), -1)
