"""The view of a RUN as its folder stands, and keeping `run.json` and `report.html` in step with it."""

import json
from collections.abc import Collection, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from acclimate._errors import UsageError
from acclimate._files import write_json, write_text
from acclimate._output.layout import REPORT_FILE, RESULT_FILE, RUN_FILE
from acclimate._output.locking import locked
from acclimate._progress import say
from acclimate._publishing import Version, version_of
from acclimate._report.page import render_report
from acclimate._report.status import RunStatus
from acclimate._report.view import View
from acclimate._result import Result
from acclimate._runs.answers import Answers
from acclimate._runs.check import CheckSample, as_json
from acclimate._runs.confirming import Disagreements
from acclimate._runs.kinds import sample_of
from acclimate._runs.result_file import RunRequest


def view_of(
    result: Result,
    request: RunRequest | None,
    details: Mapping[str, Any],
    folder: Path | None,
    answers: Answers | None,
    gone: Collection[str] = (),
) -> View:
    """`details` is the content of `run.json`, in which an earlier release named no model, site or date."""
    judgement = Disagreements(result).judge(answers, gone)
    sample = sample_of(result)
    can_check, can_teach = _has_images_left(result, sample, answers or Answers.none(), gone)
    status = RunStatus(
        folder and folder.absolute(),
        details.get("model_name", "unnamed"),
        details.get("site", "unnamed"),
        (details.get("date") or _written(folder))[:10],
        details.get("labels", len(result.labels)),
        judgement,
        can_check,
        can_teach,
        sample.measure(answers, gone) if answers else None,
        answers.newer_than(result, judgement.used) if answers else 0,
        bool(answers and request and answers.choices.newer_than(request)),
        request.files if request else (),
    )
    return View(result, status)


def _has_images_left(result: Result, sample: CheckSample, answers: Answers, gone: Collection[str]) -> tuple[bool, bool]:
    """Whether the check has an image to ask about, and whether teaching has."""
    closed = {*gone, *(key for key, label in (answers.taught | answers.checked).items() if label)}
    to_check = set(sample.to_ask(answers)) - closed
    to_teach = set(result.ids) - closed - set(sample.reserved)
    return bool(to_check), bool(to_teach)


def _written(folder: Path | None) -> str:
    assert folder
    return datetime.fromtimestamp((folder / RESULT_FILE).stat().st_mtime, UTC).isoformat()


def readable_answers(result: Result, folder: Path | None) -> Answers | None:
    """A table that cannot be read must not cost a finished run."""
    try:
        return Answers.read(result, folder) if folder else None
    except UsageError as error:
        say(f"The answers of the labelling page cannot be read, so the report leaves out what they measured. {error}")
        return None


def viewed_details(view: View) -> dict[str, Any]:
    """The parts of `run.json` that say what the view says."""
    result, check = view.result, view.status.check
    return {
        "decision": result.decision,
        "confirmed": view.status.judgement.confirmed,
        "recommended": view.recommended,
        "unreliable": view.advice.is_unreliable,
        "estimated_accuracy": {when: result.estimates[when] for when in ("before", "after")}
        if result.estimates
        else None,
        "accuracy_range": {when: result.ranges[when] for when in ("before", "after")} if result.ranges else None,
        "estimated_recall": result.recalls or None,
        "measured": check and as_json(result, check),
        "out_of_date": bool(view.staleness),
        "verdict": view.verdict,
        "warnings": view.warnings,
        "notes": view.notes,
        "changed": int((result.before.argmax(1) != result.after.argmax(1)).sum()),
    }


def write_view(view: View, details: Mapping[str, Any], appendix: str, place: Path) -> None:
    write_text(place / REPORT_FILE, render_report(view, appendix))
    write_json(place / RUN_FILE, {**details, **viewed_details(view)})


def refresh(view: View, appendix: str, folder: Path, version: Version) -> None:
    """Unless the folder is read-only, or another job is replacing the run, which then writes its own view."""
    with suppress(UsageError, OSError):
        stored = json.loads((folder / RUN_FILE).read_bytes())
        if stored != stored | json.loads(json.dumps(viewed_details(view))):
            with locked(folder):
                if version_of(folder) == version:
                    write_view(view, stored, appendix, folder)
