"""One version of a RUN, with all that the page works out from it only once."""

import json
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from acclimate._api.run import Run
from acclimate._errors import UsageError, first_line
from acclimate._files import StrPath
from acclimate._label.pictures import Pictures
from acclimate._models.lineage import arguments_from_format_1
from acclimate._output.layout import REPORT_FILE, RESULT_FILE, RUN_FILE
from acclimate._publishing import Version, read_whole, version_of
from acclimate._report.appendix import render_appendix
from acclimate._report.groups import Groups
from acclimate._report.page import appendix_in
from acclimate._report.view import View
from acclimate._result import Result
from acclimate._runs.answers import Answers
from acclimate._runs.check import CheckSample
from acclimate._runs.confirming import Disagreements
from acclimate._runs.find_questions import SearchQuestions
from acclimate._runs.kinds import questions_of, sample_of
from acclimate._runs.questions import Questions
from acclimate._runs.result_file import Listed, RunRequest, read_result
from acclimate._runs.viewing import view_of
from acclimate._runs.writing import facts_of, listed_as_before


@dataclass(frozen=True)
class RunFiles:
    """`details` is the content of `run.json`, and `report` that of `report.html`."""

    folder: Path
    version: Version
    result: Result
    request: RunRequest
    details: dict[str, Any]
    report: str


def saved_folder(run: Run | StrPath) -> Path:
    folder = run.path if isinstance(run, Run) else Path(run).expanduser()
    if folder is None:
        raise UsageError("This run was not saved. Give `adapt` an output folder, which the answers will go in.")
    return folder


def read_run(folder: Path) -> RunFiles:
    return read_whole(folder, partial(_read_files, folder))


def _read_files(folder: Path, place: Path) -> RunFiles:
    if not (place / RUN_FILE).is_file():
        raise UsageError(f"{folder} is not a finished run: it has no {RUN_FILE}. Make one with `acclimate adapt`.")
    result, request = read_result(place / RESULT_FILE) if (place / RESULT_FILE).exists() else (None, None)
    if result is None or request is None:
        raise UsageError(
            f"{folder} is from an earlier acclimate, which did not keep what labelling needs. Its model still works. "
            "To label, first adapt again into a new folder:\n  acclimate adapt MODEL IMAGES -o NEW_RUN"
        )
    try:
        details = json.loads((place / RUN_FILE).read_bytes())
    except ValueError as error:
        raise UsageError(f"{folder / RUN_FILE} is damaged: {first_line(error)}") from None
    report = (place / REPORT_FILE).read_text("utf-8") if (place / REPORT_FILE).is_file() else ""
    if details.get("format_version") == 1:
        request = replace(request, arguments=arguments_from_format_1(request.arguments))
    return RunFiles(folder, version_of(folder), result, request, details, report)


@dataclass(frozen=True)
class OpenRun(RunFiles):
    pictures: Pictures

    @cached_property
    def gone(self) -> set[str]:
        return set(self.result.ids) - self.pictures.places.keys()

    @cached_property
    def questions(self) -> Questions | SearchQuestions:
        return questions_of(self.result)

    @cached_property
    def to_confirm(self) -> set[str]:
        return {self.result.ids[row] for row in Disagreements(self.result).rows}

    @cached_property
    def scene_count(self) -> int:
        """How many distinct images an update has to learn from. A named method has not counted near-duplicates."""
        return len(self.result.evidence["features"]) if self.result.evidence else len(set(self.result.ids))

    @cached_property
    def sample(self) -> CheckSample:
        return sample_of(self.result)

    @cached_property
    def groups(self) -> Groups:
        return Groups(self.result, self.result.after)

    @cached_property
    def appendix(self) -> str:
        """The report of an earlier release is drawn anew."""
        return appendix_in(self.report) or render_appendix(
            self.result, self.pictures.images, (), (), "", facts_of(self.details)
        )

    @property
    def listed(self) -> Listed:
        """The paths in the run's predictions, each with its row of the `Result`."""
        if self.request.listed is not None:
            return self.request.listed
        images, rows = self.pictures.images, {key: row for row, key in enumerate(self.result.ids)}
        places = listed_as_before(self.folder, self.result, self.request, images)
        return [(name, rows[images.hashes[place].hex()]) for name, place in places]

    def answers(self) -> Answers:
        answers = Answers.read(self.result, self.folder)
        if answers.problem:
            raise UsageError(answers.problem)
        return answers

    def view(self, answers: Answers) -> View:
        return view_of(self.result, self.request, self.details, self.folder, answers, self.gone)
