"""From a run's images to the `Evidence`: one row for each scene, with every opinion of it and the user's labels."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from acclimate._adapt.auto.head import WeightedTargets
from acclimate._adapt.auto.opinions import OPINIONS, Asker, ask, model_opinion, shot_opinion
from acclimate._adapt.context import Context
from acclimate._core.config import CONFIG
from acclimate._core.evidence import Evidence
from acclimate._core.logits import debiased, in_unit_scale
from acclimate._core.space import Space
from acclimate._core.voting import refined_labelling
from acclimate._data.images import Images
from acclimate._data.labels.labelled import UNKNOWN
from acclimate._frozen.profiling import own_space
from acclimate._groups import are_alone, groups_of
from acclimate._models.classifier import Classifier
from acclimate._models.sample import Sample
from acclimate._result import Reason

FEWEST_IMAGES = 10
# A larger target is sampled: so many images, or so many for each class if that is more.
_SAMPLE = 10_000
_SAMPLE_PER_CLASS = 10
# How many times worse, or better, than the model's own features a teacher's must be for it to count.
_UNSUITED = 1.5


@dataclass(frozen=True)
class SiteEvidence:
    """The evidence of a site, tied to the images that it stands for.

    Attributes:
        context: Has the same rows as the evidence, so its target is one image of each scene.
        images: All those that were gathered from. `rows` has the row of each.
        start: The model to train: the context's, or that with new BatchNorm statistics.
        uses_teacher: Whether the evidence's features are the teacher's.
    """

    context: Context
    evidence: Evidence
    images: Images
    rows: Tensor
    start: Classifier
    uses_teacher: bool
    reasons: list[Reason]

    @property
    def all_hashes(self) -> np.ndarray:
        """The hashes of the `images`, and then of the site's stored ones. `all_rows` has the row of each."""
        todays = self.images.hash_array
        stored = b"".join(self.context.stored.sample.hashes if self.context.stored else ())
        return np.concatenate([todays, np.frombuffer(stored, dtype=np.uint8).reshape(-1, todays.shape[1])])

    @property
    def all_group_keys(self) -> np.ndarray:
        return np.concatenate([self.images.group_keys, self.context.group_keys[self.context.stored_rows.numpy()]])

    @property
    def all_rows(self) -> Tensor:
        return torch.cat([self.rows, self.context.stored_rows])

    def subset(self, kept: Tensor) -> "SiteEvidence":
        """The same for these rows alone. An image that is left out gets the row -1."""
        if len(kept) == len(self.evidence):
            return self
        rows = torch.full((len(self.evidence),), -1).index_copy(0, kept, torch.arange(len(kept)))[self.rows]
        return replace(self, context=self.context.subset(kept), evidence=self.evidence.subset(kept), rows=rows)

    def arrays(self) -> dict[str, np.ndarray]:
        """The evidence as a `Result` keeps it, with its images and the network that its features are from."""
        teacher = self.context.teacher
        space = teacher.space if teacher and self.uses_teacher else own_space(self.context.original.classifier)
        index = {"hashes": self.all_hashes, "rows": self.all_rows.numpy(), "feature_space": np.array(space)}
        return self.evidence.arrays() | index

    def sample_to_store(self, targets: WeightedTargets) -> Sample:
        """What the site is to remember of each image, beside its features."""
        rows = self.all_rows
        to_store = [opinion.to_store for opinion in self.evidence.opinions if opinion.to_store]
        return Sample(
            hashes=[bytes(key) for key in self.all_hashes],
            classes=self.evidence.to_beat[rows],
            features={},
            targets=targets.classes[rows],
            weights=targets.weights[rows],
            opinions={name: logits[rows] for name, logits in to_store},
        )


def gather(context: Context, askers: Iterable[Asker] = OPINIONS, serving: Classifier | None = None) -> SiteEvidence:
    """Collect all the evidence about a context's images: ask each opinion about each scene, and add the labels.

    `serving` is the model to beat, if that is not the original.
    """
    images = context.data.target
    context, rows = _each_scene_once(context)
    reasons: list[Reason] = []
    if context.has_one_class:
        evidence = _of_one_class(context)
    else:
        evidence, reasons = _of_classes(context, askers, serving)
    if context.has_boxes:
        evidence = replace(evidence, dropped=_dropped(context))
    groups = groups_of(context.group_keys, images.has_few_groups)
    if not are_alone(groups):
        evidence = replace(evidence, groups=torch.from_numpy(groups))
    if len(context.data.target) < len(images):
        reasons.append(Reason("repeats", {"repeats": len(images) - len(context.data.target)}))

    gathered = SiteEvidence(context, evidence, images, rows, context.start, context.teacher is not None, reasons)
    if not (evidence.has_second_opinion or context.has_one_class):
        gathered = _without_unsuited_teacher(_with_shot(gathered))
    return _with_labels(gathered)


def _of_classes(context: Context, askers: Iterable[Asker], serving: Classifier | None) -> tuple[Evidence, list[Reason]]:
    """The evidence before any label, and the reasons of those that have no opinion."""
    opinions, reasons = ask(context, askers)
    evidence = Evidence(tuple(opinions), Space(context.features()), prior=context.data.prior)
    if serving:
        evidence = replace(evidence, serving=context.logits(serving).argmax(1))
    return _with_profile(evidence, context), reasons


