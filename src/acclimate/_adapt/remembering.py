"""What a model remembers of a run."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from acclimate._adapt.adaptation import Adaptation
from acclimate._adapt.context import Context
from acclimate._analysis.checks import held_out_sample
from acclimate._data.images import Images
from acclimate._data.labels.labelled import known_classes
from acclimate._data.labels.target_labels import by_hash
from acclimate._frozen.profiling import own_space
from acclimate._groups import are_too_few, groups_of
from acclimate._models.classifier import Classifier
from acclimate._models.patches import PATCH_SPACE
from acclimate._models.profile import OWN
from acclimate._models.sample import NO_CLASS, NO_TARGET, Sample
from acclimate._models.sites import FEWEST_FOR_STATISTICS, Memory, Site, Status
from acclimate._result import KEEP, Reason
from acclimate._sites.forgetting import SiteChange
from acclimate._sites.limits import MOST_LABELLED_ROWS
from acclimate._sites.matching import first_images
from acclimate._sites.stored_features import completed


@dataclass(frozen=True)
class Visit:
    """What a run has seen of its site, which each of its models is to remember.

    Attributes:
        images: One of each scene, and the labelled ones.
        seen: Those images, as the given model and the teacher see them.
    """

    context: Context
    adaptation: Adaptation
    images: Images
    seen: Sample

    @classmethod
    def of(cls, context: Context, adaptation: Adaptation) -> "Visit":
        network = context.trainable.known_part()
        labels = context.site_labels
        images = first_images(context.data.target)
        images = images.subset(context.scenes(images, network).unique().numpy())
        rest = labels.without(images) if labels else None
        if rest:
            images = images.joined(rest.subset(np.arange(min(len(rest), MOST_LABELLED_ROWS + 1))).images)
        return cls(context, adaptation, images, context.seen_by(network, images))


def remembered(visit: Visit, model: Classifier, accuracy: float | None, is_adapted: bool) -> Memory:
    """The memory with today's images and labels, as this model sees them."""
    context = visit.context
    model = model.known_part()
    site = context.memory.site(context.site.key) or context.site
    site = _with_todays_images(site, visit, model, is_adapted)
    site = _with_labels(site, by_hash(context.site_labels), model.classes)
    site = replace(
        site,
        name=context.site.name,
        sample=_with_targets(site, visit, is_adapted),
        bulk=context.labels.bulk.intersection(site.labels),
    )
    if is_adapted:
        site = replace(site, status=Status.SERVED, measured=None, accuracy=accuracy)
    elif accuracy and site.status is not Status.LEFT:
        # At a site that was left, the stored classes are another model's, so its estimate stays with them.
        site = replace(site, accuracy=accuracy)
    return _with_visit(context.memory, site)


def _with_todays_images(site: Site, visit: Visit, model: Classifier, is_adapted: bool) -> Site:
    """Add the visit's images. Only a model that was adapted to the site may change its earlier images' classes."""
    context = visit.context
    today = context.seen_by(model, visit.images)
    spaces = set(today.features)
    if teacher := context.teacher:
        precision = site.precisions.get(teacher.space) or teacher.precision(visit.images, model)
        site = replace(site, precisions={teacher.space: precision})
    else:
        # An earlier teacher's features are then the ones that will outlast the backbone.
        spaces |= site.sample.features.keys() - visit.seen.features.keys()
    unadapted: frozenset[bytes] = frozenset()
    # Or runs that change nothing would, batch by batch, move the images that `drift` compares with.
    stays_put = site.is_served and not is_adapted
    if stays_put:
        unadapted = site.unadapted.union(today.rows.keys() - site.sample.rows.keys())
    if not site.is_source and not (stays_put and site.appearance):
        site = replace(site, appearance=context.survey.added_to(site.appearance))

    # The given model's features show how the stored ones map to this model's.
    in_both = replace(today, features={**visit.seen.features, **today.features})
    sample = completed(site.sample, in_both).merged(in_both).in_spaces(spaces)
    if is_adapted:
        space = own_space(model)
        seen = sample.seen_in(space)
        sample = sample.merged(replace(seen, classes=model.logits_from(seen.features[space]).argmax(1)))
    has_features = torch.stack([sample.has(space) for space in spaces]).any(0)
    return replace(site, sample=sample.where(has_features), unadapted=unadapted)


