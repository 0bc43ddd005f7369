"""What a model remembers of a run."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from acclimate._adapt.adaptation import Adaptation
from acclimate._adapt.context import Context
from acclimate._analysis.check_sample import held_out_sample
from acclimate._data.images import Images
from acclimate._data.labels.labelled import Labelled, known_classes
from acclimate._data.labels.target_labels import by_hash
from acclimate._frozen.near_duplicates import scenes
from acclimate._frozen.profiling import own_space
from acclimate._models.classifier import Classifier
from acclimate._models.profile import OWN
from acclimate._models.sample import NO_TARGET, Sample
from acclimate._models.sites import FEWEST_FOR_STATISTICS, Memory, Site, Status
from acclimate._result import KEEP, Reason
from acclimate._sites.forgetting import SiteChange
from acclimate._sites.limits import MOST_LABELLED_ROWS
from acclimate._sites.matching import first_images
from acclimate._sites.stored_features import completed, seen_by


@dataclass(frozen=True)
class Visit:
    """What a run has seen of its site, which each of its models is to remember.

    Attributes:
        labels: Those that count at the site.
        images: One of each scene, and the labelled ones.
        seen: Those images, as the given model and the teacher see them.
    """

    context: Context
    adaptation: Adaptation
    labels: Labelled | None
    images: Images
    seen: Sample

    @classmethod
    def of(cls, context: Context, adaptation: Adaptation) -> "Visit":
        workbench, teacher, network = context.workbench, context.teacher, context.trainable.known_part()
        labels = context.labels.at(context.site, context.data.target)
        images = first_images(context.data.target)
        features = teacher.features(images, network) if teacher else workbench.features(network, images)
        images = images.subset(scenes(images, features).unique().numpy())
        if labels and len(rest := labels.without(images)):
            images = images.joined(rest.subset(np.arange(min(len(rest), MOST_LABELLED_ROWS + 1))).images)
        return cls(context, adaptation, labels, images, seen_by(workbench, network, teacher, images))


def remembered(visit: Visit, model: Classifier, accuracy: float | None, is_adapted: bool) -> Memory:
    """The memory with today's images and labels, as this model sees them."""
    context, teacher, model, as_before = visit.context, visit.context.teacher, model.known_part(), visit.seen
    today = seen_by(context.workbench, model, teacher, visit.images)
    site = context.memory.site(context.site.key) or context.site
    # With no teacher today, an earlier teacher's features are the ones that will outlast the trunk.
    spaces = {*today.features, *(() if teacher else site.sample.features.keys() - as_before.features.keys())}
    both = replace(today, features={**as_before.features, **today.features})
    # Or runs that change nothing would, batch by batch, move the images that `drift` compares with.
    unadapted = site.unadapted.union(today.rows.keys() - site.sample.rows.keys())
    site = replace(site, unadapted=unadapted if site.is_served and not is_adapted else frozenset())
    site = _with_batch(site, both, spaces, model if is_adapted else None)
    site = _with_labels(site, by_hash(visit.labels), model.classes)
    site = replace(site, sample=_with_targets(site, visit.adaptation, is_adapted))
    is_estimate_of_sample = is_adapted or site.status is not Status.LEFT
    site = replace(
        site,
        name=context.site.name,
        bulk=context.labels.bulk.intersection(site.labels),
        status=Status.SERVED if is_adapted else site.status,
        measured=None if is_adapted else site.measured,
        accuracy=accuracy if is_estimate_of_sample and (accuracy or is_adapted) else site.accuracy,
    )
    return _with_visit(context.memory, site)


def _with_batch(site: Site, today: Sample, spaces: Collection[str], adapted: Classifier | None) -> Site:
    """The site with today's images. Only a model that was `adapted` to it may change its earlier images' classes."""
    sample = completed(site.sample, today).merged(today).in_spaces(spaces)
    if adapted:
        seen = sample.seen_in(space := own_space(adapted))
        sample = sample.merged(replace(seen, classes=adapted.logits_from(seen.features[space]).argmax(1)))
    has_features = torch.stack([sample.has(space) for space in spaces]).any(0)
    return replace(site, sample=sample.subset(has_features.nonzero()[:, 0]))


