"""The random, unseen sample that a threshold for review rests on: a run's check, or labelled images."""

from collections.abc import Collection, Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from acclimate._analysis.review_sample import ReviewSample
from acclimate._api.review_outputs import outputs_of
from acclimate._data.labels.labelled import open_labelled, with_unknown
from acclimate._data.places import PLACE_TITLES, Place
from acclimate._data.python_inputs import as_path
from acclimate._data.reading import Reading, refuse_unmatched
from acclimate._data.wording import counted
from acclimate._deploy.folder import Deployment
from acclimate._deployment_layout import deployment_around
from acclimate._errors import UsageError
from acclimate._fitting.workbench import Workbench
from acclimate._frozen.held_out import whole_scenes
from acclimate._frozen.profiling import own_space
from acclimate._loading.model import Model
from acclimate._models.classifier import Classifier
from acclimate._models.lineage import are_known
from acclimate._models.review import SiteRule
from acclimate._models.sites import FEWEST_FOR_STATISTICS, Memory, Site
from acclimate._output.guard import first_line_matches
from acclimate._output.layout import BEST_GUESS, CONFIRM_FILE, MODEL, TEACHER_MODEL, stored_id
from acclimate._output.predictions import is_predictions_table
from acclimate._progress import muted, say
from acclimate._result import Result
from acclimate._runs.finding_images import find_images
from acclimate._runs.folder import RunFolder
from acclimate._runs.inheritance import Inheritance
from acclimate._runs.tables import is_label_next
from acclimate._sites.matching import recognise
from acclimate._sites.stored_features import seen_by

_is_table_of_answers = first_line_matches(f"{PLACE_TITLES},label,content_hash(,how)?")
_DRAWN_FROM_A_PROFILE = 500
# Stored probabilities that are nearer than this are the model's own.
_ROUNDING = 1e-4
_GIVE_LABELLED = "give --labelled a random sample of the site's images that the model has not seen"


@dataclass(frozen=True)
class SiteSample:
    """A sample, and where it is from.

    Attributes:
        key: The site's, if the model remembers it.
        other_rules: The model's rules for its other sites.
        unasked: For a check, how many more images it can ask about.
    """

    arrays: ReviewSample
    key: str | None
    name: str
    other_rules: tuple[SiteRule, ...]
    unasked: int = 0


def from_check(workbench: Workbench, model: Model) -> SiteSample:
    """The answers of the check of the model's run. A skipped image counts as a mistake, since it may be one."""
    run = _run_of(model)
    if run is None or run.result.find:
        raise UsageError(f"This model is of no saved run whose check could serve, so {_GIVE_LABELLED}.")
    result = run.result
    memory = model._memory_with_answers()
    answers = run.answers()
    asked = run.record.kind.sample.to_ask(answers)
    is_unseen = _are_unseen(model, memory, list(map(bytes.fromhex, asked)), _held_out(run))
    unseen = [key for key, is_kept in zip(asked, is_unseen, strict=True) if is_kept]
    if not unseen:
        raise UsageError(f"The model was trained on every image that the check could ask about, so {_GIVE_LABELLED}.")
    keys = [key for key in unseen if key in answers.checked]

    places = {key: row for row, key in enumerate(result.ids)}
    rows = [places[key] for key in keys]
    classifier = model._classifier
    probabilities, embeddings, pixels = _outputs_of_check(workbench, classifier, run, rows)
    names = {row: name for name, row in run.request.listed} if run.record.request else {}
    scenes = [result.evidence.scenes.get(bytes.fromhex(key), key) for key in keys]
    said = [classifier.classes[best] for best in probabilities.argmax(1)]
    arrays = ReviewSample(
        confidences=probabilities.max(1),
        is_right=np.array([label == answers.checked[key] for label, key in zip(said, keys, strict=True)], dtype=bool),
        is_distinct=_are_first(scenes, [names.get(row, f"#{row}") for row in rows]),
        embeddings=embeddings,
        pixels=pixels,
    )
    site = Inheritance(run, MODEL).site_in(memory)
    return replace(_at_site(arrays, classifier, memory, site), unasked=len(unseen) - len(keys))


