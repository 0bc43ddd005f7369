"""`RunFolder`: the reader and writer of a saved run.

These files change together, as one version:

    model/              the model that is handed over: the adapted one, or else the given one
    unadapted-model/    the given model, where model/ is the adapted one; otherwise that is in .given-model/
    best-guess/         the adapted model, where it is not handed over
    teacher-model/      the model on the teacher's backbone, if any
    predictions.csv     those of model/, as `predict` writes them
    result.npz          the `Result` and the `RunRequest`

These are written with them, and again as answers come:

    run.json            the view for scripts, with the settings, versions and timings
    report.html         the view for people, around an appendix that only a new version changes
    confirm.csv         the questions that confirm the run, for the owner to fill in

These outlive a version:

    label-answers.csv   the answers that teach, and label-check.csv the check's: path,label,content_hash,how
    label-choices.json  the page's options and new classes
    label-next*.csv     the images most worth labelling; one that the owner has begun to fill in is not replaced
    earlier-model*/     models that an update or --force replaced, and earlier-confirm*.csv unread answers
    threshold-ID/       the model of that ID, with a threshold for review from the page
    .label-address.json the page's last port, and digests of its tokens

A deployment's run also has pictures/ and pictures.json (`KeptPictures`), and a named method may add a table. The models
share each backbone through hard links, and each folder is still whole.
"""

import json
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

from acclimate._data.images import Images
from acclimate._data.tables.answers import ANSWERS_FILE, CHECK_FILE, Answer, AnswerTable
from acclimate._errors import UsageError, first_line
from acclimate._files import write_json, write_text
from acclimate._fitting.fit import Data
from acclimate._models.backbone_files import SharedBackbones
from acclimate._models.storage import MODEL_FILE, read_description
from acclimate._output.folder import Output
from acclimate._output.layout import (
    BEST_GUESS,
    CONFIRM_FILE,
    GIVEN,
    MODEL,
    MODEL_FILES,
    PREDICTIONS_FILE,
    REPORT_FILE,
    RESULT_FILE,
    RUN_FILE,
    RUN_FILES,
    TEACHER_MODEL,
    UNADAPTED,
    link_model,
    sharing_backbones,
    stored_id,
)
from acclimate._output.locking import locked, tidy
from acclimate._output.predictions import Predictions
from acclimate._progress import say
from acclimate._publishing import Version, is_changing, read_whole, version_of
from acclimate._report.appendix import MappingModel, render_appendix
from acclimate._report.page import appendix_in, render_report
from acclimate._report.view import View
from acclimate._result import Result
from acclimate._runs import tables
from acclimate._runs.answers import CHOICES_FILE, Answers, Choices
from acclimate._runs.kept_pictures import KeptPictures
from acclimate._runs.links import ADDRESS_FILE, remove_stray_links
from acclimate._runs.record import RunRecord
from acclimate._runs.result_file import Listed, RunRequest, write_result
from acclimate._runs.switching import is_against_answers, moves_of
from acclimate._runs.training_labels import TrainingLabels
from acclimate._runs.upgrade import Upgrade, not_for_labelling, read_upgraded

# Those that the page and `confirm` rewrite one by one. The others change only together, as a new version.
_REWRITTEN = (RUN_FILE, REPORT_FILE, CONFIRM_FILE, ANSWERS_FILE, CHECK_FILE, CHOICES_FILE, ADDRESS_FILE)
_REPLACED_BY_A_SWITCH = (
    *(f"{model}/{name}" for model in (GIVEN, UNADAPTED, BEST_GUESS, MODEL) for name in MODEL_FILES),
    PREDICTIONS_FILE,
    REPORT_FILE,
    RESULT_FILE,
    RUN_FILE,
)


class _Saveable(Protocol):
    """The public `Model`, which is in a higher layer."""

    def _write(self, folder: Path, backbones: SharedBackbones | None = None) -> None: ...


