"""`OpenRun`: a run with its pictures, and all that the page works out from them only once."""

from functools import cached_property
from pathlib import Path

from acclimate._api.run import Run
from acclimate._data.images import Images
from acclimate._errors import UsageError
from acclimate._files import StrPath
from acclimate._label.pictures import Pictures
from acclimate._report.groups import Groups
from acclimate._result import StoredEvidence
from acclimate._runs.check import CheckSample
from acclimate._runs.find_questions import SearchQuestions
from acclimate._runs.folder import RunFolder
from acclimate._runs.questions import Questions


def saved_folder(run: Run | StrPath) -> Path:
    """The folder of a run that the user gave as an object or as a path."""
    folder = run.path if isinstance(run, Run) else Path(run).expanduser()
    if folder is None:
        raise UsageError("This run was not saved. Give `adapt` an output folder, which the answers will go in.")
    return folder


class OpenRun(RunFolder):
    """A `RunFolder` whose images have been found."""

    def __init__(self, run: RunFolder, images: Images) -> None:
        super().__init__(run.path, run.version, run.record, run.upgrade, run.report, images)
        self.pictures = Pictures(images)

    @property
    def sample(self) -> CheckSample:
        return self.record.kind.sample

    @cached_property
    def questions(self) -> Questions | SearchQuestions:
        return self.record.kind.questions()

    @cached_property
    def scene_count(self) -> int:
        """How many distinct images an update has to learn from. A named method has not counted near-duplicates."""
        result = self.result
        return len(StoredEvidence(result.evidence).features) if result.evidence else len(set(result.ids))

    @cached_property
    def groups(self) -> Groups:
        return Groups(self.result, self.result.after)