def _of_one_class(context: Context) -> Evidence:
    """The same for a detector's only class, on which nobody else is asked. Its one logit is the log-confidence."""
    opinion = model_opinion(context)
    return Evidence((replace(opinion, logits=opinion.logits.log_softmax(1)[:, :1]),), Space(context.features()))


def _dropped(context: Context) -> Tensor:
    """Whether the given model has learned to drop each row, as a false box."""
    given = context.given._classifier
    if given.classes[-1] != UNKNOWN:
        return torch.zeros(len(context), dtype=torch.bool)
    return context.logits(given).argmax(1) == len(given.classes) - 1


def on_a_sample(context: Context) -> Context:
    """The context with a target of a bounded size, which has every labelled image too."""
    data = context.data
    size = max(_SAMPLE, _SAMPLE_PER_CLASS * len(context.start.classes))
    # Hashing has shuffled the images, so the first are a fair sample.
    sample = data.target.subset(np.arange(min(len(data.target), size)))
    for labelled in filter(None, [data.labelled.images if data.labelled else None, data.unknown]):
        missing = np.flatnonzero(sample.positions_of(labelled) < 0)
        if len(missing):
            sample = sample.joined(labelled.subset(missing))
    return context.with_target(sample)


def sampling_notes(gathered: SiteEvidence, target: Images) -> list[Reason]:
    """Say so, if the evidence is of only a sample of the target."""
    if len(gathered.images) < len(target):
        return [Reason("sampled", {"searched": len(gathered.images), "images": len(target)})]
    return []


def _each_scene_once(context: Context) -> tuple[Context, Tensor]:
    """The context with one image of each scene, and each image's row in it. Too few scenes leave every image a row."""
    images = context.data.target
    distinct, rows = context.scenes(images).unique(return_inverse=True)
    is_too_few = len(distinct) + len(context.stored or ()) < FEWEST_IMAGES
    # A run resumes on the rows of its checkpoint. One whose name lacks "-distinct" has a row for every image.
    checkpoint = context.workbench.checkpoint("shot")
    resumes_on_every_image = context.workbench.runtime.from_first(bool(checkpoint and checkpoint.exists()))
    if resumes_on_every_image or is_too_few or len(distinct) == len(images):
        return context, torch.arange(len(images))
    context = context.with_target(images.subset(distinct.numpy()))
    return replace(context, checkpoint_ending=f"-distinct{context.checkpoint_ending}"), rows


def _with_profile(evidence: Evidence, context: Context) -> Evidence:
    """Add what the profile knows of the source."""
    profile = context.profile
    if profile is None:
        return evidence
    accuracy = profile.validation.accuracies.get(context.original.fingerprint)
    return replace(
        evidence,
        usual_shares=profile.shares,
        likeness=profile.likeness(evidence.space.features),
        source_accuracy=None if accuracy is None else torch.tensor(accuracy),
    )


def _with_shot(gathered: SiteEvidence) -> SiteEvidence:
    """Add the opinion of a short run of SHOT, which stands in for a second one."""
    opinions, reasons = ask(gathered.context, [shot_opinion])
    return replace(gathered, evidence=gathered.evidence.with_opinions(*opinions), reasons=gathered.reasons + reasons)


def _without_unsuited_teacher(gathered: SiteEvidence) -> SiteEvidence:
    """Judge in the model's own features, if the teacher's do not suit these images."""
    context = gathered.context
    evidence = gathered.evidence
    if context.teacher is None:
        return gathered
    own = Space(context.backbone_features(context.original.classifier))
    if _suits(evidence.space, own, evidence.model.logits):
        return gathered
    reasons = [*gathered.reasons, Reason("teacher-unsuited", {"teacher": context.teacher.name})]
    return replace(gathered, evidence=replace(evidence, space=own), uses_teacher=False, reasons=reasons)


def _suits(teacher: Space, own: Space, logits: Tensor) -> bool:
    """Whether the teacher's neighbours mostly bear the model out, or its features form the clearer groups."""
    predicted = logits.argmax(1)
    if teacher.disagreement(predicted) <= _UNSUITED * own.disagreement(predicted):
        return True
    return _clarity(teacher, logits) > _UNSUITED * max(_clarity(own, logits), CONFIG.least_correlation)


def _clarity(space: Space, logits: Tensor) -> float:
    """The silhouette of the labelling that these logits lead to in this space."""
    return space.silhouette(refined_labelling(space, debiased(in_unit_scale(logits)), CONFIG).argmax(1))


def _with_labels(gathered: SiteEvidence) -> SiteEvidence:
    """Add the user's labels: of today's images, and then of the site's stored ones."""
    context = gathered.context
    evidence = gathered.evidence
    if labelled := context.data.labelled:
        rows = gathered.rows[gathered.images.positions_of(labelled.images)]
        evidence = evidence.with_labels(rows, torch.from_numpy(labelled.labels).long())
    if unknown := context.data.unknown:
        rows = gathered.rows[gathered.images.positions_of(unknown)]
        evidence = evidence.with_labels(rows, torch.full_like(rows, evidence.class_count))
    if context.stored:
        labels = context.stored.labels
        evidence = evidence.with_labels(context.stored_rows[labels >= 0], labels[labels >= 0])
    is_bulk = torch.tensor([bytes(key) in context.labels.bulk for key in gathered.all_hashes])
    return replace(gathered, evidence=replace(evidence, bulk_rows=gathered.all_rows[is_bulk]))
