"""From the arguments of `adapt` to its `Context`: read every input, check it, and find the target's site."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from torch import Tensor
from torch.nn import functional

from acclimate._adapt.context import Context, Provenance, may_change_backbone
from acclimate._adapt.labels import LabelSet, by_kind, gather_labels, open_given
from acclimate._adapt.opening import Opened, completed_by_model, open_model_and_target
from acclimate._adapt.plans import settings_of
from acclimate._adapt.prior import given_prior, source_prior
from acclimate._analysis.camera_faults import FEWEST_FRAMES
from acclimate._data.images import Images
from acclimate._data.labels.labelled import UNKNOWN, Labelled, known_classes, open_labelled
from acclimate._data.labels.target_labels import by_hash
from acclimate._data.reading import refuse_unmatched
from acclimate._errors import UsageError
from acclimate._files import StrPath
from acclimate._fitting.fit import Data
from acclimate._fitting.plan import Plan
from acclimate._fitting.recipes import Settings
from acclimate._fitting.workbench import Workbench
from acclimate._frozen.namer import Namer, given_descriptions
from acclimate._frozen.profiling import make_profiles, source_appearance
from acclimate._frozen.teacher import Teacher
from acclimate._loading.model import Model
from acclimate._models.classifier import Classifier
from acclimate._models.original import Original
from acclimate._models.sample import Sample
from acclimate._models.sites import Memory, Site
from acclimate._output.folder import Output, resumable
from acclimate._output.layout import MODEL
from acclimate._progress import Stage, reach
from acclimate._report import appearance_wording
from acclimate._report.status import GivenImages
from acclimate._result import BOXES, CameraFault, Reason
from acclimate._runs.result_file import Listed
from acclimate._runs.spec import RunSpec, name_of
from acclimate._sites.limits import lasting
from acclimate._sites.matching import first_images, recognise
from acclimate._sites.stored_features import StoredFeatures, seen_by
from acclimate._sites.survey import Survey


@dataclass(frozen=True)
class Inputs:
    """The data of a run, as the caller has it: paths or objects. `teacher` and `namer` may be loaded already.

    Attributes:
        listed: The names and the order to give the images in the predictions, if not their own.
        as_first_given: How the images were given to the run that this one makes again.
        model_folder: Where the model came from, if it was not read from there.
        original: The user's own model, where `model` is that with new classes.
        choices: The arguments that were chosen on the page.
        stays_in_service: The model goes on serving until answers confirm the run.
    """

    model: Any
    images: Any
    labelled: Sequence[Any] = ()
    source: Any = None
    classes: StrPath | Sequence[str] | None = None
    teacher: Any = None
    namer: Any = None
    listed: Listed | None = None
    as_first_given: GivenImages | None = None
    model_folder: str | None = None
    original: Model | None = None
    choices: Mapping[str, Any] = field(default_factory=dict)
    stays_in_service: bool = False

    def places(self, spec: RunSpec) -> list[Any]:
        """All that may name a file which the run reads, and so must not overwrite."""
        data = [self.model, self.images, self.source, *self.labelled, self.classes]
        return [*data, spec.teacher, spec.namer, spec.describe, spec.prior, spec.backbone]


@contextmanager
def prepare(asked: RunSpec, plan: Plan | None, inputs: Inputs, output: Output | None, device: str) -> Iterator[Context]:
    """Yield the run's context, with the output folder locked. That is published when the block ends.

    Bad input is refused before the folder is touched.
    """
    started = time.monotonic()
    workbench = Workbench(device)
    run_folder = output.path if output else None

    opened = open_model_and_target(workbench, asked, inputs.model, inputs.images, inputs.classes)
    given_images = inputs.as_first_given or asked.given_images(inputs.images, opened.rules.matched)
    classes = known_classes(opened.network.classes) if asked.is_auto else opened.network.classes
    descriptions = given_descriptions(asked.describe, classes)
    source = None
    if inputs.source is not None:
        # The source is read as the model was trained, whatever a flag says of the new images.
        rules = opened.rules.following(opened.rules.stored)
        source = open_labelled(inputs.source, classes, replace(rules, purpose="learn"))
    shares = _class_shares(asked, classes, opened.memory, source)
    new_labels = open_given(inputs.labelled, opened.target, classes)
    refuse_unmatched(opened.rules, has_labels=source is not None or bool(inputs.labelled))
    spec = replace(completed_by_model(asked, opened), describe=descriptions)
    known = opened.memory
    if spec.is_auto and source:
        known = known.with_source(known.source.profiles, source_appearance(source))
    survey = Survey.of(opened.target, known.named(spec.site) or known.sites)
    teacher = teacher_for(workbench, spec, inputs.teacher, opened.memory, opened.target)
    labels = gather_labels(new_labels, opened, run_folder, classes, teacher, spec.is_auto)
    has_boxes = opened.target.are_boxes
    if spec.is_auto and has_boxes and opened.can_gain_unknown(spec) and UNKNOWN in labels.names:
        # A box is called false for no other reason than to have such boxes dropped.
        spec = replace(spec, unknown=True)
    labelled, of_no_class = by_kind(labels.pictured, classes)
    data = Data(opened.target, source, labelled, shares, of_no_class)

    settings = settings_of(spec, plan)
    settings |= {"recipe": spec.recipe, "prior": spec.stated_prior if shares is None else shares.tolist()}
    if output:
        output.spare([opened.target, source, labels.pictured])
        output.memories = {MODEL: labels.left_behind} if labels.left_behind else {}
        output.remembered = () if new_labels else ("labelled", "labelled unknown")
    with resumable(output, workbench, _identity(spec, settings, opened, data)):
        checked = time.monotonic()
        given, trainable, original = opened.models(workbench, spec.seed)

        reach(Stage.LOOKING)
        memory = labels.memory
        if spec.is_auto and source:
            profiled = original.classifier if _reads_alike(original, trainable) else trainable.known_part()
            # Only a search reads the patches' profile, which takes the longest. Another run keeps the model's own.
            of_patches = memory.source.patch_profiles
            profiles = make_profiles(workbench, profiled, source, teacher, with_patches=bool(spec.find))
            memory = memory.with_source(profiles, known.source.appearance)
            if not memory.source.patch_profiles:
                memory = memory.with_profiles([*profiles, *of_patches])
        network = trainable.known_part()
        features_of = partial(seen_by, workbench, network, teacher, with_patches=bool(spec.find))
        memory = _with_labelled_pictures(memory, labels, data.target, features_of)
        first = first_images(data.target)
        today = features_of(first)
        recognition = recognise(memory, today, len(network.classes), spec.site)
        site = recognition.site

        notes = []
        nearest = None
        is_camera_broken = spec.is_auto and _is_camera_broken(survey, data.target, known)
        if not is_camera_broken:
            notes.append(recognition.reason)
            if survey.faulty.count:
                notes.append(Reason("faulty-frames", {"faulty": appearance_wording.faulty_count(survey.faulty)}))
            # An update's memory also has the site that the run itself made, of these very images.
            earlier_sites = [other for other in memory.sites if known.site(other.key)]
            nearest = recognition.nearest_of(earlier_sites, today, len(network.classes)) if survey.frames else None
        if has_boxes:
            notes.append(Reason(BOXES))

        site_labels = labels.at(site, data.target)
        start = trainable
        stored = None
        # A named method is a baseline, so it sees only the images and the labels that it is given.
        if spec.is_auto:
            start = _start(spec, trainable, original, memory, site)
            labelled, of_no_class = by_kind(site_labels, network.classes)
            data = replace(data, labelled=labelled, unknown=of_no_class)
            at_hand = {*data.target.hashes, *by_hash(site_labels)}
            earlier = lasting(site, first.hashes).without(at_hand)
            stored = StoredFeatures.of(earlier, site.labels, network.classes, first, today)
            notes += _notes_on_memory(spec, memory, site, stored, at_hand)

        # The record holds what was in the files that were named, since those may change.
        recorded = replace(
            asked,
            reading=opened.recorded_reading(asked.reading),
            describe=descriptions,
            prior=_recorded_prior(spec, classes, shares),
            backbone=spec.backbone if opened.model else None,
            teacher=teacher.exact_name if teacher else spec.teacher,
        )
        model_folder = inputs.model_folder or name_of(given._folder)
        yield Context(
            spec=spec,
            workbench=workbench,
            given=given,
            trainable=trainable,
            original=original,
            start=start,
            data=data,
            memory=memory,
            site=site,
            labels=labels,
            site_labels=site_labels,
            stored=stored or None,
            teacher=teacher,
            namer=_namer(workbench, spec, inputs.namer),
            black_box=opened.black_box,
            has_boxes=has_boxes,
            plan=plan,
            notes=notes,
            survey=survey,
            is_camera_broken=is_camera_broken,
            appearance_shift=survey.shift_from(nearest) if nearest else None,
            provenance=Provenance(
                recorded, settings, opened.fingerprints, model_folder, run_folder, started, checked, given_images
            ),
        )


def _is_camera_broken(survey: Survey, target: Images, memory: Memory) -> bool:
    """Whether the images are so surely a camera's fault that nothing may be learned from them.

    Mostly frozen frames may be a new site's still scene. They count as one image, so the others are still learned from.
    Blank ones may be what the model is for, unless its sites' pictures are known.
    """
    faulty = survey.faulty
    if faulty.camera_fault is CameraFault.FROZEN:
        return round((1 - faulty.share) * len(target)) < FEWEST_FRAMES
    if faulty.camera_fault is CameraFault.BLANK:
        return any(site.appearance for site in memory.sites)
    return faulty.camera_fault is not None


def _class_shares(spec: RunSpec, classes: list[str], memory: Memory, source: Labelled | None) -> Tensor | None:
    """Those that `--prior` states, if any."""
    prior = spec.stated_prior
    if prior in (None, "estimate"):
        return None
    if prior != "source":
        return given_prior(prior, classes)
    shares = source_prior(memory.profile, source)
    return functional.pad(shares, (0, len(classes) - len(shares)))


def _recorded_prior(spec: RunSpec, classes: list[str], shares: Tensor | None) -> Any:
    if shares is None or spec.stated_prior == "uniform":
        return spec.stated_prior
    return dict(zip(classes, shares.tolist(), strict=True))


def teacher_for(workbench: Workbench, spec: RunSpec, given: Any, memory: Memory, target: Images) -> Teacher | None:
    """The teacher that the spec names, if the target can have one. It may be `given` already loaded."""
    if not (spec.teacher_name and target.are_pictures):
        return None
    if isinstance(given, Teacher):
        return given.for_model(memory)
    try:
        return Teacher.known_to(memory, spec.teacher_name, workbench.runtime).for_model(memory)
    except UsageError as error:
        raise UsageError(
            f"{error}\nThis is the teacher, the pretrained network that tells auto which images look alike. To adapt "
            "without one, pass --teacher none."
        ) from None


def _namer(workbench: Workbench, spec: RunSpec, given: Any) -> Namer | None:
    if isinstance(given, Namer):
        return given
    if not spec.is_auto or spec.namer in (None, "none"):
        return None
    return Namer(str(spec.namer), workbench.runtime)


def _identity(spec: RunSpec, settings: Settings, opened: Opened, data: Data) -> dict[str, Any]:
    """All that the run's checkpoints depend on, so that it resumes only with the same.

    The namer is no part of it, since a checkpoint of distilling is named by its targets.
    """
    identity = settings | opened.fingerprints | data.fingerprints
    identity |= {"site": spec.site, "earlier images": opened.memory.fingerprint}
    if spec.stated_prior == "uniform":
        identity["prior"] = None
    return identity


def _with_labelled_pictures(
    memory: Memory, labels: LabelSet, target: Images, features_of: Callable[[Images], Sample]
) -> Memory:
    """The memory with the features of each labelled picture that is at hand, and is not among the target's."""
    others = labels.pictured.without(target) if labels.pictured else None
    if not others:
        return memory
    pictures = features_of(others.images)
    for site in memory.sites:
        memory = memory.with_site(replace(site, sample=pictures.only(site.labels).merged(site.sample)))
    return memory


