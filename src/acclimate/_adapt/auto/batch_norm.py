"""AdaBN for `auto`: new BatchNorm statistics from the target, which are kept only if they make the model sounder."""

import hashlib
from contextlib import suppress
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from acclimate._adapt.auto.depth import STATISTICS_IMAGES, depth_for
from acclimate._adapt.auto.gathering import SiteEvidence
from acclimate._adapt.auto.opinions import ask, shot_opinion
from acclimate._core.evidence import Evidence, Opinion
from acclimate._core.logits import debiased, in_unit_scale
from acclimate._core.space import correlation
from acclimate._data.images import Images
from acclimate._engine.cache import CachedOutputs, EvictedError
from acclimate._engine.passes import batch_norms, reestimate_statistics
from acclimate._fitting.workbench import Workbench
from acclimate._models.classifier import Classifier
from acclimate._models.original import Original
from acclimate._models.trunk import Trunk
from acclimate._result import Reason

_PREVIEW_IMAGES = 64


def with_adabn(gathered: SiteEvidence) -> SiteEvidence:
    """Give the student the target's statistics, and add its opinion. Or else add only the reason why not.

    On a large shift, new statistics can make the model's own opinion far sounder, or wreck it.
    """
    context = gathered.context
    evidence = gathered.evidence
    depth, reasons = depth_for(context)
    if depth is None or context.start is not context.original.classifier:
        return replace(gathered, reasons=gathered.reasons + reasons)
    no_gain = replace(gathered, reasons=[*gathered.reasons, Reason("statistics-no-gain")])

    # One batch is enough to see the usual failure, which saves two long passes. Groups cannot be judged on so few.
    if evidence.has_second_opinion:
        preview = logits_on_own_statistics(context.workbench, context.start, context.data.target)
        if not _is_sounder(preview, evidence.subset(torch.arange(len(preview)))):
            return no_gain
    student = with_target_statistics(context.workbench, context.start, context.data.target)
    logits = context.logits(student)
    if not _is_sounder(logits, evidence):
        return no_gain

    # Centring every layer on the target takes any bias for the shift's doing.
    renewed = Opinion("new statistics", logits, evidence.model.space, error=evidence.model.error, assumes_shares=True)
    # SHOT, if it stands in for a second opinion, starts again from the new statistics.
    again = replace(
        context,
        start=student,
        original=Original.of(student, context.original.record),
        checkpoint_ending=f"-again{context.checkpoint_ending}",
    )
    after_shot, reasons = ask(again, [] if evidence.has_second_opinion else [shot_opinion])
    return replace(
        gathered,
        evidence=replace(evidence, opinions=(*evidence.raw_opinions, renewed, *after_shot)),
        start=student,
        reasons=[*gathered.reasons, *reasons, Reason("restated")],
    )


def _is_sounder(logits: Tensor, evidence: Evidence) -> bool:
    """Whether these logits correlate with the other opinions better than the model's, or else form tighter classes."""
    before = evidence.model.logits
    if not evidence.has_second_opinion:
        return evidence.space.silhouette(logits.argmax(1)) > evidence.space.silhouette(debiased(before).argmax(1))
    others = torch.stack([in_unit_scale(opinion.logits) for opinion in evidence.raw_opinions[1:]]).sum(0)
    return correlation(logits, others) > correlation(before, others)


def with_target_statistics(workbench: Workbench, classifier: Classifier, images: Images) -> Classifier:
    """The classifier with new statistics in its backbone. Centring the neck as well would assume balanced classes."""
    trunk, _ = _reestimated(workbench, classifier, images, STATISTICS_IMAGES)
    return classifier.changed(trunk=trunk)


def logits_on_own_statistics(workbench: Workbench, classifier: Classifier, images: Images) -> Tensor:
    """A preview of new statistics: the logits of one batch of the first images, normalised by that batch."""
    _, features = _reestimated(workbench, classifier, images, _PREVIEW_IMAGES)
    return classifier.logits_from(features)


def _reestimated(workbench: Workbench, classifier: Classifier, images: Images, count: int) -> tuple[Trunk, Tensor]:
    """A backbone with the statistics of the first `count` images, and their features.

    Both are cached, as one flat row, since each round of labels needs the same ones.
    """
    sample = images.subset(np.arange(min(len(images), count)))
    frozen = workbench.encoder(classifier, "head", sample)
    encoder = workbench.encoder(classifier, "norm", sample)
    buffers = [buffer for layer in batch_norms(encoder.seam) for buffer in layer.buffers(recurse=False)]

    outputs = CachedOutputs(f"features and statistics {frozen.identity}")
    keys = [hashlib.sha256(sample.fingerprint.encode()).digest()]
    stored = None
    outputs.missing(keys)
    with suppress(EvictedError):
        stored = outputs.get(keys)[0]
    stored = workbench.runtime.from_first(stored)
    if stored is None:
        features = reestimate_statistics(encoder, encoder.activations(sample))
        outputs.put(keys, torch.cat([part.flatten().float().cpu() for part in (features, *buffers)])[None])
    else:
        features, *statistics = stored.split([len(sample) * encoder.width, *map(torch.numel, buffers)])
        for buffer, values in zip(buffers, statistics, strict=True):
            buffer.copy_(values.view_as(buffer))
    return encoder.seam.trunk, features.view(len(sample), -1)
