"""Asking every opinion about the target, and putting the answers in a pool.

A pool's facts are:
    shift: How far the images have moved from the source in ways that no class explains. 1 is the spread of a class.
    model_shift: For an adapted model, the same from the nearest site that it serves.
    profile_error, held_out_error: The profile's and the model's error on source images that they had not seen.
    source_accuracy: This very model's accuracy on the source.
    same_space: 1 where the profile reads the model's own features.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from acclimate._auto.depth import depth_for
from acclimate._auto.duplicates import scenes
from acclimate._auto.job import Job
from acclimate._auto.logits import in_unit_scale, tempered
from acclimate._auto.opinions import OPINIONS, ask
from acclimate._auto.pool import MODEL, RESTATED, Pool
from acclimate._auto.regroup import estimated_groups
from acclimate._auto.scorers import correlation, silhouette
from acclimate._auto.space import Space
from acclimate._auto.statistics import with_target_statistics
from acclimate._auto.vote import witnesses
from acclimate._models.classifier import Classifier
from acclimate._result import Reason

FEWEST_IMAGES = 10
# How many times worse, or better, than the model's own features a teacher's must be for it to count.
_UNSUITED, _LEAST_TIGHTNESS = 1.5, 0.03
_CLEARLY_TIGHTER, _NO_LESS_SUPPORTED = 0.03, -0.02


@dataclass(frozen=True)
class Gathered:
    """`job` is about the pool's images, and `rows` gives the pool's row for each of the images that were given."""

    job: Job
    pool: Pool
    rows: Tensor
    has_teacher: bool
    reasons: list[Reason]
    restated: Classifier | None = None

    def without(self, is_left_out: Tensor) -> "Gathered":
        """`rows` still refers to the whole pool."""
        kept = (~is_left_out).nonzero()[:, 0]
        if not FEWEST_IMAGES <= len(kept) < len(self.pool) or kept[0] >= len(self.job.data.target):
            return self
        return replace(self, job=self.job.subset(kept), pool=self.pool.subset(kept))


def gather(given: Job, asked: Iterable[str] = OPINIONS) -> Gathered:
    job, rows = _each_scene_once(given)
    images, has_teacher = job.data.target, job.teacher is not None
    opinions, reasons = ask(job, asked)
    features = job.features()
    likeness = job.profile.likeness(features) if job.profile else None
    pool = Pool(opinions, Space(features), prior=job.data.prior, facts=_facts(job, features), likeness=likeness)
    if len(images) < len(rows):
        reasons.append(Reason("repeats", {"repeats": len(rows) - len(images)}))
    if job.teacher and not pool.has_second_opinion:
        own = Space(job.trunk_features(job.model))
        if not _suits(pool.space, own, opinions[MODEL]):
            pool, has_teacher = replace(pool, space=own), False
            reasons.append(Reason("teacher-unsuited", {"teacher": job.teacher.name}))
    if labelled := job.data.labelled:
        label_rows = rows[given.data.target.positions_of(labelled.images)]
        pool = replace(pool, label_rows=label_rows, labels=torch.from_numpy(labelled.labels).long())
    if job.data.unknown:
        pool = replace(pool, unknown_rows=rows[given.data.target.positions_of(job.data.unknown)])
    return Gathered(job, _with_recalled_labels(pool, job), rows, has_teacher, reasons)


def _with_recalled_labels(pool: Pool, job: Job) -> Pool:
    if not job.recalled:
        return pool
    labels, rows = job.recalled.labels, torch.arange(len(job.data.target), len(job))
    is_known = (labels >= 0) & (labels < pool.class_count)
    return replace(
        pool,
        label_rows=torch.cat([pool.label_rows, rows[is_known]]),
        labels=torch.cat([pool.labels, labels[is_known]]),
        unknown_rows=torch.cat([pool.unknown_rows, rows[labels == pool.class_count]]),
    )


def _each_scene_once(job: Job) -> tuple[Job, Tensor]:
    images = job.data.target
    distinct, rows = scenes(images, job.features()[: len(images)]).unique(return_inverse=True)
    # An earlier release counted every frame, so a checkpoint of its short runs has a row for each.
    started = job.bench.checkpoint("shot")
    is_started = job.bench.runtime.from_first(bool(started and started.exists()))
    if is_started or not FEWEST_IMAGES - len(job.recalled or ()) <= len(distinct) < len(images):
        return job, torch.arange(len(images))
    return replace(job.on(images.subset(distinct.numpy())), checkpoint_ending=f"-distinct{job.checkpoint_ending}"), rows


def _facts(job: Job, features: Tensor) -> dict[str, float]:
    facts = {"held_out_error": job.held_out_error}
    if profile := job.profile:
        facts |= {
            "shift": profile.shift(features),
            "same_space": float(not job.asked and (job.teacher is None or job.teacher.is_trunk_of(job.model))),
            "profile_error": profile.measured.get("error"),
            "source_accuracy": profile.measured.get(f"accuracy of {(job.asked or job.model).fingerprint}"),
        }
        if job.served and facts["source_accuracy"] is None:
            facts["model_shift"] = min(site.shift(features) for site in job.served)
    return {name: value for name, value in facts.items() if value is not None}


def _suits(teacher: Space, own: Space, logits: Tensor) -> bool:
    """A teacher is kept if its neighbours mostly bear the model out, or if it forms the clearer groups."""
    predicted = logits.argmax(1)
    if teacher.disagreement(predicted) <= _UNSUITED * own.disagreement(predicted):
        return True
    clarity = [silhouette(each.centred, estimated_groups(each, tempered(logits)).argmax(1)) for each in (teacher, own)]
    return clarity[0] > _UNSUITED * max(clarity[1], _LEAST_TIGHTNESS)


def with_new_statistics(gathered: Gathered) -> Gathered:
    """On a large shift, new BatchNorm statistics can make the model's own opinion far sounder, or wreck it."""
    job, pool = gathered.job, gathered.pool
    depth, reasons = depth_for(job)
    if depth is None:
        return replace(gathered, reasons=gathered.reasons + reasons)
    restated = with_target_statistics(job.bench, job.model, job.data.target)
    again = replace(job, model=restated, checkpoint_ending=f"-again{job.checkpoint_ending}")
    if not _is_sounder(ask(again, [MODEL])[0][MODEL], pool):
        return replace(gathered, reasons=[*gathered.reasons, Reason("statistics-no-gain")])
    opinions, reasons = ask(again, (MODEL, "shot", "aad"))
    pool = pool.with_opinions({name + RESTATED: logits for name, logits in opinions.items()})
    return replace(gathered, pool=pool, restated=restated, reasons=[*gathered.reasons, *reasons, Reason("restated")])


def _is_sounder(restated: Tensor, pool: Pool) -> bool:
    before, space = pool.opinions[MODEL], pool.space
    if not pool.has_second_opinion:
        return space.tightness(restated.argmax(1)) >= space.tightness(before.argmax(1)) + _CLEARLY_TIGHTER
    others = torch.stack([in_unit_scale(logits) for name, logits in witnesses(pool).items() if name != MODEL]).sum(0)
    return correlation(restated, others) >= correlation(before, others) + _NO_LESS_SUPPORTED