def _with_targets(site: Site, adaptation: Adaptation, is_adapted: bool) -> Sample:
    """What later fits are to be taught here.

    Targets that were not adopted never replace those that were, and doubtful ones are not stored at all. The model's
    own classes then stand in, so that later fits leave the site as it is.
    """
    sample, to_store = site.sample, adaptation.to_store
    known = to_store.only(sample.rows) if to_store else Sample.empty()
    if not (is_adapted or (adaptation.is_trusted and site.status is Status.SEEN)):
        known = known.without_targets()
    if is_adapted and not to_store:
        # A named method has no lesson but its own predictions.
        sample = sample.without_targets()
    sample = replace(sample.merged(known), classes=sample.classes)
    is_open = sample.targets == NO_TARGET
    weights = torch.ones(len(sample))
    # The check of a later run may want these images, so they are held out.
    if sample:
        weights[held_out_sample(np.array([list(key) for key in sample.hashes]))] = 0
    return replace(
        sample,
        targets=torch.where(is_open, sample.classes, sample.targets),
        weights=torch.where(is_open, weights, sample.weights),
    )


def _with_labels(site: Site, labels: Mapping[bytes, str], classes: Sequence[str]) -> Site:
    labels, numbers, sample = {**site.labels, **labels}, {name: n for n, name in enumerate(classes)}, site.sample
    said = zip(sample.hashes, sample.classes.tolist(), strict=True)
    corrected = torch.tensor([numbers.get(labels.get(key, ""), label) for key, label in said], dtype=torch.long)
    return replace(site, labels=labels, sample=replace(sample, classes=corrected))


def after_adapting(memory: Memory, changes: Sequence[SiteChange], kept: Collection[str]) -> Memory:
    """An earlier site is still served if it was kept, or if its own images show that little was lost there.

    The source has only draws from its profile to go by, which are easier than real images, so it must have been kept.
    """
    for change in changes:
        # What was measured there was another model.
        site = replace(memory.site(change.site.key) or change.site, measured=None)
        if site.key in kept:
            site = replace(site, status=Status.SERVED)
        elif site.is_served and (site.is_source or change.is_lost is not False):
            site = replace(site, status=Status.LEFT)
        memory = memory.with_site(site)
    return memory


def on_the_teacher(memory: Memory, teacher: str, model: Classifier) -> Memory:
    """For a `model` whose trunk is the teacher's, so that the features in the space `teacher` are its own too."""
    own = own_space(model)
    for site in memory.sites:
        sample = site.sample.in_spaces([teacher])
        if teacher in sample.features:
            sample = replace(sample, features=dict.fromkeys([teacher, own], sample.features[teacher]))
            classes = model.known_part().logits_from(sample.features[teacher].nan_to_num()).argmax(1)
            sample = replace(sample, classes=torch.where(sample.has(teacher), classes, sample.classes))
        memory = memory.with_site(_with_labels(replace(site, sample=sample), {}, known_classes(model.classes)))
    if profile := memory.source.profile_in(teacher):
        return memory.with_profiles([profile, replace(profile, teacher=OWN, space=own)])
    return memory.with_profiles([memory.profile] if memory.profile else [])


def after_keeping(memory: Memory, context: Context, adaptation: Adaptation) -> tuple[Memory, list[Reason]]:
    """A site that the model had left is served again, if the user wants it kept and the run finds nothing to mend."""
    site = memory.site(context.site.key)
    if site is None or site.is_served:
        return memory, []
    is_sound = adaptation.decision == KEEP and not adaptation.unreliable
    if site.status is Status.LEFT and context.spec.keeps_source and is_sound:
        return memory.with_site(replace(site, status=Status.SERVED)), []
    return memory, [Reason("not-served")]


def _with_visit(memory: Memory, site: Site) -> Memory:
    """A few nameless images with no label could never be recognised again, so they make no site."""
    earlier = memory.site(site.key)
    if not (earlier or site.labels or site.has_own_name or len(site.sample) >= FEWEST_FOR_STATISTICS):
        return memory
    was = earlier.name if earlier else site.name
    steps = tuple(step.model_copy(update={"site": site.name}) if step.site == was else step for step in memory.steps)
    return replace(memory.with_site(site), steps=steps)