class RunFolder:
    """One version of a saved run. The record is read once, and the answers whenever they are asked for.

    A write that depends on the record is refused if another command has replaced the run since.

    Attributes:
        upgrade: Completes the record with what only the run's images or models can tell.
        images: Those of the run's images that have been found, if they were looked for.
        gone: The content hashes, in hexadecimal, of those that were looked for and not found.
    """

    def __init__(
        self,
        path: Path,
        version: Version,
        record: RunRecord,
        upgrade: Upgrade,
        report: str = "",
        images: Images | None = None,
    ) -> None:
        self.path = path
        self.version = version
        self.record = record
        self.upgrade = upgrade
        self.report = report
        self.images = images
        self.gone: set[str] = set()
        if images is not None:
            self.record = upgrade.with_images(record, path, images)
            self.gone = set(record.result.ids) - {key.hex() for key in images.hashes}

    @staticmethod
    def open(path: Path) -> "RunFolder":
        """Open a run to label or confirm it, after finishing any change that a crash interrupted."""

        def read(place: Path) -> RunFolder:
            if not (place / RUN_FILE).is_file():
                raise UsageError(
                    f"{path} is not a finished run: it has no {RUN_FILE}. Make one with `acclimate adapt`."
                )
            try:
                details = json.loads((place / RUN_FILE).read_bytes())
            except ValueError as error:
                raise UsageError(f"{path / RUN_FILE} is damaged: {first_line(error)}") from None
            record, upgrade = read_upgraded(path, place, details)
            if record.request is None:
                raise not_for_labelling(path)
            report = (place / REPORT_FILE).read_text("utf-8") if (place / REPORT_FILE).is_file() else ""
            return RunFolder(path, version_of(path), record, upgrade, report)

        # Nothing is changed in a folder that is no run.
        if (path / RUN_FILE).is_file() or is_changing(path):
            remove_stray_links(path, _REWRITTEN)
        if is_changing(path):
            remove_stray_links(path, RUN_FILES)
        tidy(path)
        return read_whole(path, read)

    @staticmethod
    def around(model: Path | None) -> "RunFolder | None":
        """The run that made the model in this folder, if the model is still inside it. It is only for reading."""
        if model is None or model.name not in (MODEL, BEST_GUESS, TEACHER_MODEL):
            return None
        path = model.parent

        def read(place: Path) -> RunFolder | None:
            if not (place / RESULT_FILE).is_file():
                return None
            details = json.loads((place / RUN_FILE).read_bytes())
            return RunFolder(path, version_of(path), *read_upgraded(path, place, details))

        try:
            return read_whole(path, read)
        except (OSError, ValueError, KeyError) as error:
            say(
                f"The run in {path} cannot be read in full, so only its model is used, and none of the labels beside "
                f"it: {error}"
            )
            return None

    @staticmethod
    def answers_for(record: RunRecord, path: Path | None) -> Answers | None:
        """The answers that a new run finds in its folder. A table that cannot be read must not cost it the run."""
        if path is None:
            return None
        try:
            return Answers.read(record.result, path, record.kind.check_teaches)
        except UsageError as error:
            say(
                "The answers of the labelling page cannot be read, so the report leaves out what they measured. "
                f"{error}"
            )
            return None

    @staticmethod
    def write_models(output: Output, models: Mapping[str, _Saveable], given_folder: str | None) -> None:
        """Stage a new run's models. A backbone is stored once, and shared with the run that the given model is from."""
        earlier = sharing_backbones(Path(given_folder)) if given_folder else []
        backbones = SharedBackbones([output.path, *earlier])
        for name, model in models.items():
            model._write(output.staging / name, backbones)

    @staticmethod
    def write(
        output: Output,
        record: RunRecord,
        view: View,
        predictions: Predictions,
        data: Data,
        started: float,
        mapping_model: MappingModel | None,
    ) -> None:
        """Stage the other files of a new run. `output` publishes them all in one step.

        The record's details already say what the view says. They get the total time since `started`.
        """
        assert record.request
        questions = record.request.questions
        predictions.save(output.staging / PREDICTIONS_FILE)
        # The old table is about to be read, and may be copied.
        remove_stray_links(output.path, [CONFIRM_FILE])
        tables.write_questions(output, questions.values())
        write_result(output.staging / RESULT_FILE, record.result, record.request)
        to_label, to_label_file = tables.write_label_next(output, record, data)
        tables.write_method_tables(output, record.result, data)
        appendix = render_appendix(view, data.target, questions, to_label, to_label_file, record.facts, mapping_model)
        record.details["timings"]["total"] = time.monotonic() - started
        _write_view(output.staging, view, record.details, appendix)
        _remove_links_in_the_way(output)

    @property
    def result(self) -> Result:
        return self.record.result

    @property
    def request(self) -> RunRequest:
        """Every run that `open` returns has one."""
        assert self.record.request
        return self.record.request

    @cached_property
    def kept_pictures(self) -> KeptPictures | None:
        """Only a deployment's run keeps any."""
        return KeptPictures.read(self.path)

    @property
    def question_paths(self) -> dict[str, str]:
        """Where to see each image that confirming asks about, by its content hash, in the order of asking."""
        copies = self.kept_pictures.names if self.kept_pictures else {}
        return {key: copies.get(key, path) for key, path in self.request.questions.items()}

    @property
    def is_current(self) -> bool:
        """Whether the folder still holds this version."""
        return version_of(self.path) == self.version

    @cached_property
    def appendix(self) -> str:
        """The part of the report that no answer changes. If the report has none, it is drawn from the images."""
        appendix = appendix_in(self.report)
        if appendix or self.images is None:
            return appendix
        return render_appendix(self.view(Answers.none()), self.images, (), (), "", self.record.facts)

    def has_model(self, name: str) -> bool:
        return (self.path / name / MODEL_FILE).is_file()

    def listed_over(self, images: Images) -> Listed:
        """The names in the run's predictions, in their order, each with its row among `images`."""
        rows = {key.hex(): row for row, key in enumerate(images.hashes)}
        ids = self.result.ids
        return [(name, rows[ids[row]]) for name, row in self.request.listed if ids[row] in rows]

    def answers(self, is_strict: bool = True) -> Answers:
        """All that has been said of the run's images. A class that the model lacks is an error, or else left out."""
        answers = Answers.read(self.result, self.path, self.record.kind.check_teaches)
        if is_strict and answers.problem:
            raise UsageError(answers.problem)
        return answers

    def training_labels(self) -> TrainingLabels:
        """The labels that the next model learns from."""
        check_teaches = self.record.kind.check_teaches
        return TrainingLabels.read(self.result, self.path, check_teaches, self.upgrade.owns_every_answer)

    def view(self, answers: Answers) -> View:
        return self.record.view(self.path, answers, self.gone)

    def edit_answers(self, table: str, change: Callable[[list[Answer]], list[Answer]]) -> None:
        """Change the rows of ANSWERS_FILE or CHECK_FILE, in one step."""
        AnswerTable(self.path / table).edit(change)

    def follow_paths(self, paths: dict[str, str]) -> None:
        """Bring both tables of answers up to date with where each image is now."""
        for table in (ANSWERS_FILE, CHECK_FILE):
            AnswerTable(self.path / table).follow(paths)

    def choices(self) -> Choices:
        return Choices.read(self.path)

    def save_choices(self, choices: Choices) -> None:
        choices.write(self.path)

    def table_to_confirm(self) -> Path:
        """The run's `confirm.csv`, which is written again if it is missing."""
        table = self.path / CONFIRM_FILE
        if not table.exists():
            write_text(table, tables.questions_text(self.question_paths.values()))
        return table

    def refresh(self, view: View) -> None:
        """Keep `run.json` and `report.html` in step with the view.

        Nothing happens if the folder is read-only, or if another job is replacing the run and so writes its own view.
        """
        with suppress(UsageError, OSError):
            stored = self._stored_details()
            details = stored | json.loads(json.dumps(self.record.details_in(view)))
            if details == stored:
                return
            with locked(self.path):
                if self.is_current:
                    _write_view(self.path, view, details, self.appendix)

    def switch(self, by_owner: bool) -> None:
        """Make the other of the run's two models the one that it hands over. That makes a new version."""
        moves = moves_of(self.result, has_given=self.has_model(GIVEN))
        for old in moves.values():
            if not self.has_model(old):
                raise UsageError(
                    f"The run cannot switch to its other model, since {self.path / old} is missing. Restore that "
                    "folder, or adapt again."
                )
        record = self.record.switched(by_owner)
        output = Output(self.path, _REPLACED_BY_A_SWITCH, force=True)
        self.guard(output)
        with output.working():
            staging = output.staging
            for new, old in moves.items():
                link_model(self.path / old, staging / new)
            model = read_description(staging / MODEL)
            record.predictions(self.request.listed, model, self.request.automatic, {}).save(staging / PREDICTIONS_FILE)
            write_result(staging / RESULT_FILE, record.result, self.request)
            view = record.view(self.path, self.answers(is_strict=False))
            details = self._stored_details() | {"model_id": stored_id(staging / MODEL)} | record.details_in(view)
            _write_view(staging, view, details, self.appendix)
            _remove_links_in_the_way(output)

    def as_answers_say(self) -> "RunFolder":
        """Make the folder agree with the answers, in which model it hands over and in its report. Returns it anew."""
        view = self.view(self.answers())
        if not is_against_answers(self.result, view.status.judgement):
            self.refresh(view)
            return self
        self.switch(by_owner=False)
        switched = RunFolder.open(self.path)
        return RunFolder(self.path, switched.version, switched.record, switched.upgrade, switched.report, self.images)

    def guard(self, output: Output) -> None:
        """Let a job replace this version and no other. Such a job is short, so it is not resumed after a failure."""
        output.version = self.version
        output.keeps_progress = False

    def _stored_details(self) -> dict[str, Any]:
        """`run.json` as it is now, and not upgraded. Its `format_version` also stands for the rest of the run."""
        return json.loads((self.path / RUN_FILE).read_bytes())


def _remove_links_in_the_way(output: Output) -> None:
    """Make it safe to publish the staged files, and to delete those of a model that goes."""
    staged = [file.relative_to(output.staging).as_posix() for file in output.staging.rglob("*") if file.is_file()]
    models = [f"{model}/{MODEL_FILE}" for model in (GIVEN, UNADAPTED, BEST_GUESS, TEACHER_MODEL, MODEL)]
    remove_stray_links(output.path, [*models, *staged])


def _write_view(place: Path, view: View, details: Mapping[str, Any], appendix: str) -> None:
    write_text(place / REPORT_FILE, render_report(view, appendix))
    write_json(place / RUN_FILE, details)