def _with_targets(site: Site, visit: Visit, is_adapted: bool) -> Sample:
    """The site's sample, with the targets that later fits are to be trained on.

    Targets that were not adopted never replace those that were, and doubtful ones are not stored at all. The model's
    own classes then stand in, so that later fits leave the site as it is.
    """
    sample = site.sample
    adaptation = visit.adaptation
    to_store = adaptation.to_store
    known = to_store.only(sample.rows) if to_store else Sample.empty()
    if not (is_adapted or (adaptation.is_trusted and site.status is Status.SEEN)):
        # The model's own classes would say that a false box is true.
        false_boxes = known.where((known.targets == NO_CLASS) & visit.context.has_boxes)
        known = known.without_targets().merged(false_boxes)
    if is_adapted and not to_store:
        # A named method has no targets but its own predictions.
        sample = sample.without_targets()
    sample = replace(sample.merged(known), classes=sample.classes)
    is_open = sample.targets == NO_TARGET
    weights = torch.ones(len(sample))
    # The check of a later run may want these images, so they are held out.
    if sample:
        groups = groups_of(sample.group_keys, are_too_few(sample.group_keys))
        drawn = held_out_sample(np.array([list(key) for key in sample.hashes]), groups)
        weights[torch.from_numpy(np.isin(groups, groups[drawn]))] = 0
    return replace(
        sample,
        targets=torch.where(is_open, sample.classes, sample.targets),
        weights=torch.where(is_open, weights, sample.weights),
    )


def _with_labels(site: Site, labels: Mapping[bytes, str], classes: Sequence[str]) -> Site:
    """Add these labels to the site's, and give each labelled image in its sample the class of its label."""
    labels = {**site.labels, **labels}
    numbers = {name: number for number, name in enumerate(classes)}
    rows = zip(site.sample.hashes, site.sample.classes.tolist(), strict=True)
    corrected = torch.tensor([numbers.get(labels.get(key, ""), predicted) for key, predicted in rows], dtype=torch.long)
    return replace(site, labels=labels, sample=replace(site.sample, classes=corrected))


def after_adapting(memory: Memory, changes: Sequence[SiteChange], kept: Collection[str]) -> Memory:
    """The memory with each earlier site's new status.

    A site is still served if it was kept, or if its own images show that little was lost there. The source has only
    draws from its profile to go by, which are easier than real images, so it must have been kept.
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
    """The memory for a `model` whose backbone is the teacher, so that the features in that space are its own too."""
    own = own_space(model)
    # What is known of the patches is kept for a later search. A model on them has no other features.
    read = own if model.trunk.architecture.pools_patches else teacher
    for site in memory.sites:
        of_patches = [space for space in site.sample.features if space.endswith(PATCH_SPACE)]
        sample = site.sample.in_spaces([teacher, *of_patches])
        if read in sample.features:
            sample = replace(sample, features={**sample.features, own: sample.features[read]})
            classes = model.known_part().logits_from(sample.features[own].nan_to_num()).argmax(1)
            sample = replace(sample, classes=torch.where(sample.has(own), classes, sample.classes))
        memory = memory.with_site(_with_labels(replace(site, sample=sample), {}, known_classes(model.classes)))
    profiles = [memory.profile] if memory.profile else []
    if read == teacher and (profile := memory.source.profile_in(teacher)):
        profiles = [profile, replace(profile, teacher=OWN, space=own)]
    return memory.with_profiles([*profiles, *memory.source.patch_profiles])


def after_keeping(memory: Memory, context: Context, adaptation: Adaptation) -> tuple[Memory, list[Reason]]:
    """The memory of a run that kept the given model, with a reason if that model does not serve this site.

    A site that the model had left is served again, if the user wants it kept and the run finds nothing to mend.
    """
    site = memory.site(context.site.key)
    if site is None or site.is_served:
        return memory, []
    is_sound = adaptation.outcome == KEEP and not adaptation.unreliable
    if site.status is Status.LEFT and context.spec.keeps_source and is_sound:
        return memory.with_site(replace(site, status=Status.SERVED)), []
    return memory, [Reason("not-served")]


def _with_visit(memory: Memory, site: Site) -> Memory:
    """The memory with this site, under its new name in the history too."""
    earlier = memory.site(site.key)
    if not (earlier or site.labels or site.has_own_name or len(site.sample) >= FEWEST_FOR_STATISTICS):
        # A few nameless images with no label could never be recognised again, so they make no site.
        return memory
    was = earlier.name if earlier else site.name
    steps = tuple(step.model_copy(update={"site": site.name}) if step.site == was else step for step in memory.steps)
    return replace(memory.with_site(site), steps=steps)
