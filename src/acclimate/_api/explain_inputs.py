"""What `explain` has to go by: the models to put side by side, and the labelled images that are at hand."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from torch import nn

from acclimate._api.run import Run
from acclimate._data.images import Images
from acclimate._data.labels.labelled import Labelled, open_labelled, with_unknown
from acclimate._data.labels.target_labels import from_answers, open_target_labels
from acclimate._data.tables.answers import ANSWERS_FILE, CHECK_FILE, AnswerTable
from acclimate._data.tables.listings import Row
from acclimate._errors import UsageError, first_line
from acclimate._loading.load import as_model, load
from acclimate._loading.model import Model
from acclimate._output.layout import BEST_GUESS, MODEL, RUN_FILE, TEACHER_MODEL, UNADAPTED, is_wrapped
from acclimate._progress import muted, say
from acclimate._result import Result
from acclimate._runs.folder import RunFolder


@dataclass(frozen=True)
class Subject:
    """The models to explain, by the names of their folders in a run. A model by itself is `MODEL`.

    Attributes:
        result: That of the run which they are from, if it is at hand.
        folder: Where that run's answers are.
    """

    models: dict[str, Model]
    result: Result | None
    folder: Path | None

    @property
    def titles(self) -> dict[str, str]:
        """What to call each model."""
        titles = {
            MODEL: "Adapted model" if UNADAPTED in self.models else "Your model",
            BEST_GUESS: "Adapted model (not adopted)",
            TEACHER_MODEL: "Teacher model (recommended)",
        }
        original = MODEL if BEST_GUESS in self.models else UNADAPTED
        is_imitated = self.result is not None and self.result.reason("imitation")
        titles[original] = "Imitation of your model" if is_imitated else "Original model"
        return {name: titles[name] for name in self.models}


def subject_of(given: Any, module: nn.Module | None) -> Subject:
    """Open the models that `explain`'s first argument stands for."""
    if isinstance(given, Run):
        # The folder knows of newer answers, but a wrapped model cannot be opened from it without its code.
        if given.path and (module is not None or not any(is_wrapped(given.path / name) for name in (UNADAPTED, MODEL))):
            return _saved_run(given.path, module)
        return _run_in_memory(given)
    if not isinstance(given, str | os.PathLike):
        model = as_model(given)
    elif Path(given, RUN_FILE).expanduser().is_file():
        return _saved_run(Path(given).expanduser(), module)
    else:
        model = load(given, module=module)
    run = RunFolder.around(model._folder)
    return Subject({MODEL: model}, run.result, run.path) if run else Subject({MODEL: model}, None, None)


def _saved_run(path: Path, module: nn.Module | None) -> Subject:
    run = RunFolder.around(path / MODEL)
    names = [MODEL]
    if (path / BEST_GUESS).is_dir():
        names.append(BEST_GUESS)
    elif (path / UNADAPTED).is_dir():
        names.insert(0, UNADAPTED)
    if run and run.record.details.get("recommended") == TEACHER_MODEL:
        names.append(TEACHER_MODEL)
    models = {name: load(path / name, module=module if is_wrapped(path / name) else None) for name in names}
    return Subject(models, run.result if run else None, path)


def _run_in_memory(run: Run) -> Subject:
    models = {MODEL: run.model}
    original = run.model._memory.original
    if run.best_guess:
        models[BEST_GUESS] = run.best_guess
    elif original and run._result.is_adapted:
        models = {UNADAPTED: Model(original.classifier)} | models
    if run.teacher_model and run.recommended == TEACHER_MODEL:
        models[TEACHER_MODEL] = run.teacher_model
    return Subject(models, run._result, run.path)


class LabelledSet(NamedTuple):
    """Labelled images, and where they are from in a few words."""

    origin: str
    data: Labelled


def labelled_at_hand(subject: Subject, given: Sequence[Any], images: Images) -> Iterator[LabelledSet]:
    """The sets that were `given`, the run's labels and answers, and the run's source images."""
    classes = with_unknown(max((model.classes for model in subject.models.values()), key=len))
    for labels in given:
        if data := open_target_labels(labels, images, classes, purpose=None).pictured:
            yield LabelledSet("that you gave", data)
    if data := _of_the_run(subject, images, classes):
        yield LabelledSet("of the run", data)
    if data := _source(subject.models[MODEL], classes):
        yield LabelledSet("of the source", data)


def _of_the_run(subject: Subject, images: Images, classes: list[str]) -> Labelled | None:
    """The run's labels and answers whose files still hold the pictures that were labelled."""
    rows = [Row(0, *cells) for cells in subject.result.labels] if subject.result else []
    table = (subject.folder or Path()) / ANSWERS_FILE
    try:
        if subject.folder:
            rows += [*AnswerTable(table).rows(), *AnswerTable(subject.folder / CHECK_FILE).rows()]
        # An answer may name a class that the owner has added, and that no model has yet.
        names = list(dict.fromkeys([*classes, *(row.label for row in rows if row.label)]))
        with muted():
            return from_answers(rows, table, images, names).pictured
    except UsageError as error:
        say(f"The run's labels cannot be read, so they are left out. {error}")
        return None


def _source(model: Model, classes: list[str]) -> Labelled | None:
    """The images that `--source` named when the model was last adapted, if they are still there."""
    spec = model._memory.steps[-1].spec or {}
    source = spec.get("source")
    if not (source and Path(source).exists()):
        return None
    rules = model._rules(spec.get("reading"), skip_bad=True)
    try:
        return open_labelled(source, classes, rules.following(rules.stored))
    except UsageError as error:
        say(f"The source images cannot be read, so they are left out. {first_line(error)}")
        return None
