"""`profile`: statistics of its source, for a model that has none."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from acclimate._data.images import Images, open_images
from acclimate._data.labels.label_sources import has_labels
from acclimate._data.labels.labelled import Labelled, open_labelled
from acclimate._data.pixels.versions import restarting_without_lost_images
from acclimate._data.reading import Reading, ReadingRules, refuse_unmatched
from acclimate._defaults import DEFAULT_TEACHER
from acclimate._errors import UsageError, listing
from acclimate._files import StrPath, file_identity
from acclimate._fitting.workbench import Workbench
from acclimate._frozen.profiling import make_profiles, source_appearance
from acclimate._frozen.teacher import Teacher
from acclimate._loading.load import as_model
from acclimate._loading.model import Model
from acclimate._loading.near_chance import LabelKind, preprocessing_warning
from acclimate._models.folder_format import PROFILE_FILE
from acclimate._models.memory_files import add_profiles
from acclimate._models.profile import Profile
from acclimate._models.sites import FEWEST_FOR_STATISTICS
from acclimate._models.storage import MODEL_FILE, model_folder
from acclimate._output.folder import Output, editing_model
from acclimate._output.guard import check_file, files_of
from acclimate._output.layout import MODEL_FILES
from acclimate._progress import is_first_process, say


@restarting_without_lost_images
def profile(
    model: Model | StrPath,
    source: Any,
    output: StrPath | None = None,
    *,
    teacher: StrPath = DEFAULT_TEACHER,
    device: str = "auto",
    skip_bad: bool = False,
    force: bool = False,
    reading: Reading | None = None,
) -> Model:
    """Return the same model with a profile: statistics of the images that it was trained on.

    With a profile, `adapt` is more reliable and estimates the accuracy, and `drift` has something to compare with. A
    profile holds no image.

    Args:
        source: The images that the model was trained on. Without labels, the model's predictions stand in.
        output: A folder to save the model in. In the model's own folder, only the profile is written.
        teacher: The frozen pretrained network in whose features the statistics are taken. Give `adapt` the same one.
        force: Replace a profile or a model that is there.
    """
    given = as_model(model)
    home = _own_folder(given, output)
    folder = None
    if home:
        check_file(home / PROFILE_FILE, [source], force)
    elif output is not None:
        folder = Output(output, MODEL_FILES, force, [given, source, teacher])
    if teacher in (None, "none"):
        raise UsageError(
            "A profile holds statistics of a pretrained network's features, so it cannot be made with --teacher "
            "none. Leave --teacher out to use the default network."
        )
    workbench = Workbench(device)
    classifier = given._classifier.known_part()
    rules = given._rules(reading, skip_bad, partial(workbench.predict, classifier))
    data = _open_source(source, classifier.classes, rules)
    if folder:
        folder.spare([data])

    made = _profiles_of(workbench, given, data, teacher)
    appearance = source_appearance(data)
    memory = given._memory_with_answers().with_source(made, appearance)
    profiled = Model(given._classifier, given._training, None, memory)
    if output is None or home is None:
        return profiled._saved_in(folder)
    if is_first_process():
        with editing_model(home, given.id):
            # Another command may have added a profile in the meantime.
            check_file(home / PROFILE_FILE, [source], force)
            add_profiles(home, made, classifier.classes, appearance)
    return profiled._at(Path(output))


def _own_folder(model: Model, output: StrPath | None) -> Path | None:
    """Where the model's files are, if the output names the folder that it was read from."""
    folder = None if output is None else model_folder(Path(output).expanduser())
    if folder and file_identity(folder / MODEL_FILE) in map(file_identity, files_of(model)):
        return folder
    return None


def _open_source(source: Any, classes: list[str], rules: ReadingRules) -> Labelled | Images:
    """The source images, with their labels if those name the model's classes."""
    data: Labelled | Images
    if isinstance(source, Labelled) or (not isinstance(source, Images) and has_labels(source, classes, rules.given)):
        data = open_labelled(source, classes, replace(rules, purpose="learn"))
        images = data.images
    else:
        data = images = open_images(source, rules)
    refuse_unmatched(rules, has_labels=True)
    if len(images) < FEWEST_FOR_STATISTICS or not images.are_pictures:
        raise UsageError(
            f"A profile needs {FEWEST_FOR_STATISTICS} or more pictures. Give more, and give them as pictures and not "
            "as feature arrays."
        )
    return data


def _profiles_of(workbench: Workbench, model: Model, data: Labelled | Images, teacher: Any) -> list[Profile]:
    """Make the profiles, and tell the user of whatever weakens them."""
    if isinstance(data, Labelled):
        images = data.images
        labels = data.labels
    else:
        images = data
        labels = None
        say(
            "These images have no labels that name the model's classes, so its own predictions stand in for the labels."
        )
    if warning := preprocessing_warning(workbench, model, images, labels, LabelKind.SOURCE):
        say(f"Warning: {warning}")
    if not isinstance(teacher, Teacher):
        teacher = Teacher(str(teacher), workbench.runtime)
    # The old profile is replaced, so only the sites' features bind the new one's precision.
    teacher = teacher.for_model(model._memory.with_profiles([]))
    classifier = model._classifier.known_part()
    profiles = make_profiles(workbench, classifier, data, teacher)
    unseen = [name for name, count in zip(classifier.classes, profiles[0].counts, strict=True) if not count]
    if unseen:
        say(
            f"The profile has no image of these classes, so it will not recognise them: {listing(unseen)}. Add some "
            "if you can."
        )
    return profiles