def from_labelled(
    workbench: Workbench, model: Model, labelled: Any, reading: Reading | None, skip_bad: bool
) -> SiteSample:
    """Those of the labelled images that the model was not trained or taught on."""
    _refuse_chosen_images(as_path(labelled))
    classifier = model._classifier
    memory = model._memory_with_answers()
    rules = model._rules(reading, skip_bad, partial(workbench.predict, classifier))
    # A model that cannot say `(unknown)` gets those images wrong.
    given = open_labelled(labelled, with_unknown(classifier.classes), replace(rules, purpose="measure"))
    refuse_unmatched(rules, has_labels=True)
    run = _run_of(model)
    data = given.subset(np.flatnonzero(_are_unseen(model, memory, given.images.hashes, _held_out(run) if run else ())))
    if not data:
        raise UsageError(f"The model was trained or taught on all of these images, so {_GIVE_LABELLED}.")
    if len(data) < len(given):
        say(f"Leaving out {counted(len(given) - len(data), 'image')} that the model was trained or taught on.")

    images = data.images
    seen = seen_by(workbench, classifier, None, images)
    is_distinct = _are_first(whole_scenes(images, seen.features[own_space(classifier)]).tolist(), images.names)
    if not is_distinct.all():
        say(
            f"The {len(data):,} images count as {is_distinct.sum():,}, since near-duplicates count once, as do the "
            "boxes of a frame and the frames of a clip."
        )
    probabilities, embeddings, pixels = outputs_of(workbench, classifier, images)
    arrays = ReviewSample(probabilities.max(1), probabilities.argmax(1) == data.labels, is_distinct, embeddings, pixels)
    site = recognise(memory, seen, len(classifier.known_part().classes), None).site
    return _at_site(arrays, classifier, memory, site)


def _refuse_chosen_images(table: Path | None) -> None:
    """Refuse acclimate's own tables, which are no random sample with a person's label for each image."""
    if table is None or not table.is_file():
        return
    if table.name == CONFIRM_FILE or is_label_next(table) or _is_table_of_answers(table):
        raise UsageError(
            f"{table} holds the answers to questions, and those are not a random sample. Leave out --labelled to use "
            f"the run's check, or {_GIVE_LABELLED}."
        )
    if is_predictions_table(table):
        raise UsageError(
            f"{table} holds a model's predictions. If it is a random sample, and you have checked every label in it, "
            "delete the columns after `label`."
        )


def _run_of(model: Model) -> RunFolder | None:
    """The run that made the model before any threshold or, for a deployment's, the latest."""
    folder = model._folder
    deployment = deployment_around(folder) if folder else None
    if deployment and (latest := Deployment(deployment).run):
        return RunFolder.open(latest)
    places = [folder] if folder else []
    for step in reversed(model._memory.steps):
        if step.action != "threshold":
            break
        if step.parent_folder:
            places.append(Path(step.parent_folder))
    if step.run_folder:
        places += [Path(step.run_folder, name) for name in (MODEL, BEST_GUESS, TEACHER_MODEL)]
    runs = (RunFolder.around(place) for place in places if stored_id(place) == step.id)
    return next(filter(None, runs), None)


def _held_out(run: RunFolder) -> set[bytes]:
    """The run's images that none of its models was trained on. A named method is trained on them all."""
    result = run.result
    if result.held_out_rows is None or result.held_out is not None:
        return set()
    return set(map(bytes, result.hashes[result.held_out_rows]))


def _are_unseen(model: Model, memory: Memory, hashes: Sequence[bytes], held_out: Collection[bytes]) -> np.ndarray:
    """A model is surer of the images that it has learned from, with their labels or without."""
    taught = memory.labels
    is_taught = np.array([key in taught for key in hashes], dtype=bool) | are_known(model._training, "labelled", hashes)
    is_held_out = np.array([key in held_out for key in hashes], dtype=bool)
    return ~is_taught & (is_held_out | ~are_known(model._training, "unlabelled", hashes))


