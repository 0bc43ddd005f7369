"""`train`: a source model from labelled images."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from acclimate._data.images import Images
from acclimate._data.labels.labelled import Labelled, open_labelled
from acclimate._data.pixels.versions import restarting_without_lost_images
from acclimate._data.reading import Reading, ReadingRules, as_reading, refuse_unmatched
from acclimate._defaults import DEFAULT_TEACHER
from acclimate._errors import UsageError, first_line, listing
from acclimate._files import StrPath
from acclimate._fitting.backbones import backbone_name, untrained
from acclimate._fitting.fit import fit_source
from acclimate._fitting.plan import Plan, Request, plan_source_training
from acclimate._fitting.workbench import Workbench
from acclimate._frozen.held_out import HeldOut, by_image, by_scene
from acclimate._frozen.profiling import make_profiles, source_appearance
from acclimate._frozen.teacher import Teacher
from acclimate._groups import must_cut
from acclimate._loading.model import Model
from acclimate._methods.gsfda import GatedSourceTraining
from acclimate._methods.supervised import SourceTraining
from acclimate._models.classifier import Classifier
from acclimate._models.lineage import new_step, with_images
from acclimate._models.profile import Profile
from acclimate._models.sites import Memory
from acclimate._models.storage import write_model
from acclimate._output.folder import Output, resumable
from acclimate._output.layout import MODEL_FILES
from acclimate._progress import is_first_process, say

# A checkpoint's name says how its images were split, since work must finish with the split that it began with.
_SPLIT_BY_IMAGE = "source"
_SPLIT_BY_SCENE = "source-by-scene"


@restarting_without_lost_images
def train(
    labelled: Any,
    output: StrPath | None = None,
    *,
    backbone: StrPath | None = None,
    image_size: int | tuple[int, int] | None = None,
    squash: bool = False,
    gates: bool = False,
    profile: bool = True,
    tune: str | None = None,
    recipe: str | None = None,
    epochs: int | None = None,
    batch_size: int | None = None,
    settings: Mapping[str, Any] | None = None,
    seed: int = 0,
    device: str = "auto",
    skip_bad: bool = False,
    force: bool = False,
    reading: Reading | None = None,
) -> Model:
    """Train a classifier, keeping the epoch that is best on a held-out tenth of the images.

    Near-identical frames are held out together, or not at all. So are a frame's boxes, and a clip's frames.

    Args:
        labelled: Class folders, a table, a list, an .npz, an `(images, labels)` pair or a Dataset of pairs.
        output: A folder to save the model in. With one, an interrupted run resumes.
        backbone: A timm or transformers model, by hub name or folder, or "small-cnn". The default is DINOv2-small.
        image_size: The side of the input, or its (height, width). With both, a picture of that shape is not cropped.
        squash: Resize both sides to the input's, so that no picture is cropped. Pictures that a crop would lose
            much of get that anyway.
        gates: Learn G-SFDA's gates too.
        profile: Store statistics of these images with the model. It needs the teacher, and is left out without it.
        tune: "head", "last", "norm" or "all". The default is "head", or "all" for the small CNN.
        settings: Options by their full names, such as {"loop.lr": 0.003}.
    """
    if not isinstance(output, str | os.PathLike | None):
        raise UsageError(
            f"The second argument is the folder to save the model in, not a {type(output).__name__}. Give images and "
            "their labels as one pair: acclimate.train((images, labels))."
        )
    request = Request(tune, recipe, epochs, batch_size, seed, settings or {})
    name = backbone_name(backbone, request)
    plan = plan_source_training(request, name, GatedSourceTraining if gates else SourceTraining)
    folder = None if output is None else Output(output, MODEL_FILES, force, [labelled, backbone])

    workbench = Workbench(device)
    rules = ReadingRules(as_reading(reading), skip_bad=skip_bad, purpose="learn")
    data = open_labelled(labelled, rules=rules)
    refuse_unmatched(rules, has_labels=True)
    _refuse_non_images(data.images)
    if folder:
        folder.spare([data])

    start = untrained(workbench, name, image_size, request, data.classes, data.images, squash)
    resolved = plan.describe() | {"backbone": name, "gates": gates, "recipe": recipe}
    identity = resolved | {"images": data.fingerprint, "model": start.fingerprint}
    with resumable(folder, workbench, identity):
        held_out, checkpoint = _held_out(workbench, start, data, plan)
        classifier, record = fit_source(workbench, start, data, held_out.is_held, plan, checkpoint)
        training = {
            "settings": resolved,
            "images": len(data),
            **held_out.figures(record.best_score),
            "history": record.history,
            "skipped": data.images.skipped,
            **with_images(None, labelled=data.images.hashes),
        }
        measurements = {"held_out_accuracy": training["held_out_accuracy"]}
        step = new_step("train", classifier.fingerprint, images=len(data), measurements=measurements)
        memory = Memory(steps=(step,))
        if profile and (profiles := _profiles_if_possible(workbench, classifier, data)):
            memory = memory.with_source(profiles, source_appearance(data))
        if folder and is_first_process():
            write_model(classifier, folder.staging, training, memory)
    return Model(classifier, training, folder.path if folder else None, memory)


def _refuse_non_images(images: Images) -> None:
    """Refuse arrays that a backbone cannot take, such as feature vectors."""
    ready = images.tensor(0, any_float=False)
    if ready is None or ready.ndim == 3:
        return
    if ready.ndim == 2:
        raise UsageError(
            "These arrays of floats fit no usual range of pixels, and have no axis of channels. If they are grey "
            "pictures, give their black and white with --pixel-range, or reading=acclimate.Reading(pixel_range=...)."
        )
    raise UsageError(
        f"A backbone learns from images, but these are arrays of shape {tuple(ready.shape)}, such as feature vectors. "
        "Pass image files, or an N x H x W x C array. For feature vectors, fit a torch.nn.Linear to them, and give "
        "acclimate.wrap(layer, classes=...) and the vectors to acclimate.adapt."
    )


def _held_out(workbench: Workbench, start: Classifier, data: Labelled, plan: Plan) -> tuple[HeldOut, str]:
    """Choose the images to hold out, by scene. Returns them with the name of the checkpoint for that split."""
    share = plan.describe()["source.held_out"]
    single_images = by_image(data, share, plan.seed)
    if not share:
        return single_images, _SPLIT_BY_IMAGE
    found = by_scene(data, workbench.features(start, data.images), share, plan.seed)
    is_same_split = np.array_equal(found.is_held, single_images.is_held)
    checkpoint = workbench.checkpoint(_SPLIT_BY_IMAGE)
    has_begun_by_image = workbench.runtime.from_first(checkpoint is not None and checkpoint.exists())
    if has_begun_by_image and not is_same_split:
        return single_images, _SPLIT_BY_IMAGE

    is_cut = must_cut(data.images.group_keys, data.labels) & found.is_held
    if classes := [repr(data.classes[label]) for label in np.unique(data.labels[is_cut])]:
        say(
            f"Warning: The images of {listing(classes)} are from too few clips or frames to hold one out. Stretches of "
            "a clip, or single boxes, are held out instead, so the held-out accuracy may be too high. Add some more."
        )
    elif found.leaking:
        say(
            f"Warning: The images of {listing(map(repr, found.leaking))} are near-identical frames of too few scenes "
            "to hold one out. Their held-out images repeat those that are trained on, so the held-out accuracy is too "
            "high. Add images of other scenes."
        )
    return found, _SPLIT_BY_IMAGE if is_same_split else _SPLIT_BY_SCENE


def _profiles_if_possible(workbench: Workbench, classifier: Classifier, data: Labelled) -> list[Profile]:
    """The new model's profiles, or none with a notice. A model is worth having without them."""
    if not data.images.are_pictures:
        say("Made no profile, since these inputs are not pictures.")
        return []
    teacher = None
    problem = ""
    try:
        teacher = Teacher(DEFAULT_TEACHER, workbench.runtime)
    except UsageError as error:
        problem = first_line(error)
    # If any process lacks the teacher, all go on without it.
    problem = max(workbench.runtime.gather_objects(problem))
    if problem:
        say(f"Made no profile. {problem}\nThe model works without one, and `acclimate profile` adds one later.")
        return []
    known = classifier.known_part()
    return make_profiles(workbench, known, open_labelled(data, known.classes), teacher)
