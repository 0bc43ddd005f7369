"""Runs that earlier releases stored, brought up to date when they are read. No other file knows of those releases.

`read_upgraded` does all that the run's own files allow. The `Upgrade` that it returns does the rest, for a caller that
has the run's images or one of its models.
"""

import json
from collections import defaultdict
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from datetime import UTC, datetime
from enum import IntEnum
from pathlib import Path, PurePath
from typing import Any

import numpy as np

from acclimate._data.images import Images, absolute_name
from acclimate._data.labels.labelled import UNKNOWN
from acclimate._data.reading import OPTIONS, UNRECORDED_PIXELS, as_reading
from acclimate._data.tables.listings import read_listing
from acclimate._errors import UsageError
from acclimate._frozen.profiling import own_space
from acclimate._frozen.teacher import Teacher
from acclimate._models.classifier import Classifier
from acclimate._models.sites import Memory, Site, Status
from acclimate._models.upgrade import arguments_from_format_1
from acclimate._output.layout import BEST_GUESS, PREDICTIONS_FILE, RESULT_FILE, TEACHER_MODEL
from acclimate._result import ADOPT, UNSURE, Result
from acclimate._runs.answers import Answers
from acclimate._runs.kinds import kind_of
from acclimate._runs.record import RunRecord, listed
from acclimate._runs.result_file import Listed, read_result
from acclimate._runs.spec import RunSpec

# Of the opinions that were stored without records, those that say anything new, with their names and spaces now.
_EARLY_OPINIONS = {"model": ("model", "model"), "profile, as is": ("profile", "teacher"), "namer": ("namer", "namer")}


class Schema(IntEnum):
    """The layouts of a run that can be read. Three releases all wrote a `format_version` of 1.

    The first of those wrote no `result.npz`, so only its model can be used. The other two differ in whether the result
    names a site.
    """

    BEFORE_SITES = 1
    BEFORE_CONFIRMING = 2
    CURRENT = 3


def not_for_labelling(folder: Path) -> UsageError:
    """The error for a run that has no result or no request."""
    return UsageError(
        f"{folder} is from an earlier acclimate, which did not keep what labelling needs. Its model still works. "
        "To label, first adapt again into a new folder:\n  acclimate adapt MODEL IMAGES -o NEW_RUN"
    )


def read_upgraded(folder: Path, place: Path, details: dict[str, Any]) -> tuple[RunRecord, "Upgrade"]:
    """Read the record of the run in `folder`, whose files are now at `place` and whose `run.json` has `details`."""
    file = place / RESULT_FILE
    if details.get("format_version") != 1:
        result, request = read_result(file, _with_given_images)
        return RunRecord.of(result, details, request), Upgrade(Schema.CURRENT)
    if not file.exists():
        raise not_for_labelling(folder)
    result, request = read_result(file, _upgraded_values)
    result = _with_used_answers(result, folder)
    defaults = {
        "model_id": None,
        "model_name": "unnamed" if "site" in details else None,
        "site": None,
        "date": datetime.fromtimestamp(file.stat().st_mtime, UTC).isoformat(),
        "labels": len(result.labels),
    }
    schema = Schema.BEFORE_SITES if result.site is None else Schema.BEFORE_CONFIRMING
    return RunRecord.of(result, defaults | details, request), Upgrade(schema)


def _upgraded_values(values: dict[str, Any]) -> dict[str, Any]:
    """The content of `result.npz`, with today's keys. A switch writes it back, so doing this twice changes nothing."""
    values = {"find": {}, "by_teacher": None, "request": {}} | values
    if values["pool"] and "records" not in values["pool"]:
        values["pool"] = _with_opinion_records(values["pool"])
    if values["request"]:
        defaults = {"choices": {}, "pixels": UNRECORDED_PIXELS.model_dump(mode="json"), "listed": [], "questions": {}}
        arguments = arguments_from_format_1(values["request"]["arguments"])
        values["request"] = defaults | values["request"] | {"arguments": arguments}
    return _with_given_images(values)


def _with_given_images(values: dict[str, Any]) -> dict[str, Any]:
    """Where a run did not record which of its reading options applied to its images, all are taken to have."""
    if request := values["request"]:
        spec = RunSpec(reading=as_reading(request["arguments"].get("reading")))
        request.setdefault("images", asdict(spec.given_images(None, OPTIONS)))
    return values


