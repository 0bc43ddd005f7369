"""Asking every opinion about the target, and putting the answers in a pool."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from acclimate._adapt.auto.batch_norm import logits_on_own_statistics, with_target_statistics
from acclimate._adapt.auto.depth import depth_for
from acclimate._adapt.auto.opinions import OPINIONS, Asker, after_shot, ask
from acclimate._adapt.auto.targets import WeightedTargets
from acclimate._adapt.context import Context
from acclimate._core.config import CONFIG
from acclimate._core.evidence import Evidence, Opinion
from acclimate._core.logits import debiased, in_unit_scale
from acclimate._core.scorers import correlation
from acclimate._core.space import Space
from acclimate._core.voting import relearned
from acclimate._data.images import Images
from acclimate._frozen.near_duplicates import scenes
from acclimate._frozen.profiling import own_space
from acclimate._models.classifier import Classifier
from acclimate._models.original import Original
from acclimate._models.sample import Sample
from acclimate._result import Reason

FEWEST_IMAGES = 10
_SAMPLE, _SAMPLE_PER_CLASS = 10_000, 10
# How many times worse, or better, than the model's own features a teacher's must be for it to count.
_UNSUITED = 1.5


@dataclass(frozen=True)
class Gathered:
    """`context` is about the pool's images, and `rows` gives the pool's row for each of the images that were given.

    Attributes:
        student: The model to teach: the context's, or that with new BatchNorm statistics.
    """

    context: Context
    evidence: Evidence
    rows: Tensor
    has_teacher: bool
    reasons: list[Reason]
    student: Classifier

    def rows_without(self, is_left_out: Tensor) -> Tensor:
        """The other rows, or all of them if too few would be left."""
        kept = (~is_left_out).nonzero()[:, 0]
        is_enough = len(kept) >= FEWEST_IMAGES and kept[0] < len(self.context.data.target)
        return kept if is_enough else torch.arange(len(self.evidence))

    def subset(self, kept: Tensor) -> "Gathered":
        """An image that is left out gets the row -1."""
        if len(kept) == len(self.evidence):
            return self
        rows = torch.full((len(self.evidence),), -1).index_copy(0, kept, torch.arange(len(kept)))[self.rows]
        return replace(self, context=self.context.subset(kept), evidence=self.evidence.subset(kept), rows=rows)


def gather(given: Context, askers: Iterable[Asker] = OPINIONS, serving: Classifier | None = None) -> Gathered:
    """Ask each opinion about one image of each scene. `serving` is the model to beat, if that is not the original."""
    context, rows = _each_scene_once(given)
    (opinions, reasons), features, has_teacher = ask(context, askers), context.features(), context.teacher is not None
    evidence = _with_profile(Evidence(tuple(opinions), Space(features), prior=context.data.prior), context)
    if serving:
        evidence = replace(evidence, serving=context.logits(serving).argmax(1))
    if len(context.data.target) < len(rows):
        reasons.append(Reason("repeats", {"repeats": len(rows) - len(context.data.target)}))
    if not evidence.has_second_opinion:
        fallback, problems = ask(context, [after_shot])
        evidence, reasons = evidence.with_opinions(*fallback), reasons + problems
        if context.teacher and not _suits(
            evidence.space, own := Space(context.backbone_features(context.original.classifier)), evidence.model.logits
        ):
            evidence, has_teacher = replace(evidence, space=own), False
            reasons.append(Reason("teacher-unsuited", {"teacher": context.teacher.name}))
    if labelled := context.data.labelled:
        label_rows = rows[given.data.target.positions_of(labelled.images)]
        evidence = replace(evidence, label_rows=label_rows, labels=torch.from_numpy(labelled.labels).long())
    if context.data.unknown:
        evidence = replace(evidence, unknown_rows=rows[given.data.target.positions_of(context.data.unknown)])
    gathered = Gathered(context, _with_recalled_labels(evidence, context), rows, has_teacher, reasons, context.student)
    index = index_of(gathered, given.data.target)
    bulk_rows = torch.from_numpy(index["rows"][[bytes(key) in context.labels.bulk for key in index["hashes"]]])
    return replace(gathered, evidence=replace(gathered.evidence, bulk_rows=bulk_rows))


def index_of(gathered: Gathered, searched: Images) -> dict[str, np.ndarray]:
    """The hash of each image that the pool stands for, with its row."""
    context, hashes = gathered.context, searched.hash_array
    recalled = np.frombuffer(b"".join(context.stored.sample.hashes if context.stored else ()), dtype=np.uint8)
    return {
        "hashes": np.concatenate([hashes, recalled.reshape(-1, hashes.shape[1])]),
        "rows": torch.cat([gathered.rows, torch.arange(len(context.data.target), len(context))]).numpy(),
    }


def arrays_of(gathered: Gathered, searched: Images) -> dict[str, np.ndarray]:
    """The pool as a `Result` keeps it, with its images and the network that its features are from."""
    context = gathered.context
    space = (
        context.teacher.space if context.teacher and gathered.has_teacher else own_space(context.original.classifier)
    )
    return gathered.evidence.arrays() | index_of(gathered, searched) | {"feature_space": np.array(space)}


def sample_to_store(gathered: Gathered, searched: Images, weighted_targets: WeightedTargets) -> Sample:
    """What the site is to remember of each image that the pool stands for, beside its features."""
    index = index_of(gathered, searched)
    rows, evidence = torch.from_numpy(index["rows"]), gathered.evidence
    opinions = {opinion.heard.name: opinion.heard.logits[rows] for opinion in evidence.opinions if opinion.heard}
    sample = replace(Sample.of(list(map(bytes, index["hashes"])), evidence.to_beat[rows], {}), opinions=opinions)
    return replace(sample, targets=weighted_targets.targets[rows], weights=weighted_targets.weights[rows])


def on_a_sample(context: Context) -> Context:
    target, labelled = context.data.target, context.data.labelled
    # Hashing has shuffled the images, so the first are a fair sample.
    searched = target.subset(
        np.arange(min(len(target), max(_SAMPLE, _SAMPLE_PER_CLASS * len(context.student.classes))))
    )
    for answered in filter(None, [labelled.images if labelled else None, context.data.unknown]):
        if len(extra := np.flatnonzero(searched.positions_of(answered) < 0)):
            searched = searched.joined(answered.subset(extra))
    return context.with_target(searched)


def _with_profile(evidence: Evidence, context: Context) -> Evidence:
    if (profile := context.profile) is None:
        return evidence
    accuracy = profile.measured.get(f"accuracy of {context.original.fingerprint}")
    return replace(
        evidence,
        usual_shares=profile.shares,
        likeness=profile.likeness(evidence.space.features),
        source_accuracy=None if accuracy is None else torch.tensor(accuracy),
    )


def _with_recalled_labels(evidence: Evidence, context: Context) -> Evidence:
    if not context.stored:
        return evidence
    labels, rows = context.stored.labels, torch.arange(len(context.data.target), len(context))
    is_known = (labels >= 0) & (labels < evidence.class_count)
    return replace(
        evidence,
        label_rows=torch.cat([evidence.label_rows, rows[is_known]]),
        labels=torch.cat([evidence.labels, labels[is_known]]),
        unknown_rows=torch.cat([evidence.unknown_rows, rows[labels == evidence.class_count]]),
    )


def _each_scene_once(context: Context) -> tuple[Context, Tensor]:
    images = context.data.target
    distinct, rows = scenes(images, context.features()[: len(images)]).unique(return_inverse=True)
    # An earlier release counted every frame, so a checkpoint of its short run has a row for each.
    started = context.workbench.checkpoint("shot")
    is_started = context.workbench.runtime.from_first(bool(started and started.exists()))
    if is_started or not FEWEST_IMAGES - len(context.stored or ()) <= len(distinct) < len(images):
        return context, torch.arange(len(images))
    return replace(
        context.with_target(images.subset(distinct.numpy())), checkpoint_ending=f"-distinct{context.checkpoint_ending}"
    ), rows


def _suits(teacher: Space, own: Space, logits: Tensor) -> bool:
    """A teacher is kept if its neighbours mostly bear the model out, or if it forms the clearer groups."""
    predicted = logits.argmax(1)
    if teacher.disagreement(predicted) <= _UNSUITED * own.disagreement(predicted):
        return True
    return _clarity(teacher, logits) > _UNSUITED * max(_clarity(own, logits), CONFIG.least_correlation)


def _clarity(space: Space, logits: Tensor) -> float:
    return space.silhouette(relearned(space, debiased(in_unit_scale(logits)), CONFIG).argmax(1))


def with_new_statistics(gathered: Gathered) -> Gathered:
    """On a large shift, new BatchNorm statistics can make the model's own opinion far sounder, or wreck it."""
    context, evidence = gathered.context, gathered.evidence
    depth, reasons = depth_for(context)
    if depth is None or context.student is not context.original.classifier:
        return replace(gathered, reasons=gathered.reasons + reasons)
    unchanged = replace(gathered, reasons=[*gathered.reasons, Reason("statistics-no-gain")])
    # One batch is enough to see the usual failure, which saves two long passes. Groups cannot be judged on so few.
    if evidence.has_second_opinion:
        preview = logits_on_own_statistics(context.workbench, context.student, context.data.target)
        if not _is_sounder(preview, evidence.subset(torch.arange(len(preview)))):
            return unchanged
    student = with_target_statistics(context.workbench, context.student, context.data.target)
    again = replace(
        context,
        student=student,
        original=Original.of(student, context.original.record),
        checkpoint_ending=f"-again{context.checkpoint_ending}",
    )
    if not _is_sounder(logits := again.logits(student), evidence):
        return unchanged
    # Centring every layer on the target takes any lean for the shift's doing.
    renewed = Opinion("new statistics", logits, evidence.model.space, error=evidence.model.error, assumes_shares=True)
    runs, reasons = ask(again, [] if evidence.has_second_opinion else [after_shot])
    evidence = replace(evidence, opinions=(*evidence.as_they_are, renewed, *runs))
    return replace(
        gathered, evidence=evidence, student=student, reasons=[*gathered.reasons, *reasons, Reason("restated")]
    )


def _is_sounder(renewed: Tensor, evidence: Evidence) -> bool:
    before, space = evidence.model.logits, evidence.space
    if not evidence.has_second_opinion:
        return space.silhouette(renewed.argmax(1)) > space.silhouette(debiased(before).argmax(1))
    others = torch.stack([in_unit_scale(opinion.logits) for opinion in evidence.as_they_are[1:]]).sum(0)
    return correlation(renewed, others) > correlation(before, others)
