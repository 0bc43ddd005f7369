"""From what the user gave to a job for `auto`: its teacher, its namer and the profile."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from acclimate._auto.job import Job
from acclimate._auto.namer import Namer
from acclimate._auto.old_site import can_replay, replay
from acclimate._auto.plan import AutoPlan
from acclimate._auto.profiling import make_profile
from acclimate._auto.teacher import Teacher
from acclimate._data.labels import UNKNOWN
from acclimate._errors import UsageError
from acclimate._fitting.fit import Data
from acclimate._fitting.workbench import Workbench
from acclimate._result import Reason
from acclimate._workflows.model import Model
from acclimate._workflows.starting import Start


def job_for(
    bench: Workbench,
    start: Start,
    data: Data,
    plan: AutoPlan,
    teacher: Any,
    namer: Any,
    descriptions: Mapping[str, str],
) -> Job:
    """`teacher` and `namer` are names, or are loaded already by a caller that runs many jobs."""
    if not (plan.teacher and data.target.are_pictures):
        teacher = None
    elif not isinstance(teacher, Teacher):
        try:
            teacher = Teacher(plan.teacher, bench.runtime)
        except UsageError as error:
            raise UsageError(f"{error}\nThis is the teacher. To adapt without one, pass --teacher none.") from None
    if not isinstance(namer, Namer):
        namer = None if namer in (None, "none") else Namer(str(namer), bench.runtime)
    known, profile = start.student.known_part(), start.model._profile if start.model else None
    if plan.unknown and UNKNOWN in known.classes:
        raise UsageError(f"The model was trained with a class {UNKNOWN}, so it needs no --unknown.")
    if plan.keeps_source and not (data.source or can_replay(known, profile)):
        raise UsageError(
            "--keep-source needs the source images, or a profile that was made with this model's trunk. Give --source, "
            "or add one with `acclimate profile`. If the model is a run, start from its unadapted-model."
        )
    held_out_error = _held_out_error(start.model) if start.model else None
    return Job(bench, known, data, plan, teacher, namer, profile, descriptions, held_out_error, asked=start.asked)


def _held_out_error(model: Model) -> float | None:
    """With two mistakes added, since none in a small sample proves little."""
    if model.held_out_accuracy is None:
        return None
    return 1 - model.held_out_accuracy + 2 / model._training["held_out_images"]


def with_profile(job: Job) -> tuple[Job, list[Reason]]:
    """A profile of the source if that was given, or else the model's own if this teacher can read it."""
    reasons = [Reason("not-pictures")] if job.plan.teacher and not job.teacher else []
    if job.plan.keeps_source:
        job = replace(job, old_site=replay(job.bench, job.model, job.data.source, job.profile, job.plan.seed))
    if job.data.source:
        return replace(job, profile=make_profile(job.bench, job.model, job.data.source, job.teacher)), reasons
    if job.profile is None:
        return job, reasons or ([Reason("no-profile")] if job.teacher else [])
    if job.teacher is None or job.teacher.space != job.profile.space:
        return replace(job, profile=None), [*reasons, Reason("other-teacher", {"teacher": job.profile.teacher})]
    return job, reasons