def _with_opinion_records(arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    upgraded = {key: array for key, array in arrays.items() if not key.startswith("opinions/")}
    records = []
    for old_name, (name, space) in _EARLY_OPINIONS.items():
        if f"opinions/{old_name}" in arrays:
            upgraded[f"opinions/{name}"] = arrays[f"opinions/{old_name}"]
            records.append({"name": name, "space": space})
    return upgraded | {"records": np.array(json.dumps(records))}


def _with_used_answers(result: Result, folder: Path) -> Result:
    """Where a run recorded which images were answered but not how, it is taken to have used today's answers."""
    if result.answers or not result.answered:
        return result
    labels: dict[str, str] = {}
    with suppress(UsageError):
        labels = Answers.read(result, folder, kind_of(result).check_teaches).labels_now(result)
    return replace(result, answers={key: labels.get(key, UNKNOWN) for key in result.answered})


@dataclass(frozen=True)
class Upgrade:
    """What a run of this schema still lacks once it has been read. For a current run, no method changes anything."""

    schema: Schema

    @property
    def needs_images(self) -> bool:
        """Whether the record's questions are known only after `with_images`."""
        return self.schema < Schema.CURRENT

    @property
    def owns_every_answer(self) -> bool:
        """Before models remembered their labels, a run's table of answers was the only place for earlier ones."""
        return self.schema is Schema.BEFORE_SITES

    def with_images(self, record: RunRecord, folder: Path, images: Images) -> RunRecord:
        """Add the paths of the images to confirm the run on, and the names in its predictions."""
        if not (self.needs_images and record.request):
            return record
        ids = record.result.ids
        paths = dict(zip((key.hex() for key in images.hashes), map(absolute_name, images.names), strict=True))
        questions = {ids[row]: paths[ids[row]] for row in record.disagreements.rows if ids[row] in paths}
        request = replace(record.request, questions=questions)
        if not request.listed:
            rows = {key: row for row, key in enumerate(ids)}
            named = _named_as_in(folder / PREDICTIONS_FILE, images) if request.files else listed(images)
            request = replace(request, listed=[(name, rows[images.hashes[place].hex()]) for name, place in named])
        return replace(record, request=request)

    def site(self, record: RunRecord, model: str, memory: Memory) -> Site | None:
        """The run's site in the memory of its `model`, or None if the result itself names it."""
        if self.schema is not Schema.BEFORE_SITES:
            return None
        result = record.result
        # Such a model has one site, which after `unsure` is that of the run before.
        if model == BEST_GUESS or result.decision != UNSURE:
            for site in memory.sites[1:]:
                if site.profiles:
                    return site
        key = result.ids[0][:12]
        is_adapted = model == BEST_GUESS or result.decision == ADOPT
        status = Status.SERVED if is_adapted else Status.SEEN
        return memory.site(key) or Site(key, record.details["site"] or memory.unused_name, status)

    def memory(self, record: RunRecord, memory: Memory, site: Site, labels: int) -> Memory:
        """Give a model's memory the facts of its last step that only its run recorded."""
        if self.schema is not Schema.BEFORE_SITES:
            return memory
        if record.details["settings"].get("keep_source"):
            memory = memory.with_site(replace(memory.source, status=Status.SERVED))
        *earlier, last = memory.steps
        if last.action != "adapt" or record.result.decision != ADOPT:
            return memory
        facts = {
            "images": len(record.result.hashes),
            "labels": labels,
            "decision": ADOPT,
            "site": site.name,
            "spec": record.request.arguments if record.request else None,
        }
        return replace(memory, steps=(*earlier, last.model_copy(update=facts)))

    def feature_space(
        self, record: RunRecord, model: str, classifier: Classifier, teacher: Teacher | None
    ) -> str | None:
        """The network that the evidence's features came from. Where that was not recorded, it is inferred."""
        result = record.result
        if self.schema is Schema.CURRENT:
            return result.evidence.feature_space
        codes = {reason.code for reason in result.reasons}
        teacher_name = record.details["settings"].get("teacher")
        if teacher_name and not codes & {"teacher-unsuited", "not-pictures"}:
            names = [teacher_name]
            if record.request:
                names.append(record.request.arguments["teacher"])
            return teacher.space if teacher and teacher.name in names else None
        is_same_backbone = not codes & {"restated", "student", "imitation"} and "deeper" not in result.chosen
        return own_space(classifier) if is_same_backbone and model != TEACHER_MODEL else None

    def rows_as_asked(self, record: RunRecord, images: Images) -> list[int]:
        """Of the images in the run's `label-next.csv`, those whose files still hold what the run asked about.

        Before sites, that table had no content hashes, but the run knows which images it saw.
        """
        if self.schema is not Schema.BEFORE_SITES:
            return list(range(len(images)))
        files = set(record.request.files if record.request else ())
        seen = set(record.result.ids)
        pairs = zip(map(absolute_name, images.names), images.hashes, strict=True)
        return [row for row, (name, key) in enumerate(pairs) if key.hex() in seen or name not in files]


def _named_as_in(predictions: Path, images: Images) -> Listed:
    """The images under their names in a table of predictions, each of which is the end of an image's path.

    If the table does not account for every image, they have their own names.
    """
    by_file_name = defaultdict(list)
    for name, row in listed(images):
        by_file_name[PurePath(name).name].append((PurePath(name).parts, row))
    found = []
    with suppress(UsageError, OSError):
        for old in read_listing(predictions).rows:
            end = tuple(part for part in PurePath(old.path).parts if part != "..")
            matches = [row for parts, row in by_file_name[PurePath(old.path).name] if parts[-len(end) :] == end]
            if matches:
                found.append((old.path, matches[0]))
    return found if len({row for _, row in found}) == len(images) else listed(images)