def _start(spec: RunSpec, trainable: Classifier, original: Original, memory: Memory, site: Site) -> Classifier:
    """The model to train: the original, unless other sites are stored in the given backbone's features."""
    if _reads_alike(original, trainable):
        return original.classifier
    is_same_kind = original.classifier.trunk.architecture == trainable.trunk.architecture
    if is_same_kind and not spec.find and may_change_backbone(spec, memory, site, original):
        return original.classifier
    return trainable.known_part()


def _reads_alike(original: Original, model: Classifier) -> bool:
    return original.classifier.trunk is model.trunk and original.classifier.preprocessing == model.preprocessing


def _notes_on_memory(
    spec: RunSpec, memory: Memory, site: Site, stored: StoredFeatures, at_hand: set[bytes]
) -> Iterator[Reason]:
    """Which of the remembered images and labels count in this run, and which cannot."""
    if stored:
        yield Reason("recalled", {"images": len(stored), "labels": stored.label_count})
    without_features = site.labels.keys() - at_hand - stored.sample.rows.keys()
    if without_features:
        yield Reason("labels-without-features", {"labels": len(without_features)})
    here = at_hand.union(site.labels, *(look.labels for look in memory.looks_of(site)))
    other_sites = dict.fromkeys(other.name for other in memory.sites if other.labels.keys() - here)
    if other_sites:
        yield Reason("labels-elsewhere", {"labels": len(memory.labels.keys() - here), "sites": ", ".join(other_sites)})
        if not spec.site:
            yield Reason("may-be-that-site")