def _are_first(scenes: Sequence[Hashable], names: Sequence[str]) -> np.ndarray:
    """Which images share neither a scene nor a file with an earlier one of them. They come in a random order.

    It goes by files and not by `Images.groups`, which cuts a few clips into stretches. Those would void the assurance.
    """
    taken_scenes = set()
    taken_files = set()
    is_first = np.zeros(len(names), dtype=bool)
    for row, (scene, place) in enumerate(zip(scenes, map(Place.of, names), strict=True)):
        if scene not in taken_scenes and place.file not in taken_files:
            is_first[row] = True
            taken_scenes.add(scene)
            taken_files.add(place.file)
    return is_first


def _outputs_of_check(
    workbench: Workbench, classifier: Classifier, run: RunFolder, rows: list[int]
) -> list[np.ndarray]:
    """`outputs_of` for these rows of a run, from its images or else from what it stores."""
    if not rows:
        return [np.zeros((0, len(classifier.classes))), np.zeros((0, 0)), np.zeros((0, 0))]
    hashes = list(map(bytes, run.result.hashes[rows]))
    found: dict[bytes, int] = {}
    with suppress(UsageError), muted():
        images = find_images(run)
        found = {key: index for index, key in enumerate(images.hashes)}
    if all(key in found for key in hashes):
        indices = np.array([found[key] for key in hashes])
        # A subset is in order of hash, and not of asking.
        order = indices.argsort().argsort()
        return [values[order] for values in outputs_of(workbench, classifier, images.subset(indices))]

    stored = _stored_outputs(classifier, run.result, rows)
    if stored is None:
        raise UsageError(
            f"Some of the check's images are gone, and the run does not store what this model makes of them. Put "
            f"them back, or {_GIVE_LABELLED}."
        )
    say("The check's pictures cannot all be read, so other sites are told by the embeddings alone, and less surely.")
    return stored


@torch.no_grad()
def _stored_outputs(classifier: Classifier, result: Result, rows: list[int]) -> list[np.ndarray] | None:
    """A run stores one model's embeddings. They are this one's if its head turns them into stored probabilities."""
    if max(rows) >= len(result.features) or result.features.shape[1] != classifier.top.width:
        return None
    features = torch.from_numpy(result.features[rows])
    probabilities = classifier.top.cpu().eval().classify(features).softmax(1).numpy()
    stored = (model[rows, : len(classifier.classes)] for model in (result.before, result.after, result.likeliest))
    if not any(own.shape == probabilities.shape and np.allclose(own, probabilities, atol=_ROUNDING) for own in stored):
        return None
    return [probabilities, classifier.embeddings_in(features).numpy(), np.zeros((len(rows), 0))]


def _at_site(arrays: ReviewSample, classifier: Classifier, memory: Memory, site: Site) -> SiteSample:
    """Place a sample at its site, and set it against every other that the model knows."""
    key = site.key if memory.site(site.key) else None

    def is_elsewhere(rule: SiteRule) -> bool:
        if rule.key:
            return rule.key != key
        # A site that has only a threshold is known by its test.
        return not arrays.labels or rule.test.passes(arrays.embeddings, arrays.pixels).mean() <= 0.5

    rules = classifier.review.rules if classifier.review else ()
    others = tuple(filter(is_elsewhere, rules))
    means = [mean_embedding(classifier, other) for other in memory.sites if other.key != key]
    means += [rule.test.embeddings.mean for rule in others if rule.key is None]
    rivals = [mean for mean in means if mean is not None]
    name = site.name
    if not (key or site.has_own_name):
        name = memory.unused_name_beside(rule.threshold.site for rule in others)
    return SiteSample(replace(arrays, rivals=rivals), key, name, others)


@torch.no_grad()
def mean_embedding(classifier: Classifier, site: Site) -> np.ndarray | None:
    """That of a site's images, if the model remembers them in its own backbone's features."""
    space = own_space(classifier)
    sample = site.sample.seen_in(space)
    if len(sample) >= FEWEST_FOR_STATISTICS:
        features = sample.features[space].float()
    elif profile := site.profile_in(space):
        features, _ = profile.drawn(_DRAWN_FROM_A_PROFILE, seed=0)
    else:
        return None
    embeddings, _ = classifier.top.cpu().eval()(features)
    return classifier.embeddings_in(embeddings).mean(0).numpy()
